"""Training a detector or a lifter, and editing the lists of training data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import bpy
from bpy.props import CollectionProperty, EnumProperty, StringProperty
from bpy.types import OperatorFileListElement, Scene

from ...mocap_core.errors import OutputError
from ...mocap_core.storage.atomic_write import check_writable
from ...mocap_core.storage.model_files import check_model_path
from ...mocap_core.training.settings import CharacterRenderSettings, DetectorTrainingSettings, LifterTrainingSettings
from ..blender.errors import JobError, SceneError
from ..jobs import supervisor
from ..jobs.workers import WorkerRequest
from ..state.properties import get_scene_state, resolve_path
from ..state.take_store import copy_atomically, find_take
from ..state.training import get_training_state, read_training_settings
from ..training.job_request import build_job_arguments, find_rendered_objects, get_character, get_training_actions
from .base import FileOperator, LimbwiseOperator, SaveOperator


class _TrainingOperator(SaveOperator):
    """Base class that trains a model in the worker, saves it, and selects it for the next capture."""

    def build_request(self, scene: Scene) -> tuple[WorkerRequest, dict[str, Any]]:
        """Return the worker request, and the `scene.limbwise` values to assign when it succeeds."""
        raise NotImplementedError

    def get_default_stem(self, scene: Scene) -> str:
        return Path(bpy.data.filepath).stem or "trained"

    def execute_in_scene(self, scene: Scene) -> None:
        if supervisor.status.job:
            raise JobError("Limbwise is still working. Wait for it, or press Cancel.")
        path = self.get_path()
        check_model_path(path, self.suffixes[0].lstrip("."))
        request, setting_updates = self.build_request(scene)

        def handle_result(scene: Scene, output_path: Path) -> Sequence[str]:
            copy_atomically(output_path, path)
            for name, value in setting_updates.items():
                setattr(get_scene_state(scene), name, value)
            return [f"It is saved as {path.name}, and chosen for the next capture."]

        supervisor.start_job(self.bl_label, scene, request, handle_result)


class LIMBWISE_OT_train_detector(_TrainingOperator):
    """Train a detector for a character that BlazePose does not detect, save it, and select it"""

    bl_idname = "limbwise.train_detector"
    bl_label = "Train Detector"
    suffixes = (".detector",)

    def build_request(self, scene: Scene) -> tuple[WorkerRequest, dict[str, Any]]:
        state = get_training_state(scene)
        settings = read_training_settings(scene, DetectorTrainingSettings)
        setting_updates = {"detector": state.detector, "detector_model": str(self.get_path())}
        if state.detector_source == "LABELS":
            if not state.labels:
                raise SceneError("There are no labels. Choose a COCO keypoints .json file, or LSP's joints.mat.")
            arguments = {"labels": str(resolve_path(state.labels)), **settings}
            return WorkerRequest("training:train_detector_from_labels", arguments), setting_updates
        armature = get_character(scene)
        dataset_directory = _resolve_empty_directory(state.keep_pictures)
        actions = [] if state.poses == "varied" else get_training_actions(scene, armature)
        blender_job = build_job_arguments(
            scene,
            armature,
            find_rendered_objects(armature),
            actions,
            job="renders",
            **read_training_settings(scene, CharacterRenderSettings),
        )
        arguments = {"blender_job": blender_job, "dataset_directory": dataset_directory, **settings}
        return WorkerRequest("training:train_detector_from_character", arguments), setting_updates


class LIMBWISE_OT_train_lifter(_TrainingOperator):
    """Train a model on a style of motion to improve single-camera capture, save it, and select it"""

    bl_idname = "limbwise.train_lifter"
    bl_label = "Train Motion Style"
    suffixes = (".lifter",)

    def build_request(self, scene: Scene) -> tuple[WorkerRequest, dict[str, Any]]:
        state = get_training_state(scene)
        settings = read_training_settings(scene, LifterTrainingSettings)
        setting_updates = {"lifter": str(self.get_path())}
        if state.lifter_source == "ACTIONS":
            armature = get_character(scene)
            blender_job = build_job_arguments(scene, armature, [], get_training_actions(scene, armature), job="actions")
            arguments = {"blender_job": blender_job, **settings}
            return WorkerRequest("training:train_lifter_from_actions", arguments), setting_updates
        if state.lifter_source == "TAKE":
            files = [str(find_take(scene))]
        elif not (files := [str(resolve_path(entry.filepath)) for entry in state.files if entry.filepath]):
            raise SceneError("There is no motion to learn from. Add BVH files or takes to the list.")
        return WorkerRequest("training:train_lifter_from_files", {"files": files, **settings}), setting_updates


class LIMBWISE_OT_add_motion(FileOperator):
    """Add BVH files or multi-camera takes"""

    bl_idname = "limbwise.add_motion"
    bl_label = "Add Motion"
    bl_options = {"UNDO"}

    files: CollectionProperty(type=OperatorFileListElement, options={"HIDDEN", "SKIP_SAVE"})
    filter_glob: StringProperty(default="*.bvh;*.take", options={"HIDDEN"})

    def execute_in_scene(self, scene: Scene) -> None:
        state = get_training_state(scene)
        for path in [self.get_path().with_name(file.name) for file in self.files if file.name] or [self.get_path()]:
            if not path.exists():
                raise SceneError(f"{path} does not exist.")
            if path not in (resolve_path(entry.filepath) for entry in state.files):
                state.files.add().filepath = str(path)
        state.files_index = len(state.files) - 1


class LIMBWISE_OT_edit_training_list(LimbwiseOperator):
    """Add an action to the list, or remove the selected entry"""

    bl_idname = "limbwise.edit_training_list"
    bl_label = "Edit List"
    bl_options = {"UNDO", "INTERNAL"}

    edit: EnumProperty(items=[(name, name, "") for name in ("ADD_ACTION", "REMOVE_ACTION", "REMOVE_FILE")])

    def execute_in_scene(self, scene: Scene) -> None:
        state = get_training_state(scene)
        name = "files" if self.edit == "REMOVE_FILE" else "actions"
        entries = getattr(state, name)
        if self.edit == "ADD_ACTION":
            entries.add()
        else:
            entries.remove(getattr(state, f"{name}_index"))
        setattr(state, f"{name}_index", max(len(entries) - 1, 0))


def _resolve_empty_directory(unresolved_path: str) -> str:
    """Return the absolute path, or "" for an empty one. Raises OutputError unless it is writable and new or empty."""
    if not unresolved_path:
        return ""
    directory = resolve_path(unresolved_path)
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise OutputError(
            f"{directory} is not an empty directory. Choose a new one for Keep Images, or clear that field."
        )
    check_writable(directory / "labels.json" if directory.exists() else directory)
    return str(directory)


CLASSES = (LIMBWISE_OT_train_detector, LIMBWISE_OT_train_lifter, LIMBWISE_OT_add_motion, LIMBWISE_OT_edit_training_list)
