"""The stage after the uncorrected solve: refits the interval of each cluster of corrections.

Corrections apply in layers: those of keypoints and contacts; seating, smoothing and posture; pins; and drags.
A full solve and an incremental update both end with this stage, so their results are identical.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...body_fit.resampling import resample_to_motion
from ...body_fit.visibility import find_visible_bones
from ...geometry.camera import Camera
from ...lifting.lifter import Lifter
from ...progress import Progress, ignore_progress, scale_progress
from ...skeleton.detector_profile import get_detector_profile
from ...skeleton.kinematics import BodyState
from ...skeleton.motion import Motion
from ...take import Correction, Result, Take, WarningCode, create_warning
from ...take.corrections import INFLUENCE_RADIUS_S, VIEW_KINDS, convert_to_reference_time, get_view_names
from ...take.pose_corrections import rebase_correction
from ...take.solve_state import CorrectionPatch, SolveState
from ...take.solve_warnings import remove_warnings
from .pose_layers import PatchRequest, plan_adjustments, plan_drags, plan_pins
from .refitting import refit_interval
from .seating import compute_seating_shifts
from .target_paths import MAX_DRAG_RADIUS_S

_logger = logging.getLogger(__name__)

# Yields one layer's requests for a shot, given its corrections on the first view's time base.
_Planner = Callable[[SolveState, Sequence[Correction]], Iterator[PatchRequest]]


class _TimedCorrection(NamedTuple):
    stored: Correction  # in its own view's time base
    synchronized: Correction  # in the first view's time base


def apply_corrections(take: Take, result: Result, lifter: Lifter, progress: Progress = ignore_progress) -> Result:
    """Return `result` with exactly the take's corrections. A patch whose corrections are unchanged is reused."""
    view_names = get_view_names(take)
    active = [correction for correction in take.corrections if correction.person >= 0 and correction.view in view_names]
    timed = list(map(_TimedCorrection, active, convert_to_reference_time(replace(take, result=result), active)))
    solve_states = [replace(state, patches=()) if state.patches else state for state in result.bases]
    pin_layer = partial(plan_pins, lifter.marker_offsets)
    layers: list[_Planner] = [
        partial(_plan_refits, take, lifter),
        plan_adjustments,
        pin_layer,
        partial(plan_drags, lifter.marker_offsets),
    ]
    for layer_index, plan_layer in enumerate(layers):
        if plan_layer is pin_layer:
            adjusted = replace(result, bases=tuple(solve_states))
            timed = [
                _TimedCorrection(stored, rebase_correction(adjusted, synchronized)) for stored, synchronized in timed
            ]
        for index, previous in enumerate(result.bases):
            layer_progress = scale_progress(progress, layer_index / len(layers), (layer_index + 1) / len(layers))
            shot_progress = scale_progress(layer_progress, index / len(solve_states), (index + 1) / len(solve_states))
            solve_states[index] = _apply_layer(solve_states[index], previous.patches, timed, plan_layer, shot_progress)
    motions = list(result.motions)
    for state, previous in zip(solve_states, result.bases):
        if state.patches or previous.patches:
            motions[state.person] = _rebuild_shot_motion(motions[state.person], state)
    ineffective = set(active).difference(*(patch.corrections for state in solve_states for patch in state.patches))
    warnings = remove_warnings(result.warnings, WarningCode.INEFFECTIVE_CORRECTIONS)
    if ineffective:
        warnings += (create_warning(WarningCode.INEFFECTIVE_CORRECTIONS, count=len(ineffective)),)
    cameras = _shift_camera_with_seating(result, solve_states)
    return replace(result, motions=tuple(motions), cameras=cameras, bases=tuple(solve_states), warnings=warnings)


def _apply_layer(
    state: SolveState,
    cached_patches: Sequence[CorrectionPatch],
    corrections: Sequence[_TimedCorrection],
    plan_layer: _Planner,
    progress: Progress,
) -> SolveState:
    """Return `state` with the patches of one layer appended. Each lists all the corrections that it depends on."""
    stored = {
        id(synchronized): (correction, synchronized)
        for correction, synchronized in corrections
        if correction.person == state.person and _find_frame_range(state, [synchronized], 0.51 / state.fps)
    }
    requests = list(plan_layer(state, [synchronized for _, synchronized in stored.values()]))
    cache = {(patch.corrections, patch.start_frame, len(patch.fit.time)): patch for patch in cached_patches}
    margin = round(MAX_DRAG_RADIUS_S * state.fps)  # a drag's extent is estimated from the frames around it
    patches = []
    for index, request in enumerate(requests):
        progress("Following your corrections", index / len(requests))
        start, stop = request.frames.start, request.frames.stop
        dependencies = [
            correction
            for patch in state.patches
            if patch.start_frame < stop + margin and patch.start_frame + len(patch.fit.time) > start - margin
            for correction in patch.corrections
        ]
        key = (*dict.fromkeys(dependencies), *(stored[id(correction)][0] for correction in request.corrections))
        if (patch := cache.get((key, start, stop - start))) is None:
            _logger.debug("Refitting performer %d in %s for %d corrections", state.person, request.frames, len(key))
            patch = CorrectionPatch(key, start, request.compute_fit())
        patches.append(patch)
    return replace(state, patches=(*state.patches, *patches)) if patches else state


