"""Refits one interval with its corrections. The skeleton, the cameras and the floor are fixed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from ...body_fit.contacts import detect_contacts
from ...body_fit.fit import estimate_joint_errors, interpolate_gaps
from ...body_fit.gauss_newton import FitTerm, minimize_cost
from ...body_fit.normal_equations import NormalEquations
from ...body_fit.objective import FitObjective
from ...body_fit.terms import REFERENCE_FPS, ViewObservation
from ...body_fit.visibility import compute_angle_occlusion
from ...geometry.distortion import undistort_pixels
from ...keypoints import KEYPOINTS, TORSO
from ...lifting.lifter import Lifter
from ...numerics.arrays import Array, Mask, normalize_vectors
from ...numerics.time_series import apply_smoothstep, group_flagged_indices
from ...skeleton.detector_profile import NoiseModel
from ...skeleton.direction_cosines import DIRECTIONS, get_direction_indices
from ...skeleton.joint_angles import (
    ANGLES,
    NEUTRAL_ANGLES,
    estimate_pose_from_cosines,
)
from ...skeleton.kinematics import POINTS, SOLES, BodyState, PosedBody
from ...take import Correction
from ...take.camera_mapping import CameraMapping, build_camera_mapping
from ...take.corrections import FEET, INFLUENCE_RADIUS_S, compute_span_mask
from ...take.solve_state import FittedFrames, SolveState
from ..error_features import compute_error_features
from ..solve_state_recording import convert_to_real_pixels
from ..view_lifting import apply_virtual_rotations, find_liftable_frames, fuse_direction_cosines, lift_view
from .body_edits import blend_states
from .terms import FootPositionTerm, LimbDepthTerm, PoseAnchorTerm
from .trajectory_edits import TrajectoryEdit, edit_trajectories

# The values below are empirical.
_TRIAL_ITERATION_COUNT = 3  # for each candidate initial state
_ITERATION_COUNT = 4
_FOOT_CORRECTION_ITERATION_COUNT = 6
_BLEND_S = 0.25  # of the crossfade between the new and the uncorrected fit, at each end of the interval
_PIN_STD = 0.012  # of a moved keypoint, in body sizes: about 5 mm
_MAX_FLOOR_SNAP_M = 0.12  # a planted foot below this height is moved onto the floor
_REINITIALIZATION_RADIUS_S = 0.2  # within this time of a change, the uncorrected pose is a poor initial state

# For each limb type: its keypoints, and the name prefixes of its angles and directions.
_ARM = ("elbow", "wrist", "index", "pinky"), ("arm_", "elbow", "hand_", "upper_arm", "forearm", "thumb_side")
_LEG = ("knee", "ankle", "heel", "toe"), ("thigh", "knee", "foot", "shin")
_LIMBS = [(side, *limb) for limb in (_ARM, _LEG) for side in ("left", "right")]
_SOLE_LIMBS = [2, 3, 2, 3]  # the index into `_LIMBS` of each of `SOLES`


def _build_limb_mask(names: Sequence[str]) -> Mask:
    """Return (limbs, names): whether each angle or direction name belongs to the limb."""
    limb_prefixes = [tuple(f"{side}_{prefix}" for prefix in prefixes) for side, _, prefixes in _LIMBS]
    return np.array([[name.startswith(prefixes) for name in names] for prefixes in limb_prefixes])


_LIMB_KEYPOINTS = np.array([np.isin(KEYPOINTS, [f"{side}_{name}" for name in names]) for side, names, _ in _LIMBS])
_LIMB_ANGLES = _build_limb_mask(ANGLES)
_LIMB_DIRECTIONS = _build_limb_mask(DIRECTIONS)
_NO_GLOBAL_PARAMETERS = np.arange(0)


def refit_interval(
    solve_state: SolveState,
    frames: slice,
    corrections: Sequence[tuple[int, Correction]],
    lifter: Lifter,
    smoothness: float,
    noise_model: NoiseModel,
) -> FittedFrames:
    """Return `frames` of the uncorrected fit, refitted with `corrections`.

    Each correction is paired with its view's index, and is in the first view's time base.
    """
    fit = solve_state.uncorrected[frames]
    fps = solve_state.fps
    time = fit.time
    marker_offsets = lifter.marker_offsets
    contiguous = solve_state.contiguous[frames.start : frames.stop - 1]
    weight = REFERENCE_FPS / fps
    uncorrected = BodyState(fit.hips, fit.root_rotation, fit.angles, solve_state.global_parameters)
    uncorrected_body = PosedBody(uncorrected, marker_offsets)
    uncorrected_points = uncorrected_body.outputs[:, POINTS]

    mappings = [build_camera_mapping(solve_state, keypoints.view, frames) for keypoints in fit.keypoints]
    edits = []
    observations = []
    pins = []
    depth_directions = []
    for keypoints, mapping in zip(fit.keypoints, mappings):
        view_corrections = [correction for view, correction in corrections if view == keypoints.view]
        edit = edit_trajectories(keypoints, mapping, time, fps, view_corrections)
        edits.append(edit)
        if find_liftable_frames(edit.keypoints.visible).any():
            observation = _lift_edited_view(edit, mapping, time, solve_state, lifter, noise_model)
            observation, directions = _apply_depth_corrections(observation, time, fps, view_corrections)
            observations.append(observation)
            depth_directions.append(directions)
            if edit.pin_weights.any():
                pins.append(_build_pin_observation(observation, edit, mapping, weight))
    changed = np.any([edit.changed for edit in edits], axis=0)
    visible = np.any([edit.keypoints.visible for edit in edits], axis=0)
    was_visible = np.any([keypoints.visible for keypoints in fit.keypoints], axis=0)
    stale_limbs, stale_body = _find_stale_parts(changed, depth_directions, fps)

    blend_weights = _compute_blend_weights(time, [correction for _, correction in corrections])
    foot_corrections = [correction for _, correction in corrections if correction.joint in FEET]
    sole_positions, sole_contacts = _build_foot_constraints(uncorrected_points[:, SOLES], time, fps, foot_corrections)
    objective = FitObjective(
        observations=observations,
        # A disabled limb is interpolated. The occlusion prior would straighten it within a third of a second.
        angle_occlusion=compute_angle_occlusion(visible | (changed & was_visible), fps),
        contiguous=contiguous,
        fps=fps,
        smoothness=smoothness,
        foot_locking=solve_state.foot_locking,
        pins=pins,
        direction_constraints=[
            LimbDepthTerm(directions, weight) for directions in depth_directions if directions.any()
        ],
        position_constraints=[
            FootPositionTerm(sole_positions, weight),
            PoseAnchorTerm(uncorrected_points, fit.angles, weight * (1 - blend_weights[:, None]) ** 4),
        ],
    )

    # The contacts of a mistracked limb are cleared for the initialization, and detected again after it.
    stale_points = np.zeros(fit.stationary_contact.shape, bool)
    stale_points[:, : len(KEYPOINTS)] = stale_limbs @ _LIMB_KEYPOINTS
    stale_points[:, SOLES] = stale_limbs[:, _SOLE_LIMBS]
    contacts = np.stack([fit.stationary_contact, fit.ground_contact]).astype(float) * ~stale_points
    _override_sole_contacts(contacts, sole_contacts)
    terms = objective.build_terms(contacts, reference=uncorrected_body, penalize_penetration=True)
    state = _interpolate_disabled_limbs(uncorrected, changed & ~visible)
    # A limb has local minima on both sides of the image plane, so the old pose and the lifter's are both tried.
    lifted_state = _initialize_from_lifter(
        uncorrected, observations, objective.angle_occlusion, stale_limbs, stale_body
    )
    for rows in group_flagged_indices(time, stale_limbs.any(1) | stale_body, _REINITIALIZATION_RADIUS_S):
        interval = slice(int(rows[0]), int(rows[-1]) + 1)
        state = _select_initial_state(state, lifted_state, interval, marker_offsets, terms)

    monocular_center = None if solve_state.monocular_up is None else mappings[0].virtual_camera.center
    initial_body = PosedBody(state, marker_offsets)
    points = initial_body.outputs[:, POINTS]
    contacts = np.where(stale_points, detect_contacts(points, contiguous, fps, monocular_center), contacts)
    _override_sole_contacts(contacts, sole_contacts)
    terms = objective.build_terms(contacts, reference=initial_body, penalize_penetration=True)
    iteration_count = _FOOT_CORRECTION_ITERATION_COUNT if foot_corrections else _ITERATION_COUNT
    state, _ = minimize_cost(state, marker_offsets, terms, _NO_GLOBAL_PARAMETERS, iteration_count)
    state = blend_states(uncorrected, state, blend_weights)

    error = estimate_joint_errors(state, marker_offsets, objective)
    body = PosedBody(state, marker_offsets)
    confirmed = [edit.build_confirmed_keypoints() for edit in edits]
    feature_changes = compute_error_features(body, observations, confirmed, error, fps) - fit.error_features
    return FittedFrames(
        time,
        state.hips,
        state.root_rotation,
        state.angles,
        error=fit.error + blend_weights[:, None] * (error - fit.error),
        error_features=(fit.error_features + blend_weights[:, None, None] * feature_changes).astype("f4"),
        stationary_contact=contacts[0].astype("f4"),
        ground_contact=contacts[1].astype("f4"),
        keypoints=tuple(
            convert_to_real_pixels(keypoints, mapping, body.outputs[:, : len(KEYPOINTS)])
            for keypoints, mapping in zip(confirmed, mappings)
        ),
    )


def _lift_edited_view(
    edit: TrajectoryEdit,
    mapping: CameraMapping,
    time: Array,
    solve_state: SolveState,
    lifter: Lifter,
    noise_model: NoiseModel,
) -> ViewObservation:
    camera = mapping.virtual_camera
    observation, _ = lift_view(
        lifter, camera, edit.keypoints, time, solve_state.fps, noise_model, monocular_up=solve_state.monocular_up
    )
    if not (motion := mapping.camera_motion):
        return observation
    return apply_virtual_rotations(
        replace(observation, camera_translations=motion.translations), motion.virtual_rotations
    )


def _build_pin_observation(
    observation: ViewObservation, edit: TrajectoryEdit, mapping: CameraMapping, weight: float
) -> ViewObservation:
    camera = mapping.virtual_camera
    return replace(
        observation,
        normalized_points=np.nan_to_num(undistort_pixels(camera, edit.keypoints.pixels)),
        point_std=np.full(edit.pin_weights.shape, _PIN_STD * edit.size_px / camera.focal_px),
        point_weights=weight * edit.pin_weights,
    )


def _apply_depth_corrections(
    observation: ViewObservation, time: Array, fps: float, corrections: Sequence[Correction]
) -> tuple[ViewObservation, Array]:
    """Reflect in depth the lifted limbs that contradict a correction. Also return `LimbDepthTerm.directions`."""
    signs = np.zeros(observation.cosine_weights.shape)
    for correction in corrections:
        if correction.kind in ("toward", "away"):
            rows = compute_span_mask(time, correction.span, fps)
            signs[rows, get_direction_indices(correction.joint)[0]] = 1 if correction.kind == "away" else -1
    directions = signs[..., None] * observation.view_directions[:, None]
    violations = (observation.cosines * directions).sum(-1, keepdims=True).clip(max=0)
    # The other directions of a limb with the wrong depth sign are unreliable, and are down-weighted.
    is_unreliable = (violations[..., 0] < 0) @ _LIMB_DIRECTIONS.T @ _LIMB_DIRECTIONS & (signs == 0)
    weights = observation.cosine_weights * np.where(is_unreliable, 0.2, 1)
    cosines = observation.cosines - 2 * violations * directions
    return replace(observation, cosines=cosines, cosine_weights=weights), directions


def _find_stale_parts(changed: Mask, depth_directions: Sequence[Array], fps: float) -> tuple[Mask, Mask]:
    """Return where each limb (frames, limbs) and the whole body (frames,) must be reinitialized."""
    has_depth_correction = np.any([directions.any(-1) @ _LIMB_DIRECTIONS.T for directions in depth_directions], axis=0)
    limbs = changed @ _LIMB_KEYPOINTS.T | has_depth_correction
    width = 2 * round(_REINITIALIZATION_RADIUS_S * fps) + 1
    return maximum_filter1d(limbs, width, axis=0), maximum_filter1d(changed[:, TORSO].all(1), width)


def _build_foot_constraints(
    soles: Array, time: Array, fps: float, corrections: Sequence[Correction]
) -> tuple[Array, Array]:
    """Return target positions (frames, 4, 3) and contacts (frames, 4) for `soles`. NaN where unconstrained."""
    positions = np.full(soles.shape, np.nan)
    contacts = np.full(soles.shape[:2], np.nan)
    for correction in corrections:
        foot = slice(FEET.index(correction.joint), None, 2)  # its heel and its ball
        rows = compute_span_mask(time, correction.span, fps)
        if not rows.any():
            continue
        if correction.kind == "planted":
            position = np.median(soles[rows, foot], axis=0)
            min_height = position[:, 2].min()
            if min_height < _MAX_FLOOR_SNAP_M:
                position[:, 2] -= min_height
            positions[rows, foot] = position
            contacts[rows, foot] = 1
        else:
            positions[rows, foot] = np.nan
            contacts[rows, foot] = 0
    return positions, contacts


def _override_sole_contacts(contacts: Array, sole_contacts: Array) -> None:
    """Write `sole_contacts` (frames, 4) into `contacts` (2, frames, POINTS), except where it is NaN."""
    contacts[:, :, SOLES] = np.where(np.isfinite(sole_contacts), sole_contacts, contacts[:, :, SOLES])


def _initialize_from_lifter(
    state: BodyState,
    observations: Sequence[ViewObservation],
    angle_occlusion: Array,
    stale_limbs: Mask,
    stale_body: Mask,
) -> BodyState:
    """Return `state` with the lifter's pose for each stale limb, and for the whole body where that is stale."""
    if not observations:
        return state
    no_points = np.full((len(stale_body), len(KEYPOINTS), 3), np.nan)
    cosines = fuse_direction_cosines(observations, no_points, no_points[..., None] * np.eye(3))
    is_lifted = cosines.any(-1).all(-1)
    root_rotation = state.root_rotation.copy()
    angles = state.angles.copy()
    root_rotation[is_lifted], angles[is_lifted] = estimate_pose_from_cosines(normalize_vectors(cosines[is_lifted]))
    angles += angle_occlusion * (NEUTRAL_ANGLES - angles)
    stale_angles = stale_limbs @ _LIMB_ANGLES | stale_body[:, None]
    blend_weights = gaussian_filter1d(stale_angles.astype(float), 1, axis=0, mode="nearest")
    return replace(
        state,
        root_rotation=np.where(stale_body[:, None, None], root_rotation, state.root_rotation),
        angles=state.angles + blend_weights * (angles - state.angles),
    )


