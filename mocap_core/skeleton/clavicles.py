"""The scapulohumeral rhythm: the clavicle's rotation as a function of the arm's direction. Needs NumPy alone."""

import numpy as np

from ..numerics.arrays import Array

# Empirical values in degrees: the arm's elevation, and the clavicle's lift at that elevation.
_ARM_ELEVATIONS_RAD = np.radians([15, 50, 90, 130, 180])
_CLAVICLE_LIFTS_RAD = np.radians([-7, -5, 0, 12, 28])
_MAX_PROTRACTION_RAD = np.radians(12)  # for an arm that points forward; adduction adds to it


def compute_clavicle_angles(upper_arm: Array) -> tuple[Array, Array]:
    """Return the clavicle's lift and protraction (...,) in radians. Both are 0 in the T-pose.

    `upper_arm` (..., 3) is the unit direction of a left upper arm in the thorax's frame: X left, Y backward, Z up.
    Negate X for a right arm.
    """
    lift = np.interp(np.arccos((-upper_arm[..., 2]).clip(-1, 1)), _ARM_ELEVATIONS_RAD, _CLAVICLE_LIFTS_RAD)
    forward = -upper_arm[..., 1]
    adduction = (-upper_arm[..., 0]).clip(0)
    return lift, _MAX_PROTRACTION_RAD * forward * (abs(forward) + adduction * (forward > 0))
