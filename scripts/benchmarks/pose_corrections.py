"""Injecting a lean in depth into a solved take, and measuring its recovery by two drags of the chest."""

from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import numpy as np

from mocap_core.api.review import update_result
from mocap_core.body_fit.terms import ViewObservation
from mocap_core.keypoints import KEYPOINTS, MAIN_JOINTS
from mocap_core.numerics.arrays import Array, compute_norms, normalize_vectors
from mocap_core.numerics.time_series import apply_smoothstep
from mocap_core.pipeline.models import get_take_profile, prepare_lifter
from mocap_core.reconstruction.corrections import refitting
from mocap_core.reconstruction.view_lifting import lift_view
from mocap_core.skeleton.direction_cosines import get_direction_indices
from mocap_core.skeleton.joint_angles import compute_rotation_matrices
from mocap_core.skeleton.kinematics import BodyState, PosedBody
from mocap_core.take import Correction, Take
from mocap_core.take.body_parts import compute_part_positions
from mocap_core.take.camera_mapping import build_camera_mapping
from mocap_core.take.corrections import add_corrections
from mocap_core.take.solve_state import SolveState

LEAN_DEG = 20.0
LEAN_DURATION_S = 3.0
_RAMP_S = 0.3  # before and after the lean
_TRUNK_DIRECTIONS = get_direction_indices("trunk", "pelvis_up", "head_up")


@dataclass(frozen=True)
class LeanRecovery:
    """Angles are between the trunk and that of the solve without the fault, within the lean's three seconds."""

    faulty_deg: float  # the mean before the drags
    mean_deg: float
    max_deg: float
    max_outside_deg: float  # in all other frames
    reprojection_ratio: float  # to that before the drags
    clean_reprojection_ratio: float  # to that without the fault


def measure_lean_recovery(take: Take, start_s: float, sign: int, drag_fractions: tuple[float, ...]) -> LeanRecovery:
    """Make the trunk of a solved monocular `take` lean from `start_s`, and drag the chest back.

    The lean is away from the camera if `sign` is 1. `drag_fractions` locate the drags within it, from 0 to 1.
    """
    assert take.result is not None
    (clean,) = take.result.bases
    time = clean.uncorrected.time
    is_inside = (time >= start_s) & (time <= start_s + LEAN_DURATION_S)
    bias_deg = LEAN_DEG
    for _ in range(3):  # the fit follows only a part of the lifter's bias
        faulty = _inject_lean(take, clean, start_s, sign * bias_deg)
        faulty_deg = float(_compute_trunk_angles_deg(take, faulty, clean)[is_inside].mean())
        if abs(faulty_deg - LEAN_DEG) < 1:
            break
        bias_deg *= LEAN_DEG / faulty_deg
    drags = []
    for fraction in drag_fractions:
        row = np.flatnonzero(is_inside)[round(fraction * (is_inside.sum() - 1))]
        joints = _pose_body(take, faulty).joint_positions[row]
        position = compute_part_positions(joints, "hips") + _compute_trunk_vectors(take, clean)[row]
        drags.append(Correction("drag", "", 0, "chest", (time[row], time[row]), tuple(position)))
    result = update_result(add_corrections(replace(take, result=replace(take.result, bases=(faulty,))), drags)).result
    assert result is not None
    angles_deg = _compute_trunk_angles_deg(take, result.bases[0], clean)
    corrected_px, faulty_px, clean_px = (
        _compute_reprojection_errors_px(take, state)[is_inside].mean() for state in (result.bases[0], faulty, clean)
    )
    return LeanRecovery(
        faulty_deg,
        float(angles_deg[is_inside].mean()),
        float(angles_deg[is_inside].max()),
        float(angles_deg[~is_inside].max()),
        float(corrected_px / faulty_px),
        float(corrected_px / clean_px),
    )


def _inject_lean(take: Take, state: SolveState, start_s: float, bias_deg: float) -> SolveState:
    """Refit `state` with a lifter that is confidently wrong about the trunk's depth. The keypoints are unchanged."""
    time = state.uncorrected.time
    span = start_s, start_s + LEAN_DURATION_S
    weights = apply_smoothstep(1 - np.maximum(span[0] - time, time - span[1]) / _RAMP_S)

    def lift_with_bias(*arguments: Any, **options: Any) -> tuple[ViewObservation, Array]:
        observation, up = lift_view(*arguments, **options)
        axes = normalize_vectors(np.cross([0, 0, 1], observation.view_directions))
        rotations = compute_rotation_matrices(np.radians(bias_deg) * weights[:, None] * axes)
        cosines = observation.cosines.copy()
        cosines[:, _TRUNK_DIRECTIONS] = cosines[:, _TRUNK_DIRECTIONS] @ rotations.swapaxes(1, 2)
        cosine_weights = observation.cosine_weights.copy()
        cosine_weights[:, _TRUNK_DIRECTIONS] *= 1 + 10 * weights[:, None]
        return replace(observation, cosines=cosines, cosine_weights=cosine_weights), up

    # This correction changes nothing, and sets the interval to refit.
    empty_swaps = [(0, Correction("swap", "", 0, "arms", span))] * 2
    noise_model = get_take_profile(take).noise
    with mock.patch.object(refitting, "lift_view", lift_with_bias):
        fit = refitting.refit_interval(
            state, slice(0, len(time)), empty_swaps, prepare_lifter(take), take.settings.smoothness, noise_model
        )
    return replace(state, uncorrected=fit)


def _pose_body(take: Take, state: SolveState) -> PosedBody:
    fit = state.apply_patches()
    body_state = BodyState(fit.hips, fit.root_rotation, fit.angles, state.global_parameters)
    return PosedBody(body_state, prepare_lifter(take).marker_offsets)


def _compute_trunk_vectors(take: Take, state: SolveState) -> Array:
    joints = _pose_body(take, state).joint_positions
    return compute_part_positions(joints, "chest") - compute_part_positions(joints, "hips")


def _compute_trunk_angles_deg(take: Take, state: SolveState, reference: SolveState) -> Array:
    first, second = (normalize_vectors(_compute_trunk_vectors(take, item)) for item in (state, reference))
    return np.degrees(np.arccos((first * second).sum(1).clip(-1, 1)))


def _compute_reprojection_errors_px(take: Take, state: SolveState) -> Array:
    """Return (frames,) the mean distance of the main joints and the nose from their detections."""
    mapping = build_camera_mapping(state, 0)
    pixels = mapping.to_real_pixels(mapping.project_points(_pose_body(take, state).outputs[:, : len(KEYPOINTS)]))
    return compute_norms(pixels - state.uncorrected.keypoints[0].pixels)[:, [0, *MAIN_JOINTS]].mean(1)
