"""Focal length, tilt and travel with one camera and default settings.

Each CASE is a directory with cam1.mp4 and truth.npz, from a benchmark suite or from `synthetic.camera_cases`.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import score

import mocap_core
from mocap_core.calibration.monocular import estimate_monocular_camera
from mocap_core.footage.camera_analysis import analyze_frames
from mocap_core.footage.source import open_footage
from mocap_core.formats.calibration import read_calibration
from mocap_core.formats.take_file import read_take
from mocap_core.pipeline.solve import solve_take
from mocap_core.skeleton.humanoid import BONES
from mocap_core.take import Take

from .workspace import print_table

_COLUMNS = ("Case", "Focal error, %", "world_mm", "tilt_deg", "Travel error, %", "Camera analysis, processor ms")
_SCORED_BONES = [BONES.index(name) for name in score.JOINTS]
_MIN_TRAVEL_M = 1.0  # of a case whose travel is scored


def _read_true_focal_px(case: Path) -> float:
    with np.load(case / "truth.npz") as truth:
        if "focal_px" in truth:
            return float(truth["focal_px"].min())
    return read_calibration(case / "calibration.toml")[0].focal_px if (case / "calibration.toml").exists() else np.nan


def _compute_travel_m(trajectories: score.JointTrajectories) -> float:
    """Return the horizontal distance between the hips' first and last position."""
    return float(np.linalg.norm((trajectories.joints[-1] - trajectories.joints[0])[score.HIPS, :2].mean(0)))


def _measure_analysis_ms(case: Path, take: Take) -> float:
    """Return the processor time of the steps that read and evaluate the lines, without tracking the background."""
    footage = open_footage(case / "cam1.mp4")
    start_s = time.process_time()
    estimate_monocular_camera(analyze_frames(footage, take.views[0]), (), take.settings)
    return 1e3 * (time.process_time() - start_s)


def _score_case(case: Path, work_directory: Path) -> list[object]:
    truths = [score.read_npz(path) for path in sorted(case.glob("truth*.npz"))]
    path = work_directory / f"{case.parent.name}_{case.name}_1.take"
    if not path.exists():
        mocap_core.capture(case / "cam1.mp4", take=path, people=len(truths))
    take = read_take(path)
    result = solve_take(take)
    motions = [score.JointTrajectories(motion.time, motion.posed()[1][:, _SCORED_BONES]) for motion in result.motions]
    scores = score.score_motion(motions[0], truths[0]) if len(truths) == 1 else score.score_pair(motions, truths)
    has_travel = len(truths) == 1 and _compute_travel_m(truths[0]) > _MIN_TRAVEL_M
    assert result.cameras[0] is not None  # a single view is never excluded
    return [
        case.name,
        100 * (result.cameras[0].focal_px / _read_true_focal_px(case) - 1),
        scores["world_mm"],
        scores["tilt_deg"],
        100 * (_compute_travel_m(motions[0]) / _compute_travel_m(truths[0]) - 1) if has_travel else np.nan,
        _measure_analysis_ms(case, take),
    ]


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Print a row for each case. Captures are cached in the work directory."""
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("cases", type=Path, nargs="+", metavar="CASE")
    arguments = parser.parse_args(argv)
    arguments.work.mkdir(parents=True, exist_ok=True)
    print_table(_COLUMNS, (_score_case(case, arguments.work) for case in arguments.cases))
