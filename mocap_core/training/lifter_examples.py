"""Training examples for a user's lifter: their motion projected by synthetic cameras, and observed by real ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..body_fit.visibility import find_visible_keypoints
from ..geometry.camera import Camera
from ..geometry.distortion import undistort_pixels
from ..geometry.rotations import convert_rotvecs_to_matrices, invert_rotations
from ..keypoints import KEYPOINTS, MAIN_JOINTS
from ..lifting.features import mirror_keypoints
from ..lifting.lifter import LiftedPoses, Lifter, compute_upright_rotation, lift_poses
from ..lifting.style import build_style_inputs
from ..numerics.arrays import Array, Indices, normalize_vectors
from ..skeleton.direction_cosines import LINES
from ..skeleton.humanoid import BONES, PARENTS, Skeleton
from ..skeleton.marker_set import compute_marker_positions
from ..skeleton.motion import accumulate_joint_positions
from ..smoothing.left_right_flips import repair_left_right_flips
from ..smoothing.trajectories import estimate_body_size, smooth_keypoints
from ..take import Track
from ..take.resampled_keypoints import resample_track
from .body_shapes import elevate_clavicles, sample_body_scales, scale_skeleton
from .motion_transfer import MotionClip
from .viewpoints import project_with_random_cameras

_CLAVICLE = BONES.index("LeftShoulder")
# Empirical noise levels: of the keypoints, relative to the body's RMS radius, and of each bone's rotation between
# performances.
_KEYPOINT_NOISE = 0.04
_ROTATION_NOISE_RAD = 0.04
_MAIN_JOINT_MASK = np.isin(np.arange(len(KEYPOINTS)), MAIN_JOINTS)
# The lifter needs temporal context, so it runs on short excerpts, of which a few frames become examples.
_EXCERPT_TIME_S = np.arange(-6, 7) / 10
_EXAMPLE_FRAMES = np.array([3, 5, 7, 9])
_EXCERPT_INTERVAL_S = 100  # longer than the lifter's receptive field
_IMAGE_UP = np.array([0, -1, 0])


@dataclass(frozen=True)
class LifterExamples:
    """Inputs and ground truth for training a lifter, one row per example."""

    inputs: Array  # (n, features) from `build_style_inputs`
    initial_directions: Array  # (n, DIRECTIONS, 3) from the general lifter, in the virtual camera's frame
    joint_positions: Array  # (n, BONES, 3) ground truth, in the same frame
    normalized_points: Array  # (n, KEYPOINTS, 2) in the real camera, rotated upright

    @property
    def true_directions(self) -> Array:
        """The ground-truth unit directions (n, LINES, 3), in the virtual camera's frame."""
        return normalize_vectors(LINES @ self.joint_positions)

    def select_rows(self, rows: Indices) -> "LifterExamples":
        """Return the examples at the indices `rows`."""
        return LifterExamples(*(array[rows] for array in vars(self).values()))


def concatenate_examples(parts: Sequence[LifterExamples]) -> LifterExamples:
    """Return the rows of all `parts`, in order."""
    return LifterExamples(*(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts))))


def synthesize_examples(rng: np.random.Generator, lifter: Lifter, clip: MotionClip, count: int) -> LifterExamples:
    """Return `count` examples from excerpts of `clip`, with random speed, body shape, viewpoint and keypoint noise."""
    excerpt_count = math.ceil(count / len(_EXAMPLE_FRAMES))
    frame_offsets = _EXCERPT_TIME_S * clip.fps * np.exp(rng.normal(0, 0.15, (excerpt_count, 1)))
    frames = np.rint(rng.integers(len(clip.rotations), size=(excerpt_count, 1)) + frame_offsets).astype(int)
    rotation_noise = rng.normal(0, _ROTATION_NOISE_RAD, (excerpt_count, len(BONES), 3))
    for bone, parent in enumerate(PARENTS[1:], 1):
        rotation_noise[:, bone] += rotation_noise[:, parent]
    rotations = clip.rotations[frames.clip(0, len(clip.rotations) - 1)]
    rotations = (convert_rotvecs_to_matrices(rotation_noise)[:, None] @ rotations).astype("f4")
    clavicle_rotations = invert_rotations(clip.rotations[:, PARENTS[_CLAVICLE]]) @ clip.rotations[:, _CLAVICLE]
    if np.ptp(clavicle_rotations, axis=0).max() < 0.02:  # many files have static clavicles, unlike real performers
        gains = rng.uniform(0, 1.3, excerpt_count).repeat(len(_EXCERPT_TIME_S))
        elevate_clavicles(rotations.reshape(-1, len(BONES), 3, 3), gains)
    positions, points = _project_random_bodies(rng, rotations, clip.skeleton, lifter.marker_offsets)

    body_size = np.sqrt(points[:, 0, MAIN_JOINTS].var(1).sum(1)) * rng.uniform(0.4, 1.2, excerpt_count)
    noise = 0.7 * rng.standard_t(4, (excerpt_count, 1, *points.shape[2:])) + 0.5 * rng.standard_t(4, points.shape)
    points += _KEYPOINT_NOISE * body_size[:, None, None, None] * noise
    has_main_joints_only = rng.random((excerpt_count, 1, 1, 1)) < 0.15  # simulates the part detectors' keypoint set
    points = np.where(_MAIN_JOINT_MASK[:, None] | ~has_main_joints_only, points, np.nan).reshape(-1, len(KEYPOINTS), 2)
    time = (_EXCERPT_INTERVAL_S * np.arange(excerpt_count)[:, None] + _EXCERPT_TIME_S).ravel()
    scores = np.zeros(points.shape[:2])
    lifted = lift_poses(lifter, time, points, np.full((*scores.shape, 3), np.nan), scores, scores, _IMAGE_UP)
    rows = (len(_EXCERPT_TIME_S) * np.arange(excerpt_count)[:, None] + _EXAMPLE_FRAMES).ravel()[:count]
    return _build_examples(lifted, positions.reshape(-1, len(BONES), 3), _IMAGE_UP).select_rows(rows)


