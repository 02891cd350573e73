"""The terms of the body fit: reprojection, lifted directions, joint limits, smoothness, contacts and global prior.

Every `weight` is inversely proportional to the frame rate, so that the cost of one second is independent of it.
`objective.py` lists the terms that a fit uses.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ..geometry.camera import Camera
from ..keypoints import KEYPOINTS, TORSO, get_keypoint_indices
from ..numerics.arrays import Array, Mask
from ..numerics.robust_loss import RobustLoss
from ..skeleton.clavicles import compute_clavicle_angles
from ..skeleton.direction_cosines import get_direction_indices
from ..skeleton.humanoid import BONES
from ..skeleton.joint_angles import ANGLE_STD, MAX_ANGLES, MIN_ANGLES, NEUTRAL_ANGLES, get_angle_indices
from ..skeleton.kinematics import (
    COSINES,
    FLOOR,
    GLOBAL_PARAMETER_COUNT,
    HEIGHT_JACOBIAN,
    LOG_FOCAL,
    POINTS,
    SHAPE,
    SOLES,
)
from .contacts import CLEARANCE_M, CONTACT_POINTS
from .normal_equations import NormalEquations

REFERENCE_FPS = 30  # the frame rate at which the weights are 1

# The values below were tuned on renders of subjects that are not in the lifter's training set.
# Above 1, since a keypoint's standard deviation includes error shared with its neighbors, which does not bend a limb.
_REPROJECTION_WEIGHT = 2.5
_NEUTRAL_POSE_WEIGHT = 0.3
_CONSTRAINT_STD_RAD = np.radians(3)  # of an angle beyond its limit, and of an occluded angle from its neutral value
_SLIDING_STD_M_S = 0.02
_FLOOR_STD_M = 0.012
PENETRATION_STD_M = 0.003
_BARRIER_RANGE_STD = 12

# Accelerations whose cost is about that of one standard deviation of a keypoint.
_POINT_ACCELERATION_M_S2 = np.full(POINTS.stop, 8.0)
_POINT_ACCELERATION_M_S2[get_keypoint_indices("shoulder", "hip")] /= 2
_POINT_ACCELERATION_M_S2[get_keypoint_indices("eye", "index", "pinky", "heel", "toe")] *= 3
_POINT_ACCELERATION_M_S2[SOLES] *= 3
_ANGLE_ACCELERATION_RAD_S2 = np.where(np.radians(36) > ANGLE_STD, 11.0, 28.0)  # joints with a small range are slower
_ANGLE_ACCELERATION_RAD_S2[get_angle_indices("hand_twist")] = 11
# The points' term smooths a limb's swing. In its angles, a smooth path can have large accelerations.
_SWING_ANGLES = get_angle_indices("arm_lower", "arm_forward", "elbow", "thigh_raise", "thigh_out", "knee")
_ANGLE_ACCELERATION_RAD_S2[_SWING_ANGLES] = 90
_ANGLE_ACCELERATION_RAD_S2[get_angle_indices("arm_twist", "thigh_twist")] = 50
_SUSTAINED_ACCELERATION_SIGMA_S = 0.06  # this filter removes most of the acceleration that is jitter

# Prior standard deviation of each global parameter, for a single frame.
_GLOBAL_STD = np.ones(GLOBAL_PARAMETER_COUNT)
_GLOBAL_STD[SHAPE] = 0.18, 0.5, 0.28, 0.18, 0.18, 0.18, 0.14, 0.14
_GLOBAL_STD[FLOOR] = 0.05, 0.05, 10
_GLOBAL_STD[LOG_FOCAL] = 0.45
# Offsets the fit's bias toward short focal lengths, which shrink every depth error. In log units.
_LOG_FOCAL_OFFSET = 0.2

_FOCAL_PARAMETERS = slice(LOG_FOCAL, LOG_FOCAL + 1)


@dataclass(frozen=True)
class ViewObservation:
    """One view's measurements in the fitted frames, and the term that fits them. Occluded entries have zero weight."""

    camera: Camera
    normalized_points: Array  # (frames, keypoints, 2) on the camera's plane z = 1
    point_std: Array  # (frames, keypoints) standard deviation of `normalized_points`
    point_weights: Array  # (frames, keypoints)
    view_directions: Array  # (frames, 3) from the camera toward the body, in the world
    cosines: Array  # (frames, DIRECTIONS, 3) the lifter's estimate, in the world
    whitening: Array  # (frames, DIRECTIONS, 3, 3) maps a direction's residual to standard deviations
    cosine_weights: Array  # (frames, DIRECTIONS)
    camera_translations: Array | None = None  # (frames, 3) displacement from `camera.center`, in world meters
    virtual_rotations: Array | None = None  # (frames, 3, 3) from the frame of `camera` to each frame's camera
    # (frames, 6) that the left and right heel, ball and hand rest on the floor; 0.5 where it is unknown.
    contact_probabilities: Array | None = None

    def get_camera_rotations(self, frames: slice = slice(None)) -> Array:
        """Return the camera-from-world rotations (frames, 1, 3, 3), or (3, 3) for a camera that does not rotate."""
        if self.virtual_rotations is None:
            return self.camera.rotation
        return (self.virtual_rotations[frames] @ self.camera.rotation)[:, None]

    def get_camera_centers(self, frames: slice = slice(None)) -> Array:
        """Return the world positions (frames, 1, 3) in meters, or (3,) for a camera that does not translate."""
        if self.camera_translations is None:
            return self.camera.center
        return self.camera.center + self.camera_translations[frames, None]

    def transform_to_camera(self, points: Array, frames: slice = slice(None)) -> Array:
        """Transform world `points` (frames, n, 3) to each frame's camera coordinates."""
        rotations = self.camera.rotation if self.virtual_rotations is None else self.get_camera_rotations(frames)[:, 0]
        return (points - self.get_camera_centers(frames)) @ rotations.swapaxes(-1, -2)

    def __call__(self, equations: NormalEquations, frames: slice) -> None:
        self.add_reprojection_residuals(equations, frames)
        self._add_direction_residuals(equations, frames)

    def add_reprojection_residuals(
        self, equations: NormalEquations, frames: slice, loss_scale: float = 1.2, loss: RobustLoss = "cauchy"
    ) -> None:
        """Add the keypoints' reprojection residuals. `loss_scale` is in units of `point_std`."""
        body = equations.body
        keypoints = slice(0, len(KEYPOINTS))
        camera_points = self.transform_to_camera(body.outputs[:, keypoints], frames)
        depth = camera_points[..., 2:].clip(0.05)
        projected = camera_points[..., :2] / depth
        focal_scale = np.exp(body.state.global_parameters[LOG_FOCAL])
        std = self.point_std[frames, :, None]
        rotation = self.get_camera_rotations(frames)
        normals = rotation[..., :2, :] - projected[..., None] * rotation[..., 2:, :]
        equations.add_residuals(
            keypoints,
            residuals=(focal_scale * projected - self.normalized_points[frames]) / std,
            jacobian=normals * (focal_scale / depth / std)[..., None],
            weights=_REPROJECTION_WEIGHT * self.point_weights[frames],
            loss_scale=loss_scale,
            loss=loss,
            global_jacobian=(_FOCAL_PARAMETERS, (focal_scale * projected / std)[..., None]),
        )

    def _add_direction_residuals(self, equations: NormalEquations, frames: slice) -> None:
        body = equations.body
        optical_axis = self.get_camera_rotations(frames)[..., 2, :]
        focal_scale = np.exp(body.state.global_parameters[LOG_FOCAL])
        whitening = self.whitening[frames]
        cosines = self.cosines[frames]
        # The lifter's directions are relative to the view direction, which a longer focal length rotates toward the
        # optical axis. `correction` is the first-order effect of that rotation.
        direction = self.view_directions[frames, None]
        rotvec = np.cross(direction, optical_axis) * (direction * optical_axis).sum(-1, keepdims=True)
        correction = np.cross(rotvec, cosines)
        differences = body.outputs[:, COSINES] - cosines - (1 - 1 / focal_scale) * correction
        equations.add_residuals(
            COSINES,
            residuals=(whitening @ differences[..., None])[..., 0],
            jacobian=whitening,
            weights=self.cosine_weights[frames],
            loss_scale=2,
            global_jacobian=(_FOCAL_PARAMETERS, whitening @ (-correction / focal_scale)[..., None]),
        )


