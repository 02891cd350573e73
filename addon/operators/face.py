"""Editing the target's face mapping, and the take's hand poses."""

from typing import TYPE_CHECKING

import bpy
from bpy.props import IntProperty, StringProperty
from bpy.types import Object, Scene

from ..animation.results import find_target
from ..blender.errors import SceneError
from ..blender.scene import get_scene_fps
from ..state.mappings import detect_face, ensure_face_group, get_face_mapping, set_face_mapping
from ..state.properties import LimbwiseTake, get_scene_state
from ..state.take_store import find_current_entry
from .base import FileOperator, LimbwiseOperator, SaveOperator

if TYPE_CHECKING:
    from ..state.face_properties import LimbwiseFaceMapping

_DEFAULT_POSE_DURATION_S = 1.0


def _require_performer_target(scene: Scene) -> Object:
    if target := find_target(scene, get_scene_state(scene).face_performer - 1):
        return target
    raise SceneError("There is no target. Choose your character's armature as Target.")


def _require_face_group(scene: Scene) -> "LimbwiseFaceMapping":
    return ensure_face_group(get_scene_state(scene), _require_performer_target(scene))


def _require_take_entry(scene: Scene) -> LimbwiseTake:
    if entry := find_current_entry(scene):
        return entry
    raise SceneError("No take is selected. Press Capture, or choose a take from the list.")


class LIMBWISE_OT_detect_face_mapping(LimbwiseOperator):
    """Detect the target's face shape keys, jaw and eye bones, and Rigify face controls from their names"""

    bl_idname = "limbwise.detect_face_mapping"
    bl_label = "Detect"
    bl_options = {"UNDO"}

    def execute_in_scene(self, scene: Scene) -> None:
        detect_face(get_scene_state(scene), _require_performer_target(scene))


class LIMBWISE_OT_save_face_mapping(SaveOperator):
    """Save this face mapping, to use it on other characters with the same names"""

    bl_idname = "limbwise.save_face_mapping"
    bl_label = "Save Preset"
    suffixes = (".json",)

    def get_default_stem(self, scene: Scene) -> str:
        return bpy.path.clean_name(getattr(get_scene_state(scene).target, "name", "")) + "_face"

    def execute_in_scene(self, scene: Scene) -> None:
        from ...mocap_core.retarget.face_presets import write_face_preset  # deferred to keep start-up fast

        write_face_preset(self.get_path(), get_face_mapping(get_scene_state(scene), _require_performer_target(scene)))


class LIMBWISE_OT_load_face_mapping(FileOperator):
    """Use a saved face mapping on the target"""

    bl_idname = "limbwise.load_face_mapping"
    bl_label = "Load Preset"
    bl_options = {"UNDO"}

    filter_glob: StringProperty(default="*.json", options={"HIDDEN"})

    def execute_in_scene(self, scene: Scene) -> None:
        from ...mocap_core.retarget.face_presets import read_face_preset  # deferred to keep start-up fast

        set_face_mapping(get_scene_state(scene), _require_performer_target(scene), read_face_preset(self.get_path()))


class LIMBWISE_OT_add_shape_binding(LimbwiseOperator):
    """Add a shape key to the face mapping"""

    bl_idname = "limbwise.add_shape_binding"
    bl_label = "Add Shape Key"
    bl_options = {"UNDO"}

    def execute_in_scene(self, scene: Scene) -> None:
        group = _require_face_group(scene)
        group.bindings.add()
        group.binding_index = len(group.bindings) - 1


class LIMBWISE_OT_remove_shape_binding(LimbwiseOperator):
    """Remove the selected shape key from the face mapping"""

    bl_idname = "limbwise.remove_shape_binding"
    bl_label = "Remove Shape Key"
    bl_options = {"UNDO"}

    def execute_in_scene(self, scene: Scene) -> None:
        group = _require_face_group(scene)
        if not 0 <= group.binding_index < len(group.bindings):
            raise SceneError("No shape key is selected. Choose one from the list.")
        group.bindings.remove(group.binding_index)
        group.binding_index = max(min(group.binding_index, len(group.bindings) - 1), 0)


class LIMBWISE_OT_add_hand_pose(LimbwiseOperator):
    """Add a hand pose over the preview range, or else from the current frame. Apply Take keyframes it"""

    bl_idname = "limbwise.add_hand_pose"
    bl_label = "Add Hand Pose"
    bl_options = {"UNDO"}

    def execute_in_scene(self, scene: Scene) -> None:
        entry = _require_take_entry(scene)
        fps = get_scene_fps(scene)
        item = entry.hand_poses.add()
        if scene.use_preview_range:
            item.start = (scene.frame_preview_start - entry.zero_frame) / fps
            item.end = (scene.frame_preview_end - entry.zero_frame) / fps
        else:
            item.start = (scene.frame_current - entry.zero_frame) / fps
            item.end = item.start + _DEFAULT_POSE_DURATION_S


class LIMBWISE_OT_remove_hand_pose(LimbwiseOperator):
    """Remove this hand pose. Apply Take restores the captured fingers"""

    bl_idname = "limbwise.remove_hand_pose"
    bl_label = "Remove Hand Pose"
    bl_options = {"UNDO"}

    index: IntProperty(name="Hand Pose", description="The index of the pose, from 0", min=0, options={"HIDDEN"})

    def execute_in_scene(self, scene: Scene) -> None:
        hand_poses = _require_take_entry(scene).hand_poses
        if self.index >= len(hand_poses):
            raise SceneError(f"The take has {len(hand_poses)} hand poses. Choose an index below that.")
        hand_poses.remove(self.index)


CLASSES = (
    LIMBWISE_OT_detect_face_mapping,
    LIMBWISE_OT_save_face_mapping,
    LIMBWISE_OT_load_face_mapping,
    LIMBWISE_OT_add_shape_binding,
    LIMBWISE_OT_remove_shape_binding,
    LIMBWISE_OT_add_hand_pose,
    LIMBWISE_OT_remove_hand_pose,
)
