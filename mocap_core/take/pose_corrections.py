"""Completes 3D corrections from the result on which the user made them. Needs NumPy alone.

A position is stored with an anchor: the root's position and the body's scale at that time. A later solve may have
another origin or scale, and `rebase_correction` then moves the position with the body.
"""

from dataclasses import replace

import numpy as np

from ..numerics.arrays import Array, compute_norms
from ..numerics.time_series import interpolate_linearly
from ..skeleton.humanoid import BONES
from ..skeleton.motion import Motion, compute_forward_kinematics
from .body_parts import compute_part_positions, get_part_rotations
from .records import Correction, Result
from .solve_state import SolveState

POSITION_KINDS = ("drag", "pin", "attach")
# For each posture control, the largest absolute amount: meters for "stance_width", and degrees for the others.
POSTURE_LIMITS = {
    "lean": 60.0,
    "side_lean": 45.0,
    "spine_curve": 45.0,
    "shoulder_height": 30.0,
    "neck": 45.0,
    "knee_straightness": 45.0,
    "stance_width": 0.6,
}
UPRIGHT_KNEE_DEG = 3.0  # the flexion of a knee in relaxed standing
# The fraction of a spine bend by which the line from the hips to the shoulders rotates, for the average skeleton.
TRUNK_ROTATION_PER_SPINE_BEND = 0.6


def sample_pose(motion: Motion, time_s: float) -> tuple[Array, Array]:
    """Return the world rotations (bones, 3, 3) and joint positions (bones, 3) of the frame nearest to `time_s`."""
    frame = int(np.clip(round((time_s - motion.start_s) * motion.fps), 0, len(motion.hips) - 1))
    rotations, positions = motion.slice_frames(frame, frame + 1).posed()
    return rotations[0], positions[0]


def sample_root_offset(state: SolveState, time_s: Array | float) -> Array:
    """Return the offset (..., 3) in meters from the fit's world to the motion's, at `time_s` (...,)."""
    return interpolate_linearly(time_s, state.uncorrected.time, state.root_offset)


def compute_anchor(result: Result, person: int, time_s: float) -> tuple[float, ...]:
    """Return `Correction.anchor` for `time_s`, on the first view's time base. It ignores `POSITION_KINDS`."""
    state = _remove_position_patches(_find_solve_state(result, person, time_s))
    hips = state.uncorrected.hips.copy()
    for patch in state.patches:
        hips[patch.start_frame : patch.start_frame + len(patch.fit.time)] = patch.fit.hips
    root = interpolate_linearly(time_s, state.uncorrected.time, hips + state.root_offset)
    return (*root.tolist(), result.motions[person].skeleton.scale)


def rebase_correction(result: Result, correction: Correction) -> Correction:
    """Return a drag or a pin, whose span is on the first view's time base, with its positions in `result`'s world."""
    if not correction.anchor:
        return correction
    anchor = compute_anchor(result, correction.person, sum(correction.span) / 2)
    offsets = np.reshape(correction.value, (-1, 3)) - correction.anchor[:3]
    positions = anchor[:3] + offsets * anchor[3] / correction.anchor[3]
    return replace(correction, value=tuple(positions.ravel().tolist()), anchor=anchor)


def resolve_position(result: Result, correction: Correction, offset_s: float) -> Correction:
    """Return a nudge, drag, pin or attachment in its stored form. `offset_s` is its view's start time."""
    middle_s = sum(correction.span) / 2 + offset_s
    time_s = correction.value[0] + offset_s if len(correction.value) == 1 else middle_s
    rotations, joint_positions = sample_pose(result.motions[correction.person], time_s)
    position = compute_part_positions(joint_positions, correction.joint)
    value = np.array(correction.value)
    if correction.kind == "attach":
        if len(value) < 3:
            offset = position - compute_part_positions(joint_positions, correction.target)
            value = offset @ get_part_rotations(rotations, correction.target)
        return replace(correction, value=tuple(value.tolist()))
    if correction.kind == "nudge":
        value = position + value
    elif len(value) < 3:
        state = _find_solve_state(result, correction.person, middle_s)
        value = position - sample_root_offset(state, time_s) + sample_root_offset(state, middle_s)
    return replace(
        correction,
        kind="pin" if correction.kind == "pin" else "drag",
        value=tuple(value.tolist()),
        anchor=correction.anchor or compute_anchor(result, correction.person, middle_s),
    )


