"""Selects the performer's track in each view and frame, by geometric consistency with the other views."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..geometry.camera import Camera
from ..geometry.rays import MIN_VISIBLE_CONFIDENCE
from ..numerics.arrays import Array, Indices, Mask, compute_norms
from ..numerics.statistics import compute_quantile
from ..numerics.viterbi import refine_coupled_paths
from ..skeleton.humanoid import AVERAGE_HEIGHT_M
from ..take import Track, View
from ..take.casting import unify_frame_arrays
from .body_matching import (
    MATCH_THRESHOLD_M,
    BodyRays,
    ViewPeople,
    compute_body_rays,
    compute_matching_error,
    predict_body_noise,
)
from .view_rays import KeypointRays

# The values below are empirical.
ASSOCIATION_FPS = 15  # sufficient for identity, which changes rarely
# Two views are inconsistent where their matching error exceeds this multiple of its typical value, and a minimum.
_THRESHOLD_FACTOR = 2.5
_MIN_THRESHOLD_M = 0.025
_MIN_TWO_VIEW_THRESHOLD_M = 0.04  # higher, because rejecting one of two views loses the depth
# The unit of cost is one second of full agreement with all other views. These three are per second.
_FIRST_TRACK_COST = -0.2
_OTHER_TRACK_COST = 0.03
_INCONSISTENCY_COST = 2.0
_BREAK_COST = 0.5  # of leaving or entering a track where it is continuous
_SWITCH_COST = 0.02  # of any change of track, including where one starts, ends or jumps
# A displacement above this distance, plus this speed over half a time step, may be an identity switch.
_JUMP_M = 0.25
_JUMP_SPEED_M_S = 3.0


def select_performer_tracks(people: Sequence[ViewPeople], cameras: Sequence[Camera], fps: float) -> Indices:
    """Return (frames, views) the index of the performer's track, or -1. `people` has one entry per view."""
    bodies = [compute_body_rays(camera, view.pixels) for camera, view in zip(cameras, people)]
    return _select_tracks(bodies, [view.track_indices for view in people], [view.noise for view in people], fps)


