"""The last stage of a solve: finger rotations for every performer, and wrist rotations from the palms."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
from scipy.interpolate import PchipInterpolator

from ..geometry.rotations import (
    X_AXIS,
    build_axis_rotations,
    compute_twist_about_x,
    invert_rotations,
    orthogonalize_matrices,
)
from ..numerics.arrays import Array, Mask
from ..numerics.time_series import apply_smoothstep, fade_across_gaps, group_flagged_indices, interpolate_linearly
from ..retarget.editing import select_frames
from ..skeleton.fingers import SIDE_MIRRORS, FingerMotion
from ..skeleton.humanoid import FOREARM_TWIST_FRACTION, FOREARMS, HANDS
from ..skeleton.motion import Motion
from ..take import Result, Take, WarningCode, create_warning
from ..take.corrections import convert_to_reference_time
from ..take.solve_warnings import remove_warnings
from .assignment import AssignedHands, assign_hand_detections
from .collisions import resolve_hand_penetration
from .fit import HandFit, HandObservations, fit_hand
from .floor import resolve_floor_penetration
from .joint_angles import ANGLE_NAMES, FINGER_ANGLES, WRIST_ANGLES, compute_local_rotations, compute_wrist_angles
from .poses import POSE_ANGLES, compute_wrist_sag

# Empirical values. A shorter gap between detections is interpolated; in a longer one, the hand fades to neutral.
_MAX_INTERPOLATED_GAP_S = 0.5
# The wrist fades faster than the fingers, which limits the interval that a correction of the arm affects.
_WRIST_FADE_S = 0.5
_FINGER_FADE_S = 1.0
_CONTEXT_S = _WRIST_FADE_S + _FINGER_FADE_S + _MAX_INTERPOLATED_GAP_S  # margin that is refitted around a change
_MIN_DETECTION_COUNT = 3  # a shorter run is usually a false detection, and would cause jitter
_WARNING_FRACTION = 0.2  # of the frames without a visible hand
_CHANGE_TOLERANCE = 1e-5
_WRIST_BONES = np.column_stack([FOREARMS, HANDS])
_MIRRORS = SIDE_MIRRORS[:, :, None] * SIDE_MIRRORS[:, None]  # (sides, 3, 3) element-wise signs that mirror a rotation


def solve_hands(take: Take, result: Result) -> Result:
    """Return `result` with fingers, or without them if `take.settings.hands` is False. Body joints do not move.

    It is idempotent: existing fingers and wrist corrections are removed first.
    """
    result = remove_hands(result)
    warnings = remove_warnings(result.warnings, WarningCode.HANDS_NOT_VISIBLE)
    if not take.settings.hands:
        return replace(result, warnings=warnings)
    assigned = assign_hand_detections(take, result)
    solved_take = replace(take, result=result)
    motions = tuple(
        _solve_performer_hands(solved_take, index, motion, assigned) for index, motion in enumerate(result.motions)
    )
    undetected_fraction = np.mean([~motion.fingers.seen for motion in motions if motion.fingers])
    if undetected_fraction > _WARNING_FRACTION and any(view.size or view.hands for view in take.views):
        warnings += (create_warning(WarningCode.HANDS_NOT_VISIBLE, fraction=float(undetected_fraction)),)
    return replace(result, motions=motions, warnings=warnings)


def remove_hands(result: Result) -> Result:
    """Return `result` without fingers, and with the body fit's wrist rotations."""
    return replace(result, motions=tuple(motion.remove_fingers() for motion in result.motions))


