"""The lifter's inputs: 2D poses normalized for position, scale, roll and viewing direction."""

from dataclasses import dataclass

import numpy as np

from ..keypoints import KEYPOINTS, MAIN_JOINTS, OPPOSITE, TORSO, get_keypoint_indices
from ..numerics.arrays import Array, Mask, compute_norms, normalize_vectors

CONTEXT_OFFSETS_S = (0.0, -0.4, -2 / 15, 2 / 15, 0.4)  # time offsets of the frames in one input, current frame first


def _build_vector_weights(start: str, end: str) -> Array:
    """Return weights (keypoints,) that give the vector between the centroids of two groups of keypoints.

    Each group is a space-separated list of names. A name without a side selects both sides.
    """

    def build_centroid_weights(names: str) -> Array:
        is_selected = np.array([any(keypoint.endswith(name) for name in names.split()) for keypoint in KEYPOINTS])
        return is_selected / is_selected.sum()

    return build_centroid_weights(end) - build_centroid_weights(start)


def _build_bilateral_weights(*pairs: tuple[str, str]) -> list[Array]:
    return [
        _build_vector_weights(*(" ".join(f"{side}_{name}" for name in names.split()) for names in pair))
        for pair in pairs
        for side in ("left", "right")
    ]


_LIMB_WEIGHTS = np.array(
    [
        _build_vector_weights("right_hip", "left_hip"),
        _build_vector_weights("right_shoulder", "left_shoulder"),
        _build_vector_weights("hip", "shoulder"),
        *_build_bilateral_weights(("shoulder", "elbow"), ("elbow", "wrist"), ("hip", "knee"), ("knee", "ankle")),
    ],
    "f4",
)
_EXTREMITY_WEIGHTS = np.array(
    [
        _build_vector_weights("right_ear", "left_ear"),
        _build_vector_weights("ear", "nose eye"),
        _build_vector_weights("shoulder", "ear"),
        *_build_bilateral_weights(("wrist", "index pinky"), ("pinky", "index"), ("heel", "toe"), ("ankle", "heel")),
    ],
    "f4",
)
VECTOR_WEIGHTS = np.vstack([_LIMB_WEIGHTS, _EXTREMITY_WEIGHTS])  # (vectors, keypoints)
_BODY_AXIS_WEIGHTS = _build_vector_weights("hip knee ankle", "shoulder ear").astype("f4")
# The number of leading pose features that depend on the current frame only.
POSE_FEATURE_COUNT = 2 * (len(_LIMB_WEIGHTS) + len(_EXTREMITY_WEIGHTS)) + 3


@dataclass(frozen=True)
class NormalizedPoses:
    """2D poses in a virtual camera that is aimed at the torso and rolled so that the body is upright."""

    points: Array  # (n, CONTEXT_OFFSETS_S, keypoints, 2) relative to the torso, in units of `size`
    size: Array  # (n,) RMS distance of the main joints from their centroid, in radians
    roll: Array  # (n, 2) sine and cosine of the body axis's angle in the real image
    camera_from_virtual: Array  # (n, 3, 3)


def normalize_poses(normalized_points: Array) -> NormalizedPoses:
    """Normalize points (n, CONTEXT_OFFSETS_S, keypoints, 2) that lie on the camera's plane z = 1."""
    dtype = normalized_points.dtype
    forward = normalize_vectors(convert_to_homogeneous(normalized_points[:, :, TORSO].mean(2)))
    right = normalize_vectors(np.cross(np.array([0, 1, 0], dtype), forward))
    look_at = np.stack([right, np.cross(forward, right), forward], -1)
    virtual_rays = convert_to_homogeneous(normalized_points) @ look_at
    points = virtual_rays[..., :2] / virtual_rays[..., 2:].clip(0.1)
    sine, minus_cosine = normalize_vectors(_BODY_AXIS_WEIGHTS @ points[:, 0] - np.array([0, 1e-9], dtype)).T
    roll = np.tile(np.eye(3, dtype=dtype), (len(normalized_points), 1, 1))
    roll[:, 0, 0] = roll[:, 1, 1] = -minus_cosine
    roll[:, 0, 1] = -sine
    roll[:, 1, 0] = sine
    size = np.sqrt(points[:, 0, MAIN_JOINTS].var(1).sum(1)).clip(1e-6)
    points = points @ roll[:, None, :2, :2] / size[:, None, None, None]
    return NormalizedPoses(points, size, np.stack([sine, -minus_cosine], 1), look_at[:, 0] @ roll)