def _plan_refits(
    take: Take, lifter: Lifter, state: SolveState, corrections: Sequence[Correction]
) -> Iterator[PatchRequest]:
    """Yield the requests of the first layer: corrections of keypoints, limb depths and foot contacts."""
    view_names = get_view_names(take)
    noise_model = get_detector_profile(take.settings.detector, is_imported=take.views[0].size is None).noise
    used_views = {view_names[keypoints.view] for keypoints in state.uncorrected.keypoints}
    applicable = [
        correction
        for correction in corrections
        if correction.kind in ("planted", "free") or (correction.kind in VIEW_KINDS and correction.view in used_views)
    ]
    for cluster in _cluster_corrections(applicable):
        rows = _find_frame_range(state, cluster, INFLUENCE_RADIUS_S)
        frames = slice(rows.start, rows.stop)
        indexed = [(view_names.index(correction.view), correction) for correction in cluster]
        refit = partial(refit_interval, state, frames, indexed, lifter, take.settings.smoothness, noise_model)
        yield PatchRequest(frames, cluster, refit)


def _shift_camera_with_seating(result: Result, solve_states: Sequence[SolveState]) -> tuple[Camera | None, ...]:
    """Return the cameras. A single static one is lowered with its only performer, if they sit throughout the take."""
    patches = [patch for state in (*result.bases, *solve_states) for patch in state.patches]
    has_seating = any(correction.kind == "seated" for patch in patches for correction in patch.corrections)
    if not has_seating or len(solve_states) > 1 or len(result.cameras) > 1 or result.camera_path is not None:
        return result.cameras
    (state,) = solve_states
    shifts = compute_seating_shifts(state)
    if not shifts.all():
        return state.cameras
    translation = np.array([0, 0, np.median(shifts)])
    return tuple(camera and camera.apply_world_transform(np.eye(3), translation) for camera in state.cameras)


def _cluster_corrections(corrections: Sequence[Correction]) -> list[list[Correction]]:
    """Group corrections whose intervals of influence overlap. Each cluster keeps the order of `corrections`."""
    clusters: list[list[int]] = []
    cluster_end_s = -np.inf
    for index in np.argsort([correction.span[0] for correction in corrections], kind="stable"):
        start_s, end_s = corrections[index].span
        if start_s - cluster_end_s > 2 * INFLUENCE_RADIUS_S:
            clusters.append([])
        clusters[-1].append(int(index))
        cluster_end_s = max(cluster_end_s, end_s)
    return [[corrections[index] for index in sorted(cluster)] for cluster in clusters]


def _find_frame_range(state: SolveState, corrections: Sequence[Correction], margin_s: float) -> range:
    """Return the fitted frames within `margin_s` of the interval that `corrections` span."""
    start_s = min(correction.span[0] for correction in corrections)
    end_s = max(correction.span[1] for correction in corrections)
    return range(*np.searchsorted(state.uncorrected.time, [start_s - margin_s, end_s + margin_s]).tolist())


def _rebuild_shot_motion(motion: Motion, state: SolveState) -> Motion:
    """Return `motion` with the frames of this shot resampled from the patched fit."""
    fit = state.apply_patches()
    body_state = BodyState(fit.hips + state.root_offset, fit.root_rotation, fit.angles, state.global_parameters)
    visible_bones = find_visible_bones(np.any([keypoints.visible for keypoints in fit.keypoints], axis=0))
    shot = resample_to_motion(body_state, fit.time, state.contiguous, visible_bones, fit.error, state.span, motion.fps)
    start_frame = round((shot.start_s - motion.start_s) * motion.fps)
    arrays = {}
    for name in ("hips", "rotations", "seen", "error"):
        arrays[name] = getattr(motion, name).copy()
        arrays[name][start_frame : start_frame + len(shot.hips)] = getattr(shot, name)
    return replace(motion, **arrays)
