"""A local search over crops for a body that rotates or moves faster than its predicted crop.

The landmark network needs a crop within about 30 degrees of the trunk, and hardly corrects a larger error. The quality
of its detection falls with that error, so it serves as the objective.
"""

import math
from dataclasses import replace

import numpy as np

from ...keypoints import FLIP_GROUPS, KEYPOINTS, OPPOSITE
from ...numerics.arrays import Image, Indices, compute_norms
from ..crop import Crop
from ..protocol import Detection, Detector
from .search import MAX_CROP_MISALIGNMENT, MapFunction, compute_quality, is_confident

# Tuned on renders of flips, cartwheels and floor work with motion blur. Qualities are from `compute_quality`.
_MAX_ANGLE_ERROR_RAD = 0.3  # between a detection's own crop and the one that was used
_ROTATION_STEP_RAD = 0.55
_WIDE_ROTATIONS_RAD = (1.5, -1.5, math.pi)
_MAX_ASCENT_STEP_COUNT = 3
_MIN_DISTINCT_MISALIGNMENT = 0.03  # a crop that is closer to an evaluated one is skipped
_MIN_QUALITY_GAIN = 0.01
_FREE_DISTANCE = 0.12  # crop sizes from the predicted center; a further detection may be of another person
_DISTANCE_COST = 0.6  # quality per crop size beyond `_FREE_DISTANCE`
_ROTATION_COST = 0.02  # quality per radian from the predicted angle
_FUSION_TEMPERATURE = 0.07  # a detection with this much less quality has 1/e of the weight


def is_aligned(crop: Crop, detection: Detection) -> bool:
    """Return whether `crop`, which gave `detection`, fits the detected body."""
    return (
        detection.is_present
        and detection.crop.compute_misalignment(crop) < MAX_CROP_MISALIGNMENT
        and abs(detection.crop.compute_rotation_from(crop)) < _MAX_ANGLE_ERROR_RAD
    )


class CropSearch:
    """The detections of one person in one image, from several crops around the `predicted` one."""

    def __init__(self, detector: Detector, image: Image, predicted: Crop, map_function: MapFunction = map) -> None:
        self._detector = detector
        self._image = image
        self._predicted = predicted
        self._map_function = map_function
        self._results: list[tuple[Crop, Detection]] = []
        self.inference_count = 0

    def add_result(self, crop: Crop, detection: Detection) -> None:
        """Include a `detection` that was already made on `crop`."""
        self._results.append((crop, detection))

    def find_detection(self, expected_quality: float) -> Detection:
        """Search until an aligned detection has `expected_quality`, or none improves. Return the fused detections."""

        def is_finished() -> bool:
            crop, detection = self._select_best()
            return compute_quality(detection) >= expected_quality and is_aligned(crop, detection)

        self._evaluate_crops([self._predicted])
        if not is_finished():
            self._evaluate_crops([self._get_best_crop()])
        if not is_finished() and expected_quality > 0:
            self._evaluate_rotations(self._get_best_crop(), _ROTATION_STEP_RAD, -_ROTATION_STEP_RAD)
            if not is_confident(self._select_best()[1]):
                self._evaluate_rotations(self._predicted, *_WIDE_ROTATIONS_RAD)
            for _ in range(_MAX_ASCENT_STEP_COUNT):
                score = self._compute_score(self._select_best()[1])
                if not is_finished():
                    self._evaluate_crops([self._get_best_crop()])
                if self._compute_score(self._select_best()[1]) < score + _MIN_QUALITY_GAIN:
                    break
        return self._fuse_detections()

    def _compute_score(self, detection: Detection) -> float:
        distance = max(detection.crop.compute_distance(self._predicted) - _FREE_DISTANCE, 0)
        rotation = abs(detection.crop.compute_rotation_from(self._predicted))
        return compute_quality(detection) - _DISTANCE_COST * distance - _ROTATION_COST * rotation

    def _select_best(self) -> tuple[Crop, Detection]:
        return max(self._results, key=lambda result: self._compute_score(result[1]))

    def _get_best_crop(self) -> Crop:
        detection = self._select_best()[1]
        return detection.crop if detection.is_present else self._predicted

    def _evaluate_rotations(self, crop: Crop, *rotations_rad: float) -> None:
        self._evaluate_crops([replace(crop, angle=crop.angle + rotation) for rotation in rotations_rad])

    def _evaluate_crops(self, crops: list[Crop]) -> None:
        """Detect in those of `crops` that are new. Alternate detections are mirrored, for independent errors."""
        crops = [
            crop
            for crop in crops
            if all(crop.compute_misalignment(other) > _MIN_DISTINCT_MISALIGNMENT for other, _ in self._results)
        ]
        detections = self._map_function(
            lambda job: self._detector.detect_pose(self._image, job[1], job[0] % 2 == 1),
            enumerate(crops, len(self._results)),
        )
        self._results += list(zip(crops, detections))
        self.inference_count += len(crops)

    def _fuse_detections(self) -> Detection:
        """Return the best detection, with its first candidates averaged over the detections of similar quality."""
        best = self._select_best()[1]
        if not best.is_present:
            return best
        point_sum = np.zeros_like(best.points)
        weight_sum = np.zeros((len(KEYPOINTS), 1))
        for _, detection in self._results:
            if detection.is_present:
                order = _match_sides(detection, best)
                weight = math.exp((self._compute_score(detection) - self._compute_score(best)) / _FUSION_TEMPERATURE)
                weights = weight * (detection.scores[order, :1] + 0.05) ** 2
                point_sum += weights * detection.points[order]
                weight_sum += weights
        candidates = best.candidates.copy()
        candidates[:, 0] = np.where(np.isfinite(point_sum), point_sum / weight_sum, best.points)
        return replace(best, candidates=candidates)


def _match_sides(detection: Detection, reference: Detection) -> Indices:
    """Return the order (keypoints,) that gives `detection` the left-right labels of `reference`."""
    order = np.arange(len(KEYPOINTS))
    for group in FLIP_GROUPS:
        distances = compute_norms(detection.points[np.array([group, OPPOSITE[group]])] - reference.points[group])
        if np.nansum(distances[1]) < np.nansum(distances[0]):
            order[group] = OPPOSITE[group]
    return order
