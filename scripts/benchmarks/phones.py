"""Self-calibration and audio offsets, for docs/development/multi-camera.md, and a handheld camera."""

import time
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import score
from scipy.signal import resample_poly
from scipy.spatial.transform import Rotation
from synthetic import room_audio
from synthetic.handheld import write_handheld_video

from mocap_core.calibration.arrangement import arrange_cameras
from mocap_core.calibration.synchronization.audio_offsets import estimate_audio_lag
from mocap_core.footage.audio import AUDIO_SAMPLE_RATE_HZ
from mocap_core.formats.calibration import read_calibration
from mocap_core.formats.take_file import read_take, write_take
from mocap_core.geometry.camera import Camera
from mocap_core.lifting.model_file import load_general_lifter
from mocap_core.pipeline.detection import DetectionPipeline
from mocap_core.pipeline.solve import solve_take
from mocap_core.progress import ignore_progress
from mocap_core.settings import Settings
from mocap_core.skeleton.humanoid import BONES
from mocap_core.take import Result, Take, View
from mocap_core.take.solve_warnings import WarningCode

from .workspace import Workspace, print_table

_SCORED_BONES = [BONES.index(name) for name in score.JOINTS]
_TRIM_S = 2.0
_UNCERTAINTY_CODES = (
    WarningCode.OFFSET_AMBIGUOUS,
    WarningCode.OFFSET_POOR_FIT,
    WarningCode.OFFSET_SLOW_MOTION,
    WarningCode.SELF_CALIBRATION_UNCERTAIN,
)


def report_phones(workspace: Workspace) -> None:
    """Print all four tables."""
    _report_rendered(workspace)
    _report_real_footage(workspace)
    _report_audio_synchronization()
    _report_moving_camera(workspace)


def _load_detections(workspace: Workspace, paths: Sequence[Path]) -> Take:
    path = workspace.work_directory / f"alone_{'_'.join(paths[0].parts[-3:-1])}_{paths[0].stem}_{len(paths)}.take"
    if not path.exists():
        write_take(
            path, (pipeline := DetectionPipeline(paths, Settings())).detect_views(Take(()), None, ignore_progress)
        )
        pipeline.discard_checkpoints()
    return read_take(path)


def _get_scored_joints(result: Result) -> score.JointTrajectories:
    return score.JointTrajectories(result.motions[0].time, result.motions[0].posed()[1][:, _SCORED_BONES])


def _compute_camera_errors(result: Result, truth: Sequence[Camera]) -> list[object]:
    """Return the maximum relative rotation error in degrees, the maximum focal error in percent, and the warning."""
    pairs = [(estimated, reference) for estimated, reference in zip(result.cameras, truth) if estimated]
    rotations = Rotation.from_matrix([estimated.rotation.T @ reference.rotation for estimated, reference in pairs])
    focal_error = max(abs(estimated.focal_px / reference.focal_px - 1) for estimated, reference in pairs)
    has_warning = any(warning.code in _UNCERTAINTY_CODES for warning in result.warnings)
    return [
        np.degrees((rotations * rotations[0].inv()).magnitude().max()),
        100 * focal_error,
        "unsure" if has_warning else "sure",
    ]


def _report_rendered(workspace: Workspace) -> None:
    rows = []
    for case in workspace.list_cases("phones") + workspace.list_cases("studio"):
        take = _load_detections(workspace, sorted(case.glob("cam*.mp4")))
        path = case / "calibration.toml"
        truth = read_calibration(path)
        true_offsets = [
            table.get("start_s", 0.0) for table in tomllib.loads(path.read_text()).values() if "matrix" in table
        ]
        start_s = time.process_time()
        arrange_cameras(take, load_general_lifter())
        cpu_s = time.process_time() - start_s
        result = solve_take(take)
        calibrated = solve_take(replace(take, calibration=truth, offsets=tuple(true_offsets)))
        errors = [workspace.score_motion(case, solved.motions[0])["world_mm"] for solved in (result, calibrated)]
        offset_error_ms = 1e3 * abs(np.subtract(result.offsets, true_offsets)).max()
        rows.append(
            [
                f"`{case.parent.name}/{case.name}`",
                offset_error_ms,
                *_compute_camera_errors(result, truth),
                *errors,
                cpu_s,
            ]
        )
    print_table(["Case", "Offset, ms", "Turn, °", "Focal, %", "Said", "world_mm", "Calibrated", "CPU, s"], rows)


