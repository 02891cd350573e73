"""Applies posture controls and smoothing to a fitted body, in closed form. Planted feet keep their positions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...geometry.rotations import find_nearest_rotations
from ...numerics.arrays import Array, Mask, compute_norms, normalize_vectors
from ...numerics.time_series import (
    apply_gaussian_filter,
    apply_smoothstep,
    compute_upper_envelope,
    fade_across_gaps,
    find_runs,
)
from ...skeleton.humanoid import PARENTS
from ...skeleton.joint_angles import ANGLES, get_angle_indices
from ...skeleton.kinematics import BodyState
from ...take import Correction
from ...take.pose_corrections import POSTURE_LIMITS, TRUNK_ROTATION_PER_SPINE_BEND, UPRIGHT_KNEE_DEG
from .body_edits import (
    ANKLES,
    KNEE_ANGLES,
    THIGHS,
    UPPER_ARMS,
    blend_states,
    compute_leg_lengths,
    compute_pose,
    compute_range_weights,
    rotate_pelvis,
    set_world_rotations,
    solve_leg_ik,
)

# The values below are empirical.
_KNEE_FADE_RANGE_RAD = np.radians([45, 90])  # over this flexion Knee Straightness fades out, so that squats stay deep
_HIP_SHIFT_SIGMA_S = 0.07
_CONTACT_FADE_S = 0.2  # a planted foot's offset fades out over this time in the air

_LIMB_ANGLE_PREFIXES = {"arm": ("collar", "arm", "elbow", "hand"), "leg": ("thigh", "knee", "foot", "toe")}
# For each of `SMOOTHING_PARTS`, the name prefixes of its angles. "body" and "hips" include the root.
_SMOOTHED_PREFIXES: dict[str, tuple[str, ...]] = {"body": ("",), "hips": (), "spine": ("spine",), "head": ("head",)} | {
    name: tuple(f"{side}_{prefix}" for side in sides for prefix in prefixes)
    for limb, prefixes in _LIMB_ANGLE_PREFIXES.items()
    for name, sides in ((f"{limb}s", ("left", "right")), (f"left_{limb}", ("left",)), (f"right_{limb}", ("right",)))
}


def apply_smoothing(
    state: BodyState, time: Array, fps: float, contiguous: Mask, foot_contact: Array, smoothing: Correction
) -> BodyState:
    """Return `state` with a Gaussian filter on one body part. `foot_contact` is (frames, 2), from 0 to 1."""
    sigma_frames = smoothing.value[0] * fps / 2
    if sigma_frames < 0.1:
        return state

    def filter_values(values: Array) -> Array:
        intervals = np.split(values.reshape(len(values), -1), np.flatnonzero(~contiguous) + 1)
        return np.vstack([apply_gaussian_filter(rows, sigma_frames) for rows in intervals]).reshape(values.shape)

    is_selected = [name.startswith(_SMOOTHED_PREFIXES[smoothing.joint]) for name in ANGLES]
    smoothed = replace(state, angles=np.where(is_selected, filter_values(state.angles), state.angles))
    if smoothing.joint in ("body", "hips"):
        root_rotation = find_nearest_rotations(filter_values(state.root_rotation))
        smoothed = replace(smoothed, hips=filter_values(state.hips), root_rotation=root_rotation)
    smoothed = blend_states(state, smoothed, compute_range_weights(time, smoothing.span))
    if smoothing.joint in ("spine", "head") or "arm" in smoothing.joint:
        return smoothed
    old_rotations, old_positions = compute_pose(state)
    rotations, positions = compute_pose(smoothed)
    ankles = positions[:, ANKLES]
    foot_rotations = rotations[:, ANKLES]
    for side, ankle in enumerate(ANKLES):
        # With only the hips smoothed, the feet keep their whole trajectories.
        is_fixed = (foot_contact[:, side] > 0.5) | (smoothing.joint == "hips")
        offsets = old_positions[:, ankle] - ankles[:, side]
        ankles[:, side] += fade_across_gaps(offsets, is_fixed, _CONTACT_FADE_S * fps)
        differences = (old_rotations[:, ankle] - foot_rotations[:, side]).reshape(-1, 9)
        foot_rotations[:, side] += fade_across_gaps(differences, is_fixed, _CONTACT_FADE_S * fps).reshape(-1, 3, 3)
    return solve_leg_ik(smoothed, ankles, find_nearest_rotations(foot_rotations))


def apply_postures(
    state: BodyState, time: Array, fps: float, foot_contact: Array, postures: Sequence[Correction]
) -> BodyState:
    """Return `state` with the sum of `postures` added. `foot_contact` is (frames, 2), from 0 to 1."""
    amounts = {control: np.zeros(len(time)) for control in POSTURE_LIMITS}
    for posture in postures:
        amount = posture.value[0] if posture.joint == "stance_width" else np.radians(posture.value[0])
        amounts[posture.joint] += amount * compute_range_weights(time, posture.span)
    rotations, positions = compute_pose(state)
    left = state.root_rotation[..., 0]
    forward = -state.root_rotation[..., 1]

    # The pelvis counter-rotates under a spine curve, so that the shoulders stay above the same point.
    pitch = amounts["lean"] - TRUNK_ROTATION_PER_SPINE_BEND * amounts["spine_curve"]
    state = rotate_pelvis(state, pitch[:, None] * left - amounts["side_lean"][:, None] * forward)
    angles = state.angles.copy()
    angles[:, ANGLES.index("spine_bend")] += amounts["spine_curve"]
    angles[:, ANGLES.index("head_nod")] += amounts["neck"]
    state = _raise_shoulders(replace(state, angles=angles), amounts["shoulder_height"])

    ankles = positions[:, ANKLES]
    leg_vectors = positions[:, THIGHS] - ankles
    knee_angles = abs(state.angles[:, KNEE_ANGLES])
    fade = 1 - apply_smoothstep((knee_angles - _KNEE_FADE_RANGE_RAD[0]) / np.ptp(_KNEE_FADE_RANGE_RAD))
    min_angles = np.minimum(knee_angles, np.radians(UPRIGHT_KNEE_DEG))
    new_angles = np.maximum(knee_angles - fade * amounts["knee_straightness"][:, None], min_angles)
    extensions = compute_leg_lengths(state, new_angles) - compute_leg_lengths(state, knee_angles)
    widening = amounts["stance_width"][:, None, None] * np.array([[0.5], [-0.5]]) * left[:, None]
    for side in range(2):
        widening[:, side] = _hold_during_contact(widening[:, side], foot_contact[:, side] > 0.5, fps)
    # The straighter leg limits the hips' rise, and a wider stance lowers them.
    rise = np.take_along_axis(extensions, knee_angles.argmin(1)[:, None], 1)
    rise -= (compute_norms(leg_vectors - widening) - compute_norms(leg_vectors)).mean(1)[:, None]
    shifts = apply_gaussian_filter(rise * normalize_vectors(leg_vectors.mean(1)), _HIP_SHIFT_SIGMA_S * fps)
    state = replace(state, hips=state.hips + shifts)
    # A side lean raises one hip, so the pelvis is lowered until both legs reach.
    required_lengths = compute_norms(compute_pose(state)[1][:, THIGHS] - ankles - widening)
    excess = (required_lengths - compute_leg_lengths(state, min_angles)).max(1).clip(0)
    drops = compute_upper_envelope(excess, _HIP_SHIFT_SIGMA_S * fps)[:, None] * normalize_vectors(leg_vectors.mean(1))
    return solve_leg_ik(replace(state, hips=state.hips - drops), ankles + widening, rotations[:, ANKLES])


def _raise_shoulders(state: BodyState, elevation: Array) -> BodyState:
    """Raise the clavicles by `elevation` (frames,) radians. The arms keep their directions."""
    arm_rotations = compute_pose(state)[0][:, UPPER_ARMS]
    angles = state.angles.copy()
    angles[:, get_angle_indices("collar_lift")] += elevation[:, None]
    state = replace(state, angles=angles)
    clavicle_rotations = compute_pose(state)[0][:, [PARENTS[bone] for bone in UPPER_ARMS]]
    return set_world_rotations(state, UPPER_ARMS, arm_rotations, clavicle_rotations)


def _hold_during_contact(offsets: Array, is_planted: Mask, fps: float) -> Array:
    """Return a foot's `offsets` (frames, 3) with their mean in each contact, so that the foot does not slide."""
    changes = np.zeros_like(offsets)
    for run in find_runs(is_planted):
        # A contact that outlasts the correction's range cannot be held without affecting other frames.
        if offsets[run].any(1).all():
            changes[run] = offsets[run].mean(0) - offsets[run]
    return offsets + fade_across_gaps(changes, is_planted, _CONTACT_FADE_S * fps)