def mirror_keypoints(points: Array) -> Array:
    """Reflect `points` (..., keypoints, 2 or 3) in x = 0, and exchange their left and right labels."""
    return points[..., OPPOSITE, :] * np.array([-1, 1, 1], points.dtype)[: points.shape[-1]]


def compute_pose_features(poses: NormalizedPoses, mirror: bool) -> Array:
    """Return (n, features): the current frame's vectors, roll and size, then the limbs' change over the context."""
    points = mirror_keypoints(poses.points) if mirror else poses.points
    limbs = _LIMB_WEIGHTS @ points
    roll = poses.roll * np.array([-1 if mirror else 1, 1], "f4")
    extremities = _EXTREMITY_WEIGHTS @ points[:, 0]
    return concatenate_features(limbs[:, 0], extremities, roll, poses.size, limbs[:, 1:] - limbs[:, :1])


def compute_limb_features(poses: NormalizedPoses) -> Array:
    """Return (n, features) like `compute_pose_features`, from the twelve main joints only."""
    limbs = _LIMB_WEIGHTS @ poses.points
    return concatenate_features(limbs[:, 0], poses.roll[:, 0], limbs[:, 1:] - limbs[:, :1])


def compute_detector_features(world: Array, scores: Array, confidence: Array, mirror: bool) -> Array:
    """Return (n, features) from the detector's 3D pose, scores (n, keypoints) and confidence (n, keypoints).

    `world` (n, keypoints, 3) is in meters, in the virtual camera's frame.
    """
    order = OPPOSITE if mirror else slice(None)
    vectors = VECTOR_WEIGHTS @ (mirror_keypoints(world) if mirror else world)
    score_indices = [*MAIN_JOINTS, *get_keypoint_indices("ear", "toe")]
    confidence_indices = get_keypoint_indices("elbow", "wrist", "knee", "ankle")
    return concatenate_features(
        vectors / (compute_norms(vectors)[..., None] + 0.02),
        scores[:, order][:, score_indices],
        confidence[:, order][:, confidence_indices],
    )


def concatenate_features(*arrays: Array) -> Array:
    """Flatten each of `arrays` (n, ...) and concatenate them into one float32 matrix (n, features)."""
    return np.hstack([array.reshape(len(array), -1) for array in arrays], dtype="f4")


def impute_missing_keypoints(points: Array, is_known: Mask, second_moments: Array) -> Array:
    """Replace the missing `points` (n, keypoints, 2) by their conditional mean given the known ones.

    `second_moments` are those of flattened poses. The estimator is linear, so it is independent of the body's scale.
    """
    known_count = is_known.sum(1).clip(1)[:, None, None]
    centroid = np.where(is_known[..., None], points, 0).sum(1, keepdims=True) / known_count
    flat = np.where(is_known[..., None], points - centroid, 0).reshape(len(points), -1)
    # A large variance on the common translation makes the estimate translation invariant.
    covariance = second_moments + 1e3 * np.tile(np.eye(2), (len(KEYPOINTS), len(KEYPOINTS)))
    patterns, pattern_indices = np.unique(is_known @ (1 << np.arange(len(KEYPOINTS))), return_inverse=True)
    for index in range(len(patterns)):
        rows = np.flatnonzero(pattern_indices == index)
        observed = is_known[rows[0]].repeat(2)
        gain = np.linalg.solve(
            covariance[observed][:, observed] + 0.003 * np.eye(observed.sum()), covariance[observed][:, ~observed]
        )
        flat[np.ix_(rows, ~observed)] = flat[np.ix_(rows, observed)] @ gain
    return (flat.reshape(points.shape) + centroid).astype(points.dtype)


def convert_to_homogeneous(points: Array) -> Array:
    """Append a coordinate of 1 to `points` (..., 2)."""
    return np.concatenate([points, np.ones_like(points[..., :1])], -1)
