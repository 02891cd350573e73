"""Starting a capture or a re-solve, with the scene's settings and the user's corrections."""

import hashlib
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

import bpy
from bpy.types import Scene

from ...mocap_core.errors import TakeError
from ...mocap_core.formats.take_file import read_take
from ...mocap_core.geometry.camera import Camera
from ...mocap_core.settings import Settings
from ...mocap_core.take import Correction, Take, View
from ...mocap_core.take.correction_inheritance import has_edits, is_same_footage
from ..animation.results import apply_revised_take, check_target, import_take, keyframe_take
from ..blender.camera_conversion import is_limbwise_camera
from ..blender.scene import get_scene_fps
from ..cameras.camera_track import read_camera_track
from ..cameras.scene_cameras import read_scene_calibration
from ..review.markers import collect_marker_edits, find_marker_clips, show_markers
from ..state.footage_identity import read_fingerprint
from ..state.properties import PANEL_SETTING_SPECS, get_scene_state, read_setting_values, resolve_path
from ..state.take_store import ensure_take_entry, find_current_entry, find_take, load_take
from . import supervisor
from .workers import WorkerRequest, prewarm_worker

_logger = logging.getLogger(__name__)

_FILE_SETTINGS = ("calibration", "performer")
_DIGEST_PREFIX_BYTES = 1 << 20  # a file is identified by its size and this prefix, regardless of its path
# Custom properties of a take entry: the calibration or performer is stored in the take, with no source in the panel.
_USES_STORED_CALIBRATION = "limbwise_uses_stored_calibration"
_USES_STORED_PERFORMER = "limbwise_uses_stored_performer"


def update_markers(scene: Scene, *, keep_edits: bool = True) -> None:
    """Rewrite the take's markers. If there are any, prewarm a worker for the re-solve that is likely to follow."""
    if find_marker_clips(scene):
        prewarm_worker()
        show_markers(scene, keep_edits=keep_edits)


def start_capture(label: str, scene: Scene, footage: Sequence[str]) -> None:
    """Start capturing the paths in `footage`. Corrections are inherited from a listed take of the same footage."""
    arguments, cameras = _build_arguments(scene, ("detect", "solve"))
    solve_inputs = _compute_solve_inputs(scene)
    task = "capture:capture"
    previous_entry = find_current_entry(scene)
    clip_names: list[tuple[View, str]] = []
    with suppress(TakeError):  # an unreadable previous take must not prevent a new capture
        if (other_path := _find_other_take_of(scene, footage)) is not None:
            if has_edits(read_take(other_path)):
                task = "review:capture_again"
                arguments |= {"take": str(other_path), "changes": {}}
        elif previous_entry and _may_share_footage(previous_take := load_take(scene), footage):
            if (changes := _build_changes(scene))["add"] or has_edits(previous_take):
                task = "review:capture_again"
                arguments |= {"take": str(find_take(scene)), "changes": changes}
            sources = zip(previous_take.views, previous_entry.sources)
            clip_names = [(view, source.clip.name) for view, source in sources if source.clip]

    def handle_result(scene: Scene, output_path: Path) -> list[str]:
        take = import_take(scene, output_path)
        entry = ensure_take_entry(scene, take)
        _store_solve_inputs(scene, solve_inputs)
        set_uses_stored_calibration(scene, False)
        set_uses_stored_performer(scene, False)
        for view, source in zip(take.views, entry.sources):  # reuse the clips, which may be open in an editor
            if matches := [pair for pair in clip_names if is_same_footage(pair[0], view)]:
                source.clip = bpy.data.movieclips.get(matches[0][1])
                clip_names[:] = [pair for pair in clip_names if pair is not matches[0]]
        return keyframe_take(scene, take)

    arguments |= {"footage": list(footage), "camera_track": read_camera_track(scene, footage)}
    supervisor.start_job(label, scene, WorkerRequest(task, arguments, cameras=cameras), handle_result)


