"""Fits one skeleton to all frames of a shot, from any number of cameras."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from ..keypoints import KEYPOINTS
from ..numerics.arrays import Array, Indices, Mask, compute_norms, normalize_vectors, transform_vectors
from ..numerics.termination import SolverReport
from ..numerics.time_series import apply_gaussian_filter
from ..progress import Progress
from ..skeleton.humanoid import AVERAGE_HEIGHT_M, Skeleton
from ..skeleton.joint_angles import NEUTRAL_ANGLES, estimate_pose_from_cosines, get_angle_indices
from ..skeleton.kinematics import (
    FLOOR,
    GLOBAL_PARAMETER_COUNT,
    LOG_FOCAL,
    LOG_SCALE,
    POINTS,
    SHAPE,
    SOLES,
    BodyState,
    PosedBody,
    estimate_body_parameters,
)
from .contacts import detect_contacts, estimate_floor_height
from .gauss_newton import FitTerm, compute_joint_rms_errors, minimize_cost
from .objective import FitObjective
from .terms import GlobalPrior, ViewObservation

_logger = logging.getLogger(__name__)

# The values below are empirical.
# Iterations of the three stages in `fit_body`. Several views give a better initial state.
_MONOCULAR_ITERATIONS = (2, 3, 2)
_MULTIVIEW_ITERATIONS = (2, 2, 2)
# The initial state is filtered, because the robust smoothness term needs many iterations to remove a discontinuity.
_INITIAL_ANGLE_SIGMA_S = 0.06
_INITIAL_ROOT_SIGMA_S = 0.05
_BODY_SCALE_RANGE = 0.55, 1.25  # from a small child to a very tall adult, relative to the average skeleton
_ERROR_INFLATION = 1.5  # the terms assume independent detector errors, and so underestimate the variance


@dataclass(frozen=True, kw_only=True)
class BodyFitProblem:
    """The frames in which the performer is visible to some camera, in a world whose Z is approximately up."""

    observations: Sequence[ViewObservation]
    cosines: Array  # (frames, DIRECTIONS, 3) fused from all views, for initialization
    angle_occlusion: Array  # (frames, ANGLES) from 0 to 1: whether the angle's limb is occluded in every view
    contiguous: Mask  # (frames - 1,) False across a gap
    fps: float
    marker_offsets: Array  # (keypoints, 3) meters along the rest axes
    height_m: float | None  # with several cameras, only the initial value
    performer: Skeleton | None  # fixed bone lengths; overrides `height_m`
    focal_known: bool
    floor_known: bool = False  # the floor is z = 0; for one camera, this determines an unspecified body scale
    smoothness: float
    foot_locking: float
    physics: bool = True  # False omits the terms for balance, collisions and touching parts, to measure their effect


@dataclass(frozen=True)
class BodyFitResult:
    """The fitted state, in the world of the problem."""

    state: BodyState
    error: Array  # (frames, bones) expected error of each joint relative to the root, in meters
    contacts: Array  # (2, frames, POINTS) from `detect_contacts`
    reports: tuple[SolverReport, ...]  # one for each stage


def fit_body(problem: BodyFitProblem, progress: Progress) -> BodyFitResult:
    """Fit poses and global parameters in three stages.

    The first has no contacts, and is used to detect them. The second adds them and the physics terms, and estimates the
    floor and the focal length. The third fixes all global parameters and strongly penalizes floor penetration.
    """
    is_monocular = len(problem.observations) == 1
    iteration_counts = _MONOCULAR_ITERATIONS if is_monocular else _MULTIVIEW_ITERATIONS
    objective = FitObjective(
        observations=problem.observations,
        angle_occlusion=problem.angle_occlusion,
        contiguous=problem.contiguous,
        fps=problem.fps,
        smoothness=problem.smoothness,
        foot_locking=problem.foot_locking,
        physics=problem.physics,
    )
    completed_iterations = count()
    reports: list[SolverReport] = []

    def report_iteration() -> None:
        progress("Fitting the body", next(completed_iterations) / sum(iteration_counts))

    def run_stage(state: BodyState, terms: Sequence[FitTerm], free_indices: Indices) -> BodyState:
        iteration_count = iteration_counts[len(reports)]
        state, report = minimize_cost(
            state, problem.marker_offsets, terms, free_indices, iteration_count, report_iteration
        )
        reports.append(report)
        return state

    state = _initialize_state(problem)
    indices = np.arange(GLOBAL_PARAMETER_COUNT)
    if problem.performer:
        free_indices = indices[:0]
    else:
        free_indices = indices[SHAPE] if is_monocular else np.append(indices[SHAPE], LOG_SCALE)
    prior = GlobalPrior(state.global_parameters, objective.weight, calibrated=not is_monocular)
    body = PosedBody(state, problem.marker_offsets)
    state = run_stage(state, objective.build_terms(reference=body, global_prior=prior), free_indices)

    body = PosedBody(state, problem.marker_offsets)
    points = body.outputs[:, POINTS]
    monocular_center = problem.observations[0].camera.center if is_monocular else None
    estimates = [view.contact_probabilities for view in problem.observations if view.contact_probabilities is not None]
    probabilities = np.mean(estimates, axis=0) if estimates else None
    contacts = detect_contacts(points, problem.contiguous, problem.fps, monocular_center, probabilities)
    # Occluded legs are posed by the prior, so their frames are used for the floor only if there are no others.
    has_visible_leg = problem.angle_occlusion[:, get_angle_indices("knee")].min(1) < 0.5
    floor_frames = has_visible_leg if has_visible_leg.any() else ~has_visible_leg
    floor_m = estimate_floor_height(points[floor_frames, SOLES, 2], contacts[1][floor_frames, SOLES], problem.fps)
    _logger.debug("Floor at z = %.3f m, from %d of %d frames", floor_m, floor_frames.sum(), len(points))
    prior_mean = prior.mean.copy()
    if not problem.floor_known:
        prior_mean[FLOOR] = 0, 0, floor_m
        global_parameters = state.global_parameters.copy()
        global_parameters[FLOOR] = prior_mean[FLOOR]
        state = replace(state, global_parameters=global_parameters)
        free_indices = np.append(free_indices, indices[FLOOR])
    elif is_monocular and not (problem.performer or problem.height_m) and has_visible_leg.any():
        state = _scale_to_floor(state, problem.observations[0], floor_m)
        prior_mean[LOG_SCALE] = state.global_parameters[LOG_SCALE]
        free_indices = np.append(free_indices, LOG_SCALE)
    if not problem.focal_known:
        free_indices = np.append(free_indices, LOG_FOCAL)
    prior = replace(prior, mean=prior_mean)
    state = run_stage(state, objective.build_terms(contacts, reference=body, global_prior=prior), free_indices)

    body = PosedBody(state, problem.marker_offsets)
    state = run_stage(state, objective.build_terms(contacts, reference=body, penalize_penetration=True), indices[:0])
    error = estimate_joint_errors(state, problem.marker_offsets, objective)
    return BodyFitResult(state, error, contacts, tuple(reports))


def estimate_joint_errors(state: BodyState, marker_offsets: Array, objective: FitObjective) -> Array:
    """Return the expected error (frames, bones) of each joint relative to the root, in meters."""
    rms_errors = compute_joint_rms_errors(state, marker_offsets, objective.build_single_frame_terms())
    return rms_errors * objective.weight**0.5 * _ERROR_INFLATION


def _initialize_state(problem: BodyFitProblem) -> BodyState:
    """Derive the pose from the directions, and the root position by linear least squares on the camera rays."""
    cosines = interpolate_gaps(problem.cosines, compute_norms(problem.cosines).min(1) > 0.5)
    root_rotation, angles = estimate_pose_from_cosines(normalize_vectors(cosines))
    angles += problem.angle_occlusion * (NEUTRAL_ANGLES - angles)
    angles = _smooth_intervals(angles, problem.contiguous, _INITIAL_ANGLE_SIGMA_S * problem.fps)
    global_parameters = np.zeros(GLOBAL_PARAMETER_COUNT)
    global_parameters[LOG_SCALE] = np.log((problem.height_m or AVERAGE_HEIGHT_M) / AVERAGE_HEIGHT_M)
    if problem.performer:
        global_parameters[: LOG_SCALE + 1] = estimate_body_parameters(problem.performer)
    state = BodyState(np.zeros((len(angles), 3)), root_rotation, angles, global_parameters)
    points = PosedBody(state, problem.marker_offsets).outputs[:, : len(KEYPOINTS)]
    normal_matrix = np.zeros((len(angles), 3, 3))
    rhs = np.zeros((len(angles), 3))
    for observation in problem.observations:
        rotation = observation.get_camera_rotations()
        # Two linear constraints per keypoint: the normals of two planes that contain its ray.
        normals = rotation[..., :2, :] - observation.normalized_points[..., None] * rotation[..., 2:, :]
        weighted = normals * (observation.point_weights / observation.point_std**2)[..., None, None]
        targets = transform_vectors(normals, observation.get_camera_centers() - points)
        normal_matrix += np.einsum("tlki,tlkj->tij", weighted, normals)
        rhs += np.einsum("tlki,tlk->ti", weighted, targets)
    hips = transform_vectors(np.linalg.pinv(normal_matrix, hermitian=True), rhs)
    min_precision = np.linalg.eigvalsh(normal_matrix)[:, 0]
    hips = interpolate_gaps(hips, min_precision >= 0.02 * np.percentile(min_precision, 75))
    return replace(state, hips=_smooth_intervals(hips, problem.contiguous, _INITIAL_ROOT_SIGMA_S * problem.fps))


def _smooth_intervals(values: Array, contiguous: Mask, sigma_frames: float) -> Array:
    """Filter `values` (frames, n) in each contiguous interval."""
    intervals = np.split(values, np.flatnonzero(~contiguous) + 1)
    return np.vstack([apply_gaussian_filter(interval, sigma_frames) for interval in intervals])


def _scale_to_floor(state: BodyState, observation: ViewObservation, sole_height_m: float) -> BodyState:
    """Scale the body about the camera center, which preserves its projection, to move `sole_height_m` to z = 0."""
    centers = observation.get_camera_centers().reshape(-1, 3)
    camera_height_m = centers[:, 2].mean()
    scale = np.clip(camera_height_m / np.maximum(camera_height_m - sole_height_m, 1e-3), *_BODY_SCALE_RANGE)
    global_parameters = state.global_parameters.copy()
    global_parameters[LOG_SCALE] += np.log(scale)
    return replace(state, hips=centers + scale * (state.hips - centers), global_parameters=global_parameters)


def interpolate_gaps(values: Array, is_known: Mask) -> Array:
    """Return `values` (frames, ...), linearly interpolated where `is_known` (frames,) is False. The ends are held."""
    frames = np.arange(len(values))
    return np.apply_along_axis(lambda column: np.interp(frames, frames[is_known], column), 0, values[is_known])
