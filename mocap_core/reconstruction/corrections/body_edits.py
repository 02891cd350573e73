"""Closed-form edits of a fitted body: bone rotations, two-bone IK and blending."""

from dataclasses import replace

import numpy as np

from ...geometry.rotations import compute_shortest_arcs
from ...numerics.arrays import Array, compute_norms, normalize_vectors, transform_vectors
from ...numerics.time_series import apply_smoothstep
from ...skeleton.humanoid import BONES, FOREARMS, HANDS, PARENTS
from ...skeleton.joint_angles import (
    ROTVEC_BASIS,
    compute_rotation_matrices,
    compute_rotation_vectors,
    get_angle_indices,
)
from ...skeleton.kinematics import SOLES, BodyState
from ...skeleton.motion import compute_forward_kinematics
from ...take.solve_state import FittedFrames

THIGHS, SHINS, ANKLES, UPPER_ARMS = (
    [BONES.index(side + bone) for side in ("Left", "Right")] for bone in ("UpperLeg", "LowerLeg", "Foot", "UpperArm")
)
KNEE_ANGLES = get_angle_indices("knee")
_MIN_SWIVEL_RADIUS_M = 0.06  # empirical
RANGE_FADE_S = 0.4  # empirical: a correction over a range fades out over this time at each end


def compute_pose(state: BodyState) -> tuple[Array, Array]:
    """Return the world rotations (frames, bones, 3, 3) and joint positions (frames, bones, 3) of `state`."""
    return compute_forward_kinematics(state.offsets, state.hips, state.rotations)


def compute_range_weights(time: Array, span: tuple[float, float]) -> Array:
    """Return weights (frames,) that are 1 within `span`, and fall to 0 at `RANGE_FADE_S` from it."""
    return apply_smoothstep(1 - np.maximum(span[0] - time, time - span[1]) / RANGE_FADE_S)


def compute_foot_contact(fit: FittedFrames) -> Array:
    """Return the stationary contact (frames, 2) of the left and the right foot, from 0 to 1."""
    return fit.stationary_contact[:, SOLES].reshape(-1, 2, 2).max(1).astype(float)


def set_world_rotations(state: BodyState, bones: list[int], world_rotations: Array, parents: Array) -> BodyState:
    """Return `state` in which `bones`, which have three angles each, have `world_rotations` (frames, bones, 3, 3).

    `parents` are the world rotations of their parents in `state`.
    """
    angles = state.angles.copy()
    rotvecs = compute_rotation_vectors(parents.swapaxes(-1, -2) @ world_rotations)
    for index, bone in enumerate(bones):
        columns = np.flatnonzero(ROTVEC_BASIS[bone].any(0))
        basis = ROTVEC_BASIS[bone][:, columns]
        # Beyond half a turn, the equivalent vector of the opposite direction is the one that continues the old angles.
        rotvec = rotvecs[:, index]
        is_wrapped = compute_norms(rotvec - angles[:, columns] @ basis.T) > np.pi
        rotvec = rotvec - 2 * np.pi * is_wrapped[:, None] * normalize_vectors(rotvec)
        angles[:, columns] = rotvec @ np.linalg.pinv(basis).T
    return replace(state, angles=angles)


def compute_leg_lengths(state: BodyState, knee_angles: Array) -> Array:
    """Return the distances (frames, 2) from hip to ankle in meters, for `knee_angles` (frames, 2) in radians."""
    thigh, shin = compute_norms(state.offsets[[SHINS, ANKLES]])
    return np.sqrt(thigh**2 + shin**2 + 2 * thigh * shin * np.cos(knee_angles))


