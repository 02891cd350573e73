"""Lifts 2D keypoint trajectories to limb directions, by Gaussian process regression."""

from dataclasses import dataclass

import numpy as np

from ..keypoints import KEYPOINTS
from ..numerics.arrays import Array, normalize_vectors
from ..numerics.time_series import find_nearest_indices
from ..skeleton.appearance_cues import CUE_COUNT, rotate_cues
from ..skeleton.direction_cosines import DIRECTIONS
from .deep_kernel import DeepKernelModel, estimate_with_deep_kernel
from .estimate import COSINE_COLUMNS, OFFSET_COLUMNS, UP_COLUMNS
from .features import CONTEXT_OFFSETS_S, NormalizedPoses, impute_missing_keypoints, normalize_poses
from .gaussian_process import GaussianProcess
from .style import StyleModel, apply_style
from .temporal_network import DetectionSequence
from .thesis import apply_thesis_limbs
from .two_stage import LifterStage, estimate_in_stages


@dataclass(frozen=True)
class Lifter:
    """A trained lifting model."""

    marker_offsets: Array  # (keypoints, 3) from the joints to the detector's keypoints, meters along the rest axes
    second_moments: Array  # of normalized 2D poses, for `impute_missing_keypoints`
    stages: tuple[LifterStage, ...]  # empty if there is a `model`
    # A user-trained lifter has one of these as its final stage.
    style: StyleModel | None = None
    thesis: GaussianProcess | None = None
    model: DeepKernelModel | None = None  # None in formats 1 and 2


@dataclass(frozen=True)
class LiftedPoses:
    """One view's estimate for each frame, in that camera's coordinate frame."""

    cosines: Array  # (frames, DIRECTIONS, 3)
    cosine_std: Array  # (frames, DIRECTIONS, 2) perpendicular and parallel to the view direction
    view_directions: Array  # (frames, 3) unit vectors from the camera to the body
    up: Array  # (frames, 3) opposite to gravity; the norm decreases with uncertainty
    poses: NormalizedPoses  # the input of a style model
    camera_from_virtual: Array  # (frames, 3, 3) from the frame of `poses` to the camera's
    normalized_points: Array  # (frames, keypoints, 2) on the plane z = 1, with missing keypoints imputed
    point_offsets: Array  # (frames, keypoints, 2) added to `normalized_points`, these remove the detector's bias
    point_std: Array  # (frames, keypoints) standard deviation of `normalized_points`
    contacts: Array | None  # (frames, CONTACT_COUNT) probabilities of resting on the floor


def lift_poses(
    lifter: Lifter,
    time: Array,
    normalized_points: Array,
    world: Array,
    scores: Array,
    confidence: Array,
    up: Array,
    cues: Array | None = None,
) -> LiftedPoses:
    """Lift `normalized_points` (frames, keypoints, 2), which lie on the plane z = 1 and are NaN where missing.

    `time` is increasing, and every frame needs at least two keypoints. `world`, `scores`, `confidence` and the
    appearance `cues` are as in `SmoothedKeypoints`. `up` is the approximate up vector in the camera's frame: the lifter
    expects an upright image, so its input is rotated by the nearest multiple of 90 degrees.
    """
    is_known = np.isfinite(normalized_points[..., 0])
    rotation = compute_upright_rotation(up)
    points = impute_missing_keypoints(normalized_points @ rotation[:2, :2], is_known, lifter.second_moments)
    cues = np.full((len(time), CUE_COUNT), np.nan, "f4") if cues is None else rotate_cues(cues.astype("f4"), rotation)
    sequence = DetectionSequence(time, points, is_known, world @ rotation, scores, confidence, cues)
    context_indices = find_nearest_indices(time[:, None] + CONTEXT_OFFSETS_S, time)  # clamps to the ends of a gap
    poses = normalize_poses(points[context_indices].astype("f4"))
    if lifter.model:
        estimate = estimate_with_deep_kernel(lifter.model, sequence)
    else:
        estimate = estimate_in_stages(lifter.stages, poses, sequence)
    to_upright = estimate.camera_from_virtual.swapaxes(1, 2)
    to_camera = to_upright @ rotation.T
    cosines = normalize_vectors(estimate.columns[:, COSINE_COLUMNS].reshape(-1, len(DIRECTIONS), 3))
    cosines = cosines @ (to_upright @ poses.camera_from_virtual)
    cosine_std = estimate.cosine_std
    if lifter.style:
        cosines, cosine_std = apply_style(lifter.style, time, poses, cosines, cosine_std)
    if lifter.thesis:
        cosines = apply_thesis_limbs(lifter.thesis, points, cosines)
    camera_from_poses = rotation @ poses.camera_from_virtual
    offsets = estimate.columns[:, OFFSET_COLUMNS].reshape(-1, len(KEYPOINTS), 2)
    return LiftedPoses(
        cosines=cosines @ camera_from_poses.swapaxes(1, 2),
        cosine_std=cosine_std,
        view_directions=to_camera[:, 2],
        up=(estimate.columns[:, None, UP_COLUMNS] @ to_camera)[:, 0],
        poses=poses,
        camera_from_virtual=camera_from_poses,
        normalized_points=points @ rotation[:2, :2].T,
        point_offsets=offsets @ to_camera[:, :2, :2] * poses.size[:, None, None],
        point_std=estimate.point_std * poses.size[:, None],
        contacts=estimate.contacts,
    )


def compute_upright_rotation(up: Array) -> Array:
    """Return the roll (3, 3), by a multiple of 90 degrees, that best aligns `up` with the top of the image.

    `up` is in the camera's frame. The matrix multiplies row vectors from the right.
    """
    angle = np.pi / 2 * np.rint(np.arctan2(up[0], -up[1]) / (np.pi / 2))
    return np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
