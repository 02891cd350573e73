"""The rendered suite `postures` by case: joint errors, upper-arm twist, and the errors of held standing poses."""

from pathlib import Path

import numpy as np
import score

from mocap_core.geometry.rotations import extract_yaw_rotation
from mocap_core.numerics.arrays import Array, compute_norms, normalize_vectors
from mocap_core.skeleton.humanoid import BONES
from mocap_core.skeleton.motion import Motion

from .accuracy import ROTATION_ERRORS, compute_rotation_errors_deg
from .workspace import Workspace, print_table

_SCORE_COLUMNS = ("pa_mm", "world_mm", "trunk_deg", "peak_pct")
# A held standing pose has slow shoulders, hips and ankles, a trunk near the vertical, and a straight leg below it.
_MAX_HELD_SPEED_M_S = 0.15
_MAX_TRUNK_TILT_DEG = 25
_MAX_STRAIGHT_KNEE_DEG = 12
_MAX_LEG_TILT_DEG = 50
_MIN_HELD_FRAME_COUNT = 15


def report_postures(workspace: Workspace) -> None:
    """Print one row for each case of `postures`, and their mean."""
    rows = {}
    for case in workspace.list_cases("postures"):
        motion = workspace.solve_motion(case, 1)
        scores = workspace.score_motion(case, motion)
        rows[case.name] = {column: scores[column] for column in _SCORE_COLUMNS} | score_posture(motion, case)
    rows["mean"] = score.average_scores(list(rows.values()))
    print_table(["Case", *rows["mean"]], [[name, *row.values()] for name, row in rows.items()])


def score_posture(motion: Motion, case: Path) -> score.Scores:
    """Return the upper-arm twist error of `motion`, and the result of `score_held_poses`."""
    twist_errors = compute_rotation_errors_deg(motion, case)[ROTATION_ERRORS.index("Upper arm twist")]
    actual = motion.posed()[1][:, [BONES.index(name) for name in score.JOINTS]]
    expected = score.read_npz(case / "truth.npz").interpolate_joints(motion.time)
    return {"twist_deg": float(twist_errors.mean())} | score_held_poses(actual, expected, motion.fps)


def score_held_poses(actual: Array, expected: Array, fps: float) -> score.Scores:
    """Return the mean errors of the trunk's direction and of straight knees in held standing poses, or NaN if none.

    The joints are (frames, JOINTS, 3) in meters, Z up. They are aligned about Z only, so a constant lean is an error.
    """
    actual, expected_poses = (joints - joints[:, score.HIPS].mean(1, keepdims=True) for joints in (actual, expected))
    actual = actual @ extract_yaw_rotation(expected_poses.reshape(-1, 3).T @ actual.reshape(-1, 3)).T
    actual_trunk, expected_trunk = (joints[:, score.SHOULDERS].mean(1) for joints in (actual, expected_poses))
    actual_knees, expected_knees = (
        _compute_angles_deg(limbs[:, [2, 6]], limbs[:, [3, 7]])
        for limbs in map(score.compute_limb_directions, (actual, expected))
    )
    up = np.array([0.0, 0, 1])
    is_straight = expected_knees < _MAX_STRAIGHT_KNEE_DEG
    is_straight &= _compute_angles_deg(expected[:, score.HIPS] - expected[:, score.ANKLES], up) < _MAX_LEG_TILT_DEG
    speeds = fps * compute_norms(np.gradient(expected[:, score.SHOULDERS + score.HIPS + score.ANKLES], axis=0))
    is_held = (speeds.max(1) < _MAX_HELD_SPEED_M_S) & is_straight.any(1)
    is_held &= _compute_angles_deg(expected_trunk, up) < _MAX_TRUNK_TILT_DEG
    if is_held.sum() < _MIN_HELD_FRAME_COUNT:
        return {"held_trunk_deg": np.nan, "held_knee_deg": np.nan}
    return {
        "held_trunk_deg": float(_compute_angles_deg(actual_trunk, expected_trunk)[is_held].mean()),
        "held_knee_deg": float(abs(actual_knees - expected_knees)[is_straight & is_held[:, None]].mean()),
    }


def _compute_angles_deg(first: Array, second: Array) -> Array:
    return np.degrees(np.arccos((normalize_vectors(first) * normalize_vectors(second)).sum(-1).clip(-1, 1)))