def solve_leg_ik(state: BodyState, ankles: Array, foot_rotations: Array, knees: Array | None = None) -> BodyState:
    """Return `state` with its ankles at the world positions `ankles` (frames, 2, 3), or as near as the legs reach.

    The feet get the world rotations `foot_rotations` (frames, 2, 3, 3). The legs swivel toward `knees`
    (frames, 2, 3) if it is given, and otherwise the thighs rotate by the shortest arc.
    """
    state = _solve_two_bone_ik(state, (THIGHS, SHINS, ANKLES), KNEE_ANGLES, ankles, knees)
    return set_world_rotations(state, ANKLES, foot_rotations, compute_pose(state)[0][:, SHINS])


def solve_arm_ik(state: BodyState, wrists: Array, elbows: Array | None = None) -> BodyState:
    """Like `solve_leg_ik`, for the arms. The hands keep their rotations relative to the forearms."""
    return _solve_two_bone_ik(state, (UPPER_ARMS, FOREARMS, HANDS), get_angle_indices("elbow"), wrists, elbows)


def _solve_two_bone_ik(
    state: BodyState,
    bones: tuple[list[int], list[int], list[int]],
    hinges: list[int],
    positions: Array,
    poles: Array | None,
) -> BodyState:
    """`bones` are the upper, the lower and the end bone of both limbs, and `hinges` their middle joints' angles."""
    uppers, lowers, ends = bones
    upper_m, lower_m = compute_norms(state.offsets[[lowers, ends]])
    targets = positions - compute_pose(state)[1][:, uppers]
    cosines = (compute_norms(targets) ** 2 - upper_m**2 - lower_m**2) / (2 * upper_m * lower_m)
    flexion = np.arccos(cosines.clip(-0.99, 1))
    angles = state.angles.copy()
    # A joint that the fit left slightly hyperextended stays so, unless it has to bend.
    angles[:, hinges] = np.where((angles[:, hinges] < 0) & (flexion < 1e-3 - angles[:, hinges]), -flexion, flexion)
    state = replace(state, angles=angles)
    rotations, joints = compute_pose(state)
    arcs = compute_shortest_arcs(joints[:, ends] - joints[:, uppers], targets)
    if poles is not None:
        axes = normalize_vectors(targets)
        current = np.cross(axes, transform_vectors(arcs, joints[:, lowers] - joints[:, uppers]))
        expected = np.cross(axes, poles - joints[:, uppers])
        # The bias keeps a nearly straight limb, whose swivel is undefined, from spinning.
        cosines = (current * expected).sum(-1) + _MIN_SWIVEL_RADIUS_M**2
        swivels = np.arctan2((np.cross(current, expected) * axes).sum(-1), cosines)
        arcs = compute_rotation_matrices(swivels[..., None] * axes) @ arcs
    parents = [PARENTS[bone] for bone in uppers]
    return set_world_rotations(state, uppers, arcs @ rotations[:, uppers], rotations[:, parents])


def rotate_pelvis(state: BodyState, rotvecs: Array) -> BodyState:
    """Rotate the pelvis and the trunk about the hip joints by `rotvecs` (frames, 3), in world radians."""
    rotations, positions = compute_pose(state)
    rotation = compute_rotation_matrices(rotvecs)
    center = positions[:, THIGHS].mean(1)
    hips = center + transform_vectors(rotation, state.hips - center)
    state = replace(state, hips=hips, root_rotation=rotation @ state.root_rotation)
    return set_world_rotations(state, THIGHS, rotations[:, THIGHS], state.root_rotation[:, None])


def blend_states(old: BodyState, new: BodyState, blend_weights: Array) -> BodyState:
    """Interpolate from `old` at `blend_weights` (frames,) of 0 to `new` at 1."""
    weights = blend_weights[:, None]
    rotvecs = compute_rotation_vectors(new.root_rotation @ old.root_rotation.swapaxes(1, 2))
    return BodyState(
        hips=old.hips + weights * (new.hips - old.hips),
        root_rotation=compute_rotation_matrices(weights * rotvecs) @ old.root_rotation,
        angles=old.angles + weights * (new.angles - old.angles),
        global_parameters=old.global_parameters,
    )
