"""Keeping a character's skin above the floor, z = 0, by flattening its hands and raising its limbs and its body."""

from collections.abc import Iterable, Mapping

import numpy as np

from ..geometry.rotations import (
    Z_AXIS,
    build_axis_rotations,
    compute_shortest_arcs,
    convert_matrices_to_rotvecs,
    convert_rotvecs_to_matrices,
    invert_rotations,
)
from ..numerics.arrays import Array, Mask, compute_norms, normalize_vectors
from ..numerics.time_series import apply_smoothstep, compute_upper_envelope, fade_across_gaps, find_runs
from .contacts import compute_contact_weights
from .pose import RigPose
from .rest_pose import get_limb_axes
from .rig import ARM_ROLES, LIMBS, SIDES
from .skin_proxy import SkinProxy

# Empirical values.
FLOOR_TOLERANCE = 0.01  # in leg lengths: flesh and soles compress by this much
_ENVELOPE_SIGMA_S = 0.06
_FADE_S = 0.15
_FLATTENING_FRACTIONS = (0.25, 0.5, 0.75, 1.0)
_MAX_STATIONARY_STEP = 1e-5  # in leg lengths per frame


def flatten_hands(pose: RigPose, proxy: SkinProxy, fps: float) -> None:
    """Where a hand is below the floor, rotate it toward lying flat and straighten its fingers, in place."""
    joint_positions = pose.compute_joint_positions()
    for side in SIDES:
        joints = pose.rest_pose.find_descendant_joints(pose.rest_pose.joint_indices[side + "Hand"])
        depths = _compute_depths(pose, joint_positions, proxy, joints)
        frames = np.flatnonzero(depths > 0)
        if not frames.size:
            continue
        fractions = np.zeros(len(pose.hips))
        for fraction in _FLATTENING_FRACTIONS:
            trial = RigPose(pose.rest_pose, pose.hips[frames], pose.rotations[frames])
            _flatten_hand(trial, side, joints, np.full(len(frames), fraction))
            trial_depths = _compute_depths(trial, trial.compute_joint_positions(), proxy, joints)
            fractions[frames[trial_depths < depths[frames]]] = fraction
            depths[frames] = np.minimum(depths[frames], trial_depths)
            frames = frames[trial_depths > 0]
            if not frames.size:
                break
        _flatten_hand(pose, side, joints, compute_upper_envelope(fractions, _ENVELOPE_SIGMA_S * fps).clip(0, 1))


def raise_above_floor(
    pose: RigPose, proxy: SkinProxy, contact_masks: Mapping[str, Mask], fps: float, *, all_limbs: bool
) -> float:
    """Raise the body, and the hands and feet, in place, until their skin is above the floor.

    A hand or foot in `contact_masks` does not follow the body. An elbow or knee raises the body only if it is below its
    shoulder or hip, where no rotation can lift it, or else if `all_limbs` is True. Returns the largest lift of
    the body, in leg lengths.
    """
    rest_pose = pose.rest_pose
    joint_positions = pose.compute_joint_positions()
    limbs = [rest_pose.get_limb_joints(side, roles) for side, roles in LIMBS]
    limb_joints = {joint for upper, _, _ in limbs for joint in rest_pose.find_descendant_joints(upper)}
    depths = _compute_depths(pose, joint_positions, proxy, set(range(len(rest_pose.joints))) - limb_joints)
    end_depths = {}
    for upper, lower, end in limbs:
        heights = joint_positions[:, [upper, lower, end], 2]
        steepness = (heights[:, 0] - heights[:, 1]) / compute_norms(rest_pose.offsets[lower])
        slope = (heights[:, 1] - heights[:, 2]) / compute_norms(rest_pose.offsets[end])
        lower_depths = _compute_depths(pose, joint_positions, proxy, [lower])
        # The lowest skin of a shin or forearm that slopes down is at its far end, which rises with the foot or hand.
        end_depths[end] = np.maximum(
            _compute_depths(pose, joint_positions, proxy, rest_pose.find_descendant_joints(end)),
            lower_depths * apply_smoothstep(4 * slope),
        )
        upper_depths = _compute_depths(pose, joint_positions, proxy, [upper])
        limb_depths = np.maximum(upper_depths, lower_depths * apply_smoothstep(2 - 4 * slope))
        depths = np.maximum(depths, limb_depths * (1 if all_limbs else steepness.clip(0) ** 2))
    body_lift = compute_upper_envelope(depths.clip(0), _ENVELOPE_SIGMA_S * fps)
    pose.hips = pose.hips + np.outer(body_lift, Z_AXIS)

    for (side, roles), (upper, _, end) in zip(LIMBS, limbs):
        contact_mask = contact_masks.get(side + roles[2], np.zeros(len(body_lift), bool))
        lift = body_lift * (1 - compute_contact_weights(contact_mask, fps))
        is_still = compute_norms(np.diff(joint_positions[:, end], axis=0)) < _MAX_STATIONARY_STEP * rest_pose.leg_length
        is_stationary = contact_mask & (np.append(is_still, False) | np.append(False, is_still))
        lift += _smooth_lift((end_depths[end] - lift).clip(0), is_stationary, fps)
        if (lift != body_lift).any():
            start = joint_positions[:, upper] + np.outer(body_lift, Z_AXIS)
            pose.solve_limb_ik(side, roles, start, joint_positions[:, end] + np.outer(lift, Z_AXIS))
    return float(body_lift.max()) / rest_pose.leg_length


