"""Telling a person from a poster, a statue or a mannequin, by non-rigid change in the image of their body.

Patches of the body are registered by an affine transform before they are compared, so camera motion is no evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ...numerics.arrays import Array, Image, Mask
from ..crop import Crop
from ..protocol import Detection
from .search import draw_body

_PATCH_PX = 128
_PATCH_MARGIN = 0.15  # crop sizes, added to the extent of the visible keypoints
_SAMPLE_INTERVAL_S = 0.29
_SLOW_SAMPLE_INTERVAL_S = 2.0  # once most samples show motion
_MAX_REUSED_MISALIGNMENT = 0.025  # up to this the previous region is reused, which a static camera leaves unchanged
_BORDER_PX = 4  # of the patch: ignored along the edges of the image
_MIN_MASK_PIXEL_COUNT = 300
_REGISTRATION_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-5
# Tuned on stills of the sample footage under simulated handheld motion and noise, and on real people who sit or stand.
_TOLERANCE_PX = 0.15  # of the patch: misregistration and changes in blur
_MIN_CHANGE = 5.0  # gray levels, at `_CHANGE_PERCENTILE` of the body's pixels
_CHANGE_PERCENTILE = 98
_MIN_MOVING_FRACTION = 0.1  # of the samples; a passerby or a shadow disturbs a poster in a few
_MIN_MOVING_COUNT = 2
_CONFIRMATION_COUNT = 15  # samples, which outlast a performer's pause


@dataclass(frozen=True)
class _BodyPatch:
    time: float
    region: Crop
    gray: Array  # (_PATCH_PX, _PATCH_PX) float32
    is_body: Mask
    is_occluded: Mask  # by another person


class MotionEvidence:
    """Counts the samples in which one person's body has changed since the previous sample."""

    def __init__(self, sample_count: int = 0, moving_count: int = 0) -> None:
        self.sample_count = sample_count
        self.moving_count = moving_count
        self._patch: _BodyPatch | None = None

    @property
    def is_static(self) -> bool:
        """Whether there are samples, and nearly all are unchanged."""
        return self.moving_count < _MIN_MOVING_FRACTION * self.sample_count

    @property
    def is_confirmed_static(self) -> bool:
        """Whether the body has been static for several seconds."""
        return self.is_static and self.sample_count >= _CONFIRMATION_COUNT

    @property
    def is_moving(self) -> bool:
        """Whether the samples prove motion. With too few of them, a person is neither static nor moving."""
        return not self.is_static and self.moving_count >= _MIN_MOVING_COUNT

    def add_detection(self, time: float, image: Image, detection: Detection, others: Sequence[Detection]) -> None:
        """Take a sample if one is due. Pixels that `others` may cover are ignored."""
        previous = self._patch
        is_conclusive = self.moving_count > max(_MIN_MOVING_COUNT, self.sample_count / 2)
        if previous and time - previous.time < (_SLOW_SAMPLE_INTERVAL_S if is_conclusive else _SAMPLE_INTERVAL_S):
            return
        self._patch = _extract_patch(time, image, detection, others, previous)
        if previous and (change := _measure_change(previous, self._patch)) is not None:
            self.sample_count += 1
            self.moving_count += change > _MIN_CHANGE


def _select_region(detection: Detection, image: Image, previous: _BodyPatch | None) -> Crop:
    """Return an upright square around the part of the body that is in `image`."""
    points = detection.points.clip(0, image.shape[1::-1])
    lower, upper = np.nanmin(points, 0), np.nanmax(points, 0)
    x, y = ((lower + upper) / 2).tolist()
    region = Crop(x, y, min((upper - lower).max() + _PATCH_MARGIN * detection.crop.size_px, max(image.shape)))
    if previous and region.compute_misalignment(previous.region) < _MAX_REUSED_MISALIGNMENT:
        return previous.region
    return region


def _extract_patch(
    time: float, image: Image, detection: Detection, others: Sequence[Detection], previous: _BodyPatch | None
) -> _BodyPatch:
    crop = _select_region(detection, image, previous)
    scale = _PATCH_PX / crop.size_px
    # Twice the resolution, because `extract_image` aliases enough to resemble motion.
    gray = cv2.cvtColor(crop.extract_image(image, 2 * _PATCH_PX, replicate_border=True), cv2.COLOR_RGB2GRAY)
    body_mask, occlusion_mask = np.zeros((2, _PATCH_PX, _PATCH_PX), np.uint8)
    draw_body(body_mask, crop.from_image(detection.points) * _PATCH_PX, 0.7 * scale * detection.crop.size_px, 1)
    for other in others:
        draw_body(occlusion_mask, crop.from_image(other.points) * _PATCH_PX, 1.5 * scale * other.crop.size_px, 1)
    x, y = crop.to_image((np.arange(_PATCH_PX)[:, None] + np.full(2, 0.5)) / _PATCH_PX).T
    height, width = image.shape[:2]
    is_outside = (np.minimum(x, width - x) * scale < _BORDER_PX) | (np.minimum(y, height - y) * scale < _BORDER_PX)[
        :, None
    ]
    blurred = cv2.GaussianBlur(gray.astype("f4"), (0, 0), 2.0)[::2, ::2]
    return _BodyPatch(time, crop, np.ascontiguousarray(blurred), body_mask > 0, (occlusion_mask > 0) | is_outside)


def _measure_change(previous: _BodyPatch, current: _BodyPatch) -> float | None:
    """Return the residual in gray levels after registration, or None if too little of the body is visible in both."""
    mask = current.is_body & ~current.is_occluded & ~previous.is_occluded
    if mask.sum() < _MIN_MASK_PIXEL_COUNT:
        return None
    warp = np.eye(2, 3, dtype="f4")
    try:
        cv2.findTransformECC(
            current.gray, previous.gray, warp, cv2.MOTION_AFFINE, _REGISTRATION_CRITERIA, mask.astype("u1"), 1
        )
    except cv2.error:  # the patches are uncorrelated
        return np.inf
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(previous.gray, warp, mask.shape, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    design = np.column_stack([warped[mask], np.ones(mask.sum())])  # a gain and an offset, for changes in exposure
    residuals = abs(design @ np.linalg.lstsq(design, current.gray[mask], rcond=None)[0] - current.gray[mask])
    gradients = cv2.dilate(np.hypot(*np.gradient(current.gray)), np.ones((3, 3), np.uint8))
    return float(np.percentile(residuals - _TOLERANCE_PX * gradients[mask], _CHANGE_PERCENTILE))
