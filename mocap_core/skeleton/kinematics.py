"""The body model: maps the fit's parameters to the points and directions that its terms measure, with Jacobians."""

from dataclasses import dataclass, replace

import numpy as np

from ..keypoints import KEYPOINTS
from ..numerics.arrays import Array, Indices, compute_norms
from .direction_cosines import AXIS_BONES, DIRECTIONS, LINES, compute_direction_cosines
from .humanoid import AVERAGE_SKELETON, BONES, PARENTS, Skeleton
from .joint_angles import ANGLES, ROTVEC_BASIS, compute_rotation_matrices, convert_angles_to_rotvecs
from .marker_set import ANCHOR_BONES, ROTATION_BONES
from .motion import compute_forward_kinematics

# Each proportion is a log scale factor on the offsets of the listed bones, along the listed axes.
_PROPORTIONS = {
    "trunk": (("Spine", "Chest", "UpperChest", "Neck", "Shoulder"), (0, 0, 1)),
    "neck": (("Head",), (1, 1, 1)),
    "shoulders": (("UpperArm",), (1, 0, 0)),
    "hips": (("UpperLeg",), (1, 0, 0)),
    "upper_arm": (("LowerArm",), (1, 1, 1)),
    "forearm": (("Hand",), (1, 1, 1)),
    "thigh": (("LowerLeg",), (1, 1, 1)),
    "shin": (("Foot",), (1, 1, 1)),
}
PROPORTIONS = tuple(_PROPORTIONS)
_SHAPE_BASIS = np.array(
    [
        [np.multiply(axes, bone.removeprefix("Left").removeprefix("Right") in bones) for bone in BONES]
        for bones, axes in _PROPORTIONS.values()
    ]
)

# Derivative of the body height, in meters, with respect to each proportion.
HEIGHT_JACOBIAN = (AVERAGE_SKELETON.offsets * _SHAPE_BASIS)[..., 2] @ [
    int(bone in ("Spine", "Chest", "UpperChest", "Neck", "Head")) - int(bone in ("LeftLowerLeg", "LeftFoot"))
    for bone in BONES
]

# Per-frame parameters: root position, incremental root rotation about the world axes, and joint angles.
POSE_PARAMETER_COUNT = 6 + len(ANGLES)
# Global parameters, which all frames share: proportions, log body scale, floor plane and log focal scale.
SHAPE = slice(0, len(PROPORTIONS))
LOG_SCALE = len(PROPORTIONS)
FLOOR = slice(LOG_SCALE + 1, LOG_SCALE + 4)  # the plane z = FLOOR @ (x, y, 1)
LOG_FOCAL = LOG_SCALE + 4
GLOBAL_PARAMETER_COUNT = LOG_FOCAL + 1
BODY_PARAMETER_COUNT = LOG_SCALE + 1  # the leading global parameters, which determine the skeleton

