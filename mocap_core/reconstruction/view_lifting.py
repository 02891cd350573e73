"""Lifts each view's keypoints to an observation for the body fit, and fuses the views' directions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..body_fit.terms import REFERENCE_FPS, ViewObservation
from ..body_fit.visibility import compute_direction_visibility
from ..geometry.camera import Camera
from ..geometry.distortion import undistort_pixels
from ..keypoints import HEAD, MAIN_JOINTS
from ..lifting.lifter import Lifter, lift_poses
from ..numerics.arrays import Array, Mask, compute_norms, normalize_vectors, transform_vectors
from ..skeleton.detector_profile import NoiseModel
from ..skeleton.direction_cosines import DIRECTIONS, LINES
from ..skeleton.marker_set import ANCHOR_BONES
from ..take.solve_state import StoredKeypoints

_MIN_JOINT_COUNT = 2
_MIN_DIRECTION_WEIGHT = 1e-3  # nonzero, so that the lifter still initializes an occluded limb


def find_liftable_frames(visible: Mask) -> Mask:
    """Return (frames,) whether enough main joints are `visible` (frames, keypoints) to lift the pose."""
    return visible[:, MAIN_JOINTS].sum(1) >= _MIN_JOINT_COUNT


def lift_view(
    lifter: Lifter,
    camera: Camera,
    keypoints: StoredKeypoints,
    time: Array,
    fps: float,
    noise_model: NoiseModel,
    *,
    monocular_up: Array | None,
) -> tuple[ViewObservation, Array]:
    """Return the view's observation, and the unit up vector that the poses imply, both in the camera's world.

    `keypoints` are in the pixels of `camera`. `monocular_up` is the approximate up vector in the frame of a single
    camera, and None for calibrated cameras. The detector's bias is removed from the points only with several views,
    whose consistency that improves. In a single view the directions already include the correction, and applying it
    twice increases the error on real footage.
    """
    visible = keypoints.visible
    rows = find_liftable_frames(visible)
    up = camera.rotation[:, 2] if monocular_up is None else monocular_up
    points = np.where(visible[rows, :, None], undistort_pixels(camera, keypoints.pixels[rows]), np.nan)
    cues = None if keypoints.appearance_cues is None else keypoints.appearance_cues[rows]
    lifted = lift_poses(
        lifter, time[rows], points, keypoints.world[rows], keypoints.scores[rows], keypoints.confidence[rows], up, cues
    )
    view_directions = lifted.view_directions @ camera.rotation
    projector = (view_directions[:, :, None] * view_directions[:, None, :])[:, None]
    whitening = (np.eye(3) - projector) / lifted.cosine_std[..., :1, None]
    whitening += projector / lifted.cosine_std[..., 1:, None]
    point_weights = visible[rows] * keypoints.robust_weights[rows]  # `point_std` accounts for the detector's scores
    direction_weights = compute_direction_visibility(visible, fps)[rows].clip(_MIN_DIRECTION_WEIGHT)
    points = lifted.normalized_points
    lifter_weight = 1.0
    if monocular_up is None:
        points = points + lifted.point_offsets
        lifter_weight = noise_model.multiview_lifter_weight
        if not keypoints.confidence[:, HEAD].any():
            lifter_weight *= noise_model.headless_lifter_factor

    def scatter_rows(values: Array, fill_value: float = 0) -> Array:
        result = np.full((len(rows), *values.shape[1:]), fill_value, float)
        result[rows] = values
        return result

    observation = ViewObservation(
        camera=camera,
        normalized_points=scatter_rows(points),
        point_std=scatter_rows(lifted.point_std, 1),
        point_weights=scatter_rows(point_weights) * REFERENCE_FPS / fps,
        view_directions=scatter_rows(view_directions),
        cosines=scatter_rows(lifted.cosines @ camera.rotation),
        whitening=scatter_rows(whitening),
        cosine_weights=scatter_rows(direction_weights) * REFERENCE_FPS / fps * lifter_weight,
        contact_probabilities=None if lifted.contacts is None else scatter_rows(lifted.contacts, 0.5),
    )
    return observation, normalize_vectors(lifted.up.sum(0)) @ camera.rotation


def rotate_observation(observation: ViewObservation, rotation: Array) -> ViewObservation:
    """Express `observation` in a new world, given the new-from-old `rotation` (3, 3)."""
    return replace(
        observation,
        camera=observation.camera.apply_world_transform(rotation, np.zeros(3)),
        view_directions=observation.view_directions @ rotation.T,
        cosines=observation.cosines @ rotation.T,
        whitening=observation.whitening @ rotation.T,
    )


def apply_virtual_rotations(observation: ViewObservation, rotations: Array | None) -> ViewObservation:
    """Convert a static camera's observation to that of a camera with `rotations` (frames, 3, 3) in its own frame."""
    if rotations is None:
        return observation
    world_rotations = observation.camera.rotation.T @ rotations @ observation.camera.rotation
    return replace(
        observation,
        virtual_rotations=rotations,
        view_directions=(observation.view_directions[:, None] @ world_rotations)[:, 0],
        cosines=observation.cosines @ world_rotations,
        whitening=observation.whitening @ world_rotations[:, None],
    )


def fuse_direction_cosines(observations: Sequence[ViewObservation], points: Array, covariance: Array) -> Array:
    """Return the precision-weighted mean (frames, DIRECTIONS, 3) of the lifted and the triangulated directions.

    `points` (frames, keypoints, 3) are in world meters, with `covariance` (frames, keypoints, 3, 3). Where they are
    NaN, as for a joint in one view only, the lifted directions alone are used.
    """
    precision = np.zeros((len(points), len(DIRECTIONS), 3, 3))
    information = np.zeros((len(points), len(DIRECTIONS), 3))
    for observation in observations:
        whitening = observation.whitening
        view_precision = observation.cosine_weights[..., None, None] * whitening.swapaxes(-1, -2) @ whitening
        precision += view_precision
        information += transform_vectors(view_precision, observation.cosines)
    for line, joint_weights in enumerate(LINES[:, ANCHOR_BONES[MAIN_JOINTS]]):
        endpoints = np.array(MAIN_JOINTS)[joint_weights != 0]
        coefficients = joint_weights[joint_weights != 0]
        vectors = coefficients @ points[:, endpoints]
        rows = np.isfinite(vectors).all(1)
        line_covariance = np.tensordot(covariance[rows][:, endpoints], coefficients**2, (1, 0)) + 1e-6 * np.eye(3)
        line_precision = np.linalg.inv(line_covariance) * compute_norms(vectors[rows])[:, None, None] ** 2
        precision[rows, line] += line_precision
        information[rows, line] += transform_vectors(line_precision, normalize_vectors(vectors[rows]))
    return normalize_vectors(np.linalg.solve(precision + 1e-9 * np.eye(3), information[..., None])[..., 0])