def _trim_start(view: View, seconds: float) -> View:
    """Return `view` as if the first `seconds` of its video were removed."""
    tracks = []
    for track in view.tracks:
        trimmed_arrays: dict[str, Any] = {
            name: rows[track.time >= seconds] for name, rows in track.frame_arrays.items()
        }
        tracks.append(replace(track, **trimmed_arrays))
    return replace(view.trim_span(seconds, None), tracks=tuple(tracks)).shift_time(-seconds)


def _report_real_footage(workspace: Workspace) -> None:
    rows = []
    for name, videos, file in (("two_phones", "*.mov", "calibration.toml"), ("four_cameras", "*.mp4", "Calib.qca.txt")):
        directory = workspace.shared_directory / "footage" / name
        take = _load_detections(workspace, sorted(directory.glob(videos)))
        truth = read_calibration(directory / file)
        calibrated = solve_take(replace(take, calibration=truth))
        trim_s = _TRIM_S if name == "two_phones" else 0.0
        result = solve_take(replace(take, views=(*take.views[:-1], _trim_start(take.views[-1], trim_s))))
        offset_error_ms = 1e3 * abs(result.offsets[-1] - trim_s - calibrated.offsets[-1])
        difference_mm = score.score_motion(_get_scored_joints(result), _get_scored_joints(calibrated))["world_mm"]
        rows.append([f"`{name}`", offset_error_ms, *_compute_camera_errors(result, truth), difference_mm])
    print_table(["Real footage", "Last offset, ms", "Turn, °", "Focal, %", "Said", "From the calibrated, mm"], rows)


def _report_moving_camera(workspace: Workspace) -> None:
    rows = []
    for seed, case in enumerate(workspace.list_cases("studio")):
        path = workspace.work_directory / "handheld" / case.name / "cam1.mp4"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_handheld_video(case / "cam1.mp4", path, read_calibration(case / "calibration.toml")[0], seed)
        static = _load_detections(workspace, [case / "cam1.mp4"])
        handheld = _load_detections(workspace, [path])
        unstabilized = replace(handheld, views=(replace(handheld.views[0], background=None),))
        rows.append(
            [
                workspace.score_motion(case, solve_take(take).motions[0])["world_mm"]
                for take in (static, handheld, unstabilized)
            ]
        )
    max_ratio = max(handheld / static for static, handheld, _ in rows)
    header = ["Steady, world_mm", "Hand-held", "Hand-held, taken for still", "Worst case against steady"]
    print_table(header, [[*np.mean(rows, 0), f"{max_ratio - 1:+.0%}"]])
    clip = _load_detections(workspace, [workspace.shared_directory / "footage" / "clips" / "walk_moving_camera.mp4"])
    hips = solve_take(clip).motions[0].hips
    print_table(["Following camera: ahead, m", "Sideways, m"], [[(hips[-1] - hips[0])[1], abs(hips[-1] - hips[0])[0]]])


def _report_audio_synchronization() -> None:
    rng = np.random.default_rng(0)
    rows = []
    for noise_db in (-10, 0, 10):
        errors = []
        for start in rng.uniform(0, 4, 20):
            source = room_audio.generate_source_audio(rng, 13)
            first, second = (
                resample_poly(
                    room_audio.simulate_recording(rng, source, offset_s, 8, noise_db),
                    AUDIO_SAMPLE_RATE_HZ,
                    room_audio.SAMPLE_RATE_HZ,
                )
                for offset_s in (0, start)
            )
            if (lag := estimate_audio_lag(first, second, AUDIO_SAMPLE_RATE_HZ)) is not None:
                errors.append(1e3 * abs(lag - start))
        rows.append([noise_db, f"{len(errors)} of 20", f"{max(errors):.2f}" if errors else ""])
    print_table(["Noise against the sound, dB", "Matched", "Worst error, ms"], rows)
