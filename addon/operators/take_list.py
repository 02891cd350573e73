"""The list of takes: selecting, opening and removing a take, and relinking its footage."""

from pathlib import Path

from bpy.props import IntProperty
from bpy.types import Scene

from ...mocap_core.errors import FootageError, LimbwiseError
from ...mocap_core.take import Take
from ..animation.actions import activate_action
from ..animation.results import import_take, keyframe_handlers, keyframe_take
from ..blender.errors import SceneError
from ..blender.movie_clips import is_image, read_footage_size
from ..jobs.solve_requests import mark_settings_current, set_uses_stored_calibration, set_uses_stored_performer
from ..jobs.supervisor import status
from ..state.footage_identity import is_other_footage
from ..state.project_paths import iterate_path_properties
from ..state.properties import PANEL_SETTING_SPECS, get_performer_slot, get_scene_state, resolve_path
from ..state.take_store import ensure_take_entry, find_current_entry, load_take
from .base import FileOperator, LimbwiseOperator


def select_take(scene: Scene, index: int) -> list[str]:
    """Activate the take at `index`, restoring its footage, settings and actions. Returns messages for the user."""
    state = get_scene_state(scene)
    entry = state.takes[index]
    state.take = entry.filepath
    _restore_settings(scene, load_take(scene))
    state.calibration = entry.calibration
    state.performer = entry.performer
    if entry.solved_with and not entry.calibration:
        set_uses_stored_calibration(scene, not state.use_scene_cameras)
    is_playable = [item.armature and item.armature.users_scene and item.action for item in entry.keyed]
    if not (is_playable and all(is_playable)):
        return ["This take has no action in the file. Press Apply Take, under Action."]
    for performer, assignment in enumerate(entry.keyed):
        if assignment.armature.animation_data and assignment.armature.animation_data.use_tweak_mode:
            raise SceneError(f'"{assignment.armature.name}" is in the NLA Editor\'s tweak mode. Leave that mode first.')
        if (slot := get_performer_slot(scene, performer)).target != assignment.armature:
            slot.target = assignment.armature
        activate_action(assignment)
    for handler in keyframe_handlers:
        handler(scene, False)
    return []


def handle_take_selection(scene: Scene, index: int) -> None:
    """Select a take unless a job is running. Errors go to `status`, since a property setter cannot report them."""
    if status.job:
        return
    try:
        status.notes = select_take(scene, index)
        status.error = ""
    except LimbwiseError as error:
        status.error = str(error)


def _restore_settings(scene: Scene, take: Take) -> None:
    state = get_scene_state(scene)
    for name in PANEL_SETTING_SPECS:
        value = getattr(take.settings, name)
        setattr(state, name, 0 if value is None else value)
    if [str(resolve_path(footage.filepath)) for footage in state.footage] != [view.source for view in take.views]:
        state.footage.clear()
        state.footage_index = 0
        state.use_scene_cameras = False  # the take stores the calibration that it was solved with
        for view in take.views:
            state.footage.add().filepath = view.source
    for footage, offset in zip(state.footage, take.offsets or [None] * len(take.views)):
        footage.use_offset = offset is not None
        footage.offset = offset or 0.0


class LIMBWISE_OT_open_take(FileOperator):
    """Add a take file to the list, such as one written by the command line"""

    bl_idname = "limbwise.open_take"
    bl_label = "Open Take"
    bl_options = {"UNDO"}

    def execute_in_scene(self, scene: Scene) -> None:
        take = import_take(scene, self.get_path())
        _restore_settings(scene, take)
        get_scene_state(scene).calibration = get_scene_state(scene).performer = ""
        set_uses_stored_calibration(scene, True)
        set_uses_stored_performer(scene, True)
        status.notes = keyframe_take(scene, take)
        mark_settings_current(scene)


