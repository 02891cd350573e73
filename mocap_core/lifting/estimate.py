"""The columns of a lifter's estimate for one frame, in the frame of a virtual camera that is aimed at the body."""

from dataclasses import dataclass

from ..keypoints import KEYPOINTS, OPPOSITE
from ..numerics.arrays import Array
from ..skeleton.appearance_cues import CONTACT_COUNT, OPPOSITE_CONTACTS
from ..skeleton.direction_cosines import DIRECTIONS, mirror_cosines, mirror_magnitudes
from .features import concatenate_features, mirror_keypoints

# Direction cosines, the world's up vector, and the offset that corrects each keypoint, in body sizes.
COSINE_COLUMNS = slice(0, 3 * len(DIRECTIONS))
UP_COLUMNS = slice(COSINE_COLUMNS.stop, COSINE_COLUMNS.stop + 3)
OFFSET_COLUMNS = slice(UP_COLUMNS.stop, UP_COLUMNS.stop + 2 * len(KEYPOINTS))
# The temporal network's further outputs: the log of the expected errors, and the contacts as in the appearance cues.
COSINE_LOG_STD_COLUMNS = slice(OFFSET_COLUMNS.stop, OFFSET_COLUMNS.stop + 2 * len(DIRECTIONS))
POINT_LOG_STD_COLUMNS = slice(COSINE_LOG_STD_COLUMNS.stop, COSINE_LOG_STD_COLUMNS.stop + len(KEYPOINTS))
CONTACT_COLUMNS = slice(POINT_LOG_STD_COLUMNS.stop, POINT_LOG_STD_COLUMNS.stop + CONTACT_COUNT)


@dataclass(frozen=True)
class LifterEstimate:
    """A regression's result for each frame."""

    columns: Array  # (frames, OFFSET_COLUMNS.stop)
    cosine_std: Array  # (frames, DIRECTIONS, 2) perpendicular and parallel to the view direction
    point_std: Array  # (frames, keypoints) in body sizes
    camera_from_virtual: Array  # (frames, 3, 3) from the frame of `columns` to the upright camera's
    contacts: Array | None  # (frames, CONTACT_COUNT) probabilities


def mirror_estimate(estimate: Array) -> Array:
    """Return the estimate (n, columns) of the pose reflected in the plane x = 0. It may end after the offsets."""
    row_count = len(estimate)
    parts = [
        mirror_cosines(estimate[:, COSINE_COLUMNS].reshape(row_count, -1, 3)),
        estimate[:, UP_COLUMNS] * [-1, 1, 1],
        mirror_keypoints(estimate[:, OFFSET_COLUMNS].reshape(row_count, -1, 2)),
    ]
    if estimate.shape[1] > OFFSET_COLUMNS.stop:
        parts += [
            mirror_magnitudes(estimate[:, COSINE_LOG_STD_COLUMNS].reshape(row_count, -1, 2)),
            estimate[:, POINT_LOG_STD_COLUMNS][:, OPPOSITE],
            estimate[:, CONTACT_COLUMNS][:, OPPOSITE_CONTACTS],
        ]
    return concatenate_features(*parts)