def find_performer_frames(views: Sequence[KeypointRays], fps: float) -> Mask:
    """Return (views, frames), False where a view's detection is of a different person than the other views'."""
    step = max(int(fps / ASSOCIATION_FPS), 1)
    frames = np.arange(len(views[0].apparent_size))
    bodies = []
    track_indices = []
    noise = []
    for view in views:
        confidence = view.confidence[::step]
        rays = np.where(confidence[..., None] > MIN_VISIBLE_CONFIDENCE, view.rays[::step, :, 0], np.nan)
        bodies.append(BodyRays.from_rays(view.camera_center, rays[:, None]))
        track_indices.append(np.where(confidence.any(1, keepdims=True), 0, -1))
        noise.append(predict_body_noise(view.scores[::step], confidence, view.noise_model)[:, None])
    is_kept = _select_tracks(bodies, track_indices, noise, fps / step).T == np.hstack(track_indices).T
    return is_kept[:, frames // step] & is_kept[:, ((frames + step - 1) // step).clip(max=is_kept.shape[1] - 1)]


def _select_tracks(
    bodies: Sequence[BodyRays], view_tracks: Sequence[Indices], view_noise: Sequence[Array], fps: float
) -> Indices:
    """Return the selected tracks (frames, views). Each argument has one entry per view, with axes (frames, slots)."""
    slot_count = max(indices.shape[1] for indices in view_tracks) + 1  # the last slot is empty: no performer
    bodies = [BodyRays(*(_pad_slots(array, slot_count, np.nan) for array in vars(body).values())) for body in bodies]
    tracks = np.stack([_pad_slots(indices, slot_count, -1) for indices in view_tracks], 1)
    noise = np.stack([_pad_slots(array, slot_count, 1) for array in view_noise], 1)
    unary_costs = np.select([tracks == 0, tracks > 0], [_FIRST_TRACK_COST, _OTHER_TRACK_COST]) / fps
    unary_costs[..., :-1][tracks[..., :-1] < 0] = 1e3
    transition_costs = np.stack(
        [_compute_transition_costs(indices, body, fps) for indices, body in zip(tracks.swapaxes(0, 1), bodies)], 1
    )
    view_count = len(bodies)
    # The cost of every view's slots given each source view's selection. It is recomputed where that selection changes.
    pair_costs = np.zeros((view_count, *tracks.shape), "f4")
    cached_slots = np.full(tracks.shape[:2], slot_count - 1)
    thresholds_m = np.full((view_count, view_count), np.nan)
    min_threshold_m = _MIN_THRESHOLD_M if view_count > 2 else _MIN_TWO_VIEW_THRESHOLD_M
    # A bystander can match several views by chance, so one inconsistency outweighs all agreements.
    max_agreement_count = view_count - 1

    def compute_state_costs(slots: Indices) -> Array:
        for source in range(view_count):
            stale = np.flatnonzero(slots[:, source] != cached_slots[:, source])
            reference = bodies[source].select_bodies(stale[:, None], slots[stale, source, None])
            for view in range(view_count):
                if view == source or not stale.size:
                    continue
                errors = compute_matching_error(bodies[view].select_bodies(stale, slice(-1)), reference)
                errors /= np.maximum(noise[stale, view, :-1], noise[stale, source, slots[stale, source], None])
                if np.isnan(thresholds_m[source, view]):
                    threshold_m = _THRESHOLD_FACTOR * compute_quantile(np.fmin.reduce(errors, 1), 0.35)
                    thresholds_m[source, view] = np.clip(threshold_m, min_threshold_m, MATCH_THRESHOLD_M)
                costs = np.interp(
                    errors / thresholds_m[source, view], [0, 1, 2], [-1 / max_agreement_count, 0, _INCONSISTENCY_COST]
                )
                pair_costs[source, stale, view, :-1] = np.nan_to_num(costs)
        cached_slots[:] = slots
        return unary_costs + pair_costs.sum(0) / fps

    # Initialize each view with its first track, and with any track that never co-occurs with it, since that may be
    # the same person.
    concurrent_tracks = [np.setdiff1d(indices[indices[:, 0] == 0], [0]) for indices in view_tracks]
    starts_empty = np.stack(
        [np.isin(indices[:, 0], [-1, *concurrent]) for indices, concurrent in zip(view_tracks, concurrent_tracks)], 1
    )
    slots = refine_coupled_paths(np.where(starts_empty, slot_count - 1, 0), compute_state_costs, transition_costs)
    return tracks[np.arange(len(tracks))[:, None], np.arange(view_count), slots]


def merge_tracks(view: View, track_indices: Indices, time: Array) -> Track:
    """Merge the view's tracks into one. `track_indices` (frames,) selects a track at each of `time`; -1 for none."""
    tracks = unify_frame_arrays(view.tracks)
    first = tracks[0]
    used_indices = {0, *track_indices[track_indices >= 0]}
    merged_time = np.unique(np.concatenate([view.tracks[index].time for index in used_indices]))
    before = (np.searchsorted(time, merged_time, "right") - 1).clip(0)
    after = np.searchsorted(time, merged_time).clip(max=len(time) - 1)
    is_constant = track_indices[before] == track_indices[after]
    fill_values = {"scores": 0, "confidence": 0}
    merged: dict[str, Any] = {
        name: np.full((len(merged_time), *array.shape[1:]), fill_values.get(name, np.nan), array.dtype)
        for name, array in first.frame_arrays.items()
        if name != "time"
    }
    for index, track in reversed(list(enumerate(tracks))):
        rows = np.flatnonzero((track.confidence.max(1) > 0) & np.isin(track.time, merged_time))
        merged_rows = np.searchsorted(merged_time, track.time[rows])
        # Where the selection changes between two samples, a frame follows the sample in the same continuous segment.
        segments = _label_continuous_segments(track.candidates[rows, :, 0])
        is_selected = np.zeros(len(rows), bool)
        for sample in (before[merged_rows], after[merged_rows]):
            sample_rows = np.searchsorted(track.time[rows], time[sample] - 0.5 / view.rate).clip(max=len(rows) - 1)
            is_same_segment = segments[sample_rows] == segments
            is_selected |= (track_indices[sample] == index) & (is_constant[merged_rows] | is_same_segment)
        for name, array in merged.items():
            array[merged_rows[is_selected]] = getattr(track, name)[rows[is_selected]]
    return replace(first, time=merged_time, **merged)


def _label_continuous_segments(pixels: Array) -> Indices:
    """Return a label (frames,) that increments wherever the body in `pixels` (frames, keypoints, 2) jumps."""
    extent_px = np.fmax.reduce(compute_norms(pixels - np.fmin.reduce(pixels, 1, keepdims=True)), 1)  # about its height
    displacement_px = compute_quantile(compute_norms(np.diff(pixels, axis=0, prepend=pixels[:1])))
    return np.cumsum(displacement_px > _JUMP_M / AVERAGE_HEIGHT_M * extent_px)


def _pad_slots(array: NDArray[Any], slot_count: int, fill_value: float) -> NDArray[Any]:
    padding = [(0, 0), (0, slot_count - array.shape[1]), *[(0, 0)] * (array.ndim - 2)]
    return np.pad(array, padding, constant_values=fill_value)


def _compute_transition_costs(track_indices: Indices, bodies: BodyRays, fps: float) -> Array:
    """Return one view's transition costs (frames - 1, from slot, to slot)."""
    displacement_rad = compute_quantile(compute_norms(bodies.rays[:-1, :, None] - bodies.rays[1:, None]))
    is_jump = displacement_rad / bodies.apparent_size[1:, None] > _JUMP_M + _JUMP_SPEED_M_S / fps / 2
    is_same_track = track_indices[:-1, :, None] == track_indices[1:, None]
    is_continuous = is_same_track & (track_indices[1:, None] >= 0) & ~is_jump
    break_costs = _BREAK_COST * (is_continuous.any(2)[:, :, None].astype("f4") + is_continuous.any(1)[:, None])
    return np.where(is_same_track, 0, _SWITCH_COST + break_costs)


def build_shared_time_grid(views: Sequence[View]) -> tuple[Array, float]:
    """Return the times (frames,) in seconds at which views are compared, and their rate in Hz.

    The rate is an integer fraction of the first view's. The grid spans the first view and the views that overlap it.
    """
    max_fps = min(ASSOCIATION_FPS, *(view.rate for view in views))
    fps = views[0].rate / float(np.ceil(views[0].rate / max_fps - 0.05))
    first_start_s, first_end_s = views[0].span
    spans = [view.span for view in views if view.span[0] <= first_end_s and view.span[1] >= first_start_s]
    start_s = min(span[0] for span in spans)
    end_s = max(span[1] for span in spans)
    return start_s + np.arange(int((end_s - start_s) * fps + 0.1) + 1) / fps, fps
