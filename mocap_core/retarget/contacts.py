"""Contact preservation on a rig with different proportions: stationary feet and hands, and hand-to-hand contact.

Contacts are detected in the motion itself, so they are valid for any take, time interval and frame rate.
"""

from dataclasses import dataclass

import numpy as np

from ..geometry.rotations import (
    Z_AXIS,
    convert_matrices_to_rotvecs,
    convert_rotvecs_to_matrices,
    invert_rotations,
    orthogonalize_matrices,
)
from ..numerics.arrays import Array, Mask, compute_norms, normalize_vectors
from ..numerics.time_series import apply_smoothstep, compute_upper_envelope, fade_across_gaps, find_runs
from ..skeleton.humanoid import BONES
from ..skeleton.motion import Motion
from .pose import RigPose
from .rest_pose import get_limb_axes
from .rig import ARM_ROLES, LEG_ROLES, SIDES, compute_leg_length

# Empirical values. Lengths are in leg lengths, and speeds in leg lengths per second.
# A point is stationary if it stays below the maximum speed for the minimum duration.
_MAX_FOOT_SPEED = 0.3
_MIN_FOOT_CONTACT_S = 0.06
_MAX_HAND_SPEED = 0.15
_MIN_HAND_CONTACT_S = 0.4
_MAX_DRIFT = 0.08  # a larger displacement during a contact is intentional sliding
_HEEL_OFFSET = 0.05  # behind the ankle
_BALL_OFFSET = 0.16  # in front of the ankle
_BALL_HEIGHT = 0.024
_PALM_OFFSET = 0.085  # from the wrist
_MAX_GROUNDED_SOLE_HEIGHT = 0.04
_MAX_GROUNDED_WRIST_HEIGHT = 0.22
_MAX_HIPS_DROP = 0.12
_PALM_CONTACT_DISTANCE = 0.13  # the hand-to-hand correction has weight 1 below this distance between the palms
_PALM_RELEASE_DISTANCE = 0.24  # and weight 0 above this one
CONTACT_FADE_S = 0.25


@dataclass(frozen=True)
class _LimbTarget:
    """The IK target of one limb."""

    side: str
    roles: tuple[str, ...]
    positions: Array  # (frames, 3) world positions of the ankle or wrist
    contact_mask: Mask  # (frames,)


def detect_foot_contacts(motion: Motion, side: str, source_pose: tuple[Array, Array] | None = None) -> Mask:
    """Return whether the heel and the ball of a foot are stationary from each frame to the next, (frames - 1, 2).

    `source_pose` is `motion.posed()`, if the caller has it.
    """
    points = _compute_source_sole_points(motion, *(source_pose or motion.posed()), side)[0]
    points /= compute_leg_length(motion.skeleton)
    return np.column_stack(
        [
            _detect_stationary_steps(points[:, point], motion.fps, _MAX_FOOT_SPEED, _MIN_FOOT_CONTACT_S)
            for point in range(2)
        ]
    )


def preserve_contacts(
    pose: RigPose, motion: Motion, source_pose: tuple[Array, Array], foot_contacts: dict[str, Mask], *, hands: bool
) -> dict[str, Mask]:
    """Adjust `pose` in place to preserve the contacts of `motion`. `source_pose` is `motion.posed()`.

    `foot_contacts` holds the result of `detect_foot_contacts` for each side whose foot is constrained, and `hands`
    enables hand contacts. Returns each limb's contact mask (frames,), by the role of its foot or hand.
    """
    if not (foot_contacts or hands):
        return {}
    joint_positions = pose.compute_joint_positions()
    targets = [
        _compute_foot_target(pose, joint_positions, motion, source_pose, side, sole_contacts)
        for side, sole_contacts in foot_contacts.items()
    ]
    targets += [_compute_hand_target(pose, joint_positions, motion, source_pose[1], side) for side in SIDES if hands]
    _adjust_hips_for_reach(pose, joint_positions, targets, motion.fps)
    joint_positions = pose.compute_joint_positions()
    end_positions = {}
    for target in targets:
        end = pose.rest_pose.joint_indices[target.side + target.roles[2]]
        end_positions[end] = target.positions
        if target.roles == ARM_ROLES:  # a hand without contact follows the body
            end_positions[end] = joint_positions[:, end] + fade_across_gaps(
                target.positions - joint_positions[:, end], target.contact_mask, CONTACT_FADE_S * motion.fps
            )
    if hands:
        _preserve_palm_contact(
            pose, end_positions, [target.contact_mask for target in targets[-2:]], motion, source_pose
        )
    for target in targets:
        start, _, end = pose.rest_pose.get_limb_joints(target.side, target.roles)
        pose.solve_limb_ik(target.side, target.roles, joint_positions[:, start], end_positions[end])
    return {target.side + target.roles[2]: target.contact_mask for target in targets}


def compute_contact_weights(contact_mask: Mask, fps: float) -> Array:
    """Return weights (frames,) that are 1 on `contact_mask` (frames,), and fade to 0 around it."""
    return fade_across_gaps(np.ones((len(contact_mask), 1)), contact_mask, CONTACT_FADE_S * fps)[:, 0]