def _project_random_bodies(
    rng: np.random.Generator, rotations: Array, skeleton: Skeleton, marker_offsets: Array
) -> tuple[Array, Array]:
    """Project each excerpt of `rotations` (n, frames, BONES, 3, 3) on a rescaled `skeleton`, with a random camera.

    Returns the joint positions (n, frames, BONES, 3) in the camera's axes, and the keypoints on its plane z = 1.
    """
    count, frame_count = rotations.shape[:2]
    bone_offsets = np.array([scale_skeleton(skeleton, sample_body_scales(rng)).offsets for _ in range(50)], "f4")
    positions = accumulate_joint_positions(
        bone_offsets[rng.integers(len(bone_offsets), size=count)].repeat(frame_count, 0),
        np.zeros(3),
        rotations.reshape(-1, len(BONES), 3, 3),
    ).reshape(count, frame_count, -1, 3)
    # Marker offsets vary with clothing and anatomy.
    marker_noise = rng.normal(0, 0.008, (count, 1, len(KEYPOINTS), 3)).astype(marker_offsets.dtype)
    markers = compute_marker_positions(
        rotations, positions, marker_offsets + marker_noise + mirror_keypoints(marker_noise)
    )
    points, camera_rotations = project_with_random_cameras(rng, markers)
    return positions @ invert_rotations(camera_rotations)[:, None], points


def _build_examples(lifted: LiftedPoses, true_positions: Array, up: Array) -> LifterExamples:
    """Pair `lifted` with `true_positions` (frames, BONES, 3). They and `up` are in the camera's axes."""
    initial_directions = lifted.cosines @ lifted.camera_from_virtual
    return LifterExamples(
        build_style_inputs(lifted.poses, initial_directions),
        initial_directions,
        true_positions @ lifted.camera_from_virtual,
        lifted.normalized_points @ compute_upright_rotation(up)[:2, :2],
    )


def extract_view_examples(
    lifter: Lifter, clip: MotionClip, start_s: float, camera: Camera, track: Track
) -> Iterator[LifterExamples]:
    """Yield the examples from one camera's `track` of a multi-view `clip`: none if the body is never fully visible."""
    step = max(1, round(clip.fps / 30))
    fps = clip.fps / step
    positions = clip.joint_positions[::step]
    time = start_s + np.arange(len(positions)) / fps
    keypoints = resample_track(track, time, fps)
    smoothed = smooth_keypoints(repair_left_right_flips(keypoints, fps, estimate_body_size(keypoints, fps)), fps)
    visible = find_visible_keypoints(smoothed.tracked, smoothed.confidence, fps)
    if (rows := np.flatnonzero(visible[:, MAIN_JOINTS].all(1))).size:
        selected = smoothed.select_frames(rows)
        up = camera.rotation[:, 2]
        points = np.where(visible[rows, :, None], undistort_pixels(camera, selected.pixels), np.nan)
        detections = selected.world, selected.scores, selected.confidence
        lifted = lift_poses(lifter, time[rows], points, *detections, up, selected.appearance_cues)
        yield _build_examples(lifted, positions[rows] @ camera.rotation.T, up)
