"""Finding the active area inside the plain or blurred bars that reposted footage is padded with."""

import cv2
import numpy as np

from ..numerics.arrays import Array, Image
from ..numerics.time_series import find_runs

Rectangle = tuple[int, int, int, int]  # left, top, right and bottom in pixels; the last two are exclusive

# These values are empirical. Differences are in gray levels.
_MIN_BAR_FRACTION = 0.01  # of the image's extent across the bars
_MIN_ACTIVE_FRACTION = 0.15
_MAX_PLAIN_DIFFERENCE = 4  # from a plain bar's level: compression noise
_MIN_PLAIN_FRACTION = 0.97  # of a row's pixels
_MIN_SEAM_STEP = 8
_MIN_SEAM_FRACTION = 0.4  # of a seam's pixels that have such a step
_SEAM_RADIUS_PX = 2  # resampling spreads a seam over this many rows on either side
_MAX_BLURRED_DETAIL_RATIO = 0.3  # of a blurred bar's second differences to the active area's


def find_active_area(gray: Image) -> Rectangle:
    """Return the rectangle of `gray` (height, width) that lies between bars, which is all of it if there are none.

    Bars come in pairs with straight, sharp seams, unlike a dark or a plain background. They may hold captions.
    """
    top, bottom = _find_active_rows(gray)
    left, right = _find_active_rows(np.ascontiguousarray(gray[top:bottom].T))
    if right - left < gray.shape[1] and bottom - top == len(gray):  # the side bars shortened the horizontal seams
        top, bottom = _find_active_rows(np.ascontiguousarray(gray[:, left:right]))
    return left, top, right, bottom


def _find_active_rows(gray: Image) -> tuple[int, int]:
    height = len(gray)
    if min(gray.shape) < 16 * _SEAM_RADIUS_PX:
        return 0, height
    lag = 2 * _SEAM_RADIUS_PX - 1
    # For each row, the fraction of its pixels that have a step at its upper boundary.
    seam_fractions = np.zeros(height + 1)
    seam_fractions[_SEAM_RADIUS_PX : height - _SEAM_RADIUS_PX + 1] = np.mean(
        cv2.absdiff(gray[lag:], gray[:-lag]) >= _MIN_SEAM_STEP, 1
    )
    return _find_plain_bars(gray, seam_fractions) or _find_blurred_bars(gray, seam_fractions) or (0, height)


def _find_plain_bars(gray: Image, seam_fractions: Array) -> tuple[int, int] | None:
    """Return the longest run of rows that differ from the outermost ones, if a seam bounds it on both sides."""
    differences = cv2.absdiff(gray, np.full_like(gray, np.median(gray[[0, -1]])))
    is_plain = np.mean(differences <= _MAX_PLAIN_DIFFERENCE, 1) >= _MIN_PLAIN_FRACTION
    rows = max(find_runs(~is_plain), key=lambda run: run.stop - run.start, default=slice(0, 0))
    min_bar_px = max(_MIN_BAR_FRACTION * len(gray), _SEAM_RADIUS_PX)
    if min(rows.start, len(gray) - rows.stop) < min_bar_px or rows.stop - rows.start < _MIN_ACTIVE_FRACTION * len(gray):
        return None
    # Ringing extends the run into the bars by a few rows.
    top_seam = seam_fractions[rows.start : rows.start + 2 * _SEAM_RADIUS_PX].max()
    bottom_seam = seam_fractions[rows.stop - 2 * _SEAM_RADIUS_PX + 1 : rows.stop + 1].max()
    # A dark part of the active area hides a seam, so one suffices if the bars are equally thick.
    is_centered = abs(rows.start + rows.stop - len(gray)) <= 2 * _SEAM_RADIUS_PX
    seam_fraction = max(top_seam, bottom_seam) if is_centered else min(top_seam, bottom_seam)
    return (rows.start, rows.stop) if seam_fraction >= _MIN_SEAM_FRACTION else None


def _find_blurred_bars(gray: Image, seam_fractions: Array) -> tuple[int, int] | None:
    """Return the rows between a symmetric pair of seams, if the image has far less detail outside them."""
    height = len(gray)
    paired_fractions = np.minimum(seam_fractions, seam_fractions[::-1])
    paired_fractions[: round(4 * _MIN_BAR_FRACTION * height) + 2 * _SEAM_RADIUS_PX] = 0
    paired_fractions[round((1 - _MIN_ACTIVE_FRACTION) / 2 * height) :] = 0
    seams = find_runs(paired_fractions >= _MIN_SEAM_FRACTION)
    if not seams:
        return None
    start = seams[0].start
    if paired_fractions[start - 2 * _SEAM_RADIUS_PX] > _MIN_SEAM_FRACTION / 2:  # a gradual outline, not a seam
        return None
    top = start + _SEAM_RADIUS_PX - 1
    second_differences = abs(np.diff(gray[:, ::2].astype("i2"), 2, axis=1))
    detail = np.maximum(second_differences - 2, 0).mean(1)  # without the quantization noise
    bar_rows = top - _SEAM_RADIUS_PX
    bar_detail = max(np.median(detail[:bar_rows]), np.median(detail[-bar_rows:]))
    is_blurred = bar_detail < _MAX_BLURRED_DETAIL_RATIO * np.median(detail[top:-top])
    return (top, height - top) if is_blurred else None
