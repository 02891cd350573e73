"""The camera model. Camera axes: x right, y down, z forward. Pixel centers have integer coordinates."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..numerics.arrays import Array

# For each of OpenCV's distortion coefficients, the degree in the normalized radius of its relative displacement.
_DISTORTION_DEGREES = np.array([2, 4, 1, 1, 6, 2, 4, 6, 1, 3, 1, 3, 0, 0])


@dataclass(frozen=True)
class Camera:
    """Intrinsics and extrinsics, with `x_camera = rotation @ x_world + translation`.

    This class needs NumPy alone. Projection needs OpenCV, and is in `distortion.py`.
    """

    name: str
    size: tuple[int, int] | None  # image width and height that `matrix` applies to; None if the file omits them
    matrix: Array  # (3, 3) intrinsic matrix, in pixels
    distortion: Array = field(default_factory=lambda: np.zeros(5))  # OpenCV's k1 k2 p1 p2 k3...; fisheye: k1 to k4
    rotation: Array = field(default_factory=lambda: np.eye(3))
    translation: Array = field(default_factory=lambda: np.zeros(3))
    fisheye: bool = False

    @property
    def center(self) -> Array:
        """The optical center (3,) in world coordinates."""
        return -self.rotation.T @ self.translation

    @property
    def focal_px(self) -> float:
        """The mean of the horizontal and vertical focal lengths."""
        return float(self.matrix[0, 0] + self.matrix[1, 1]) / 2

    def transform_from_world(self, points: Array) -> Array:
        """Return the world `points` (..., 3) in camera coordinates."""
        return points @ self.rotation.T + self.translation

    def scale_focal_length(self, log_focal_scale: float) -> "Camera":
        """Return this camera with its focal length multiplied by `exp(log_focal_scale)`.

        A polynomial distortion is rescaled, so that it still displaces each pixel by the same amount.
        """
        matrix = self.matrix * np.exp(log_focal_scale * np.array([1, 1, 0]))
        if self.fisheye:
            return replace(self, matrix=matrix)
        degrees = _DISTORTION_DEGREES[: len(self.distortion)]
        return replace(self, matrix=matrix, distortion=self.distortion * np.exp(log_focal_scale * degrees))

    def zoom_pixels(self, pixels: Array, zoom: Array) -> Array:
        """Return `pixels` (frames, ..., 2), magnified about the principal point by `zoom` (frames,)."""
        principal_point = self.matrix[:2, 2]
        return principal_point + (pixels - principal_point) * zoom.reshape(-1, *[1] * (pixels.ndim - 1))

    def apply_world_transform(self, rotation: Array, translation: Array, scale: float = 1.0) -> "Camera":
        """Return this camera after each world point x is mapped to `scale * rotation @ x + translation`."""
        new_rotation = self.rotation @ rotation.T
        return replace(self, rotation=new_rotation, translation=scale * self.translation - new_rotation @ translation)


def build_pinhole_camera(name: str, size: tuple[int, int], focal_px: float) -> Camera:
    """Return a distortion-free camera at the origin, with its principal point at the image center."""
    width, height = size
    return Camera(name, size, np.array([[focal_px, 0, (width - 1) / 2], [0, focal_px, (height - 1) / 2], [0, 0, 1]]))
