"""Searching an image for people without a prior position, including small, lying and upside-down ones."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import numpy as np

from ...keypoints import HEAD, MAIN_JOINTS, OPPOSITE, TORSO, get_keypoint_indices
from ...numerics.arrays import Array, Image, compute_norms
from ..crop import Crop
from ..protocol import Detection, Detector

# The thresholds are empirical. Qualities are from `compute_quality`, and misalignments are in crop sizes.
_MIN_CONFIDENT_QUALITY = 0.52  # false positives on furniture score about 0.4, and people 0.6 or more
_MIN_REFINABLE_QUALITY = 0.2  # below this, a better crop does not recover the detection
_MAX_RETRY_QUALITY = 0.8  # above this, a second detection brings no improvement
_QUALITY_TOLERANCE = 0.03  # within this difference, the detection from the better aligned crop is preferred
MAX_CROP_MISALIGNMENT = 0.15  # up to this, a sharp body is detected as accurately as in an exact crop
_MAX_BLURRED_MISALIGNMENT = 0.04  # the same limit for a motion-blurred body
_MIN_DISTINCT_MISALIGNMENT = 0.25  # closer crops are assumed to cover the same body
_MAX_PROPOSALS_PER_WINDOW = 3
_MIN_TILE_PX = 130
_BODY_MASK_WIDTH = 0.11  # crop sizes: the stroke width around the keypoints that covers a body
_JOINT_ORDERS = MAIN_JOINTS, OPPOSITE[MAIN_JOINTS]  # unchanged, and flipped left to right
_LIMBS = (
    get_keypoint_indices("shoulder", "elbow", "wrist", "index"),
    get_keypoint_indices("hip", "knee", "ankle", "toe"),
)
_BODY_SEGMENTS = [HEAD + TORSO, *(limbs[side::2] for limbs in _LIMBS for side in (0, 1))]

MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # `map`, or `ThreadPoolExecutor.map`


def build_search_windows(image_size: tuple[int, int]) -> list[Crop]:
    """Return the search windows for `image_size` (width, height): the full image, its rotations, then smaller tiles."""
    width, height = image_size
    full_window = Crop(width / 2, height / 2, max(image_size))

    def build_tiles(size_px: float) -> list[Crop]:
        xs, ys = (
            np.linspace(size_px / 2, extent - size_px / 2, math.ceil((extent - size_px) / (0.7 * size_px)) + 1)
            if extent > size_px
            else np.array([extent / 2])
            for extent in image_size
        )
        return [Crop(float(x), float(y), size_px) for y in ys for x in xs]

    rotated_windows = [replace(full_window, angle=quarter_turns * math.pi / 2) for quarter_turns in (1, -1, 2)]
    large_tiles = build_tiles(0.57 * max(image_size))
    rotated_tiles = [replace(tile, angle=window.angle) for window in rotated_windows for tile in large_tiles]
    small_tiles = [
        tile
        for fraction in (0.28, 0.15)
        if fraction * max(image_size) >= _MIN_TILE_PX
        for tile in build_tiles(fraction * max(image_size))
    ]
    return [full_window, *rotated_windows, *large_tiles, *rotated_tiles, *small_tiles]


def compute_quality(detection: Detection) -> float:
    """Return the presence times the confidence-weighted mean score of the nose and the main joints, from 0 to 1."""
    joints = HEAD[:1] + MAIN_JOINTS
    return detection.presence * float(
        np.average(detection.scores[joints, 0], weights=detection.confidence[joints] + 1e-3)
    )


def is_confident(detection: Detection) -> bool:
    """Return whether the quality of `detection` is high enough to start a track."""
    return compute_quality(detection) > _MIN_CONFIDENT_QUALITY


def is_same_body(first: Detection, second: Detection) -> bool:
    """Return whether two detections in one image coincide, either in torso and nose or in the main joints."""
    nose_distance = np.nan_to_num(compute_norms(first.points[0] - second.points[0]))  # NaN for a detector without it
    torso_distance = compute_norms(first.points[TORSO].mean(0) - second.points[TORSO].mean(0)) + nose_distance
    # A detection of a partly occluded person can combine their head with the limbs of the occluding person.
    joint_distance = np.median(
        [compute_norms(first.points[MAIN_JOINTS] - second.points[order]) for order in _JOINT_ORDERS], 1
    ).min()
    return bool(np.fmin(torso_distance, 3 * joint_distance) < 0.15 * max(first.crop.size_px, second.crop.size_px))


def detect_iteratively(detector: Detector, image: Image, crop: Crop) -> Detection:
    """Alternate detection and crop re-estimation until the crop converges, at most three times."""
    for _ in range(3):
        detection = detector.detect_pose(image, crop)
        if (
            compute_quality(detection) < _MIN_REFINABLE_QUALITY
            or detection.crop.compute_misalignment(crop) < MAX_CROP_MISALIGNMENT
        ):
            break
        crop = detection.crop
    return detection


def detect_with_retry(
    detector: Detector, image: Image, crop: Crop, mirrored: bool, is_fast: bool
) -> tuple[Crop, Detection]:
    """Return the crop that was used, and its detection.

    If `is_fast`, the body is motion-blurred and `crop` lags it, so the detection may be repeated on a corrected crop.
    """
    first = detector.detect_pose(image, crop, mirrored)
    if (
        is_fast
        and first.is_present
        and compute_quality(first) < _MAX_RETRY_QUALITY
        and first.crop.compute_misalignment(crop) > _MAX_BLURRED_MISALIGNMENT
    ):
        second = detector.detect_pose(image, first.crop, not mirrored)
        if second.is_present and compute_quality(second) > compute_quality(first) - _QUALITY_TOLERANCE:
            return first.crop, second
    return crop, first


def find_people(
    detector: Detector,
    image: Image,
    windows: Iterable[Crop],
    known: list[Detection],
    crop_filter: Callable[[Crop], bool] = lambda crop: True,
    map_function: MapFunction = map,
) -> tuple[list[Detection], list[Crop]]:
    """Return the people in `windows` other than the `known` ones, and the proposals that contained no person.

    Only proposals that pass `crop_filter` are verified.
    """
    propose_crops = partial(detector.propose_crops, _mask_people(image, known))
    proposals = [crop for crops in map_function(propose_crops, windows) for crop in crops[:_MAX_PROPOSALS_PER_WINDOW]]
    proposals = list(filter(crop_filter, proposals))
    people: list[Detection] = []
    empty_crops: list[Crop] = []
    # Batches are small, because most later proposals duplicate a body that an earlier batch has found.
    while proposals := [
        crop
        for crop in proposals
        if all(crop.compute_misalignment(other.crop) >= _MIN_DISTINCT_MISALIGNMENT for other in known + people)
        and all(crop.compute_misalignment(other) >= MAX_CROP_MISALIGNMENT for other in empty_crops)
    ]:
        distinct = [
            crop for crop in proposals[1:] if crop.compute_misalignment(proposals[0]) >= _MIN_DISTINCT_MISALIGNMENT
        ]
        batch = [proposals[0], *distinct[:1]]
        proposals = [crop for crop in proposals if crop not in batch]
        for crop, detection in zip(batch, map_function(partial(detect_iteratively, detector, image), batch)):
            if not is_confident(detection):
                empty_crops.append(crop)
            elif not any(is_same_body(detection, other) or _is_duplicate(detection, other) for other in known + people):
                people.append(detection)
    return people, empty_crops


def _is_duplicate(detection: Detection, other: Detection) -> bool:
    """Return whether `detection` is weaker and its joints lie on any keypoints of `other`, as an inverted pose does."""
    distances = np.nanmin(compute_norms(detection.points[MAIN_JOINTS, None] - other.points), axis=1)
    return compute_quality(detection) <= compute_quality(other) and bool(
        np.median(distances) < _BODY_MASK_WIDTH / 2 * other.crop.size_px
    )


def _mask_people(image: Image, people: list[Detection]) -> Image:
    """Return `image` with `people` filled in gray, because a detector may propose only the largest of several."""
    image = image.copy() if people else image
    for detection in people:
        draw_body(image, detection.points, detection.crop.size_px, 128)
    return image


def draw_body(image: Image, pixels: Array, crop_size_px: float, level: int) -> None:
    """Fill the silhouette of the keypoints at `pixels` (keypoints, 2) with the gray `level`, in place."""
    for points in (pixels[segment] for segment in _BODY_SEGMENTS):
        hull = cv2.convexHull(points[np.isfinite(points[:, 0])].astype(np.int32))
        cv2.fillConvexPoly(image, hull, (level,) * 3)
        cv2.polylines(image, [hull], True, (level,) * 3, math.ceil(_BODY_MASK_WIDTH * crop_size_px))
