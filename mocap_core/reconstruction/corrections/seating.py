"""Seats a fitted body: the pelvis rests in one position, and legs that no camera sees get a sitting pose."""

from dataclasses import replace

import numpy as np

from ...keypoints import get_keypoint_indices
from ...numerics.arrays import Array, Mask, compute_norms, normalize_vectors
from ...skeleton.joint_angles import NEUTRAL_ANGLES, compute_rotation_matrices, get_angle_indices
from ...skeleton.kinematics import ANKLE_HEIGHT_M, LOG_SCALE, SOLES, BodyState
from ...take import Correction
from ...take.pose_corrections import POSITION_KINDS
from ...take.solve_state import FittedFrames, SolveState
from .body_edits import ANKLES, SHINS, THIGHS, blend_states, compute_pose, compute_range_weights, solve_leg_ik
from .constrained_refit import refit_to_paths
from .target_paths import build_range_path

# For the average skeleton.
_ROOT_ABOVE_SEAT_M = 0.13
_FOOT_SPACING_M = 0.26
_MIN_VISIBLE_FRACTION = 0.5  # of the frames, for the knees or the ankles to count as visible
_LEG_ANGLES = get_angle_indices("thigh_raise", "thigh_out", "thigh_twist", "knee")


def has_visible_joints(fit: FittedFrames, rows: Mask | slice, name: str) -> bool:
    """Return whether a keypoint such as "knee" is visible, on either side and in any view, in most of `rows`."""
    visible = np.any([keypoints.visible[rows][:, get_keypoint_indices(name)] for keypoints in fit.keypoints], (0, 2))
    return bool(visible.mean() >= _MIN_VISIBLE_FRACTION)


def compute_seating_shifts(state: SolveState) -> Array:
    """Return the vertical distance (frames,) in meters by which seating has moved the body away from the video."""
    shifts = np.zeros(len(state.uncorrected.time))
    for patch in state.patches:
        kinds = {correction.kind for correction in patch.corrections}
        if "seated" in kinds and kinds.isdisjoint(POSITION_KINDS):
            rows = slice(patch.start_frame, patch.start_frame + len(patch.fit.time))
            if not has_visible_joints(state.uncorrected, rows, "ankle"):
                shifts[rows] = patch.fit.hips[:, 2] - state.uncorrected.hips[rows, 2]
    return shifts


def apply_seating(
    state: BodyState, fit: FittedFrames, camera_centers: Array, contiguous: Mask, fps: float, seated: Correction
) -> tuple[BodyState, FittedFrames]:
    """Return `state` seated over the correction's span, and `fit` with the resulting contacts.

    `fit` has the times, keypoints and contacts of `state`. `camera_centers` (frames, 3) are in world meters.
    """
    weights = compute_range_weights(fit.time, seated.span)
    rows = weights >= weights.max()
    scale = np.exp(state.global_parameters[LOG_SCALE])
    position = np.median(state.hips[rows], axis=0)
    has_feet = has_visible_joints(fit, rows, "ankle")
    if seated.value:
        height_m = seated.value[0] + scale * _ROOT_ABOVE_SEAT_M
    elif has_feet:
        height_m = position[2]
    else:  # horizontal thighs
        height_m = compute_norms(state.offsets[ANKLES[0]]) + scale * ANKLE_HEIGHT_M - state.offsets[THIGHS[0], 2]
    if has_feet:
        position[2] = height_m
    path = build_range_path("hips", seated.span, fit.time, state.hips, np.tile(position, (len(weights), 1)))
    path = replace(path, is_seat=True)
    contact = fit.stationary_contact.copy()
    contact[:, SOLES] *= has_feet
    state = refit_to_paths(state, [path], camera_centers, contact, contiguous, fps)
    if has_feet:
        return state, fit

    # Without visible feet the floor was inferred from a standing pose, so the whole body is lowered.
    lowered = replace(state, hips=state.hips + np.array([0, 0, height_m - position[2]]))
    posed = _pose_legs(lowered, rows, keep_thighs=has_visible_joints(fit, rows, "knee"))
    contacts = {}
    for name in ("stationary_contact", "ground_contact"):
        contacts[name] = getattr(fit, name).copy()
        contacts[name][:, SOLES] = np.maximum(contacts[name][:, SOLES], weights[:, None])
    blended = blend_states(state, posed, weights)
    # Blended angles would swing the feet through the floor.
    old_ankles, new_ankles = (compute_pose(body)[1][:, ANKLES] for body in (state, posed))
    ankles = old_ankles + weights[:, None, None] * (new_ankles - old_ankles)
    return solve_leg_ik(blended, ankles, compute_pose(blended)[0][:, ANKLES]), replace(fit, **contacts)


def _pose_legs(state: BodyState, rows: Mask, *, keep_thighs: bool) -> BodyState:
    """Return `state` with its feet flat and still on the floor, below the knees that it has on average in `rows`."""
    scale = np.exp(state.global_parameters[LOG_SCALE])
    left = normalize_vectors(state.root_rotation[rows, :, 0].mean(0) * [1, 1, 0])
    if keep_thighs:
        ankles = np.median(compute_pose(state)[1][rows][:, SHINS], axis=0)
    else:
        thigh_m = compute_norms(state.offsets[SHINS[0]])
        center = np.median(state.hips[rows], axis=0) + thigh_m * np.cross(left, [0, 0, 1])
        ankles = center + np.outer([0.5, -0.5], scale * _FOOT_SPACING_M * left)
        angles = state.angles.copy()
        angles[:, _LEG_ANGLES] = NEUTRAL_ANGLES[_LEG_ANGLES]
        angles[:, get_angle_indices("thigh_raise", "knee")] = np.pi / 2
        state = replace(state, angles=angles)
    ankles[:, 2] = scale * ANKLE_HEIGHT_M
    heading = compute_rotation_matrices(np.array([0, 0, np.arctan2(left[1], left[0])]))
    frame_count = len(state.hips)
    return solve_leg_ik(state, np.tile(ankles, (frame_count, 1, 1)), np.tile(heading, (frame_count, 2, 1, 1)))