# Model outputs, in order: the keypoints, the soles (both heels, then both balls of the feet), and the directions.
SOLES = slice(len(KEYPOINTS), len(KEYPOINTS) + 4)
POINTS = slice(0, SOLES.stop)
COSINES = slice(SOLES.stop, SOLES.stop + len(DIRECTIONS))
_SOLE_BONES = [BONES.index(side + "Foot") for side in ("Left", "Right")] * 2
ANKLE_HEIGHT_M = float(AVERAGE_SKELETON.joint_positions[_SOLE_BONES[0], 2])
_SOLE_OFFSETS = np.array([(0, y, -ANKLE_HEIGHT_M) for y in (0.04, 0.04, -0.13, -0.13)])
POINT_ANCHOR_BONES = np.append(ANCHOR_BONES, _SOLE_BONES)
POINT_BONES = np.append(ROTATION_BONES, _SOLE_BONES)  # the bone with which each point moves rigidly
_LINE_ENDPOINTS = np.flatnonzero(LINES.any(0))
_POSITION_BONES = np.append(POINT_ANCHOR_BONES, _LINE_ENDPOINTS)  # the anchor of each point, then each line endpoint
# [bone, other] is 1 if `other` is `bone` or one of its ancestors.
_ANCESTORS = np.linalg.inv(np.eye(len(BONES)) - np.equal.outer(PARENTS, range(len(BONES))))
# (3 * bones, parameters) Jacobian of the rotation vectors with respect to the pose and body parameters.
_ROTVEC_JACOBIAN = np.pad(ROTVEC_BASIS, ((0, 0), (0, 0), (6, BODY_PARAMETER_COUNT))).reshape(3 * len(BONES), -1)
# (6, parameters) twists of the root's position and rotation.
_ROOT_TWISTS = np.eye(6, POSE_PARAMETER_COUNT + BODY_PARAMETER_COUNT)[[3, 4, 5, 0, 1, 2]]
# 1 where a point, line endpoint or axis depends on a parameter. Of the bones that share an angle, either all or none
# are ancestors of an output, so one mask entry per angle suffices.
_OUTPUT_ANCESTORS = _ANCESTORS[[*POINT_BONES, *_LINE_ENDPOINTS, *AXIS_BONES]].repeat(3, 1)
_DEPENDENCY_MASK = (_OUTPUT_ANCESTORS @ abs(_ROTVEC_JACOBIAN) + _ROOT_TWISTS.sum(0) > 0)[:, None].astype(float)
_ALL_FRAMES = slice(None)


@dataclass(frozen=True)
class BodyState:
    """The parameters of the body fit, in world coordinates."""

    hips: Array  # (frames, 3) root position in meters
    root_rotation: Array  # (frames, 3, 3)
    angles: Array  # (frames, ANGLES) radians
    global_parameters: Array  # (GLOBAL_PARAMETER_COUNT,)

    def __getitem__(self, frames: slice) -> "BodyState":
        return replace(
            self, hips=self.hips[frames], root_rotation=self.root_rotation[frames], angles=self.angles[frames]
        )

    def apply_step(self, pose_step: Array, global_step: Array) -> "BodyState":
        """Return the state after `pose_step` (frames, POSE_PARAMETER_COUNT) and `global_step`."""
        return BodyState(
            hips=self.hips + pose_step[:, :3],
            root_rotation=compute_rotation_matrices(pose_step[:, 3:6]) @ self.root_rotation,
            angles=self.angles + pose_step[:, 6:],
            global_parameters=self.global_parameters + global_step,
        )

    @property
    def offsets(self) -> Array:
        """`Skeleton.offsets` (bones, 3) for this state's proportions and scale."""
        log_factors = np.tensordot(self.global_parameters[SHAPE], _SHAPE_BASIS, 1) + self.global_parameters[LOG_SCALE]
        return AVERAGE_SKELETON.offsets * np.exp(log_factors)

    @property
    def rotations(self) -> Array:
        """Each bone's rotation (frames, bones, 3, 3) relative to its parent."""
        rotations = compute_rotation_matrices(convert_angles_to_rotvecs(self.angles))
        rotations[:, 0] = self.root_rotation
        return rotations


def estimate_body_parameters(skeleton: Skeleton) -> Array:
    """Return the proportions and log scale (BODY_PARAMETER_COUNT,) that fit `skeleton` in the least-squares sense."""
    is_used = AVERAGE_SKELETON.offsets != 0
    is_used[0] = False  # the root's height is determined by the legs
    design_matrix = np.column_stack([_SHAPE_BASIS[:, is_used].T, np.ones(is_used.sum())])
    log_factors = np.log((skeleton.offsets[is_used] / AVERAGE_SKELETON.offsets[is_used]).clip(0.05))
    return np.linalg.lstsq(design_matrix, log_factors, rcond=None)[0]


