"""Showing a camera in the 3D Viewports as their local camera, which leaves the scene's camera unchanged."""

from typing import Any

import bpy
from bpy.types import Object

from .camera_conversion import is_limbwise_camera


def has_review_camera(space: Any) -> bool:
    """Return whether `space`, of any editor, is a viewport whose local camera is one of the add-on's."""
    return bool(space and space.type == "VIEW_3D" and space.use_local_camera and is_limbwise_camera(space.camera))


def is_side_view(space: Any) -> bool:
    """Return whether `space` is a side view. A space has no custom properties, so its settings identify it."""
    return has_review_camera(space) and bool(space.lock_object and space.lock_bone)


def set_local_camera(camera_object: Object) -> None:
    """Look through `camera_object`. A viewport with a local camera of the user's is used only if there is no other."""
    areas: list[Any] = [area for area in getattr(bpy.context.screen, "areas", ()) if area.type == "VIEW_3D"]
    areas = [area for area in areas if not is_side_view(area.spaces.active)]
    for area in [area for area in areas if not _has_user_camera(area.spaces.active)] or areas[:1]:
        space = area.spaces.active
        space.use_local_camera = True  # must be set first, or assigning `space.camera` also assigns `scene.camera`
        space.camera = camera_object
        space.region_3d.view_perspective = "CAMERA"
        space.overlay.show_overlays = True
        if not bpy.app.background:
            with bpy.context.temp_override(area=area, region=area.regions[-1]):
                bpy.ops.view3d.view_center_camera()


def clear_local_cameras() -> None:
    """Return each viewport whose local camera is one of the add-on's to the scene's camera."""
    spaces: list[Any] = [space for screen in bpy.data.screens for area in screen.areas for space in area.spaces]
    for space in spaces:
        if has_review_camera(space) and not is_side_view(space):
            space.camera = bpy.context.scene.camera
            space.use_local_camera = False


def _has_user_camera(space: Any) -> bool:
    return bool(space.use_local_camera and space.camera and not is_limbwise_camera(space.camera))
