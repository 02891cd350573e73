"""The image regions of a body's hands, and the conditions under which hand detection is enabled."""

import math
from dataclasses import dataclass

import numpy as np

from ..detect.crop import Crop
from ..detect.details import BodyKeypoints
from ..keypoints import get_keypoint_indices
from ..numerics.arrays import Array, compute_norms, normalize_vectors
from ..take import Track

HAND_LENGTH_M = 0.18  # from the wrist to the tip of the middle finger
# The following thresholds are empirical.
_MAX_SPEED = 14  # hand lengths per second; above this, motion blur hides the fingers
# Low, because the body detector has low confidence in a visible hand whose arm is occluded. The hand network decides.
_MIN_CONFIDENCE = 0.02
_MAX_TIME_STEP_S = 0.5
_ARM_KEYPOINTS = np.reshape(get_keypoint_indices("elbow", "wrist", "index", "pinky"), (4, 2))


@dataclass(frozen=True)
class HandRegion:
    """The image region of one hand at one time, from the body's keypoints."""

    time: float
    wrist: Array  # (2,) pixels
    knuckle_offset: Array  # (2,) pixels from the wrist to the knuckles
    length_px: float  # the length of the open hand without foreshortening

    @property
    def crop(self) -> Crop:
        """A crop of the hand's length, with the fingers pointing up."""
        dx, dy = self.knuckle_offset
        return Crop(float(self.wrist[0] + dx), float(self.wrist[1] + dy), self.length_px, math.atan2(dx, -dy))


def locate_hands(
    time: float, body: BodyKeypoints, length_px: float, image_size: tuple[int, int]
) -> list[HandRegion | None]:
    """Return the regions of the left and the right hand. None: it is not detected, or is outside the image."""
    regions: list[HandRegion | None] = []
    for elbow, wrist, index, pinky in body.select_pixels(_MIN_CONFIDENCE)[_ARM_KEYPOINTS.T]:
        offset = (2 * index + pinky) / 3 - wrist
        if not np.isfinite(offset).all():
            offset = 0.4 * length_px * normalize_vectors(wrist - elbow)
        is_in_image = ((wrist + offset > 0) & (wrist + offset < image_size)).all()
        regions.append(HandRegion(time, wrist, offset, length_px) if is_in_image else None)
    return regions


def interpolate_regions(start: HandRegion | None, end: HandRegion | None, time: float) -> HandRegion | None:
    """Return the region at `time`, between two consecutive samples. None: the hand is absent, or moves too fast."""
    if end is None or start is None or end.time - start.time > _MAX_TIME_STEP_S:
        return end if end and time >= end.time else None
    duration_s = end.time - start.time
    if compute_norms(end.wrist - start.wrist) > _MAX_SPEED * end.length_px * duration_s:
        return None
    fraction = (time - start.time) / duration_s
    wrist = start.wrist + fraction * (end.wrist - start.wrist)
    offset = start.knuckle_offset + fraction * (end.knuckle_offset - start.knuckle_offset)
    return HandRegion(time, wrist, offset, end.length_px)


def get_keypoint_pixels(track: Track, name: str, min_confidence: float = _MIN_CONFIDENCE) -> Array:
    """Return the pixels (frames, 2) of keypoint `name`; NaN if it is absent or not above `min_confidence`."""
    if name not in track.joints:
        return np.full((len(track.time), 2), np.nan)
    joint = track.joints.index(name)
    return np.where(track.confidence[:, joint, None] > min_confidence, track.candidates[:, joint, 0], np.nan)
