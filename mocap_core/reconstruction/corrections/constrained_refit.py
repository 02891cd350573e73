"""Refits a body so that parts of it follow target paths, while the rest keeps its position in the image.

The data terms are relative to the current fit, which already agrees with the video. The lifter is not run: its depth
estimate is what the user is overriding.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ...body_fit.gauss_newton import FitTerm, minimize_cost
from ...body_fit.normal_equations import NormalEquations
from ...body_fit.objective import FitObjective
from ...body_fit.terms import REFERENCE_FPS
from ...keypoints import HEAD, KEYPOINTS, get_keypoint_indices
from ...numerics.arrays import Array, Mask, compute_norms, normalize_vectors, transform_vectors
from ...numerics.time_series import apply_smoothstep
from ...skeleton.joint_angles import ANGLE_STD
from ...skeleton.kinematics import POINTS, SOLES, BodyState, PosedBody
from ...take.body_parts import END_EFFECTORS, SIDES, compute_part_positions
from ...take.camera_mapping import CameraMapping
from ...take.solve_state import StoredKeypoints
from .body_edits import ANKLES, blend_states, solve_arm_ik, solve_leg_ik
from .target_paths import TRUNK_PARTS, TargetPath, compute_parent_positions

# The values below were tuned on synthetic walks and squats.
_ITERATION_COUNT = 4
_SMOOTHNESS = 0.2  # low, since the current fit is already smooth
_KEY_STD_M = 0.001  # of a position that the user specified
_PROPAGATED_STD_M = 0.006
_LOOSE_STD_M = 0.03  # in a direction that the video or the bone lengths determine
_IMAGE_STD_M = (0.005, 0.06)  # perpendicular to the view ray: of a point that stays, and of one that is released
_DEPTH_STD_M = (0.008, 0.4)  # along the view ray
_DETECTION_STD_M = 0.015  # perpendicular to the view ray, of a point that a depth correction moves
_FULL_DEPTH_M = 0.1  # from this displacement in depth on, such points follow their detections alone
_VIDEO_OFFSET_SIGMA_S = 0.08
_MAX_VIDEO_OFFSET_M = 0.08  # a larger one is a detector error
_CONTACT_STD_FACTOR = 0.3  # for a point in stationary contact
_ANGLE_STD_RAD = 0.4 * ANGLE_STD.clip(0.3, 1)
# Over this ratio of its image-plane component to its length, a drag changes from a depth correction to a free one.
_IMAGE_FRACTION_RANGE = (0.25, 0.55)

# Virtual markers at the joints, so that their Jacobians are those of the parts. Those of the head, the hands and the
# feet are offset, in meters along the rest axes, and so measure orientation. The ears surround the Head joint.
_LEFT_OFFSETS = {
    "eye": (0.03, -0.08, 0.09),
    "ear": (0.07, 0, 0),
    "index": (0.09, -0.03, 0),
    "pinky": (0.08, 0.03, 0),
    "heel": (0, 0.05, -0.05),
    "toe": (0, -0.17, -0.06),
}
_MARKER_OFFSETS = np.array(
    [(0, -0.1, 0.05)]
    + [
        np.multiply(_LEFT_OFFSETS.get(name, (0, 0, 0)), (1 if side == "left" else -1, 1, 1))
        for side, name in (keypoint.split("_") for keypoint in KEYPOINTS[1:])
    ]
)
_HANDLE_KEYPOINTS = {"hips": "hip", "chest": "shoulder", "head": "ear", "hand": "wrist", "foot": "ankle"}
_HAND = ("wrist", "index", "pinky")
_FOOT = ("ankle", "heel", "toe", "sole")
_ARM = ("shoulder", "elbow", *_HAND)
# For each type of part, the fraction of its displacement by which other points are expected to move. Points with 0
# move only in depth, and those that are not listed stay where they are.
_FOLLOWERS: dict[str, dict[str, float]] = {
    "hips": dict.fromkeys(("head", "hip", *_ARM), 1) | dict.fromkeys(("knee", *_FOOT), 0.5),
    "seat": dict.fromkeys(("head", *_ARM, *_FOOT), 0) | {"hip": 1, "knee": 0.5},
    "chest": dict.fromkeys(_ARM, 1) | {"head": 1.3},
    "head": dict.fromkeys(_ARM, 0.6) | {"head": 1},
    "elbow": dict.fromkeys(_HAND, 0.5) | {"elbow": 1},
    "hand": dict.fromkeys(_HAND, 1) | {"elbow": 0.5},
    "knee": dict.fromkeys(_FOOT, 0.5) | {"knee": 1},
    "foot": dict.fromkeys(_FOOT, 1) | {"knee": 0.5},
}


class _PartMove(NamedTuple):
    path: TargetPath
    positions: Array  # (frames, 3) the targets, in world meters
    displacements: Array  # (frames, 3) from the current positions to `positions`
    rays: Array  # (frames, 3) unit vectors from the camera to the part
    image_fractions: Array  # (frames,) 0 for a correction of depth, and 1 for a move in the image


@dataclass(frozen=True)
class PartPositionTerm:
    """Constrains a body part to given positions."""

    part: str
    positions: Array  # (frames, 3) world meters
    whitening: Array  # (frames, 3, 3) maps a residual to standard deviations
    weights: Array  # (frames,)

    def __call__(self, equations: NormalEquations, frames: slice) -> None:
        side, _, name = self.part.rpartition("_")
        points = _select_points(_HANDLE_KEYPOINTS.get(name, name), side)
        whitening = self.whitening[frames, None].repeat(len(points), 1)
        differences = compute_part_positions(equations.body.joint_positions, self.part) - self.positions[frames]
        weights = np.outer(self.weights[frames], np.full(len(points), 1 / len(points)))
        residuals = transform_vectors(whitening, differences[:, None])
        equations.add_residuals(points, residuals, whitening, weights, loss_scale=30, loss="pseudo_huber")


@dataclass(frozen=True)
class RayAnchorTerm:
    """Keeps each point on its view ray and, less strictly, at its depth, and keeps the joint angles."""

    points: Array  # (frames, POINTS, 3) world meters
    whitening: Array  # (frames, POINTS, 3, 3)
    angles: Array  # (frames, ANGLES) radians
    weight: float

    def __call__(self, equations: NormalEquations, frames: slice) -> None:
        body = equations.body
        whitening = self.whitening[frames]
        residuals = transform_vectors(whitening, body.outputs[:, POINTS] - self.points[frames])
        weights = np.full(residuals.shape[:2], self.weight)
        equations.add_residuals(POINTS, residuals, whitening, weights, loss_scale=10, loss="pseudo_huber")
        equations.add_angle_residuals(body.state.angles - self.angles[frames], self.weight / _ANGLE_STD_RAD**2)


def refit_to_paths(
    state: BodyState,
    paths: Sequence[TargetPath],
    camera_centers: Array,
    stationary_contact: Array,
    contiguous: Mask,
    fps: float,
    video_offsets: Array | None = None,
) -> BodyState:
    """Return `state` refitted to `paths`. Frames in which all of their weights are 0 are unchanged.

    `camera_centers` (frames, 3) are in world meters, and `stationary_contact` is (frames, POINTS). `video_offsets`
    (frames, keypoints, 3) are from `compute_video_offsets`. A wrong depth also distorts the fit in the image, so the
    points that a depth correction moves are shifted by them.
    """
    weight = REFERENCE_FPS / fps
    body = PosedBody(state, _MARKER_OFFSETS)
    moves = [_plan_move(path, body, camera_centers) for path in paths]
    contact = _compute_point_contact(stationary_contact, paths)
    anchors, anchor_whitening = _build_anchors(body, moves, camera_centers, contact, video_offsets)
    terms: list[FitTerm] = [_build_position_term(move, body, contact, weight) for move in moves]
    objective = FitObjective(
        observations=(),
        angle_occlusion=np.zeros_like(state.angles),
        contiguous=contiguous,
        fps=fps,
        smoothness=_SMOOTHNESS,
        foot_locking=0.0,
        position_constraints=[*terms, RayAnchorTerm(anchors, anchor_whitening, state.angles, weight)],
    )
    initial = _initialize_state(body, paths, anchors)
    refitted, _ = minimize_cost(initial, _MARKER_OFFSETS, objective.build_terms(), np.arange(0), _ITERATION_COUNT)
    return blend_states(state, refitted, compute_blend_weights(paths))


def compute_video_offsets(
    points: Array, keypoints: StoredKeypoints, mapping: CameraMapping, camera_centers: Array, fps: float
) -> Array:
    """Return the smoothed offsets (frames, keypoints, 3) that move the fitted `points` onto the detections' rays.

    `points` (frames, keypoints, 3) and the offsets are in world meters. An undetected keypoint has no offset.
    """
    step_m = 0.01
    rays = normalize_vectors(points - camera_centers[:, None])
    pixels = mapping.project_points(points)
    jacobian = np.stack([mapping.project_points(points + step_m * axis) - pixels for axis in np.eye(3)], -1) / step_m
    system = np.concatenate([jacobian, rays[:, :, None]], axis=2)  # the last row excludes movement in depth
    residuals = np.pad(mapping.to_virtual_pixels(keypoints.pixels) - pixels, ((0, 0), (0, 0), (0, 1)))
    is_valid = keypoints.visible & np.isfinite(system).all((2, 3)) & np.isfinite(residuals).all(2)
    is_valid[is_valid] = np.linalg.det(system[is_valid]) != 0
    offsets = np.zeros_like(points)
    offsets[is_valid] = np.linalg.solve(system[is_valid], residuals[is_valid][..., None])[..., 0]
    offsets *= (keypoints.robust_weights / (1 + (compute_norms(offsets) / _MAX_VIDEO_OFFSET_M) ** 4))[..., None]
    return gaussian_filter1d(offsets, _VIDEO_OFFSET_SIGMA_S * fps, axis=0, mode="nearest")


def compute_blend_weights(paths: Sequence[TargetPath]) -> Array:
    """Return the weight (frames,) of a refit to `paths`, which falls to 0 with the last of their weights."""
    return apply_smoothstep(10.0 * np.max([path.weights for path in paths], axis=0))


def _initialize_state(body: PosedBody, paths: Sequence[TargetPath], anchors: Array) -> BodyState:
    """Move the hips and the limbs in closed form, since large Gauss-Newton steps of a limb are unreliable."""
    state = body.state
    for path in paths:
        if path.part == "hips":
            hips = get_keypoint_indices("hip")
            state = replace(state, hips=state.hips + (anchors - body.outputs[:, POINTS])[:, hips].mean(1))
    parts = {path.part.rpartition("_")[2] for path in paths}
    ankles, knees, wrists, elbows = (
        anchors[:, get_keypoint_indices(name)] for name in ("ankle", "knee", "wrist", "elbow")
    )
    if parts & {"hips", "knee", "foot"}:
        state = solve_leg_ik(state, ankles, body.world_rotations[:, ANKLES], knees if "knee" in parts else None)
    if parts & {"hips", "elbow", "hand"}:
        state = solve_arm_ik(state, wrists, elbows if "elbow" in parts else None)
    return state


def _plan_move(path: TargetPath, body: PosedBody, camera_centers: Array) -> _PartMove:
    """Split the part's displacements into depth and image plane.

    A drag in a side view is never exactly along the view ray. Its small image-plane component is discarded, except for
    a hand or a foot, which may have to touch something.
    """
    current = compute_part_positions(body.joint_positions, path.part)
    displacements = path.displacements
    rays = normalize_vectors(current - camera_centers)
    in_plane = displacements - rays * (displacements * rays).sum(-1, keepdims=True)
    low, high = _IMAGE_FRACTION_RANGE
    ratios = compute_norms(in_plane) / compute_norms(displacements).clip(1e-3)
    fractions = apply_smoothstep((ratios - low) / (high - low))
    if not (path.part in END_EFFECTORS or path.is_seat):
        displacements = displacements - (1 - fractions[:, None]) * in_plane
    return _PartMove(path, current + displacements, displacements, rays, fractions)


def _compute_activity(path: TargetPath) -> Array:
    """Return the weight (frames,) of the path's constraint, which is 1 until its displacement has mostly faded."""
    return apply_smoothstep(4.0 * path.weights)


