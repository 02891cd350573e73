"""The orientation of a solved camera over time."""

import numpy as np

from ..geometry.camera import Camera
from ..numerics.arrays import Array
from ..numerics.time_series import find_nearest_indices
from .records import Result


def sample_camera_rotations(camera: Camera, result: Result, time: Array) -> Array:
    """Return the camera-from-world rotations (n, 3, 3) of one of `result.cameras` at `time` (n,), in seconds."""
    if result.camera_path is None:
        return np.broadcast_to(camera.rotation, (len(time), 3, 3))
    return result.camera_path[find_nearest_indices(time, result.motions[0].time), :, :3]
