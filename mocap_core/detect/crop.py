"""A rotated square region of an image."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ..keypoints import HEAD, get_keypoint_indices
from ..numerics.arrays import Array, Image, Mask, compute_norms, normalize_vectors

# The radius of a body's enclosing circle, as a multiple of the distance from the hips to the furthest keypoint.
_RADIUS_FACTOR = 1.08
# Tuned on renders of flips and floor work.
_TRUNK_LENGTH_RANGE = 0.05, 0.14  # crop sizes, over which the trunk's weight rises from 0 to 1; it is 0.2 when standing
_ANGLE_EXTRAPOLATION = 0.4
_MAX_OVERSHOOT_RAD = 0.25
# In trunk lengths. Tuned on stills of the sample footage and of renders, cut at the neck and at one side.
_NECK_TO_NOSE = 0.4  # along the trunk, from the midpoint of the shoulders
_MAX_FOLDED_NOSE_DISTANCE = 0.2  # from the image's edge, of a nose that the detector has moved into the image


@dataclass(frozen=True)
class Crop:
    """A rotated square in image coordinates: x to the right, y down."""

    x: float  # the center, in pixels
    y: float
    size_px: float  # the edge length
    angle: float = 0.0  # radians clockwise from the image's up axis to the crop's

    @property
    def rotation(self) -> Array:
        """(2, 2) the rotation from crop axes to image axes."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return np.array([[cos, -sin], [sin, cos]])

    def to_image(self, points: Array) -> Array:
        """Convert `points` (..., 2), whose coordinates run from 0 to 1 across the crop, to image pixels."""
        return (points - 0.5) @ self.rotation.T * self.size_px + (self.x, self.y)

    def from_image(self, pixels: Array) -> Array:
        """The inverse of `to_image`."""
        return (pixels - (self.x, self.y)) @ self.rotation / self.size_px + 0.5

    def compute_rotation_from(self, other: "Crop") -> float:
        """Return the clockwise angle from `other` to this crop, from -pi to pi."""
        return math.remainder(self.angle - other.angle, math.tau)

    def compute_distance(self, other: "Crop") -> float:
        """Return the distance between the centers, as a fraction of the larger crop's size."""
        return math.hypot(self.x - other.x, self.y - other.y) / max(self.size_px, other.size_px)

    def compute_misalignment(self, other: "Crop") -> float:
        """Return the approximate displacement of a body's extremities between the two crops, in crop sizes."""
        angle = abs(self.compute_rotation_from(other))
        return self.compute_distance(other) + 0.4 * abs(math.log(self.size_px / other.size_px)) + 0.2 * angle

    def extract_image(self, image: Image, output_size_px: int, *, replicate_border: bool = False) -> Image:
        """Resample the crop to a square of `output_size_px`.

        Pixels outside `image` are black, or with `replicate_border` copies of the nearest pixel. A pose network takes
        a black border for the end of a cropped body, and moves the keypoints into the image.
        """
        step = self.size_px / output_size_px
        matrix = np.column_stack([self.rotation * step, self.to_image(np.full(2, 0.5 / output_size_px))])
        decimation = int(step / 1.5)
        if decimation > 1:  # bilinear sampling alone would alias
            radius = self.size_px * np.abs(self.rotation[0]).sum() / 2 + step
            left, top = max(0, int(self.x - radius)), max(0, int(self.y - radius))
            region = image[top : max(0, int(self.y + radius)), left : max(0, int(self.x + radius))]
            if min(region.shape[:2]) >= decimation:
                image = cv2.resize(region, None, fx=1 / decimation, fy=1 / decimation, interpolation=cv2.INTER_AREA)  # type: ignore[assignment]
                matrix[:, 2] -= np.array([left, top]) + (decimation - 1) / 2
                matrix /= decimation
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        border_mode = cv2.BORDER_REPLICATE if replicate_border else cv2.BORDER_CONSTANT
        size = output_size_px, output_size_px
        return cv2.warpAffine(image, matrix, size, flags=flags, borderMode=border_mode)  # type: ignore[return-value]


def build_body_crop(center: Array, top: Array) -> Crop:
    """Return the crop of a body from its hip `center` (2,) and the `top` (2,) of its enclosing circle, in pixels."""
    dx, dy = top - center
    return Crop(float(center[0]), float(center[1]), max(2.5 * math.hypot(dx, dy), 8.0), math.atan2(dx, -dy))


def estimate_body_crop(pixels: Array) -> Crop:
    """Return the crop of a body with keypoints at `pixels` (keypoints, 2). All but the torso's may be NaN."""
    hips = pixels[get_keypoint_indices("hip")].mean(0)
    shoulders = pixels[get_keypoint_indices("shoulder")].mean(0)
    radius = _RADIUS_FACTOR * np.maximum(np.nanmax(compute_norms(pixels - hips)), 1.5 * compute_norms(shoulders - hips))
    return build_body_crop(hips, hips + radius * normalize_vectors(shoulders - hips))


def correct_body_crop(input_crop: Crop, regressed: Crop, pixels: Array) -> Crop:
    """Return the crop for the next detection, from the keypoints at `pixels` (keypoints, 2) found in `input_crop`.

    The crop that the landmark network has `regressed` removes under a fifth of the input's angle error, and the
    keypoints about half. So the trunk's direction is extrapolated, unless the trunk is too foreshortened to have one.
    """
    estimate = estimate_body_crop(pixels)
    hips, shoulders = (pixels[get_keypoint_indices(name)].mean(0) for name in ("hip", "shoulder"))
    trunk_weight = float(np.interp(compute_norms(shoulders - hips) / estimate.size_px, _TRUNK_LENGTH_RANGE, (0, 1)))
    rotation = estimate.compute_rotation_from(input_crop)
    overshoot = float(np.clip(_ANGLE_EXTRAPOLATION * rotation, -_MAX_OVERSHOOT_RAD, _MAX_OVERSHOOT_RAD))
    return Crop(
        (regressed.x + estimate.x) / 2,
        (regressed.y + estimate.y) / 2,
        math.sqrt(regressed.size_px * estimate.size_px),
        regressed.angle + trunk_weight * (estimate.compute_rotation_from(regressed) + overshoot),
    )


def find_keypoints_in_image(pixels: Array, image_size: tuple[int, int]) -> Mask:
    """Return (keypoints,) which of a detection's `pixels` (keypoints, 2) are in an image of (width, height).

    A detector puts a cropped head on the neck, with full confidence. So the head counts as outside if it is detected
    near an edge, and the trunk puts it beyond one.
    """

    def compute_edge_distance(points: Array) -> Array:
        return np.minimum(points, np.subtract(image_size, points)).min(-1)

    is_inside = compute_edge_distance(pixels) > 0
    hips, shoulders = (pixels[get_keypoint_indices(name)].mean(0) for name in ("hip", "shoulder"))
    is_nose_near_edge = compute_edge_distance(pixels[0]) < _MAX_FOLDED_NOSE_DISTANCE * compute_norms(shoulders - hips)
    if is_nose_near_edge and compute_edge_distance(shoulders + _NECK_TO_NOSE * (shoulders - hips)) < 0:
        is_inside[HEAD] = False
    return is_inside
