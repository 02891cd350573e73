"""Joint position errors on the suites, and what `score` omits: rotations, floor penetration and error estimates."""

from pathlib import Path

import numpy as np
import score
from scipy.stats import spearmanr

from mocap_core.numerics.arrays import Array, compute_norms, transform_vectors
from mocap_core.skeleton.direction_cosines import compute_direction_cosines, get_direction_indices
from mocap_core.skeleton.humanoid import BONES
from mocap_core.skeleton.motion import Motion

from .workspace import Workspace, print_table

_RUNS = [(suite, 1) for suite in ("lab", "parkour", "dance", "awkward", "postures", "studio")]
_RUNS += [("studio", 2), ("studio", 4)]
ROTATION_ERRORS = ("Pelvis", "Chest", "Head", "Foot", "Toes", "Upper arm twist", "Forearm twist", "Thigh twist")
_SCORED_BONES = [BONES.index(name) for name in score.JOINTS]


def report_accuracy(workspace: Workspace) -> None:
    """Print the mean scores of each suite, and compare the solver's error estimates with the true errors."""
    means = [
        score.average_scores(
            [
                workspace.score_motion(case, workspace.solve_motion(case, camera_count))
                for case in workspace.list_cases(suite)
            ]
        )
        for suite, camera_count in _RUNS
    ]
    print_table(["Suite", "Cameras", *means[0]], [[*run, *mean.values()] for run, mean in zip(_RUNS, means)])
    rows = []
    for suite, camera_count in _RUNS:
        cases = [
            (workspace.solve_motion(case, camera_count), score.read_npz(case / "truth.npz"))
            for case in workspace.list_cases(suite)
        ]
        estimated_errors, true_errors = np.hstack([_pair_estimated_and_true_errors(*case) for case in cases])
        quintile_means = [1e3 * part.mean() for part in np.array_split(true_errors[np.argsort(estimated_errors)], 5)]
        penetration_m = max(_compute_max_penetration_m(motion) for motion, _ in cases)
        rows.append(
            [
                suite,
                camera_count,
                *quintile_means,
                f"{spearmanr(estimated_errors, true_errors)[0]:.2f}",
                1e3 * estimated_errors.mean(),
                1e3 * penetration_m,
            ]
        )
    header = ["Suite", "Cameras", "Surest fifth", "2nd", "3rd", "4th", "Least sure", "Rank correlation"]
    print_table([*header, "Mean estimate", "Deepest planted sole, mm"], rows)


def _pair_estimated_and_true_errors(motion: Motion, truth: score.JointTrajectories) -> Array:
    """Return (2, n) meters for all joints except the hips, relative to the mid-hip, after one similarity alignment."""
    assert motion.error is not None
    actual = motion.posed()[1][:, _SCORED_BONES]
    expected = truth.interpolate_joints(motion.time)
    has_truth = np.isfinite(expected).all((1, 2)) & (motion.time <= truth.time[-1])
    actual, expected = (
        (joints - joints[:, score.HIPS].mean(1, keepdims=True))[has_truth].reshape(-1, 3)
        for joints in (actual, expected)
    )
    _, alignment, scale = score.align_similarity(actual, expected)
    error_pairs = np.stack(
        [
            motion.error[has_truth][:, _SCORED_BONES],
            compute_norms(scale * actual @ alignment - expected).reshape(-1, len(_SCORED_BONES)),
        ]
    )
    return np.delete(error_pairs, score.HIPS, axis=2).reshape(2, -1)


def _compute_max_penetration_m(motion: Motion) -> float:
    """Return the greatest depth below z = 0 of any heel or ball that moves slower than 10 cm/s."""
    rotations, joint_positions = motion.posed()
    feet = [BONES.index(side + "Foot") for side in ("Left", "Right")] * 2
    ankle_height = motion.skeleton.joint_positions[feet[0], 2]
    sole_offsets = np.array([(0, y, -1) for y in (0.5, 0.5, -1.6, -1.6)]) * ankle_height
    points = joint_positions[:, feet] + transform_vectors(rotations[:, feet], sole_offsets)
    is_stationary = compute_norms(np.gradient(points, axis=0)) * motion.fps < score.PLANTED_M_S
    return float(np.max(-points[..., 2][is_stationary], initial=0))


def report_rotation_errors(workspace: Workspace) -> None:
    """Print bone rotation errors against the renderer's ground truth, after one rotation alignment for each clip."""
    results = {
        camera_count: np.hstack(
            [
                compute_rotation_errors_deg(workspace.solve_motion(case, camera_count), case)
                for case in workspace.list_cases("own")
            ]
        )
        for camera_count in (1, 2, 4)
    }
    rows = [[camera_count, *errors.mean(1)] for camera_count, errors in results.items()]
    print_table(["Cameras", *ROTATION_ERRORS], rows)


def compute_rotation_errors_deg(motion: Motion, case: Path) -> Array:
    """Return the errors (ROTATION_ERRORS, frames) against a case that `synthetic.render_case` wrote."""
    rotations, joint_positions = motion.posed()
    with np.load(case / "truth.npz") as truth:
        frames = np.searchsorted(truth["time"], motion.time - 1e-6)
        true_rotations = truth["turns"][frames].astype(float)
        true_positions = truth["heads"][frames].astype(float)
    alignment = score.align_similarity(
        joint_positions[:, _SCORED_BONES].reshape(-1, 3), true_positions[:, _SCORED_BONES].reshape(-1, 3)
    )[1]
    rotations = alignment.T @ rotations
    joint_positions = joint_positions @ alignment
    geodesic_errors = np.degrees(np.arccos((((rotations * true_rotations).sum((-1, -2)) - 1) / 2).clip(-1, 1)))
    errors = [
        geodesic_errors[:, [bone.endswith(name) for bone in BONES]].mean(1)
        for name in ("Hips", "UpperChest", "Head", "Foot", "Toes")
    ]
    actual = compute_direction_cosines(rotations, joint_positions)
    expected = compute_direction_cosines(true_rotations, true_positions)
    for limb, twist_reference in (("upper_arm", "elbow_hinge"), ("forearm", "thumb_side"), ("thigh", "knee_hinge")):
        limb_indices, reference_indices = (
            get_direction_indices(f"left_{name}", f"right_{name}") for name in (limb, twist_reference)
        )
        actual_normals, expected_normals = (
            np.cross(expected[:, limb_indices], cosines[:, reference_indices]) for cosines in (actual, expected)
        )
        errors.append(
            np.degrees(
                np.arctan2(
                    compute_norms(np.cross(actual_normals, expected_normals)),
                    (actual_normals * expected_normals).sum(-1),
                )
            ).mean(1)
        )
    return np.array(errors)
