"""The face landmarks that a take stores: a subset of the 468 points of Google's face mesh, and the irises."""

import math

import numpy as np

from ..detect.crop import Crop
from ..detect.inference.attention_mesh import LEFT_EYE_POINTS, LIP_POINTS, RIGHT_EYE_POINTS
from ..numerics.arrays import Array, Indices

_RIGHT_LID = RIGHT_EYE_POINTS[:16]
_RIGHT_BROW = (46, 53, 52, 65, 55, 70, 63, 105, 66, 107)
_RIGHT_ORBIT = (29, 27, 28, 23, 118, 120)
# Indices into the output of either eye's refinement head.
EYE_HEAD_INDICES = [RIGHT_EYE_POINTS.index(point) for point in (*_RIGHT_LID, *_RIGHT_BROW, *_RIGHT_ORBIT)]
# Mesh indices of the unrefined points: on the midline, and in (right, left) pairs.
_UPPER_MIDLINE = (10, 151, 9, 168, 6, 195)
_LOWER_MIDLINE = (4, 1, 2, 164, 18, 200, 199, 152)
_UPPER_PAIRS = ((234, 454), (127, 356), (54, 284), (67, 297))
_JAW_PAIRS = ((93, 323), (58, 288), (172, 397), (150, 379), (176, 400))
_CHEEK_PAIRS = ((98, 327), (129, 358), (50, 280), (205, 425), (207, 427), (216, 436), (202, 422))
_PAIRS = (*_UPPER_PAIRS, *_JAW_PAIRS, *_CHEEK_PAIRS)
_EYE_PAIRS = [(RIGHT_EYE_POINTS[index], LEFT_EYE_POINTS[index]) for index in EYE_HEAD_INDICES]
# Google numbers the irises after the mesh: the center, and then four points of the rim.
_IRIS_PAIRS = [(468 + index, 473 + index) for index in range(5)]
REFINED_POINTS = (
    *LIP_POINTS,
    *(pair[side] for pairs in (_EYE_PAIRS, _IRIS_PAIRS) for side in (0, 1) for pair in pairs),
)
MESH_POINTS = (*REFINED_POINTS, *_UPPER_MIDLINE, *_LOWER_MIDLINE, *(point for pair in _PAIRS for point in pair))
FACE_CROP_SIZE_M = 0.26  # of an average face
_CROP_SCALE = 1.5  # the network was trained on crops of this multiple of the landmarks' extent


def get_landmark_indices(*mesh_points: int) -> Indices:
    """Return the indices into the stored landmarks of points that are numbered as in Google's mesh."""
    return np.array([MESH_POINTS.index(point) for point in mesh_points])


def _find_opposite_landmarks() -> Indices:
    contours = (LIP_POINTS[start:stop] for start, stop in ((0, 11), (11, 20), (20, 31), (31, 40)))
    lip_pairs = [pair for contour in contours for pair in zip(contour, contour[::-1])]
    iris_pairs = [(468 + right, 473 + left) for right, left in enumerate((0, 3, 2, 1, 4))]  # both rims run one way
    pairs = [*lip_pairs, *iris_pairs, *_EYE_PAIRS, *_PAIRS]
    opposite = dict(pairs) | {second: first for first, second in pairs}
    return get_landmark_indices(*(opposite.get(point, point) for point in MESH_POINTS))


OPPOSITE_LANDMARKS = _find_opposite_landmarks()  # for each landmark, the index of its mirror image
LIPS = get_landmark_indices(*LIP_POINTS)
LOWER_FACE = np.r_[LIPS, get_landmark_indices(*_LOWER_MIDLINE, *np.ravel([*_JAW_PAIRS, *_CHEEK_PAIRS]))]
IRISES = get_landmark_indices(*np.ravel(_IRIS_PAIRS))
BROWS = np.r_[(_brow := get_landmark_indices(*_RIGHT_BROW)), OPPOSITE_LANDMARKS[_brow], get_landmark_indices(9, 151)]
EYES = np.setdiff1d(get_landmark_indices(*np.ravel(_EYE_PAIRS)), BROWS)
# The landmarks that expressions move least.
RIGID_LANDMARKS = get_landmark_indices(10, 168, 6, 195, 4, 33, 133, 263, 362, *np.ravel(_UPPER_PAIRS))
OUTER_EYE_CORNERS = get_landmark_indices(33, 263)  # right, left
# (3, 2) points of the upper lip's inner contour, each with the opposing point of the lower lip.
INNER_LIP_PAIRS = get_landmark_indices(82, 87, 13, 14, 312, 317).reshape(3, 2)
# (eyes, 3, 2) likewise for the upper and lower eyelid, left eye first.
EYELID_PAIRS = get_landmark_indices(387, 373, 386, 374, 385, 380, 160, 144, 159, 145, 158, 153).reshape(2, 3, 2)


def build_face_crop(pixels: Array, eye_axis: Array) -> Crop:
    """Return the network's crop of a face whose outline is `pixels` (n, 2).

    `eye_axis` (2,) points from the performer's right eye to their left eye.
    """
    upright = Crop(0, 0, 1, math.atan2(eye_axis[1], eye_axis[0]))
    aligned = pixels @ upright.rotation
    low = aligned.min(0)
    high = aligned.max(0)
    x, y = upright.rotation @ (low + high) / 2
    return Crop(float(x), float(y), max(_CROP_SCALE * float((high - low).max()), 8.0), upright.angle)