def _compute_point_contact(stationary_contact: Array, paths: Sequence[TargetPath]) -> Array:
    """Return contact (frames, POINTS) from 0 to 1. It is shared within a foot, and a moved hand or foot has none."""
    contact = stationary_contact.astype(float) ** 2
    for side in SIDES:
        foot = [point for name in _FOOT for point in _select_points(name, side)]
        contact[:, foot] = contact[:, foot].max(1, keepdims=True)
    for path in paths:
        if path.part in END_EFFECTORS:
            contact[:, list(_get_followers(path))] *= 1 - _compute_activity(path)[:, None]
    return contact


def _get_followers(path: TargetPath) -> dict[int, float]:
    """Return the part's entry of `_FOLLOWERS`, by index into `POINTS`."""
    side, _, name = path.part.rpartition("_")
    fractions = _FOLLOWERS["seat" if path.is_seat else name]
    followers = {
        point: fraction for follower, fraction in fractions.items() for point in _select_points(follower, side)
    }
    if name == "knee":  # between a planted foot and fixed hips, a knee could only swivel
        return {point: 0.0 for part in ("head", "hip", "knee", *_ARM) for point in _select_points(part, "")} | followers
    return followers


def _build_anchors(
    body: PosedBody, moves: Sequence[_PartMove], camera_centers: Array, contact: Array, video_offsets: Array | None
) -> tuple[Array, Array]:
    """Return the `points` and the `whitening` of `RayAnchorTerm`."""
    anchors = body.outputs[:, POINTS].copy()
    rays = normalize_vectors(anchors - camera_centers[:, None])
    # From 0 to 1: the point is released in the image plane, it is released in depth, and it follows its detection.
    image_release, depth_release, video_weights = np.zeros((3, *anchors.shape[:2]))
    for path, _, displacements, part_rays, image_fractions in moves:
        followers = _get_followers(path)
        points = list(followers)
        fractions = np.array(list(followers.values()))
        mobility = 1 - contact[:, points]
        # A displacement in depth moves each point along its own ray.
        depths_m = (1 - image_fractions) * (displacements * part_rays).sum(1)
        shifts = displacements[:, None] + depths_m[:, None, None] * (rays[:, points] - part_rays[:, None])
        anchors[:, points] += (fractions * mobility)[..., None] * shifts
        release = _compute_activity(path)[:, None] * mobility
        depth_fractions = np.where((fractions > 0) | path.is_seat, 1, 1 - image_fractions[:, None])
        depth_release[:, points] = np.maximum(depth_release[:, points], release * depth_fractions)
        release = release * image_fractions[:, None] * (fractions > 0)
        image_release[:, points] = np.maximum(image_release[:, points], release)
        if path.part in TRUNK_PARTS:
            points += get_keypoint_indices("hip", "knee")
        amounts = apply_smoothstep(abs(depths_m) / _FULL_DEPTH_M)[:, None] * (1 - contact[:, points])
        video_weights[:, points] = np.maximum(video_weights[:, points], amounts)
    image_std, depth_std = (
        _CONTACT_STD_FACTOR**contact * fixed * (released / fixed) ** amounts
        for (fixed, released), amounts in ((_IMAGE_STD_M, image_release), (_DEPTH_STD_M, depth_release))
    )
    if video_offsets is not None:
        anchors[:, : len(KEYPOINTS)] += video_weights[:, : len(KEYPOINTS), None] * video_offsets
    return anchors, _build_whitening(rays, depth_std, np.maximum(image_std, video_weights * _DETECTION_STD_M))


