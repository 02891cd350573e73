"""The layers of 3D corrections. Each turns a shot's current fit into patches that override those of earlier layers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...keypoints import KEYPOINTS, MAIN_JOINTS
from ...numerics.arrays import Array
from ...numerics.time_series import find_runs
from ...skeleton.kinematics import SOLES, BodyState, PosedBody
from ...take import Correction
from ...take.body_parts import SIDES, get_keypoint_part
from ...take.camera_mapping import build_camera_mapping
from ...take.corrections import ADJUSTMENT_KINDS, INFLUENCE_RADIUS_S
from ...take.pose_corrections import POSITION_KINDS
from ...take.solve_state import ERROR_FEATURES, FittedFrames, SolveState
from .body_edits import RANGE_FADE_S, blend_states, compute_foot_contact, compute_pose
from .constrained_refit import compute_blend_weights, compute_video_offsets, refit_to_paths
from .posture import apply_postures, apply_smoothing
from .seating import apply_seating, compute_seating_shifts
from .target_paths import MAX_DRAG_RADIUS_S, TargetPath, build_drag_path, build_pin_path, group_drags

PIN_KINDS = ("pin", "attach")
_DEPTH_FEATURES = [ERROR_FEATURES.index(name) for name in ("uncertainty", "lifter_deviation", "occlusion")]
_MAIN_JOINT_PARTS = np.array([get_keypoint_part(KEYPOINTS[joint]) for joint in MAIN_JOINTS])


@dataclass(frozen=True)
class PatchRequest:
    """An interval to refit. `compute_fit` is called only if no stored patch has the same inputs."""

    frames: slice
    corrections: Sequence[Correction]  # those of this layer that the result depends on
    compute_fit: Callable[[], FittedFrames]


def plan_adjustments(state: SolveState, corrections: Sequence[Correction]) -> Iterator[PatchRequest]:
    """Yield the requests for smoothing, postures and seating. Spans are on the first view's time base."""
    adjustments = [correction for correction in corrections if correction.kind in ADJUSTMENT_KINDS]
    for frames, cluster in _cluster_by_span(state, adjustments, INFLUENCE_RADIUS_S):
        yield PatchRequest(frames, cluster, partial(_apply_adjustments, state, frames, cluster))


def plan_pins(marker_offsets: Array, state: SolveState, corrections: Sequence[Correction]) -> Iterator[PatchRequest]:
    """Yield the requests for pins and attachments."""
    pins = [correction for correction in corrections if correction.kind in PIN_KINDS]
    for frames, cluster in _cluster_by_span(state, pins, RANGE_FADE_S):
        yield PatchRequest(frames, cluster, partial(_apply_paths, state, frames, [], cluster, marker_offsets))


def plan_drags(marker_offsets: Array, state: SolveState, corrections: Sequence[Correction]) -> Iterator[PatchRequest]:
    """Yield the requests for drags, in which the pins are held."""
    groups = group_drags([correction for correction in corrections if correction.kind == "drag"])
    if not groups:
        return
    fit = state.apply_patches()
    foot_contact = compute_foot_contact(fit)
    is_affected = np.zeros(len(fit.time), bool)
    planned = []
    for group in groups:
        window = _find_frames(state, group[0].span[0], group[-1].span[0], MAX_DRAG_RADIUS_S)
        joint_positions = compute_pose(_get_body_state(state, fit)[window])[1]
        path = build_drag_path(
            group, fit.time[window], joint_positions, state.root_offset[window], foot_contact[window]
        )
        is_affected[window] |= path.weights > 0
        planned.append((group, window, path))
    for frames in find_runs(is_affected):
        drags = []
        paths = []
        for group, window, path in planned:
            if frames.start <= window.start + path.weights.argmax() < frames.stop:
                drags += group
                paths.append(path.shift_window(window, frames))
        pins = [
            correction
            for correction in corrections
            if correction.kind in PIN_KINDS
            and correction.span[0] <= fit.time[frames.stop - 1]
            and correction.span[1] >= fit.time[frames.start]
        ]
        yield PatchRequest(frames, drags + pins, partial(_apply_paths, state, frames, paths, pins, marker_offsets))


def _find_frames(state: SolveState, start_s: float, end_s: float, margin_s: float) -> slice:
    return slice(*np.searchsorted(state.uncorrected.time, [start_s - margin_s, end_s + margin_s]).tolist())


def _cluster_by_span(
    state: SolveState, corrections: Sequence[Correction], margin_s: float
) -> Iterator[tuple[slice, list[Correction]]]:
    """Yield each run of frames within `margin_s` of a correction, with those corrections in their order."""
    windows = [_find_frames(state, *correction.span, margin_s) for correction in corrections]
    is_affected = np.zeros(len(state.uncorrected.time), bool)
    for window in windows:
        is_affected[window] = True
    for run in find_runs(is_affected):
        yield run, [item for item, window in zip(corrections, windows) if run.start <= window.start < run.stop]


def _get_body_state(state: SolveState, fit: FittedFrames) -> BodyState:
    return BodyState(fit.hips, fit.root_rotation, fit.angles, state.global_parameters)


