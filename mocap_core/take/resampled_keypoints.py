"""One person's detections in one view, resampled to the uniform time grid that all views share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..keypoints import KEYPOINTS
from ..numerics.arrays import Array, Indices, Mask
from ..numerics.boosted_trees import BoostedTrees
from ..numerics.time_series import find_nearest_indices
from ..skeleton.detector_profile import BLAZEPOSE_PROFILE, DetectorProfile
from .records import Track


@dataclass(frozen=True)
class ResampledKeypoints:
    """A `Track` on a uniform time grid, with its joints in the order of `KEYPOINTS`.

    Without a detection, points are NaN and scores and confidence are zero. `processed` distinguishes a frame that the
    detector skipped (False) from one in which it did not find the person.
    """

    processed: Mask  # (frames,)
    candidates: Array  # (frames, keypoints, k, 2) pixels
    scores: Array  # (frames, keypoints, k)
    confidence: Array  # (frames, keypoints)
    world: Array  # (frames, keypoints, 3)
    movement: Array  # (frames, keypoints)
    descriptors: Array | None = None  # (frames, keypoints, k, d)
    appearance: BoostedTrees | None = None
    profile: DetectorProfile = BLAZEPOSE_PROFILE  # of the detector that produced the track
    appearance_cues: Array | None = None  # (frames, cues) valid where `world` is finite for all keypoints

    @property
    def points(self) -> Array:
        """(frames, keypoints, 2) the first candidates."""
        return self.candidates[:, :, 0]


def get_keypoint_columns(track: Track) -> Indices:
    """Return (keypoints,) the index in `track.joints` of each of `KEYPOINTS`; -1 for one that the track lacks."""
    return np.array([track.joints.index(name) if name in track.joints else -1 for name in KEYPOINTS])


def select_occupied_frames(tracks: Sequence[Track], time: Array, margin_s: float, block_size: int = 1) -> Indices:
    """Return the indices into the grid `time` (frames,) that are within `margin_s` of a detection in any track.

    Resampling at these times alone shortens every longer absence to twice `margin_s`. Frames are kept or omitted in
    aligned blocks of `block_size`, so that decimation by that factor keeps its phase.
    """
    detection_time = np.unique(np.concatenate([track.time[track.confidence.any(1)] for track in tracks]))
    occupied = np.zeros(len(time), bool)
    if detection_time.size:
        occupied = abs(detection_time[find_nearest_indices(time, detection_time)] - time) <= margin_s
    blocks = np.arange(len(time)) // block_size
    return np.flatnonzero(np.isin(blocks, blocks[occupied]))


def resample_track(
    track: Track, time: Array, fps: float, profile: DetectorProfile = BLAZEPOSE_PROFILE
) -> ResampledKeypoints:
    """Assign each of the grid's `time` (frames,) the track's nearest frame, if that is within `0.5 / fps` seconds.

    Candidates are extrapolated to the grid time with the joint's velocity, so irregular timestamps add no jitter.
    """
    after = np.searchsorted(track.time, time).clip(max=len(track.time) - 1)
    before = (after - 1).clip(0)
    nearest = np.where(abs(track.time[before] - time) < abs(track.time[after] - time), before, after)
    offset_s = time - track.time[nearest]
    processed = (offset_s >= -0.5 / fps) & (offset_s < 0.5 / fps)
    columns = get_keypoint_columns(track)

    def resample_array(values: Array | None, fill_value: float, *item_shape: int, dtype: str = "f8") -> Array:
        if values is None:
            return np.full((len(time), len(KEYPOINTS), *item_shape), fill_value)
        resampled = values[nearest][:, columns].astype(dtype)
        resampled[~processed] = resampled[:, columns < 0] = fill_value
        return resampled

    candidates = resample_array(track.candidates, np.nan)
    if len(track.time) > 1:
        velocity = np.nan_to_num(resample_array(np.gradient(track.candidates[:, :, 0], track.time, axis=0), 0))
        candidates += (velocity * offset_s[:, None, None])[:, :, None]
    cues = track.appearance_cues
    return ResampledKeypoints(
        processed=processed,
        candidates=candidates,
        scores=resample_array(track.scores, 0),
        confidence=resample_array(track.confidence, 0) * np.isfinite(candidates[:, :, 0, 0]),
        world=resample_array(track.world, np.nan, 3),
        movement=resample_array(track.movement, np.nan),
        descriptors=None if track.descriptors is None else resample_array(track.descriptors, np.nan, dtype="f2"),
        appearance=track.appearance,
        profile=profile,
        appearance_cues=None if cues is None else np.where(processed[:, None], cues[nearest], np.nan),
    )
