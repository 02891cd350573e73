"""The bend of the toes, which no detector observes. It is derived from the foot's pitch and height."""

import numpy as np

from ..numerics.arrays import Array
from ..numerics.time_series import apply_gaussian_filter, apply_smoothstep

# Empirical values.
_MAX_BEND_RAD = np.radians(60)
_MAX_BEND_RATE_RAD_S = np.radians(270)  # a full bend relaxes in 0.22 s
_SMOOTHING_SIGMA_S = 0.03
_GROUNDED_HEIGHT_M = 0.03  # of the toe joint, at scale 1: the toes are level below it
_AIRBORNE_HEIGHT_M = 0.07  # and straight above it


def compute_toe_bend(foot_rotations: Array, toe_heights_m: Array, scale: float, fps: float) -> Array:
    """Return the upward bend (frames,) in radians that keeps the toes level while the heel is raised.

    `foot_rotations` (frames, 3, 3) are in the world, `toe_heights_m` (frames,) are the toe joint's heights above the
    floor, and `scale` is the performer's size relative to the average skeleton.
    """
    pitch = np.arcsin(foot_rotations[:, 2, 1].clip(0, 1))
    floor_proximity = apply_smoothstep(
        (_AIRBORNE_HEIGHT_M - toe_heights_m / scale) / (_AIRBORNE_HEIGHT_M - _GROUNDED_HEIGHT_M)
    )
    instep_weights = apply_smoothstep(1 + 2 * foot_rotations[:, 2, 2])  # 0 where the foot rests on its instep
    return limit_bend_rate(pitch.clip(max=_MAX_BEND_RAD) * floor_proximity * instep_weights, fps)


def limit_bend_rate(bend: Array, fps: float) -> Array:
    """Return a smooth approximation from above of `bend` (frames,), in radians, with a bounded angular speed."""
    ramp = np.arange(len(bend)) * _MAX_BEND_RATE_RAD_S / fps
    decaying = np.maximum.accumulate(bend + ramp) - ramp
    rising = np.maximum.accumulate((bend - ramp)[::-1])[::-1] + ramp
    return apply_gaussian_filter(np.maximum(decaying, rising)[:, None], _SMOOTHING_SIGMA_S * fps)[:, 0]
