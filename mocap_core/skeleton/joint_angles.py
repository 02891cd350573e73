"""The joints' degrees of freedom. A pose is a root rotation and angles, which map linearly to rotation vectors."""

from collections.abc import Mapping

import numpy as np
from scipy.spatial.transform import Rotation

from ..numerics.arrays import Array, compute_norms, transform_vectors
from .direction_cosines import build_frame_from_xz, get_direction_indices, transform_to_hip_frame
from .humanoid import BONES

_X, _Y, _Z = np.eye(3)
_SPINE = {"Spine": 0.4, "Chest": 0.35, "UpperChest": 0.25}
_NECK = {"Neck": 0.45, "Head": 0.55}
# Name, rest axis, fraction applied to each bone; then in degrees: min, max, neutral value, standard deviation.
_Row = tuple[str, Array, Mapping[str, float], int, int, int, int]
_CENTER_ROWS: list[_Row] = [
    ("spine_bend", _X, _SPINE, -45, 85, 0, 25),
    ("spine_lean", _Y, _SPINE, -45, 45, 0, 15),
    ("spine_twist", _Z, _SPINE, -60, 60, 0, 18),
    ("head_nod", _X, _NECK, -65, 60, 0, 30),
    ("head_tilt", _Y, _NECK, -45, 45, 0, 18),
    ("head_turn", _Z, _NECK, -85, 85, 0, 35),
    ("head_forward", _X, {"Neck": 1, "Head": -1}, -20, 30, 0, 10),
]
_LEFT_ROWS: list[_Row] = [
    ("collar_lift", -_Y, {"Shoulder": 1}, -20, 45, 0, 6),
    ("collar_forward", -_Z, {"Shoulder": 1}, -20, 30, 0, 6),
    ("arm_twist", _X, {"UpperArm": 1}, -120, 115, 8, 70),
    ("arm_lower", _Y, {"UpperArm": 1}, -115, 125, 78, 120),
    ("arm_forward", -_Z, {"UpperArm": 1}, -70, 140, 8, 90),
    ("elbow", -_Z, {"LowerArm": 1}, 0, 155, 18, 90),
    ("hand_twist", _X, {"Hand": 1}, -110, 110, 0, 50),
    ("hand_bend", _Y, {"Hand": 1}, -85, 80, 0, 22),
    ("hand_sway", _Z, {"Hand": 1}, -25, 35, 0, 10),
    ("thigh_raise", -_X, {"UpperLeg": 1}, -40, 145, 2, 90),
    ("thigh_out", -_Y, {"UpperLeg": 1}, -35, 85, 2, 45),
    ("thigh_twist", _Z, {"UpperLeg": 1}, -55, 70, 5, 30),
    ("knee", _X, {"LowerLeg": 1}, 0, 160, 5, 120),
    ("foot_point", _X, {"Foot": 1}, -45, 60, -3, 30),
    ("foot_roll", _Y, {"Foot": 1}, -30, 30, 0, 10),
    ("foot_turn", _Z, {"Foot": 1}, -35, 35, 0, 15),
]
_ROWS: list[_Row] = _CENTER_ROWS + [
    (f"{side.lower()}_{name}", axis * mirror, {side + bone: value for bone, value in fractions.items()}, *row[3:])
    for side, mirror in (("Left", 1), ("Right", np.array([1, -1, -1])))
    for row in _LEFT_ROWS
    for name, axis, fractions in [row[:3]]
]

ANGLES = tuple(row[0] for row in _ROWS)
MIN_ANGLES, MAX_ANGLES, NEUTRAL_ANGLES, ANGLE_STD = np.radians([row[3:] for row in _ROWS]).T
# (bones, 3, angles) linear map from the angles to each bone's rotation vector.
ROTVEC_BASIS: Array = np.array([[row[1] * row[2].get(bone, 0) for row in _ROWS] for bone in BONES]).swapaxes(1, 2)


def get_angle_indices(*suffixes: str) -> list[int]:
    """Return the indices of the `ANGLES` whose names end in each of `suffixes`, left before right."""
    return [index for suffix in suffixes for index, name in enumerate(ANGLES) if name.endswith(suffix)]


def convert_angles_to_rotvecs(angles: Array) -> Array:
    """Convert `angles` (frames, ANGLES) in radians to local rotation vectors (frames, bones, 3); zero for Hips."""
    return (angles @ ROTVEC_BASIS.reshape(-1, len(ANGLES)).T).reshape(len(angles), -1, 3)