def _find_other_take_of(scene: Scene, footage: Sequence[str]) -> Path | None:
    """Return the path of the latest listed take of `footage`, or None if there is none or the scene's take is one."""
    entries = get_scene_state(scene).takes
    current_entry = find_current_entry(scene)
    if all(entry == current_entry for entry in entries):
        return None
    fingerprints = {read_fingerprint(Path(path)) for path in footage}
    matches = [entry for entry in entries if any(source.fingerprint in fingerprints for source in entry.sources)]
    if not matches or current_entry in matches:
        return None
    return resolve_path(matches[-1].filepath)


def _may_share_footage(take: Take, footage: Sequence[str]) -> bool:
    """Return whether the worker must compare `take` with `footage`, to inherit its edits or report that it cannot."""
    if any(view.fingerprint is None or view.source in footage for view in take.views):
        return True
    return not {view.fingerprint for view in take.views}.isdisjoint(read_fingerprint(Path(path)) for path in footage)


def uses_stored_calibration(scene: Scene) -> bool:
    """Return whether Re-solve uses the calibration in the take file, for which the panel has no file or cameras."""
    state = get_scene_state(scene)
    entry = find_current_entry(scene)
    if state.calibration or state.use_scene_cameras or not load_take(scene).calibration:
        return False
    if entry is None:
        return True
    # Entries from release 0.2.1 lack the property. User-created cameras imply that Use Scene Cameras was on.
    has_user_cameras = any(footage.camera and not is_limbwise_camera(footage.camera) for footage in state.footage)
    return bool(entry.get(_USES_STORED_CALIBRATION, not entry.calibration and not has_user_cameras))


def set_uses_stored_calibration(scene: Scene, is_used: bool) -> None:
    """Set whether Re-solve may use the calibration in the take file."""
    if entry := find_current_entry(scene):
        entry[_USES_STORED_CALIBRATION] = is_used


def uses_stored_performer(scene: Scene) -> bool:
    """Return whether Re-solve uses the saved performer in the take file, for which the panel has no path."""
    if get_scene_state(scene).performer or load_take(scene).performer is None:
        return False
    entry = find_current_entry(scene)
    return entry is None or bool(entry.get(_USES_STORED_PERFORMER, not entry.performer))


def set_uses_stored_performer(scene: Scene, is_used: bool) -> None:
    """Set whether Re-solve may use the saved performer in the take file."""
    if entry := find_current_entry(scene):
        entry[_USES_STORED_PERFORMER] = is_used


def start_solve(
    label: str,
    scene: Scene,
    add: Sequence[Correction] = (),
    remove: Sequence[int] = (),
    clear: bool = False,
    **assignment_arguments: Any,
) -> None:
    """Start re-solving the scene's take. If no setting changed, only the intervals of changed corrections are solved.

    `add` has new corrections, `remove` has 1-based correction numbers, and `clear` removes all corrections.
    `assignment_arguments` are `cast` and `swaps`, as in the Python API.
    """
    path = find_take(scene)
    original_take_path = get_scene_state(scene).take
    solve_inputs = _compute_solve_inputs(scene)
    is_up_to_date = ensure_take_entry(scene, load_take(scene)).solved_with == solve_inputs["solved_with"]
    is_incremental = is_up_to_date and not assignment_arguments
    _logger.debug("Re-solving %s: is_incremental=%s", path, is_incremental)
    request = WorkerRequest("review:correct", {"take": str(path), "changes": _build_changes(scene, add, remove, clear)})
    keeps_calibration = uses_stored_calibration(scene)
    keeps_performer = uses_stored_performer(scene)
    if not is_incremental:
        arguments, cameras = _build_arguments(scene, ("solve",))
        if not load_take(scene).has_faces:
            del arguments["face"]  # like the other detection settings, it applies to the next capture
        if keeps_calibration:
            arguments["calibration"] = None
        if keeps_performer:
            arguments["performer"] = None
        arguments = {**request.arguments, **arguments, **assignment_arguments}
        request = WorkerRequest("review:solve", arguments, cameras=cameras)

    def handle_result(scene: Scene, output_path: Path) -> list[str]:
        if any(entry.filepath == original_take_path for entry in get_scene_state(scene).takes):
            get_scene_state(scene).take = original_take_path  # an undo may have changed it during the job
        try:
            return apply_revised_take(scene, output_path, is_correction=is_incremental)
        finally:
            if get_scene_state(scene).take != original_take_path:
                _store_solve_inputs(scene, solve_inputs)
                set_uses_stored_calibration(scene, keeps_calibration)
                set_uses_stored_performer(scene, keeps_performer)
                if clear:
                    update_markers(scene, keep_edits=False)

    supervisor.start_job(label, scene, request, handle_result)