def update_hands(take: Take, result: Result, previous: Result) -> Result:
    """Return `solve_hands`, refitting only the interval in which the bodies differ from the `previous` result."""
    pairs = list(zip(result.motions, previous.motions))
    is_comparable = all(
        old.fingers and old.fingers.wrist_corrections is not None and len(old.hips) == len(new.hips)
        for new, old in pairs
    )
    if not (take.settings.hands and is_comparable and len(result.motions) == len(previous.motions)):
        return solve_hands(take, result)
    time = result.motions[0].time
    bodies = remove_hands(result).motions
    differences = [
        np.maximum(abs(new.rotations - old.rotations).max((1, 2, 3)), abs(new.hips - old.hips).max(1))
        for new, old in zip(bodies, remove_hands(previous).motions)
    ]
    changed_times = time[np.max(differences, axis=0) > _CHANGE_TOLERANCE]
    motions = tuple(map(_copy_hands, bodies, previous.motions))
    if not changed_times.size:
        return replace(result, motions=motions)
    distances_s = np.maximum(changed_times[0] - time, time - changed_times[-1])
    window = np.flatnonzero(distances_s <= _CONTEXT_S)
    camera_path = None if result.camera_path is None else result.camera_path[window]
    camera_zoom = None if result.camera_zoom is None else result.camera_zoom[window]
    windowed = tuple(select_frames(body, window) for body in bodies)
    refitted = solve_hands(take, replace(result, motions=windowed, camera_path=camera_path, camera_zoom=camera_zoom))
    is_replaced = distances_s[window] <= _WRIST_FADE_S
    for motion, new in zip(motions, refitted.motions):
        motion.rotations[window[is_replaced]] = new.rotations[is_replaced]
        for name, values in vars(motion.fingers).items():
            values[window[is_replaced]] = getattr(new.fingers, name)[is_replaced]
    return replace(result, motions=motions)


def _copy_hands(body: Motion, source: Motion) -> Motion:
    """Return `body` with copies of the wrist rotations and the fingers of `source`."""
    rotations = body.rotations.copy()
    rotations[:, _WRIST_BONES] = source.rotations[:, _WRIST_BONES]
    return replace(body, rotations=rotations, fingers=deepcopy(source.fingers))


def _solve_performer_hands(take: Take, performer: int, motion: Motion, assigned: AssignedHands | None) -> Motion:
    world_rotations, positions = motion.posed()
    rotations = motion.rotations.copy()
    frame_count = len(motion.hips)
    hand_angles: Array = np.empty((frame_count, 2, len(ANGLE_NAMES)))
    world_hand_rotations = np.empty((frame_count, 2, 3, 3))
    visible = np.zeros((frame_count, 2), bool)
    poses = (take.settings.left_hand, take.settings.right_hand)
    for side, (forearm, hand) in enumerate(zip(FOREARMS, HANDS)):
        # A right hand is mirrored and fitted as a left hand.
        mirror = _MIRRORS[side]
        forearm_twist = compute_twist_about_x(rotations[:, forearm])
        elbow = rotations[:, forearm] @ build_axis_rotations(X_AXIS, -forearm_twist)
        untwisted = world_rotations[:, forearm] @ build_axis_rotations(X_AXIS, -forearm_twist) * mirror
        body_wrist = compute_wrist_angles(invert_rotations(untwisted) @ (world_rotations[:, hand] * mirror))
        angles = np.tile(POSE_ANGLES[poses[side]], (frame_count, 1))
        angles[:, WRIST_ANGLES] = body_wrist
        if poses[side] == "relaxed":
            sag = compute_wrist_sag(untwisted, body_wrist)
            angles[:, WRIST_ANGLES] += _compute_sag_weights(take, performer, side, motion)[:, None] * sag
        if assigned and (
            observations := _select_observations(assigned, performer, side, motion, untwisted, body_wrist)
        ):
            angles, visible[:, side] = _resample_fit(fit_hand(observations), motion, angles)
        hand_rotations = untwisted @ compute_local_rotations(angles[:, WRIST_ANGLES])[:, 0]
        hand_rotations, hand_angles[:, side] = resolve_floor_penetration(
            hand_rotations, angles, positions[:, hand, 2], motion.skeleton.scale, motion.fps
        )
        world_hand_rotations[:, side] = hand_rotations * mirror
        twist = build_axis_rotations(X_AXIS, forearm_twist + FOREARM_TWIST_FRACTION * (angles[:, 0] - body_wrist[:, 0]))
        rotations[:, forearm] = elbow @ twist
        rotations[:, hand] = invert_rotations(twist) @ (invert_rotations(untwisted) @ hand_rotations * mirror)
    hand_angles = resolve_hand_penetration(
        hand_angles, world_hand_rotations, positions[:, HANDS], motion.skeleton.scale, motion.fps
    )
    finger_rotations = np.empty((frame_count, 2, 5, 3, 3, 3), "f4")
    for side, angles in enumerate(hand_angles.swapaxes(0, 1)):
        is_constant = (angles[:, FINGER_ANGLES] == angles[0, FINGER_ANGLES]).all()
        local_rotations = compute_local_rotations(angles[:1] if is_constant else angles)[:, 2:] * _MIRRORS[side]
        finger_rotations[:, side] = local_rotations.reshape(-1, *finger_rotations.shape[2:])
    wrist_corrections = invert_rotations(motion.rotations[:, _WRIST_BONES]) @ rotations[:, _WRIST_BONES]
    return replace(motion, rotations=rotations, fingers=FingerMotion(finger_rotations, visible, wrist_corrections))


