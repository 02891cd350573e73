"""Default intrinsics for nearly square footage, which no camera records: it was cropped from a larger frame."""

from dataclasses import replace

import numpy as np

from ..geometry.camera import Camera
from ..keypoints import HEAD, TORSO
from ..take import Track

_MIN_SENSOR_ASPECT = 1.2  # the squarest video formats are 11:9 and 5:4
_SOURCE_ASPECT = 16 / 9
_MIN_HEADLESS_FRACTION = 0.25  # of the detections; a head that only leaves briefly says nothing of the framing


def is_reframed(size: tuple[int, int]) -> bool:
    """Return whether an active area of `size` (width, height) in pixels is too square to be a camera's full frame."""
    return max(size) < _MIN_SENSOR_ASPECT * min(size)


def estimate_source_camera(camera: Camera, size: tuple[int, int], track: Track) -> Camera:
    """Return `camera`, which has the default intrinsics for `size`, with those of the 16:9 frame it was cropped from.

    The principal point stays at the center, unless the crop removes the performer's head. The source was presumably
    aimed at the performer, so its row is then that of their trunk.
    """
    camera = camera.scale_focal_length(float(np.log(_SOURCE_ASPECT * min(size) / max(size))))
    has_trunk = track.confidence[:, TORSO].all(1)
    if not has_trunk.any() or np.mean(~track.confidence[has_trunk][:, HEAD].any(1)) < _MIN_HEADLESS_FRACTION:
        return camera
    matrix = camera.matrix.copy()
    matrix[1, 2] = np.median(track.candidates[has_trunk][:, TORSO, 0, 1].mean(1))
    return replace(camera, matrix=matrix)
