"""The motions that determine where a take is placed, which corrections do not change."""

from dataclasses import replace

import numpy as np

from ..geometry.rotations import find_nearest_rotations
from ..numerics.time_series import interpolate_linearly
from ..take import Result


def restore_uncorrected_roots(result: Result) -> Result:
    """Return `result` with the position and rotation of the hips as they were fitted before any correction.

    If the corrected first frame determined the placement, a correction there would move every other frame.
    """
    motions = list(result.motions)
    for state in result.bases:
        motion = motions[state.person]
        fit = state.uncorrected
        frames = np.flatnonzero(abs(motion.time - motion.time.clip(*state.span)) < 0.5 / motion.fps)
        values = np.hstack([fit.hips + state.root_offset, fit.root_rotation.reshape(-1, 9)])
        values = interpolate_linearly(motion.time[frames], fit.time, values)
        hips, rotations = motion.hips.copy(), motion.rotations.copy()
        hips[frames] = values[:, :3]
        rotations[frames, 0] = find_nearest_rotations(values[:, 3:].reshape(-1, 3, 3))
        motions[state.person] = replace(motion, hips=hips, rotations=rotations)
    return replace(result, motions=tuple(motions))
