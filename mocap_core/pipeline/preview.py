"""A video of the captured skeleton, projected onto the footage through the solved camera."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

import av
import cv2
import numpy as np

from ..errors import FootageError, OutputError
from ..face.overlay import FaceOverlay
from ..footage.encoding import create_bt709_frame, tag_stream_bt709
from ..footage.source import open_footage
from ..footage.video import open_container
from ..formats.keypoints import is_keypoint_source
from ..geometry.camera import Camera
from ..geometry.distortion import project_points
from ..numerics.arrays import Array, Image, Mask, transform_vectors
from ..progress import Progress
from ..skeleton.humanoid import BONES, BONES_WITH_FINGERS, PARENTS_WITH_FINGERS
from ..skeleton.motion import CHUNK_FRAME_COUNT, Motion
from ..storage.atomic_write import write_atomically
from ..take import Result, Take

_MAX_SIZE_PX = 1280
_BONE_COLORS = [
    (70, 170, 255) if "Left" in bone else (255, 140, 50) if "Right" in bone else (255, 255, 255)
    for bone in BONES_WITH_FINGERS
]
_OCCLUDED_COLOR = (130, 130, 130)
_SUBPIXEL_BITS = 4
_MAX_COORDINATE_PX = 1e5  # excludes NaN, and keeps OpenCV's fixed-point coordinates from overflowing
_SIGNATURE = "Limbwise preview"  # stored as the container's comment


def is_preview(path: Path) -> bool:
    """Whether `path` is a video that `write_preview` wrote."""
    try:
        with open_container(path) as container:
            return container.metadata.get("comment") == _SIGNATURE
    except FootageError:
        return False


def check_footage(sources: Sequence[Path]) -> None:
    """Raise an error, before any slow work, if `sources` has no existing footage to draw on."""
    paths = [source for source in sources if not is_keypoint_source(source)]
    if not paths:
        raise OutputError("A preview needs footage, and this take has only keypoints.")
    if not paths[0].exists():
        raise FootageError(f"{paths[0]} does not exist, and the preview needs it. Check the path.")


def write_preview(path: Path, take: Take, result: Result, progress: Progress) -> None:
    """Write an H.264 video of the first solved view that has footage.

    Left bones are blue, right bones orange, and bones that are not visible gray. Faces are drawn by `FaceOverlay`.
    """
    offsets = result.offsets or [0.0] * len(take.views)
    candidates = [
        (index, view, camera, offsets[index])
        for index, (view, camera) in enumerate(zip(take.views, result.cameras))
        if camera and not is_keypoint_source(view.source)
    ]
    if not candidates:
        raise OutputError(f"Cannot write {path}: none of the cameras that were used has footage.")
    view_index, view, camera, offset_s = candidates[0]
    motions = result.motions
    footage = open_footage(Path(view.source), take.settings.footage_fps)
    scale = min(1, _MAX_SIZE_PX / max(footage.size))
    width, height = (max(2, 2 * round(length * scale / 2)) for length in footage.size)
    face_overlay = FaceOverlay(view, view_index, result, offset_s)
    projectors = [_create_bone_projector(motion, camera, result) for motion in motions]
    visibility = [motion.seen_with_fingers for motion in motions]
    has_body = not result.is_face_only
    last_pts = -1
    with write_atomically(path) as temporary_path, av.open(f"file:{temporary_path.resolve()}", "w") as container:
        container.metadata["comment"] = _SIGNATURE
        stream = container.add_stream("libx264", Fraction(footage.fps).limit_denominator(1001), {"preset": "veryfast"})
        stream.cctx.width = width
        stream.cctx.height = height
        tag_stream_bt709(stream)
        for frame in footage.read_frames(*view.span):
            elapsed_s = frame.time - view.span[0]
            if (pts := round(elapsed_s * footage.fps)) > last_pts:
                image = np.asarray(cv2.resize(frame.load_image(), (width, height)), np.uint8)
                for number, (motion, project_frame, visible) in enumerate(zip(motions, projectors, visibility), 1):
                    nearest_frame = round((frame.time + offset_s - motion.start_s) * motion.fps)
                    index = int(np.clip(nearest_frame, 0, len(visible) - 1))
                    label = str(number) if len(motions) > 1 else ""
                    if has_body:
                        draw_skeleton(image, project_frame(index) * scale, visible[index], label)
                face_overlay.draw_faces(image, frame.time, scale)
                video_frame = create_bt709_frame(image)
                video_frame.pts = last_pts = pts
                container.mux(stream.encode(video_frame))
                progress("Writing the preview", elapsed_s / max(view.span[1] - view.span[0], 1e-6))
        container.mux(stream.encode())


def _create_bone_projector(motion: Motion, camera: Camera, result: Result) -> Callable[[int], Array]:
    """Return a function from a frame index to its row of `project_bones`, which caches one chunk of frames."""

    @lru_cache(maxsize=1)
    def project_chunk(chunk_index: int) -> Array:
        start = chunk_index * CHUNK_FRAME_COUNT
        stop = start + CHUNK_FRAME_COUNT
        poses, zoom = (None if rows is None else rows[start:stop] for rows in (result.camera_path, result.camera_zoom))
        return project_bones(motion.slice_frames(start, stop), camera, poses, zoom)

    return lambda frame_index: project_chunk(frame_index // CHUNK_FRAME_COUNT)[frame_index % CHUNK_FRAME_COUNT]


def project_bones(
    motion: Motion, camera: Camera, camera_path: Array | None = None, camera_zoom: Array | None = None
) -> Array:
    """Return (frames, bones, 3, 2) the pixels of the parent's head, the head and the tail, for `motion.bones`.

    `camera_path` (frames, 3, 4), as in `Result`, overrides the extrinsics of `camera`, and `camera_zoom` (frames,)
    scales its focal length.
    """
    bone_count = len(motion.bones)
    rotations, heads = motion.whole()
    rest_heads, rest_tails = motion.skeleton.compute_heads_and_tails()
    tails = heads + transform_vectors(rotations, (rest_tails - rest_heads)[:bone_count])
    points = np.stack([heads[:, [0, *PARENTS_WITH_FINGERS[1:bone_count]]], heads, tails], axis=2)
    if camera_path is not None:
        points = transform_vectors(camera_path[:, None, None, :, :3], points) + camera_path[:, None, None, :, 3]
        camera = replace(camera, rotation=np.eye(3), translation=np.zeros(3))
    pixels = project_points(camera, points)
    return pixels if camera_zoom is None else camera.zoom_pixels(pixels, camera_zoom)


def draw_skeleton(image: Image, lines: Array, visible: Mask, label: str = "") -> None:
    """Draw one frame's `lines` (bones, 3, 2) from `project_bones` into the RGB `image`, with `label` at the head.

    Fingers are one pixel wide, and are omitted unless `visible` (bones,) is set.
    """
    thickness = max(1, round(max(image.shape) / 400))
    head_top = lines[BONES.index("Head"), 2]
    if (abs(head_top) < _MAX_COORDINATE_PX).all():
        origin = head_top.astype(int).tolist()
        cv2.putText(image, label, origin, cv2.FONT_HERSHEY_SIMPLEX, thickness / 3, _BONE_COLORS[0], thickness)
    for bone, (line, bone_color, is_visible) in enumerate(zip(lines, _BONE_COLORS, visible)):
        is_body = bone < len(BONES)
        if (is_visible or is_body) and (abs(line) < _MAX_COORDINATE_PX).all():
            points = np.rint(line * 2**_SUBPIXEL_BITS).astype(np.int32)
            color = bone_color if is_visible else _OCCLUDED_COLOR
            cv2.polylines(image, [points], False, color, thickness if is_body else 1, cv2.LINE_AA, _SUBPIXEL_BITS)