def _build_position_term(move: _PartMove, body: PosedBody, contact: Array, weight: float) -> PartPositionTerm:
    """A depth correction leaves the part's image position to the video. No drag changes its distance from its pivot."""
    path = move.path
    std = _PROPAGATED_STD_M * (_KEY_STD_M / _PROPAGATED_STD_M) ** path.key_weights
    whitening = np.eye(3) / std[:, None, None]
    if not (path.part in END_EFFECTORS or path.is_seat):
        loose_std = np.full_like(std, _LOOSE_STD_M)
        pivots = compute_parent_positions(body.joint_positions, path.part)
        side, _, name = path.part.rpartition("_")
        if name == "knee":  # over a planted foot it pivots about the ankle, and the hips yield
            ankle = _select_points("ankle", side)
            pivots = pivots + contact[:, ankle] * (body.outputs[:, ankle[0]] - pivots)
        free = _build_whitening(normalize_vectors(move.positions - pivots), std if name == "hips" else loose_std, std)
        in_depth = _build_whitening(move.rays, std, loose_std)
        whitening = in_depth + move.image_fractions[:, None, None] * (free - in_depth)
    return PartPositionTerm(path.part, move.positions, whitening, weight * _compute_activity(path))


def _select_points(name: str, side: str) -> list[int]:
    """Return the indices into `POINTS` of a keypoint name, "head" or "sole", on `side` or, if it is empty, on both."""
    if name == "head":
        return HEAD
    indices = list(range(SOLES.start, SOLES.stop)) if name == "sole" else get_keypoint_indices(name)
    return indices[SIDES.index(side) :: 2] if side else indices


def _build_whitening(axes: Array, axial_std: Array, lateral_std: Array) -> Array:
    """Return matrices (..., 3, 3) for standard deviations (...,) along the unit `axes` (..., 3) and across them."""
    projectors = axes[..., :, None] * axes[..., None, :]
    return projectors / axial_std[..., None, None] + (np.eye(3) - projectors) / lateral_std[..., None, None]
