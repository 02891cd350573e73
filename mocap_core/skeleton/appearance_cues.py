"""The columns of `Track.appearance_cues`: what one image's appearance implies about the 3D pose.

Directions are in a camera that is aimed at the body, with its x and y axes parallel to the image's.
"""

import numpy as np

from ..keypoints import KEYPOINTS, OPPOSITE
from ..numerics.arrays import Array
from .direction_cosines import DIRECTIONS, mirror_cosines, mirror_magnitudes

CONTACT_COUNT = 6  # the left and right heel, ball of the foot, and hand
CUE_COSINES = slice(0, 3 * len(DIRECTIONS))
# Log standard deviations: of each direction across and along the view ray, and of each keypoint in crop sizes.
CUE_COSINE_LOG_STD = slice(CUE_COSINES.stop, CUE_COSINES.stop + 2 * len(DIRECTIONS))
CUE_POINT_LOG_STD = slice(CUE_COSINE_LOG_STD.stop, CUE_COSINE_LOG_STD.stop + len(KEYPOINTS))
CUE_CONTACT_LOGITS = slice(CUE_POINT_LOG_STD.stop, CUE_POINT_LOG_STD.stop + CONTACT_COUNT)
CUE_COUNT = CUE_CONTACT_LOGITS.stop
OPPOSITE_CONTACTS = np.arange(CONTACT_COUNT) ^ 1


def rotate_cues(cues: Array, rotations: Array) -> Array:
    """Return `cues` (n, CUE_COUNT) with the directions right-multiplied by `rotations` (3, 3) or (n, 3, 3)."""
    rotated = cues.copy()
    rotated[:, CUE_COSINES] = (cues[:, CUE_COSINES].reshape(len(cues), -1, 3) @ rotations).reshape(len(cues), -1)
    return rotated


def mirror_cues(cues: Array) -> Array:
    """Return the `cues` (n, CUE_COUNT) of the image reflected in x = 0."""
    row_count = len(cues)
    return np.hstack(
        [
            mirror_cosines(cues[:, CUE_COSINES].reshape(row_count, -1, 3)).reshape(row_count, -1),
            mirror_magnitudes(cues[:, CUE_COSINE_LOG_STD].reshape(row_count, -1, 2)).reshape(row_count, -1),
            cues[:, CUE_POINT_LOG_STD][:, OPPOSITE],
            cues[:, CUE_CONTACT_LOGITS][:, OPPOSITE_CONTACTS],
        ]
    )