@dataclass(frozen=True)
class JointAnglePrior:
    """Penalizes angles beyond their limits, and regularizes them toward the neutral pose, strongly if occluded."""

    angle_occlusion: Array  # (frames, ANGLES) from 0 to 1
    weight: float

    def __call__(self, equations: NormalEquations, frames: slice) -> None:
        body = equations.body
        occlusion = self.angle_occlusion[frames]
        angles = body.state.angles
        violations = angles - angles.clip(MIN_ANGLES, MAX_ANGLES)
        equations.add_angle_residuals(violations, self.weight * (violations != 0) / _CONSTRAINT_STD_RAD**2)

        neutral = np.tile(NEUTRAL_ANGLES, (len(angles), 1))
        upper_arms = body.outputs[:, COSINES][:, get_direction_indices("left_upper_arm", "right_upper_arm")]
        thorax_arms = upper_arms @ body.world_rotations[:, BONES.index("UpperChest")] * [(1, 1, 1), (-1, 1, 1)]
        neutral[:, get_angle_indices("collar_lift", "collar_forward")] = np.hstack(compute_clavicle_angles(thorax_arms))
        precisions = _NEUTRAL_POSE_WEIGHT / ANGLE_STD**2 + occlusion / _CONSTRAINT_STD_RAD**2
        equations.add_angle_residuals(angles - neutral, self.weight * precisions)

        # If both legs are occluded, the pelvis is constrained to be upright.
        pelvis_up = [COSINES.start + index for index in get_direction_indices("pelvis_up")]
        weights = self.weight * occlusion[:, get_angle_indices("knee")].min(1, keepdims=True)
        residuals = (body.outputs[:, pelvis_up] - (0, 0, 1)) / 0.02
        equations.add_residuals(pelvis_up, residuals, np.eye(3) / 0.02, weights, loss_scale=10, loss="pseudo_huber")