def compute_rotation_matrices(rotvecs: Array) -> Array:
    """Convert rotation vectors (..., 3) to matrices (..., 3, 3).

    The fit's inner loop calls this. SciPy is at least 3 times faster than the NumPy-only `geometry.rotations`.
    """
    return Rotation.from_rotvec(rotvecs.reshape(-1, 3)).as_matrix().reshape(*rotvecs.shape, 3)


def compute_rotation_vectors(rotations: Array) -> Array:
    """Convert rotation matrices (..., 3, 3) to vectors (..., 3). The inverse of `compute_rotation_matrices`."""
    rotvecs = Rotation.from_matrix(rotations.reshape(-1, 3, 3), assume_valid=True).as_rotvec()
    return rotvecs.reshape(rotations.shape[:-1])


def estimate_pose_from_cosines(world_cosines: Array) -> tuple[Array, Array]:
    """Return the root rotation (frames, 3, 3) and angles (frames, ANGLES) for directions (frames, DIRECTIONS, 3).

    A limb's twist is derived from its bending plane, and from its hinge axis where the limb is nearly straight.
    """
    root_rotation, cosines = transform_to_hip_frame(world_cosines)
    angles = np.zeros((len(root_rotation), len(ANGLES)))
    identity = np.eye(3)[None]

    def get_direction(name: str) -> Array:
        return cosines[:, get_direction_indices(name)[0]]

    def set_angles(bone: str, parent_rotation: Array, rotation: Array, *names: str) -> None:
        indices = get_angle_indices(*names)
        axes = ROTVEC_BASIS[BONES.index(bone)][:, indices]
        angles[:, indices] = compute_rotation_vectors(parent_rotation.swapaxes(1, 2) @ rotation) @ np.sign(axes)

    chest_frame = build_frame_from_xz(get_direction("shoulder_line"), get_direction("trunk"))
    set_angles("Spine", identity, chest_frame, "spine_bend", "spine_lean", "spine_twist")
    head_frame = build_frame_from_xz(get_direction("head_line"), get_direction("head_up"))
    set_angles("Head", chest_frame, head_frame, "head_nod", "head_tilt", "head_turn")
    for side, sign in (("left", 1), ("right", -1)):
        upper_arm, forearm, elbow_hinge, thumb = (
            get_direction(f"{side}_{name}") for name in ("upper_arm", "forearm", "elbow_hinge", "thumb_side")
        )
        arm_frame = build_frame_from_xz(sign * upper_arm, 0.4 * elbow_hinge - sign * np.cross(upper_arm, forearm))
        arm_angle_names = (f"{side}_arm_{name}" for name in ("twist", "lower", "forward"))
        set_angles(side.title() + "UpperArm", chest_frame, arm_frame, *arm_angle_names)
        angles[:, ANGLES.index(f"{side}_elbow")] = _compute_angle_between(upper_arm, forearm)
        thumb = transform_vectors(build_frame_from_xz(sign * forearm, arm_frame[..., 2]).swapaxes(1, 2), thumb)
        angles[:, ANGLES.index(f"{side}_hand_twist")] = np.arctan2(-thumb[:, 2], -thumb[:, 1])

        thigh, shin, knee_hinge, foot, foot_side = (
            get_direction(f"{side}_{name}") for name in ("thigh", "shin", "knee_hinge", "foot", "foot_side")
        )
        knee_hinge = 0.4 * sign * knee_hinge + np.cross(thigh, shin)
        thigh_frame, shin_frame = (
            build_frame_from_xz(np.cross(np.cross(down, knee_hinge), down), -down) for down in (thigh, shin)
        )
        thigh_angle_names = (f"{side}_thigh_{name}" for name in ("raise", "out", "twist"))
        set_angles(side.title() + "UpperLeg", identity, thigh_frame, *thigh_angle_names)
        angles[:, ANGLES.index(f"{side}_knee")] = _compute_angle_between(thigh, shin)
        foot_frame = build_frame_from_xz(sign * foot_side, np.cross(foot, sign * foot_side))
        foot_angle_names = (f"{side}_foot_{name}" for name in ("point", "roll", "turn"))
        set_angles(side.title() + "Foot", shin_frame, foot_frame, *foot_angle_names)
    return root_rotation, angles.clip(MIN_ANGLES, MAX_ANGLES)


def _compute_angle_between(a: Array, b: Array) -> Array:
    return np.arctan2(compute_norms(np.cross(a, b)), (a * b).sum(-1))