def _compute_sag_weights(take: Take, performer: int, side: int, motion: Motion) -> Array:
    """Return (frames,) 1 where the wrist may hang, and 0 where the user has pinned the hand or moved its knuckles."""
    prefix = ("left_", "right_")[side]
    constraints = {("pin", "hand"), ("attach", "hand"), ("move", "index"), ("move", "pinky")}
    corrections = [
        correction
        for correction in take.corrections
        if correction.person == performer and (correction.kind, correction.joint.removeprefix(prefix)) in constraints
    ]
    weights = np.ones(len(motion.hips))
    for correction in convert_to_reference_time(take, corrections) if corrections else ():
        distances_s = np.maximum(correction.span[0] - motion.time, motion.time - correction.span[1])
        weights = np.minimum(weights, apply_smoothstep(distances_s / _WRIST_FADE_S))
    return weights


def _select_observations(
    assigned: AssignedHands, performer: int, side: int, motion: Motion, untwisted: Array, wrist_angles: Array
) -> HandObservations | None:
    is_selected = (assigned.performer == performer) & (assigned.side == side)
    min_count = min(_MIN_DETECTION_COUNT, len(motion.hips))
    if not (
        runs := [
            run
            for run in group_flagged_indices(assigned.time, is_selected, _MAX_INTERPOLATED_GAP_S)
            if len(run) >= min_count
        ]
    ):
        return None
    rows = np.concatenate(runs)
    time = assigned.time[rows]
    mirror = SIDE_MIRRORS[side]
    axes = orthogonalize_matrices(interpolate_linearly(time, motion.time, untwisted.reshape(-1, 9)).reshape(-1, 3, 3))
    directions = (assigned.directions[rows] * mirror) @ axes
    view_directions = (assigned.view_directions[rows, None] * mirror) @ axes
    body_wrist = interpolate_linearly(time, motion.time, wrist_angles)
    return HandObservations(
        time,
        directions,
        assigned.standard_deviations[rows],
        view_directions[:, 0],
        body_wrist,
        assigned.has_depth[rows],
    )


def _resample_fit(fit: HandFit, motion: Motion, default_angles: Array) -> tuple[Array, Mask]:
    """Return the angles per frame, fading to `default_angles` away from the samples, and the visibility mask."""
    time = motion.time
    sample_times = fit.time
    tolerance_s = max(0.6 / motion.fps, 0.04)
    after = np.searchsorted(sample_times, time).clip(max=len(sample_times) - 1)
    before = (after - 1).clip(0)
    is_interpolated = (
        (sample_times[before] <= time)
        & (time <= sample_times[after])
        & (sample_times[after] - sample_times[before] <= _MAX_INTERPOLATED_GAP_S)
    )
    visible = is_interpolated | (
        np.minimum(abs(sample_times[after] - time), abs(sample_times[before] - time)) <= tolerance_s
    )
    # PCHIP does not overshoot, so the angles stay within their limits.
    angles = (
        PchipInterpolator(sample_times, fit.angles)(time.clip(*sample_times[[0, -1]]))
        if len(sample_times) > 1
        else fit.angles
    )
    fades = (WRIST_ANGLES, _WRIST_FADE_S), (FINGER_ANGLES, _FINGER_FADE_S)
    return default_angles + np.hstack(
        [
            fade_across_gaps((angles - default_angles)[:, columns], visible, fade_s * motion.fps)
            for columns, fade_s in fades
        ]
    ), visible
