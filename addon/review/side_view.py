"""A 3D Viewport beside the camera's that looks across its view direction, where depth errors are visible."""

from functools import partial
from itertools import pairwise
from typing import Any

import bpy
import numpy as np
from bpy.types import Object, Scene
from mathutils import Matrix, Vector

from ...mocap_core.errors import LimbwiseError
from ..blender.viewports import is_side_view
from ..state.mappings import get_bone_mapping
from ..state.properties import get_scene_state
from ..state.review import get_review_state, get_selected_performer
from ..state.take_store import load_take
from .character_pose import find_character, read_character_pose

_WIDTH_FRACTION = 0.36  # of the viewport that is split
_VIEW_EXTENT_BODY_LENGTHS = 1.9  # along the longer side of the region, in lengths of leg plus trunk


def request_side_view(camera: Object) -> None:
    """Open the side view of the current window, or aim the one that it has, once the current event is handled."""
    if bpy.context.window and not bpy.app.background:
        # A timer is needed because an area must not change while one of its buttons is being handled.
        callback = partial(_open_side_view, bpy.context.window.as_pointer(), camera.name)
        bpy.app.timers.register(callback, first_interval=0.05)


def request_side_view_closing() -> None:
    """Close every side view, once the current event is handled."""
    if not bpy.app.background:
        bpy.app.timers.register(_close_side_views, first_interval=0.05)


def aim_side_view(space: Any, scene: Scene, camera: Object) -> None:
    """Make the viewport `space` a level, orthographic view of the selected performer that follows their hips."""
    performer = get_selected_performer(scene, load_take(scene))
    armature = find_character(scene, performer)
    joints = read_character_pose(scene, performer).joints
    direction = Vector(joints["Hips"].tolist()) - camera.matrix_world.translation
    right = Vector((direction.x, direction.y, 0))
    if right.length < 0.1 * direction.length:  # seen from above, any level view shows depth
        right = Vector((1, 0, 0))
    right.normalize()
    up = (0.0, 0.0, 1.0)
    chain = [Vector(joints[role].tolist()) for role in ("LeftFoot", "LeftLowerLeg", "LeftUpperLeg", "Head")]
    body_length = sum((end - start).length for start, end in pairwise(chain))
    space.use_local_camera = True
    space.camera = camera
    space.lock_object = armature
    space.lock_bone = get_bone_mapping(get_scene_state(scene), armature)["Hips"]
    space.show_region_ui = space.show_region_toolbar = False
    view = space.region_3d
    view.view_perspective = "ORTHO"
    view.view_rotation = Matrix(np.column_stack([right[:], up, np.cross(right[:], up)]).tolist()).to_quaternion()
    view.view_distance = _VIEW_EXTENT_BODY_LENGTHS * body_length * space.lens / 72  # Blender's sensor is 72 mm wide


def _open_side_view(window_pointer: int, camera_name: str) -> None:
    window: Any = next(
        (item for item in bpy.context.window_manager.windows if item.as_pointer() == window_pointer), None
    )
    if window is None or (camera := window.scene.objects.get(camera_name)) is None:
        return
    scene = window.scene
    try:
        read_character_pose(scene, get_selected_performer(scene, load_take(scene)))
    except LimbwiseError:
        return  # there is no character to look at
    areas = list(window.screen.areas)
    viewports = [area for area in areas if area.type == "VIEW_3D"]
    side_views = [area for area in viewports if is_side_view(area.spaces.active)]
    if not side_views and viewports and get_review_state(scene).reviewing:
        with bpy.context.temp_override(window=window, area=max(viewports, key=lambda area: area.width)):
            bpy.ops.screen.area_split(direction="VERTICAL", factor=_WIDTH_FRACTION)
        side_views = [area for area in window.screen.areas if area not in areas]  # none if it was too small to split
        bpy.app.timers.register(partial(_fit_camera_views, window_pointer), first_interval=0.2)
    for area in side_views:
        with bpy.context.temp_override(window=window, area=area):
            aim_side_view(area.spaces.active, scene, camera)


def _fit_camera_views(window_pointer: int) -> None:
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas if window.as_pointer() == window_pointer else ():
            space: Any = area.spaces.active
            if area.type == "VIEW_3D" and space.region_3d.view_perspective == "CAMERA":
                with bpy.context.temp_override(window=window, area=area, region=area.regions[-1]):
                    bpy.ops.view3d.view_center_camera()


def _close_side_views() -> None:
    for window in bpy.context.window_manager.windows:
        for area in [area for area in window.screen.areas if is_side_view(area.spaces.active)]:
            space: Any = area.spaces.active
            space.lock_bone = ""
            space.lock_object = None
            space.use_local_camera = False
            if sum(other.type == "VIEW_3D" for other in window.screen.areas) > 1:
                with bpy.context.temp_override(window=window, area=area):
                    bpy.ops.screen.area_close()