@dataclass(frozen=True)
class SmoothnessTerm:
    """Penalizes accelerations. The loss is linear for large ones, which preserves fast movements."""

    contiguous: Mask  # (frames - 1,) False across a gap
    fps: float
    smoothness: float  # divides the standard deviation of the accelerations
    weight: float
    point_weights: Array | None = None  # (frames - 2, POINTS) from `compute_smoothness_weights`

    def __call__(self, equations: NormalEquations, frames: slice) -> None:
        contiguous = self.contiguous[frames.start : frames.stop - 1, None]
        weights = self.weight * (contiguous[1:] & contiguous[:-1])
        scale_s2 = 1 / self.fps**2 / self.smoothness
        point_weights = weights
        if self.point_weights is not None:
            point_weights = weights * self.point_weights[frames.start : frames.start + len(weights)]
        equations.add_point_differences((1, -2, 1), _POINT_ACCELERATION_M_S2 * scale_s2, point_weights, loss_scale=0.5)
        equations.add_angle_differences((1, -2, 1), _ANGLE_ACCELERATION_RAD_S2 * scale_s2, weights, loss_scale=1.5)


def compute_smoothness_weights(points: Array, contiguous: Mask, fps: float) -> Array:
    """Return weights (frames - 2, POINTS) that fall from 1 where an earlier fit's `points` accelerate for some frames.

    Such an acceleration is motion and not jitter, and penalizing it would lower the peak speed. It is measured relative
    to the torso, whose monocular depth is noisy.
    """
    acceleration = np.diff(points - points[:, TORSO].mean(1, keepdims=True), 2, axis=0) * fps**2
    acceleration *= (contiguous[1:] & contiguous[:-1])[:, None, None]
    sustained = gaussian_filter1d(acceleration, _SUSTAINED_ACCELERATION_SIGMA_S * fps, axis=0)
    return 1 / np.sqrt(1 + (sustained**2).sum(-1) / _POINT_ACCELERATION_M_S2**2)