def _compute_depths(pose: RigPose, joint_positions: Array, proxy: SkinProxy, joints: Iterable[int]) -> Array:
    """Return how far (frames,) the skin of `joints` is below the floor's tolerance; negative where it is above."""
    lowest = np.full(len(joint_positions), pose.rest_pose.leg_length)
    for joint in proxy.support_points.keys() & joints:
        heights = proxy.support_points[joint] @ pose.rotations[:, joint, 2].T
        lowest = np.minimum(lowest, joint_positions[:, joint, 2] + heights.min(0))
    return -lowest - FLOOR_TOLERANCE * pose.rest_pose.leg_length


def _smooth_lift(depths: Array, is_stationary: Mask, fps: float) -> Array:
    """Return a smooth upper bound (frames,) of `depths` that is constant over each run of `is_stationary`."""
    constant = np.zeros_like(depths)
    for run in find_runs(is_stationary):
        constant[run] = depths[run].max()
    constant, stationary_weights = fade_across_gaps(
        np.column_stack([constant, np.ones_like(depths)]), is_stationary, _FADE_S * fps
    ).T
    remainder = (depths - constant).clip(0)
    envelope = compute_upper_envelope(remainder, _ENVELOPE_SIGMA_S * fps)
    return constant + np.maximum(remainder, envelope * (1 - stationary_weights))


def _flatten_hand(pose: RigPose, side: str, joints: list[int], fractions: Array) -> None:
    """Blend the hand, `joints[0]`, and its fingers by `fractions` (frames,) to a flat hand, in place."""
    frames = np.flatnonzero(fractions)
    rotations = pose.rotations[frames][:, joints]
    hand = rotations[:, 0]
    directions = hand @ get_limb_axes(side, ARM_ROLES)[0]
    # A hand that points straight down bends toward its back, as it does under load.
    headings = normalize_vectors((directions + hand[..., 2] * directions[:, 2:] ** 4) * [1, 1, 0])
    level = compute_shortest_arcs(directions, headings) @ hand
    rolls = np.arctan2((np.cross(Z_AXIS, level[..., 2]) * headings).sum(1), level[:, 2, 2])
    # A palm that faces up stays so. The weight fades between the two cases, which avoids a discontinuity.
    flat = build_axis_rotations(headings, -rolls * apply_smoothstep((np.pi - abs(rolls)) / (np.pi / 2))) @ level
    weights = fractions[frames, None, None]
    relative = convert_matrices_to_rotvecs(invert_rotations(hand)[:, None] @ rotations)
    hand_correction = weights[:, 0] * convert_matrices_to_rotvecs(flat @ invert_rotations(hand))
    hand = convert_rotvecs_to_matrices(hand_correction) @ hand
    pose.rotations[np.ix_(frames, joints)] = hand[:, None] @ convert_rotvecs_to_matrices((1 - weights) * relative)