def move_pin(result: Result, pin: Correction, drag: Correction, offset_s: float) -> Correction:
    """Return a stored pin or attachment, shifted so that its part has the position of `drag` at that time."""
    time_s = drag.span[0] + offset_s
    rotations, joint_positions = sample_pose(result.motions[pin.person], time_s)
    if pin.kind == "attach":
        offset = np.array(drag.value) - compute_part_positions(joint_positions, pin.target)
        return replace(pin, value=tuple((offset @ get_part_rotations(rotations, pin.target)).tolist()))
    rebased = rebase_correction(result, replace(pin, span=(pin.span[0] + offset_s, pin.span[1] + offset_s)))
    displacement = np.array(drag.value) - compute_part_positions(joint_positions, pin.joint)
    positions = np.reshape(rebased.value, (-1, 3)) + displacement
    return replace(pin, value=tuple(positions.ravel().tolist()), anchor=rebased.anchor)


def compute_upright_posture(result: Result, person: int, time_s: float) -> dict[str, float]:
    """Return the amounts of `POSTURE_LIMITS` that make the pose at `time_s` upright. The stance width is omitted.

    Postures apply before drags and pins, so the pose is measured without those. Needs SciPy.
    """
    from ..skeleton.kinematics import BodyState  # deferred, since Blender's process imports this module

    state = _remove_position_patches(_find_solve_state(result, person, time_s))
    frame = int(abs(state.uncorrected.time - time_s).argmin())
    fit = state.apply_patches()[frame : frame + 1]
    body = BodyState(fit.hips, fit.root_rotation, fit.angles, state.global_parameters)
    rotations, positions = (values[0] for values in compute_forward_kinematics(body.offsets, body.hips, body.rotations))
    pelvis, chest, head = (rotations[BONES.index(bone)] for bone in ("Hips", "UpperChest", "Head"))
    hip_center = positions[[BONES.index("LeftUpperLeg"), BONES.index("RightUpperLeg")]].mean(0)
    heading = np.arctan2(pelvis[1, 0], pelvis[0, 0])
    left = np.array([np.cos(heading), np.sin(heading), 0])
    forward = np.cross(left, [0, 0, 1])

    def compute_tilt_deg(vector: Array, direction: Array) -> float:
        return float(np.degrees(np.arctan2(vector @ direction, vector[2])))

    def get_bone_vector(start: str, end: str) -> Array:
        return positions[BONES.index(end)] - positions[BONES.index(start)]

    def compute_angle_deg(first: Array, second: Array) -> float:
        return float(np.degrees(np.arctan2(compute_norms(np.cross(first, second)), first @ second)))

    trunk = compute_part_positions(positions, "chest") - hip_center
    lean = -compute_tilt_deg(trunk, forward)
    spine_curve = compute_tilt_deg(pelvis[:, 2], forward) - compute_tilt_deg(chest[:, 2], forward)
    chest_rotation = lean + (1 - TRUNK_ROTATION_PER_SPINE_BEND) * spine_curve
    knee_angles = []
    clavicle_angles = []
    for side in ("Left", "Right"):
        thigh = get_bone_vector(side + "UpperLeg", side + "LowerLeg")
        knee_angles.append(compute_angle_deg(thigh, get_bone_vector(side + "LowerLeg", side + "Foot")))
        clavicle_angles.append(compute_angle_deg(get_bone_vector(side + "Shoulder", side + "UpperArm"), chest[:, 2]))
    return {
        "lean": lean,
        "side_lean": -compute_tilt_deg(trunk, left),
        "spine_curve": spine_curve,
        "shoulder_height": float(np.mean(clavicle_angles)) - 90,
        "neck": -compute_tilt_deg(head[:, 2], forward) - chest_rotation,
        "knee_straightness": max(min(knee_angles) - UPRIGHT_KNEE_DEG, 0),
    }


def _remove_position_patches(state: SolveState) -> SolveState:
    return replace(
        state,
        patches=tuple(
            patch for patch in state.patches if not any(item.kind in POSITION_KINDS for item in patch.corrections)
        ),
    )


def _find_solve_state(result: Result, person: int, time_s: float) -> SolveState:
    """Return the performer's shot that is nearest to `time_s`."""
    states = [state for state in result.bases if state.person == person]
    return min(states, key=lambda state: max(state.span[0] - time_s, time_s - state.span[1]))
