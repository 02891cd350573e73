"""Playing footage in the 3D Viewport before it is captured, through a temporary camera."""

import math
from pathlib import Path
from typing import Any

import bpy
from bpy.types import Object, Scene

from ...mocap_core.footage.frames import DEFAULT_FPS
from ...mocap_core.geometry.camera import build_pinhole_camera
from ..blender.camera_conversion import create_camera_object, write_camera
from ..blender.errors import SceneError
from ..blender.movie_clips import clear_background, read_footage_size, requires_proxy, set_background
from ..blender.scene import get_scene_fps
from ..blender.timeline_view import get_preview_range, set_preview_range, show_frame_range
from ..blender.viewports import set_local_camera

# Custom properties of the camera object: the footage's path, and the preview range to restore.
_PATH_PROPERTY = "limbwise_preview_footage"
_PREVIEW_RANGE_PROPERTY = "limbwise_previous_preview_range"
_CAMERA_HEIGHT = 2000.0  # in scene units; beyond the clipping distance, so that no object shows beside the footage


def find_preview_camera(scene: Scene) -> Object | None:
    """Return the camera that `show_footage` added to `scene`, if it is still there."""
    return next((candidate for candidate in scene.objects if candidate.get(_PATH_PROPERTY) is not None), None)


def is_footage_shown(scene: Scene, path: Path) -> bool:
    """Return whether `show_footage` is showing the footage at `path`."""
    camera_object = find_preview_camera(scene)
    return camera_object is not None and camera_object[_PATH_PROPERTY] == str(path)


def require_playable_size(path: Path) -> tuple[int, int]:
    """Return the footage's width and height in pixels. Raises SceneError if Blender cannot play it."""
    if not path.exists():
        raise SceneError(f"{path} does not exist. Check the path.")
    if requires_proxy(path) or (size := read_footage_size(path)) is None:
        raise SceneError(f"Blender cannot play {path.name}. You can still type Start and End, and capture it.")
    return size


def show_footage(scene: Scene, path: Path, footage_fps: float | None) -> None:
    """Play the footage at `path` in real time from the scene's start frame, with a preview range that covers it.

    `footage_fps` overrides the file's frame rate. Raises SceneError if Blender cannot play the footage.
    """
    size = require_playable_size(path)
    hide_footage(scene)
    camera = build_pinhole_camera(path.stem, size, max(size))
    camera_object: Any = create_camera_object("Limbwise Footage")
    scene.collection.objects.link(camera_object)
    camera_object[_PATH_PROPERTY] = str(path)
    camera_object[_PREVIEW_RANGE_PROPERTY] = [int(value) for value in get_preview_range(scene)]
    camera_object.hide_render = camera_object.hide_select = True
    write_camera(camera_object, camera, scene)
    camera_object.location.z = _CAMERA_HEIGHT
    camera_object.rotation_euler = (math.pi / 2, 0, 0)
    set_background(scene, camera_object, camera, path, footage_fps, scene.frame_start, 0.0)
    background = camera_object.data.background_images[0]
    background.display_depth = "FRONT"
    clip = background.clip
    clip_fps = footage_fps or (clip.fps if clip.source == "MOVIE" else DEFAULT_FPS)
    last_frame = scene.frame_start + round((clip.frame_duration - 1) * get_scene_fps(scene) / clip_fps)
    set_preview_range(scene, True, scene.frame_start, last_frame)
    set_local_camera(camera_object)
    show_frame_range(scene, scene.frame_start, last_frame, always_fit=True)


def hide_footage(scene: Scene) -> None:
    """Remove what `show_footage` added, if anything, and restore the viewports and the preview range."""
    camera_object: Any = find_preview_camera(scene)
    if camera_object is None:
        return
    spaces: list[Any] = [space for screen in bpy.data.screens for area in screen.areas for space in area.spaces]
    for space in spaces:
        if space.type == "VIEW_3D" and space.use_local_camera and space.camera == camera_object:
            space.camera = scene.camera
            space.use_local_camera = False
            if space.region_3d.view_perspective == "CAMERA":
                space.region_3d.view_perspective = "PERSP"
    set_preview_range(scene, *camera_object[_PREVIEW_RANGE_PROPERTY])
    clear_background(camera_object)
    bpy.data.cameras.remove(camera_object.data)  # this also removes its object