def _replace_pose(fit: FittedFrames, body: BodyState) -> FittedFrames:
    return replace(fit, hips=body.hips, root_rotation=body.root_rotation, angles=body.angles)


def _get_camera_centers(state: SolveState, frames: slice) -> Array:
    """Return the positions (frames, 3) of the first used view's camera, in the fit's world."""
    camera = state.cameras[state.uncorrected.keypoints[0].view]
    assert camera is not None  # a rejected view has no stored keypoints
    centers = camera.center + np.outer(compute_seating_shifts(state)[frames], [0, 0, 1])
    return centers + state.camera_motion.translations[frames] if state.camera_motion else centers


def _compute_video_offsets(state: SolveState, frames: slice, marker_offsets: Array) -> Array:
    """Measure the fit before the 3D layers, whose departures from the video are intended."""
    pose_kinds = (*ADJUSTMENT_KINDS, *POSITION_KINDS)
    patches = tuple(patch for patch in state.patches if patch.corrections[-1].kind not in pose_kinds)
    state = replace(state, patches=patches)
    fit = state.apply_patches()[frames]
    points = PosedBody(_get_body_state(state, fit), marker_offsets).outputs[:, : len(KEYPOINTS)]
    mapping = build_camera_mapping(state, fit.keypoints[0].view, frames)
    return compute_video_offsets(points, fit.keypoints[0], mapping, _get_camera_centers(state, frames), state.fps)


def _apply_adjustments(state: SolveState, frames: slice, corrections: Sequence[Correction]) -> FittedFrames:
    fit = state.apply_patches()[frames]
    body = _get_body_state(state, fit)
    contiguous = state.contiguous[frames.start : frames.stop - 1]
    for correction in corrections:
        if correction.kind == "seated":
            body, fit = apply_seating(body, fit, _get_camera_centers(state, frames), contiguous, state.fps, correction)
    foot_contact = compute_foot_contact(fit)
    for correction in corrections:
        if correction.kind == "smooth":
            body = apply_smoothing(body, fit.time, state.fps, contiguous, foot_contact, correction)
    if postures := [correction for correction in corrections if correction.kind == "posture"]:
        body = apply_postures(body, fit.time, state.fps, foot_contact, postures)
    return _replace_pose(fit, body)


def _apply_paths(
    state: SolveState,
    frames: slice,
    drag_paths: Sequence[TargetPath],
    pins: Sequence[Correction],
    marker_offsets: Array,
) -> FittedFrames:
    fit = state.apply_patches()[frames]
    body = _get_body_state(state, fit)
    camera_centers = _get_camera_centers(state, frames)
    contiguous = state.contiguous[frames.start : frames.stop - 1]

    def build_pin_paths(posed: BodyState) -> list[TargetPath]:
        rotations, positions = compute_pose(posed)
        return [build_pin_path(pin, state, fit.time, rotations, positions) for pin in pins]

    refit = partial(
        refit_to_paths,
        camera_centers=camera_centers,
        stationary_contact=fit.stationary_contact,
        contiguous=contiguous,
        fps=state.fps,
    )
    pin_paths = build_pin_paths(body)
    for pin_path in pin_paths:  # a pin takes precedence over a nearby drag of its part
        drag_paths = [path.scale(1 - pin_path.weights) if path.part == pin_path.part else path for path in drag_paths]
    refitted = refit(
        body, [*drag_paths, *pin_paths], video_offsets=_compute_video_offsets(state, frames, marker_offsets)
    )
    if any(pin.kind == "attach" for pin in pins):  # the part that an attachment follows may have moved
        held_paths = [replace(path, displacements=0 * path.displacements) for path in drag_paths]
        refitted = refit(refitted, [*held_paths, *build_pin_paths(refitted)])
    if drag_paths:  # a pin may extend beyond `frames`
        return _update_review_data(
            _replace_pose(fit, blend_states(body, refitted, compute_blend_weights(drag_paths))), drag_paths, ()
        )
    return _update_review_data(_replace_pose(fit, refitted), pin_paths, pins)


def _update_review_data(fit: FittedFrames, paths: Sequence[TargetPath], pins: Sequence[Correction]) -> FittedFrames:
    """Return `fit` with less uncertainty where a position was specified, and contact for feet that are pinned still."""
    features = fit.error_features.copy()
    stationary_contact = fit.stationary_contact.copy()
    for path in paths:
        indices = np.ix_(range(len(features)), np.flatnonzero(path.part == _MAIN_JOINT_PARTS), _DEPTH_FEATURES)
        features[indices] *= (1 - path.weights[:, None, None]).astype("f4")
    for pin in pins:
        side, _, name = pin.joint.partition("_")
        if name == "foot":
            rows = (fit.time >= pin.span[0]) & (fit.time <= pin.span[1])
            is_still = pin.kind == "pin" and not np.ptp(np.reshape(pin.value, (-1, 3)), axis=0).any()
            stationary_contact[rows, SOLES.start + SIDES.index(side) : SOLES.stop : 2] = is_still
    return replace(fit, error_features=features, stationary_contact=stationary_contact)