class PosedBody:
    """The forward kinematics of a state. `outputs` (frames, outputs, 3) holds `POINTS` and `COSINES`, in the world."""

    def __init__(self, state: BodyState, marker_offsets: Array) -> None:
        self.state = state
        rotations, positions = compute_forward_kinematics(state.offsets, state.hips, state.rotations)
        self.world_rotations = rotations
        self.joint_positions = positions
        offsets = np.vstack([marker_offsets, _SOLE_OFFSETS]) * np.exp(state.global_parameters[LOG_SCALE])
        points = positions[:, POINT_ANCHOR_BONES] + (rotations[:, POINT_BONES] @ offsets[..., None])[..., 0]
        self.outputs = np.concatenate([points, compute_direction_cosines(rotations, positions)], axis=1)


class BodyJacobians:
    """Analytic Jacobians (frames, n, 3, parameters) of a posed body.

    Each angle is a twist in the sense of screw theory: it rotates all descendants about an axis through its joint.
    """

    def __init__(self, body: PosedBody) -> None:
        state = body.state
        frame_count = len(body.joint_positions)
        # Positions are relative to the root.
        self._joints = body.joint_positions - state.hips[:, None]
        self._points = np.hstack([body.outputs[:, POINTS] - state.hips[:, None], self._joints[:, _LINE_ENDPOINTS]])
        self._cosines = body.outputs[:, COSINES]
        self._hips = state.hips
        self._parent_rotations = body.world_rotations[:, list(PARENTS)].swapaxes(1, 2)
        # The twist of each rotation vector component: angular part in rows 0 to 2, linear part at the root in 3 to 5.
        angular = self._parent_rotations.swapaxes(1, 2) @ _compute_left_jacobian(
            convert_angles_to_rotvecs(state.angles)
        )
        twists = np.concatenate([angular, _build_skew_matrices(self._joints) @ angular], axis=2)
        self._twists = twists.swapaxes(1, 2).reshape(frame_count, 6, -1)
        self._offset_jacobian = (state.offsets * _SHAPE_BASIS).reshape(len(PROPORTIONS), -1).T
        # Linear map from the parent rotations to the points' derivatives with respect to the proportions.
        shape_map = np.einsum("pb,kbi->bipk", _ANCESTORS[_POSITION_BONES], state.offsets * _SHAPE_BASIS)
        self._shape_map = shape_map.reshape(3 * len(BONES), -1)

    def compute_output_jacobian(self, frames: slice = _ALL_FRAMES) -> Array:
        """Differentiate the model outputs with respect to the frame's pose parameters, then the body parameters."""
        points = self._points[frames]
        lines, axes = np.split(self._cosines[frames], [len(LINES)], axis=1)
        frame_count = len(points)
        position_count = len(_POSITION_BONES)
        twists = self._twists[frames] @ _ROTVEC_JACOBIAN + _ROOT_TWISTS
        by_twist = np.concatenate([_build_twist_jacobian(points, 1), _build_twist_jacobian(axes, 0)], axis=1)
        jacobian = (by_twist.reshape(frame_count, -1, 6) @ twists).reshape(frame_count, by_twist.shape[1], 3, -1)
        jacobian *= _DEPENDENCY_MASK
        by_shape = self._parent_rotations[frames].reshape(3 * frame_count, -1) @ self._shape_map
        by_shape = by_shape.reshape(frame_count, 3, -1, len(PROPORTIONS)).swapaxes(1, 2)
        jacobian[:, :position_count, :, POSE_PARAMETER_COUNT:-1] = by_shape
        jacobian[:, :position_count, :, -1] = points
        # Replace the rows of the line endpoints by those of the normalized lines.
        endpoints = jacobian[:, POINTS.stop : position_count].reshape(frame_count, len(_LINE_ENDPOINTS), -1)
        line_lengths = compute_norms(LINES @ self._joints[frames])[..., None, None]
        normalization = (np.eye(3) - lines[..., None] * lines[..., None, :]) / line_lengths
        line_jacobian = normalization @ (LINES[:, _LINE_ENDPOINTS] @ endpoints).reshape(frame_count, len(LINES), 3, -1)
        return np.concatenate([jacobian[:, POINTS], line_jacobian, jacobian[:, position_count:]], axis=1)

    def compute_joint_jacobian(self) -> Array:
        """Differentiate the joint positions with respect to the frame's pose parameters only."""
        frame_count = len(self._joints)
        by_twist = _build_twist_jacobian(self._joints, 1).reshape(frame_count, -1, 6)
        by_rotvecs = (by_twist @ self._twists) * _ANCESTORS.repeat(3, 0).repeat(3, 1)
        by_angles = by_rotvecs @ _ROTVEC_JACOBIAN[:, :POSE_PARAMETER_COUNT]
        by_root = by_twist @ _ROOT_TWISTS[:, :POSE_PARAMETER_COUNT]
        return (by_angles + by_root).reshape(frame_count, len(BONES), 3, -1)

    def compute_projected_jacobian(
        self, frames: Indices, bones: Indices, points: Array, directions: Array, anchor_bones: Indices | None = None
    ) -> Array:
        """Differentiate n sums of the form `(directions * points).sum()` with respect to pose, then body parameters.

        Sum i is in frame `frames[i]`. Its world `points[i]` (m, 3) move rigidly with `bones[i]` (m,), and its
        `directions[i]` (m, 3) are constant. The three arrays broadcast. A change of proportions moves a point with the
        head of its bone in `anchor_bones`, which defaults to `bones`. Returns (n, parameters).
        """
        points = points - self._hips[frames, None]
        moments = np.cross(points, directions)
        wrenches = np.concatenate([moments, np.broadcast_to(directions, moments.shape)], axis=-1)
        subtree_wrenches = wrenches.swapaxes(1, 2) @ _ANCESTORS[bones]
        by_rotvecs = np.einsum("nwc,nwc->nc", subtree_wrenches.repeat(3, 2), self._twists[frames])
        jacobian = by_rotvecs @ _ROTVEC_JACOBIAN + subtree_wrenches[..., 0] @ _ROOT_TWISTS
        subtree_forces = wrenches[..., 3:].swapaxes(1, 2) @ _ANCESTORS[bones if anchor_bones is None else anchor_bones]
        by_offsets = np.einsum("nwb,nwbi->nbi", subtree_forces, self._parent_rotations[frames])
        jacobian[:, POSE_PARAMETER_COUNT:-1] = by_offsets.reshape(len(frames), -1) @ self._offset_jacobian
        jacobian[:, -1] = (points * directions).sum((1, 2))
        return jacobian


def _build_twist_jacobian(vectors: Array, w: float) -> Array:
    """Return the map (..., 3, 6) from a twist to the velocity of points (`w` = 1) or directions (`w` = 0)."""
    jacobian = np.zeros((*vectors.shape, 6))
    jacobian[..., :3] = _build_skew_matrices(-vectors)
    jacobian[..., 3:] = w * np.eye(3)
    return jacobian


def _build_skew_matrices(vectors: Array) -> Array:
    """Return the matrices M (..., 3, 3) with `M @ x == cross(vectors, x)`."""
    matrices = np.zeros((*vectors.shape, 3))
    matrices[..., [2, 0, 1], [1, 2, 0]] = vectors
    matrices[..., [1, 2, 0], [2, 0, 1]] = -vectors
    return matrices


def _compute_left_jacobian(rotvecs: Array) -> Array:
    """Return the left Jacobian of SO(3), which maps a rotation vector's increment to a rotation in the parent frame."""
    angle = compute_norms(rotvecs).clip(1e-4)[..., None, None]
    skew = _build_skew_matrices(rotvecs)
    return np.eye(3) + (1 - np.cos(angle)) / angle**2 * skew + (angle - np.sin(angle)) / angle**3 * (skew @ skew)