def _build_arguments(scene: Scene, stages: Sequence[str]) -> tuple[dict[str, Any], tuple[Camera, ...]]:
    """Return the validated worker arguments for `stages`, and the calibration from the scene's cameras, if used."""
    state = get_scene_state(scene)
    settings = _read_settings(scene, stages)
    Settings(**settings)  # validates the values before the worker starts
    check_target(scene, _read_settings(scene, ("detect",))["people"])
    files = {name: (path := getattr(state, name)) and str(resolve_path(path)) for name in _FILE_SETTINGS}
    return {**files, **settings, "offsets": _read_offsets(scene)}, _read_cameras(scene)


def _read_settings(scene: Scene, stages: Sequence[str]) -> dict[str, Any]:
    specs = {name: spec for name, spec in PANEL_SETTING_SPECS.items() if spec.applies_to(stages)}
    return read_setting_values(get_scene_state(scene), Settings, specs) | {"fps": get_scene_fps(scene)}


def _read_offsets(scene: Scene) -> list[float | None]:
    """Return each view's user-specified offset in seconds, or None where it is estimated."""
    entries = get_scene_state(scene).footage
    return [entry.offset if index and entry.use_offset else None for index, entry in enumerate(entries)]


def _read_cameras(scene: Scene) -> tuple[Camera, ...]:
    return read_scene_calibration(scene) if get_scene_state(scene).use_scene_cameras else ()


def _build_changes(
    scene: Scene, add: Sequence[Correction] = (), remove: Sequence[int] = (), clear: bool = False
) -> dict[str, Any]:
    added = [astuple(correction) for correction in (*(() if clear else collect_marker_edits(scene)), *add)]
    return {"sources": [view.source for view in load_take(scene).views], "add": added, "remove": remove, "clear": clear}


def mark_settings_current(scene: Scene) -> None:
    """Record that the take was solved with the scene's settings, so that the next re-solve can be incremental."""
    _store_solve_inputs(scene, _compute_solve_inputs(scene))


def _compute_solve_inputs(scene: Scene) -> dict[str, str]:
    """Return the take entry's `calibration`, `performer` and `solved_with` values for the current settings."""
    files = {name: getattr(get_scene_state(scene), name) for name in _FILE_SETTINGS}
    settings = _read_settings(scene, ("solve",))
    paths = [
        *files.values(),
        *(settings.pop(name) for name in list(settings) if name != "fps" and PANEL_SETTING_SPECS[name].path),
    ]
    cameras = [
        [camera.matrix, camera.distortion, camera.rotation, camera.translation] for camera in _read_cameras(scene)
    ]
    specified_offsets = [(index, offset) for index, offset in enumerate(_read_offsets(scene)) if offset is not None]
    digest = hashlib.sha256(
        json.dumps([settings, specified_offsets, cameras], default=lambda array: array.tolist()).encode()
    )
    for path in paths:
        digest.update(b"+" if path else b"-")
        with suppress(OSError), resolve_path(path).open("rb") as file:
            digest.update(file.read(_DIGEST_PREFIX_BYTES) + str(file.seek(0, 2)).encode())
    return files | {"solved_with": digest.hexdigest()}


def _store_solve_inputs(scene: Scene, solve_inputs: dict[str, str]) -> None:
    if entry := find_current_entry(scene):
        for name, value in solve_inputs.items():
            setattr(entry, name, value)
