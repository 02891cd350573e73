"""Virtual cameras that are aimed along a view ray. A detector's 3D outputs are relative to such a camera."""

import numpy as np

from ..numerics.arrays import Array, normalize_vectors
from .rotations import compute_shortest_arcs


def compute_view_frames(normalized_points: Array) -> Array:
    """Return the smallest rotations (n, 3, 3) from the optical axis to the rays of `normalized_points` (n, 2).

    The points lie on the plane z = 1. Each matrix maps column vectors from the virtual camera to the real one.
    """
    rays = normalize_vectors(np.column_stack([normalized_points, np.ones(len(normalized_points))]))
    return compute_shortest_arcs(np.array([0.0, 0.0, 1.0]), rays)


def compute_view_rolls(normalized_points: Array, rotations: Array) -> Array:
    """Return how a rotation of the camera turns the virtual cameras of `normalized_points` (n, 2) about their rays.

    `rotations` (n, 3, 3) and the result multiply row vectors from the right: from the old frame to the new one.
    """
    to_new_camera = compute_view_frames(normalized_points).swapaxes(1, 2) @ rotations
    return to_new_camera @ compute_shortest_arcs(np.array([0.0, 0.0, 1.0]), to_new_camera[:, 2])