def _detect_stationary_steps(points: Array, fps: float, max_speed: float, min_duration_s: float) -> Mask:
    """Return the mask (frames - 1,) of stationary steps. An interval that drifts is tested again at a lower speed."""
    is_stationary = compute_norms(np.diff(points, axis=0)) * fps < max_speed
    for run in find_runs(is_stationary):
        segment = points[run.start : run.stop + 1]
        if run.stop - run.start < min_duration_s * fps:
            is_stationary[run] = False
        elif compute_norms(np.ptp(segment, axis=0)) > _MAX_DRIFT and max_speed > 0.01:
            is_stationary[run] = _detect_stationary_steps(segment, fps, 0.7 * max_speed, min_duration_s)
    return is_stationary


def _convert_steps_to_frames(step_mask: Mask) -> Mask:
    return np.append(step_mask, False) | np.append(False, step_mask)


def _compute_sole_offsets(ankle: Array, toes: Array | None, leg_length: float) -> Array:
    """Return the offsets (2, 3) of the heel and the ball from the ankle, for a foot on the floor that faces -Y."""
    ball = np.array([0, -_BALL_OFFSET * leg_length, _BALL_HEIGHT * leg_length - ankle[2]]) if toes is None else toes
    return np.array([[0, _HEEL_OFFSET * leg_length, -ankle[2]], ball])


def _compute_sole_points(ankles: Array, rotations: Array, sole: Array) -> tuple[Array, Array]:
    """Return the positions (frames, 2, 3) of the heel and the ball, and the foot's ground clearance (frames,)."""
    points = ankles[:, None] + sole @ invert_rotations(rotations)
    return points, (points[..., 2] - (sole[:, 2] - sole[0, 2])).min(1)


def _compute_source_sole_points(
    motion: Motion, rotations: Array, joint_positions: Array, side: str
) -> tuple[Array, Array]:
    foot = BONES.index(side + "Foot")
    skeleton = motion.skeleton
    sole = _compute_sole_offsets(
        skeleton.joint_positions[foot], skeleton.offsets[foot + 1], compute_leg_length(skeleton)
    )
    return _compute_sole_points(joint_positions[:, foot], rotations[:, foot], sole)


def _compute_foot_target(
    pose: RigPose,
    joint_positions: Array,
    motion: Motion,
    source_pose: tuple[Array, Array],
    side: str,
    sole_contacts: Mask,
) -> _LimbTarget:
    rest_pose = pose.rest_pose
    fade_frames = CONTACT_FADE_S * motion.fps
    foot = rest_pose.joint_indices[side + "Foot"]
    toes = rest_pose.joint_indices.get(side + "Toes")
    leg_length = rest_pose.leg_length
    sole = _compute_sole_offsets(
        rest_pose.joint_positions[foot], None if toes is None else rest_pose.offsets[toes], leg_length
    )
    source_clearance = _compute_source_sole_points(motion, *source_pose, side)[1].clip(0)
    clearance = source_clearance * leg_length / compute_leg_length(motion.skeleton)

    # The foot's rotation is constant while both the heel and the ball are in contact.
    rotations = pose.rotations[:, foot].copy()
    is_flat = _convert_steps_to_frames(sole_contacts[:, 0] & sole_contacts[:, 1])
    mean_rotations = rotations.copy()
    for run in find_runs(is_flat):
        mean_rotations[run] = orthogonalize_matrices(rotations[run].sum(0))
    corrections = convert_matrices_to_rotvecs(mean_rotations @ invert_rotations(rotations))
    rotations = convert_rotvecs_to_matrices(fade_across_gaps(corrections, is_flat, fade_frames / 2)) @ rotations
    pose.rotations[:, foot] = rotations

    unconstrained = joint_positions[:, foot] + np.outer(
        clearance - _compute_sole_points(joint_positions[:, foot], rotations, sole)[1], Z_AXIS
    )
    # During a stance phase, the ankle moves only by the foot's rotation about the contact point.
    sole_steps = np.diff(sole @ invert_rotations(rotations), axis=0)
    is_stance = sole_contacts[:, 0] | sole_contacts[:, 1]
    ankle_steps = -np.where(sole_contacts[:, 1:], sole_steps[:, 1], sole_steps[:, 0])
    constrained = unconstrained.copy()
    for run in find_runs(is_stance):
        stance = slice(run.start, run.stop + 1)
        path = np.vstack([np.zeros(3), ankle_steps[run].cumsum(0)])
        path += (unconstrained[stance] - path).mean(0)
        height = np.median(_compute_sole_points(path, rotations[stance], sole)[1])
        if height < _MAX_GROUNDED_SOLE_HEIGHT * leg_length:
            path -= height * Z_AXIS
        constrained[stance] = path
    contact_mask = _convert_steps_to_frames(is_stance)
    positions = unconstrained + fade_across_gaps(constrained - unconstrained, contact_mask, fade_frames)
    positions[:, 2] -= np.where(contact_mask, 0, _compute_sole_points(positions, rotations, sole)[1].clip(max=0))
    return _LimbTarget(side, LEG_ROLES, positions, contact_mask)