@dataclass(frozen=True)
class ContactTerm:
    """Penalizes the velocity of points in stationary contact, and the height of points in ground contact."""

    stationary_contact: Array  # (frames, POINTS) from 0 to 1
    ground_contact: Array  # (frames, POINTS) from 0 to 1: the point supports the body, possibly on the floor
    contiguous: Mask  # (frames - 1,) False across a gap
    fps: float
    foot_locking: float  # multiplies the weight of the velocity residuals
    weight: float
    # Requires fixed floor parameters: otherwise one outlier frame would lower the floor for all frames.
    penalize_penetration: bool = False

    def __call__(self, equations: NormalEquations, frames: slice) -> None:
        body = equations.body
        stationary = self.stationary_contact[frames]
        contiguous = self.contiguous[frames.start : frames.stop - 1, None]
        lock_weights = np.minimum(stationary[1:], stationary[:-1]) ** 2 * contiguous
        step_std_m = np.array(_SLIDING_STD_M_S / self.fps)
        equations.add_point_differences(
            (-1, 1), step_std_m, self.weight * self.foot_locking * lock_weights, loss_scale=2
        )

        points = body.outputs[:, CONTACT_POINTS]
        floor = body.state.global_parameters[FLOOR]
        homogeneous_xy = np.concatenate([points[..., :2], np.ones_like(points[..., :1])], -1)
        residuals = (points[..., 2] - homogeneous_xy @ floor - CLEARANCE_M)[..., None] / _FLOOR_STD_M
        jacobian = np.array([[-floor[0], -floor[1], 1]]) / _FLOOR_STD_M
        floor_jacobian = -homogeneous_xy[:, :, None] / _FLOOR_STD_M
        # The Cauchy loss leaves a foot on a box, or a raised heel, above the floor.
        weights = self.weight * self.ground_contact[frames, CONTACT_POINTS]
        equations.add_residuals(
            CONTACT_POINTS, residuals, jacobian, weights, loss_scale=1.5, global_jacobian=(FLOOR, floor_jacobian)
        )
        if self.penalize_penetration:
            gaps = residuals[..., 0] * _FLOOR_STD_M
            weights = (
                self.weight * compute_barrier_weights(gaps, PENETRATION_STD_M) * (_FLOOR_STD_M / PENETRATION_STD_M) ** 2
            )
            depths = residuals.clip(max=0)
            equations.add_residuals(CONTACT_POINTS, depths, jacobian, weights, loss_scale=3, loss="pseudo_huber")


def compute_barrier_weights(gaps: Array, std_m: float) -> Array:
    """Return the weights of the residuals `min(gaps, 0) / std_m`: 1 in penetration, and falling to 0 with the gap.

    A constraint that holds has no cost and no gradient, but keeps part of its Hessian, as in an interior-point method.
    Otherwise a stiff one would alternate between active and inactive in successive iterations.
    """
    return (gaps < _BARRIER_RANGE_STD * std_m) / (1 + (gaps.clip(0) / (3 * std_m)) ** 2)


@dataclass(frozen=True)
class GlobalPrior:
    """A Gaussian prior on the global parameters.

    Detector errors persist for seconds, so more frames add little information. The precision is therefore proportional
    to the frame count, like that of the data terms.
    """

    mean: Array  # (GLOBAL_PARAMETER_COUNT,)
    weight: float
    calibrated: bool  # a calibrated world is already level, more accurately than a few footsteps can determine

    def __call__(self, equations: NormalEquations, frames: slice) -> None:
        precision = np.diag(_GLOBAL_STD**-2)
        if self.calibrated:
            precision[FLOOR, FLOOR] *= np.diag([30, 30, 1])
        # The proportions are constrained to preserve the body height.
        precision[SHAPE, SHAPE] += np.outer(HEIGHT_JACOBIAN, HEIGHT_JACOBIAN) / 0.002**2
        residuals = equations.body.state.global_parameters - self.mean
        residuals[LOG_FOCAL] -= _LOG_FOCAL_OFFSET
        equations.add_global_residuals(residuals, precision * self.weight * (frames.stop - frames.start))