def _interpolate_disabled_limbs(state: BodyState, disabled: Mask) -> BodyState:
    """Interpolate each limb's angles where one of its keypoints is `disabled`, since no data term would move them."""
    angles = state.angles.copy()
    for is_gap, columns in zip(maximum_filter1d(disabled @ _LIMB_KEYPOINTS.T, 5, axis=0).T, _LIMB_ANGLES):
        if is_gap.any() and not is_gap.all():
            angles[:, columns] = interpolate_gaps(angles[:, columns], ~is_gap)
    return replace(state, angles=angles)


def _select_initial_state(
    state: BodyState, alternative: BodyState, interval: slice, marker_offsets: Array, terms: Sequence[FitTerm]
) -> BodyState:
    """Optimize `interval` briefly from `state` and from `alternative`. Return `state` with the lower-cost result."""

    def add_interval_terms(equations: NormalEquations, frames: slice) -> None:
        for term in terms:
            term(equations, slice(interval.start + frames.start, interval.start + frames.stop))

    trials = [
        minimize_cost(
            initial[interval], marker_offsets, [add_interval_terms], _NO_GLOBAL_PARAMETERS, _TRIAL_ITERATION_COUNT
        )
        for initial in (state, alternative)
    ]
    best, _ = min(trials, key=lambda trial: trial[1].final_cost)
    result = BodyState(state.hips.copy(), state.root_rotation.copy(), state.angles.copy(), state.global_parameters)
    result.hips[interval] = best.hips
    result.root_rotation[interval] = best.root_rotation
    result.angles[interval] = best.angles
    return result


def _compute_blend_weights(time: Array, corrections: Sequence[Correction]) -> Array:
    """Return the new fit's weight (frames,), which falls to 0 at `INFLUENCE_RADIUS_S` from the corrections."""
    start_s = min(correction.span[0] for correction in corrections)
    end_s = max(correction.span[1] for correction in corrections)
    return apply_smoothstep((INFLUENCE_RADIUS_S - np.maximum(start_s - time, time - end_s)) / _BLEND_S)
