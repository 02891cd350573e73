"""Sequences for training the lifter: rendered shots with their detections, and projections of further motion."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from mocap_core.body_fit.visibility import find_visible_keypoints
from mocap_core.geometry.rotations import compute_shortest_arcs
from mocap_core.keypoints import HEAD, KEYPOINTS, LEGS, MAIN_JOINTS, OPPOSITE, TORSO, get_keypoint_indices
from mocap_core.lifting.features import (
    convert_to_homogeneous,
    impute_missing_keypoints,
    mirror_keypoints,
    normalize_poses,
)
from mocap_core.lifting.temporal_network import DetectionSequence, NetworkInputs, build_network_inputs
from mocap_core.numerics.arrays import Array, compute_norms
from mocap_core.skeleton.appearance_cues import CUE_COUNT, rotate_cues
from mocap_core.skeleton.direction_cosines import compute_direction_cosines
from mocap_core.skeleton.humanoid import Skeleton
from mocap_core.skeleton.marker_set import compute_marker_positions
from mocap_core.training.viewpoints import compute_look_at_rotation

from .corpus import RATE_HZ
from .shots import Shots, compute_true_markers, compute_view_rotations, select_shots
from .training_motion import FRAME_STEP, PerformanceSampler, sample_camera_center

_PROJECTED_FRAME_COUNT = 32
_SEQUENCE_INTERVAL_S = 100  # between the sequences of a batch, so that no frame's neighbor is in another one
_HANDS_AND_FEET = get_keypoint_indices("index", "pinky", "heel", "toe")
# The keypoints that other detectors lack, or that a close framing excludes, and the probability of each case.
_MISSING_SETS: tuple[list[int], ...] = (
    [],
    HEAD + _HANDS_AND_FEET,
    _HANDS_AND_FEET,
    HEAD,
    LEGS,
    LEGS + get_keypoint_indices("hip"),
)
_MISSING_SET_PROBABILITIES = (0.82, 0.06, 0.03, 0.03, 0.03, 0.03)
_KEYPOINT_MASKS = np.array([~np.isin(np.arange(len(KEYPOINTS)), missing) for missing in _MISSING_SETS])


@dataclass(frozen=True)
class TrainingBatch:
    """The frames of several sequences, concatenated. The targets are in the frame of each virtual camera."""

    sequence: DetectionSequence
    inputs: NetworkInputs
    cosines: Array  # (frames, DIRECTIONS, 3)
    up: Array  # (frames, 3)
    offsets: Array  # (frames, keypoints, 2) from the detected to the true keypoints, in body sizes
    contacts: Array  # (frames, CONTACT_COUNT)


def observe_rendered_shots(shots: Shots, marker_offsets: Array) -> Shots:
    """Return the detections and the truth of the sequences `shots`, in a level camera that follows the torso.

    A frame without a detection takes the values of the nearest one with a detection. Left-right flips of the whole body
    are repaired, as they are in a capture. Shots in which the body is mostly undetected are dropped.
    """
    markers = compute_true_markers(shots, marker_offsets) - shots["camera_center"][:, :, None]
    to_camera = compute_look_at_rotation(np.zeros(3), markers[:, :, TORSO].mean((1, 2))[:, None], 0.0).swapaxes(-1, -2)
    to_camera = to_camera.repeat(markers.shape[1], 1)
    rays = convert_to_homogeneous(shots["points"] / shots["crop_focals"][..., None, None]) @ shots["crop_rotations"]
    points, true_points = _project(rays @ to_camera), _project(markers @ to_camera)
    errors = [
        compute_norms(points[:, :, order] - true_points)[..., MAIN_JOINTS].mean(2) for order in (slice(None), OPPOSITE)
    ]
    is_flipped = errors[1] < 0.7 * errors[0]
    points[is_flipped] = points[is_flipped][:, OPPOSITE]
    # From each crop's virtual camera to that of the level camera, which differ by a roll.
    view_to_camera = compute_view_rotations(shots) @ to_camera
    rolls = view_to_camera @ compute_shortest_arcs(np.array([0.0, 0.0, 1.0]), view_to_camera[:, :, 2])
    cues = shots.get("cues", np.full((*points.shape[:2], CUE_COUNT), np.nan, "f4"))
    fps = RATE_HZ / FRAME_STEP
    detections: Shots = {
        "points": points,
        "is_known": np.array([find_visible_keypoints(values > 0, values, fps) for values in shots["confidence"]]),
        "world": np.where(is_flipped[..., None, None], np.nan, shots["world"] @ rolls),
        "cues": rotate_cues(cues.reshape(-1, CUE_COUNT), rolls.reshape(-1, 3, 3)).reshape(cues.shape),
        "scores": shots["scores"],
        "confidence": shots["confidence"],
    }
    is_present = shots["presence"] > 0.5
    frames = np.arange(points.shape[1])
    sources = (abs(frames[:, None] - frames) + len(frames) * ~is_present[:, None]).argmin(2)
    observed = {name: array[np.arange(len(sources))[:, None], sources] for name, array in detections.items()} | {
        "true_points": true_points,
        "to_camera": to_camera,
        "cosines": compute_direction_cosines(shots["rotations"], shots["joint_positions"]),
        "contacts": shots["contacts"],
    }
    is_liftable = (observed["is_known"][..., MAIN_JOINTS].sum(2) >= 3).all(1)
    return select_shots(observed, is_liftable & (is_present.mean(1) > 0.8))


def compute_second_moments(rendered: Shots) -> Array:
    """Return the second moments of the normalized true 2D poses in `rendered`, for `impute_missing_keypoints`."""
    poses = normalize_poses(rendered["true_points"].reshape(-1, 1, len(KEYPOINTS), 2)).points
    flattened = poses.reshape(len(poses), -1).astype(float)
    return flattened.T @ flattened / len(flattened)


def sample_motion(
    rng: np.random.Generator, sampler: PerformanceSampler, skeleton: Skeleton, marker_offsets: Array
) -> Shots:
    """Return the ground truth (frames, ...) of one random performance, in the world."""
    performance = sampler.sample_performance(rng, skeleton, FRAME_STEP * _PROJECTED_FRAME_COUNT)
    rotations, positions = performance.rotations[::FRAME_STEP], performance.joint_positions[::FRAME_STEP]
    noise = rng.normal(0, 0.006, marker_offsets.shape)  # clothing and anatomy vary
    offsets = marker_offsets + noise + mirror_keypoints(noise)
    return {
        "markers": compute_marker_positions(rotations, positions, offsets).astype("f4"),
        "cosines": compute_direction_cosines(rotations, positions).astype("f2"),
        "contacts": performance.detect_contacts()[::FRAME_STEP].astype("f2"),
    }


def observe_projected_motion(rng: np.random.Generator, motion: Shots, rendered: Shots) -> Shots:
    """Project stacked `motion` with random cameras, and replay the errors and scores of random `rendered` shots."""
    count, frame_count = motion["markers"].shape[:2]
    torso = motion["markers"][:, :, TORSO].mean(2)
    centers = np.array([sample_camera_center(rng, path) for path in torso], "f4")
    to_camera = _sample_camera_rotations(rng, torso - centers[:, None]).swapaxes(-1, -2)
    true_points = _project((motion["markers"] - centers[:, None, None]) @ to_camera)
    donor_length = rendered["points"].shape[1]
    donor_frames = np.pad(np.arange(donor_length), frame_count, "reflect")[rng.integers(donor_length) :][:frame_count]
    rows = rng.integers(len(rendered["points"]), size=(count, 1)), donor_frames
    donor_points = rendered["true_points"][rows]
    errors = (rendered["points"][rows] - donor_points) / _compute_sizes(donor_points)
    signs = rng.choice([-1, 1], (count, 1, 1, 2))
    errors = signs * np.tanh(2.5 * errors) / 2.5 * rng.uniform(0.25, 1, (count, 1, 1, 1))
    is_known = rendered["is_known"][rows]
    is_known &= _KEYPOINT_MASKS[rng.choice(len(_KEYPOINT_MASKS), count, p=_MISSING_SET_PROBABILITIES), None]
    is_known[is_known[..., MAIN_JOINTS].sum(2) < 2] = True
    has_constant_scores = rng.random((count, 1, 1)) < 0.1
    scores = np.where(has_constant_scores, rng.uniform(0.6, 1, (count, 1, 1)), rendered["scores"][rows])
    return motion | {
        "points": (true_points + errors * _compute_sizes(true_points)).astype("f4"),
        "true_points": true_points,
        "to_camera": to_camera,
        "is_known": is_known,
        "scores": scores,
        "confidence": is_known,
        "world": np.full((count, frame_count, len(KEYPOINTS), 3), np.nan, "f4"),
        "cues": np.full((count, frame_count, CUE_COUNT), np.nan, "f4"),
    }


def build_batch(observed: Shots, second_moments: Array) -> TrainingBatch:
    """Concatenate the sequences of `observe_rendered_shots` or of `observe_projected_motion`."""
    count, frame_count = observed["points"].shape[:2]
    frames = {name: array.reshape(-1, *array.shape[2:]) for name, array in observed.items()}
    time = _SEQUENCE_INTERVAL_S * np.arange(count)[:, None] + np.arange(frame_count) * FRAME_STEP / RATE_HZ
    points = impute_missing_keypoints(frames["points"], frames["is_known"], second_moments)
    sequence = DetectionSequence(
        time.ravel(), points, *(frames[name] for name in ("is_known", "world", "scores", "confidence", "cues"))
    )
    inputs = build_network_inputs(sequence)
    to_view = (frames["to_camera"] @ inputs.camera_from_view).astype("f4")
    offsets = (frames["true_points"] - points) @ inputs.camera_from_view[:, :2, :2] / inputs.size[:, None, None]
    return TrainingBatch(
        sequence, inputs, frames["cosines"].astype("f4") @ to_view, to_view[:, 2], offsets, frames["contacts"]
    )


def _project(points: Array) -> Array:
    return points[..., :2] / np.maximum(points[..., 2:], 0.2 * compute_norms(points)[..., None])


def _compute_sizes(points: Array) -> Array:
    return np.sqrt(points[..., MAIN_JOINTS, :].var(-2).sum(-1))[..., None, None].clip(1e-6)


def _sample_camera_rotations(rng: np.random.Generator, directions: Array) -> Array:
    """Return camera-from-world rotations (n, frames, 3, 3) that have the body's `directions` (n, frames, 3) in view."""
    count = len(directions)
    mean = directions.mean(1, keepdims=True)
    following = (rng.random((count, 1, 1)) < 0.25) * rng.uniform(0.3, 1.1, (count, 1, 1))
    targets = mean + following * gaussian_filter1d(directions - mean, 4, axis=1, mode="nearest")
    targets += 0.07 * compute_norms(mean)[..., None] * rng.normal(size=(count, 1, 3))
    roll = rng.normal(size=(count, 1)) * rng.choice([0.04, 0.3, 3], (count, 1), p=[0.9, 0.07, 0.03])
    return compute_look_at_rotation(np.zeros(3), targets, roll).astype("f4")