def _compute_hand_target(
    pose: RigPose, joint_positions: Array, motion: Motion, source_positions: Array, side: str
) -> _LimbTarget:
    leg_length = compute_leg_length(motion.skeleton)
    wrist, shoulder = (source_positions[:, BONES.index(side + role)] / leg_length for role in ("Hand", "UpperArm"))
    positions = joint_positions[:, pose.rest_pose.joint_indices[side + "Hand"]].copy()
    contact_mask = np.zeros(len(wrist), bool)
    is_stationary = _detect_stationary_steps(wrist, motion.fps, _MAX_HAND_SPEED, _MIN_HAND_CONTACT_S)
    for run in find_runs(_convert_steps_to_frames(is_stationary)):
        is_grounded = np.median(wrist[run, 2]) < _MAX_GROUNDED_WRIST_HEIGHT
        # A stationary hand is in contact only if it is on the floor, or if its shoulder moves meanwhile.
        if is_grounded or compute_norms(np.ptp(shoulder[run], axis=0)) > 2 * _MAX_DRIFT:
            positions[run] = positions[run].mean(0)
            contact_mask[run] = True
            if is_grounded:
                positions[run, 2] = np.median(wrist[run, 2]) * pose.rest_pose.leg_length
    return _LimbTarget(side, ARM_ROLES, positions, contact_mask)


def _adjust_hips_for_reach(pose: RigPose, joint_positions: Array, targets: list[_LimbTarget], fps: float) -> None:
    """Lower the hips where a limb cannot reach its contact, then translate them along the limb by the remainder."""
    limbs = []
    drop = np.zeros(len(joint_positions))
    for target in targets:
        start, middle, end = pose.rest_pose.get_limb_joints(target.side, target.roles)
        # Avoid full extension, where the IK solution is singular and the knee pops.
        max_length = np.maximum(
            0.998 * compute_norms(pose.rest_pose.offsets[[middle, end]]).sum(),
            compute_norms(joint_positions[:, start] - joint_positions[:, end]),
        )
        target_offset = target.positions - joint_positions[:, start]
        limbs.append((target_offset, max_length, target.contact_mask))
        required_drop = -target_offset[:, 2] - np.sqrt(
            (max_length**2 - compute_norms(target_offset[:, :2]) ** 2).clip(0)
        )
        is_supporting = target.contact_mask & (-target_offset[:, 2] > 0.5 * max_length)
        drop = np.maximum(drop, np.where(is_supporting, required_drop, 0))
    translation = np.outer(
        -compute_upper_envelope(drop.clip(max=_MAX_HIPS_DROP * pose.rest_pose.leg_length), 0.06 * fps), Z_AXIS
    )
    for target_offset, max_length, contact_mask in limbs * 4:
        remainder = target_offset - translation
        excess_length = np.where(contact_mask, (compute_norms(remainder) - max_length).clip(0), 0)
        translation += normalize_vectors(remainder) * excess_length[:, None]
    pose.hips = pose.hips + translation


def _preserve_palm_contact(
    pose: RigPose,
    end_positions: dict[int, Array],
    contact_masks: list[Mask],
    motion: Motion,
    source_pose: tuple[Array, Array],
) -> None:
    """Where the performer's palms touch, move the wrists in `end_positions` so that the rig's palms touch too."""
    rig_leg_length = pose.rest_pose.leg_length
    source_leg_length = compute_leg_length(motion.skeleton)
    source_palms = []
    rig_palms = []
    wrists = [pose.rest_pose.joint_indices[side + "Hand"] for side in SIDES]
    for side, wrist in zip(SIDES, wrists):
        hand = BONES.index(side + "Hand")
        palm_offset = _PALM_OFFSET * get_limb_axes(side, ARM_ROLES)[0]
        source_palms.append(source_pose[1][:, hand] / source_leg_length + source_pose[0][:, hand] @ palm_offset)
        rig_palms.append(end_positions[wrist] / rig_leg_length + pose.rotations[:, wrist] @ palm_offset)
    source_offset = source_palms[0] - source_palms[1]
    contact_weight = apply_smoothstep(
        (_PALM_RELEASE_DISTANCE - compute_norms(source_offset)) / (_PALM_RELEASE_DISTANCE - _PALM_CONTACT_DISTANCE)
    )[:, None]
    residual = contact_weight * rig_leg_length * (source_offset - rig_palms[0] + rig_palms[1])
    free_weights = [1 - compute_contact_weights(mask, motion.fps)[:, None] for mask in contact_masks]
    total_weight = np.maximum(free_weights[0] + free_weights[1], 1)
    for wrist, sign, weight in zip(wrists, (1, -1), free_weights):
        end_positions[wrist] = end_positions[wrist] + sign * residual * weight / total_weight
