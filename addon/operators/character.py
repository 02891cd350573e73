"""Applying a take to the target, and editing the target's bone mapping."""

import bpy
from bpy.props import BoolProperty, StringProperty
from bpy.types import Object, Scene

from ...mocap_core.retarget.cycles import find_loop
from ...mocap_core.retarget.editing import trim_motion
from ..animation.results import find_target, get_scene_motions, keyframe_take
from ..blender.errors import SceneError
from ..blender.object_animation import sync_object_animation
from ..jobs.supervisor import status
from ..state.mappings import add_detected_fingers, detect_mapping, get_bone_mapping, store_mapping
from ..state.properties import get_scene_state
from ..state.take_store import find_current_entry, load_take
from .base import FileOperator, LimbwiseOperator, SaveOperator


def _require_target(scene: Scene) -> Object:
    if target := find_target(scene):
        return target
    raise SceneError("There is no target. Choose your character's armature as Target.")


def sync_keyed_armatures(scene: Scene, _is_correction: bool) -> None:
    """Update the start location and IK objects of each armature, after a take has been keyed or selected."""
    entry = find_current_entry(scene)
    for assignment in entry.keyed if entry else ():
        if assignment.armature:
            sync_object_animation(assignment.armature)


class LIMBWISE_OT_apply_take(LimbwiseOperator):
    """Keyframe the take on the target with these settings, without re-solving. An action that you edited is kept"""

    bl_idname = "limbwise.apply_take"
    bl_label = "Apply Take"
    bl_options = {"UNDO"}

    def execute_in_scene(self, scene: Scene) -> None:
        status.notes = keyframe_take(scene, load_take(scene))


class LIMBWISE_OT_find_loop(LimbwiseOperator):
    """Set From and To to the whole stride that loops best, and turn Loop on"""

    bl_idname = "limbwise.find_loop"
    bl_label = "Find Loop"
    bl_options = {"UNDO"}

    use_range: BoolProperty(
        name="Within Range", description="Search between From and To instead of the whole take", options={"SKIP_SAVE"}
    )

    def execute_in_scene(self, scene: Scene) -> None:
        settings = get_scene_state(scene).retargeting
        motion = get_scene_motions(scene, load_take(scene))[0]
        if self.use_range:
            motion = trim_motion(motion, settings.start, settings.end or None)
        settings.start, settings.end = find_loop(motion)
        settings.loop = True
        frame_count = round((settings.end - settings.start) * motion.fps)
        status.notes = [f"Found a loop of {frame_count} frames. Press Apply Take to keyframe it."]


class LIMBWISE_OT_detect_mapping(LimbwiseOperator):
    """Detect the target's bone mapping from its bone names, or else from its hierarchy and proportions"""

    bl_idname = "limbwise.detect_mapping"
    bl_label = "Detect"
    bl_options = {"UNDO"}

    def execute_in_scene(self, scene: Scene) -> None:
        target = _require_target(scene)
        store_mapping(get_scene_state(scene), target, *detect_mapping(target))


class LIMBWISE_OT_save_mapping(SaveOperator):
    """Save this bone mapping, to use it on other rigs with the same names"""

    bl_idname = "limbwise.save_mapping"
    bl_label = "Save Preset"
    suffixes = (".json",)

    def get_default_stem(self, scene: Scene) -> str:
        return bpy.path.clean_name(getattr(get_scene_state(scene).target, "name", "")) + "_bones"

    def execute_in_scene(self, scene: Scene) -> None:
        from ...mocap_core.retarget.mapping import write_preset  # deferred to keep start-up fast

        write_preset(self.get_path(), get_bone_mapping(get_scene_state(scene), _require_target(scene)))


class LIMBWISE_OT_load_mapping(FileOperator):
    """Use a saved bone mapping on the target"""

    bl_idname = "limbwise.load_mapping"
    bl_label = "Load Preset"
    bl_options = {"UNDO"}

    filter_glob: StringProperty(default="*.json", options={"HIDDEN"})

    def execute_in_scene(self, scene: Scene) -> None:
        from ...mocap_core.retarget.mapping import read_preset  # deferred to keep start-up fast

        target = _require_target(scene)
        bones = add_detected_fingers(target, read_preset(self.get_path()))
        store_mapping(get_scene_state(scene), target, self.get_path().stem, bones)


CLASSES = (
    LIMBWISE_OT_apply_take,
    LIMBWISE_OT_find_loop,
    LIMBWISE_OT_detect_mapping,
    LIMBWISE_OT_save_mapping,
    LIMBWISE_OT_load_mapping,
)
