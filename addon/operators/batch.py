"""Batch capture of a directory, and applying one of its takes to the target."""

from pathlib import Path

from bpy.types import Scene

from ...mocap_core.settings import Settings
from ..animation.results import apply_take
from ..blender.errors import SceneError
from ..jobs import supervisor
from ..jobs.workers import WorkerRequest
from ..state.batch import RESULTS_DIRECTORY_NAME, find_selected_row, get_batch_state
from ..state.properties import PANEL_SETTING_SPECS, get_scene_state, read_setting_values, resolve_path
from .base import LimbwiseOperator


def _load_report(scene: Scene, path: Path) -> list[str]:
    """Replace the scene's batch rows with those of the report file at `path`."""
    from ...mocap_core.batch.report import REPORT_FORMAT  # deferred to keep start-up fast

    report = REPORT_FORMAT.read_record(path)
    batch = get_batch_state(scene)
    batch.rows.clear()
    batch.row_index = 0
    for row in report.rows:
        item = batch.rows.add()
        item.name = row.name
        item.status = row.status
        item.quality = "failed"
        item.notes = " ".join((*row.messages, *row.notes))
        if row.status != "failed":
            item.quality = f"{row.seen_pct:.0f}% seen" + ("" if row.error_cm is None else f", {row.error_cm:.0f} cm")
            item.take = str(Path(report.output_directory, f"{row.name}.take"))
    return []


class LIMBWISE_OT_batch(LimbwiseOperator):
    """Capture every take in the directory with the current settings. Takes that are up to date are skipped"""

    bl_idname = "limbwise.batch"
    bl_label = "Capture Folder"

    def execute_in_scene(self, scene: Scene) -> None:
        batch = get_batch_state(scene)
        state = get_scene_state(scene)
        if not batch.folder:
            raise SceneError("There is no directory of takes. Choose one as Takes.")
        settings = read_setting_values(state, Settings, PANEL_SETTING_SPECS)
        Settings(**settings)  # validates the values before the worker starts
        files = {"calibration": batch.calibration, "performer": state.performer}
        takes_directory = resolve_path(batch.folder)
        arguments = {
            "takes": str(takes_directory),
            "results": str(resolve_path(batch.output) if batch.output else takes_directory / RESULTS_DIRECTORY_NAME),
            **{name: str(resolve_path(path)) for name, path in files.items() if path},
            **{name: getattr(batch, name) for name in ("format", "previews", "blendshapes", "again")},
        }
        request = WorkerRequest("batch:capture_takes", arguments | settings)
        supervisor.start_job(self.bl_label, scene, request, _load_report)


class LIMBWISE_OT_apply_batch_take(LimbwiseOperator):
    """Apply the selected take to the target as a new action, and make it the scene's take"""

    bl_idname = "limbwise.apply_batch_take"
    bl_label = "Apply to Target"
    bl_options = {"UNDO"}

    def execute_in_scene(self, scene: Scene) -> None:
        row = find_selected_row(scene)
        if row is None or not row.take:
            raise SceneError("No captured take is selected. Press Capture Folder, and choose one from the list.")
        supervisor.status.notes = apply_take(scene, resolve_path(row.take))


CLASSES = (LIMBWISE_OT_batch, LIMBWISE_OT_apply_batch_take)