class LIMBWISE_OT_clear_stored_calibration(LimbwiseOperator):
    """Make the next Re-solve ignore the calibration that is stored in this take"""

    bl_idname = "limbwise.clear_stored_calibration"
    bl_label = "Clear Stored Calibration"
    bl_options = {"UNDO"}

    def execute_in_scene(self, scene: Scene) -> None:
        ensure_take_entry(scene, load_take(scene)).solved_with = ""  # forces a full solve
        set_uses_stored_calibration(scene, False)


class LIMBWISE_OT_clear_stored_performer(LimbwiseOperator):
    """Make the next Re-solve ignore the saved performer that is stored in this take"""

    bl_idname = "limbwise.clear_stored_performer"
    bl_label = "Clear Stored Performer"
    bl_options = {"UNDO"}

    def execute_in_scene(self, scene: Scene) -> None:
        ensure_take_entry(scene, load_take(scene)).solved_with = ""  # forces a full solve
        set_uses_stored_performer(scene, False)


class LIMBWISE_OT_remove_take(LimbwiseOperator):
    """Remove the selected take from the list. Its file and its action are not deleted"""

    bl_idname = "limbwise.remove_take"
    bl_label = "Remove Take"
    bl_options = {"UNDO"}

    def execute_in_scene(self, scene: Scene) -> None:
        state = get_scene_state(scene)
        if (entry := find_current_entry(scene)) is None:
            raise SceneError("No take is selected. Choose one from the list.")
        state.takes.remove(list(state.takes).index(entry))
        state.take = ""


class LIMBWISE_OT_relink_footage(FileOperator):
    """Set the new path of this footage. Other missing footage is searched for in the same directory"""

    bl_idname = "limbwise.relink_footage"
    bl_label = "Relink Footage"
    bl_options = {"UNDO"}

    index: IntProperty(name="View", description="The index of the view, from 0", min=0, options={"HIDDEN"})

    def execute_in_scene(self, scene: Scene) -> None:
        take = load_take(scene)
        path = self.get_path()
        if self.index >= len(take.views):
            raise SceneError(f"The take has {len(take.views)} views. Choose an index below that.")
        if not path.exists():
            raise FootageError(f"{path} does not exist. Check the path.")
        view = take.views[self.index]
        size = read_footage_size(path)
        # One matching dimension suffices: Blender may apply rotation and pixel aspect ratio differently.
        if view.size and not (size and {*size} & {*view.size}):
            width, height = view.size
            raise FootageError(f"{path.name} is not footage of {width} x {height} pixels, as the take's was.")
        if is_other_footage(view, path):
            if not is_image(path) or is_other_footage(view, path.parent):
                raise FootageError(f"{path.name} is not the footage of {view.name}: its content differs.")
            path = path.parent  # any image identifies its directory
        views_by_path = {Path(other_view.source): other_view for other_view in take.views}
        source = ensure_take_entry(scene, take).sources[self.index]
        old_path = resolve_path(source.filepath)
        source.filepath = str(path)
        # A footage entry owns the view's camera, so it is updated even if `old_path` still exists.
        for footage in get_scene_state(scene).footage:
            if resolve_path(footage.filepath) == old_path:
                footage.filepath = str(path)
        for owner, name in iterate_path_properties(scene):
            stored_path = resolve_path(getattr(owner, name))
            if stored_path.exists() or stored_path.parent != old_path.parent:
                continue
            new_path = path if stored_path == old_path else path.with_name(stored_path.name)
            stored_view = views_by_path.get(stored_path)
            if new_path.exists() and not (stored_view and is_other_footage(stored_view, new_path)):
                setattr(owner, name, str(new_path))
        for handler in keyframe_handlers:
            handler(scene, False)


CLASSES = (
    LIMBWISE_OT_open_take,
    LIMBWISE_OT_clear_stored_calibration,
    LIMBWISE_OT_clear_stored_performer,
    LIMBWISE_OT_remove_take,
    LIMBWISE_OT_relink_footage,
)
