"""Footage as Blender's movie clips, and as the background of a camera."""

import math
import re
from pathlib import Path
from typing import cast

import bpy
from bpy.types import MovieClip, Object, Scene

from ...mocap_core.footage.display_matrix import read_orientation
from ...mocap_core.footage.metadata import read_sony_capture_fps
from ...mocap_core.footage.numbering import find_sequences
from ...mocap_core.geometry.camera import Camera
from .camera_conversion import mirror_intrinsics, write_clip_intrinsics
from .scene import get_scene_fps

_DEFAULT_SEQUENCE_FPS = 30.0
_MIN_SLOW_MOTION_FACTOR = 2.99  # `footage.video` applies a capture rate tag from 3 times the playback rate
_BACKGROUND_PROPERTY = "limbwise_background"  # custom property of a clip that was loaded as a camera background


def is_image(file: Path) -> bool:
    """Return whether `file` has one of Blender's image extensions and is not a dotfile."""
    suffixes = bpy.path.extensions_image  # type: ignore[attr-defined]
    return file.suffix.lower() in suffixes and not file.name.startswith(".")


def requires_proxy(path: Path) -> bool:
    """Return whether `path` is an image sequence that is not numbered consecutively, as movie clips require."""
    try:
        if not (path.is_dir() or is_image(path)):
            return False
        sequences = find_sequences(filter(is_image, (path if path.is_dir() else path.parent).iterdir()))
    except OSError:
        return False
    for sequence in sequences:
        if len(sequence.files) > 1 and (path.is_dir() or path in sequence.files):
            parts = [re.split(r"([0-9]+)(?=[^0-9]*$)", file.stem) for file in sequence.files]
            first_numbers = {(prefix, int(digits) - index) for index, (prefix, digits, _) in enumerate(parts)}
            if sequence.ticks_per_second or len(first_numbers) > 1:
                return True
    return False


def read_footage_size(path: Path) -> tuple[int, int] | None:
    """Return the displayed width and height in pixels, or None if Blender cannot decode `path`."""
    clip = load_clip(path)
    if clip is None:
        return None
    width, height = cast(tuple[int, int], clip.size)
    bpy.data.movieclips.remove(clip)
    return width, height


def find_mirrored_axis(path: Path) -> int | None:
    """Return the image axis (0 for x, 1 for y) along which Blender's clip of `path` is mirrored, or None.

    Blender applies the rotation of a display matrix and ignores its mirroring.
    """
    orientation = read_orientation(path)
    return 1 - orientation.quarter_turns % 2 if orientation.is_mirrored else None


def clear_background(camera_object: Object) -> None:
    """Remove the backgrounds that `set_background` added to a camera."""
    backgrounds = camera_object.data.background_images
    for background in reversed(list(backgrounds)):
        if (clip := background.clip) and clip.get(_BACKGROUND_PROPERTY):
            background.clip = None
            backgrounds.remove(background)
            if not clip.users and not clip.tracking.tracks:
                bpy.data.movieclips.remove(clip)


def set_background(
    scene: Scene,
    camera_object: Object,
    camera: Camera,
    path: Path,
    footage_fps: float | None,
    start_frame: int,
    offset_s: float,
    view_fps: float = 0.0,
) -> bool:
    """Add the footage as an undistorted, synchronized camera background. Return False if Blender cannot play it.

    The footage starts `offset_s` after the first view, which starts on `start_frame`. `view_fps` is the frame rate at
    which the footage was decoded, which identifies a video tagged as slow motion.
    """
    clip = None if requires_proxy(path) else load_clip(path)
    if clip is None:
        return False
    mirrored_axis = find_mirrored_axis(path)
    write_clip_intrinsics(clip, camera if mirrored_axis is None else mirror_intrinsics(camera, mirrored_axis))
    if not footage_fps and clip.source == "MOVIE":
        # A Sony file's rate is exact, so `footage.video` applies it at smaller factors too.
        has_sony_rate = math.isclose(view_fps, read_sony_capture_fps(path) or -1, rel_tol=1e-6)
        if has_sony_rate or view_fps >= _MIN_SLOW_MOTION_FACTOR * clip.fps:
            footage_fps = view_fps
    clip.frame_start = start_frame
    clip[_BACKGROUND_PROPERTY] = True
    speed = (footage_fps or (clip.fps if clip.source == "MOVIE" else _DEFAULT_SEQUENCE_FPS)) / get_scene_fps(scene)
    offset_frames = offset_s * speed * get_scene_fps(scene)  # in the clip's frames
    clip.frame_offset = -round(offset_frames)
    # Blender advances a clip by one frame per scene frame, regardless of their rates, and draws magenta beyond its
    # ends. The driver corrects the rate, and holds the first and the last image.
    elapsed = f"(frame - {start_frame})"
    image_index = f"min(max(round({elapsed} * {speed:.7f} - {offset_frames:.3f}), 0), {clip.frame_duration - 1})"
    clip.driver_add("frame_offset").driver.expression = f"{image_index} - {elapsed}"
    background = camera_object.data.background_images.new()
    background.source = "MOVIE_CLIP"
    background.clip = clip
    background.alpha = 1
    background.frame_method = "FIT"
    background.use_flip_x = mirrored_axis == 0
    background.use_flip_y = mirrored_axis == 1
    background.clip_user.use_render_undistorted = bool(camera.distortion.any() or camera.fisheye)
    camera_object.data.show_background_images = True
    return True


def load_clip(path: Path) -> MovieClip | None:
    """Load a video or an image sequence as a new clip with no users. Return None if Blender cannot decode it."""
    try:
        first_file = _find_first_file(path)
        clip = bpy.data.movieclips.load(str(first_file)) if first_file else None
    except (OSError, RuntimeError):
        return None
    if clip and not clip.frame_duration:  # loading succeeds even for a file that Blender cannot decode
        bpy.data.movieclips.remove(clip)
        return None
    if clip:
        clip.user_clear()  # loading adds a user, which would keep the clip in the file permanently
    return clip


def _find_first_file(path: Path) -> Path | None:
    """Return the lowest-numbered image of a sequence, since Blender starts at the given file. Videos are unchanged."""

    def split_at_number(file: Path) -> list[str]:
        return re.split(r"\d+(?=\D*$)", file.name)

    if path.is_dir():
        files = list(filter(is_image, path.iterdir()))
    elif is_image(path):
        files = [file for file in path.parent.iterdir() if split_at_number(file) == split_at_number(path)]
    else:
        return path
    return min(files, key=lambda file: (len(file.name), file.name), default=None)
