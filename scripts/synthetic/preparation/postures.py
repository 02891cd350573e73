"""Key postures: approximate joint angles, refined by IK so that they rest on their contacts and balance."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from mocap_core.geometry.rotations import invert_rotations
from mocap_core.numerics.arrays import Array, compute_norms, normalize_vectors, transform_vectors
from mocap_core.skeleton.clavicles import compute_clavicle_angles
from mocap_core.skeleton.direction_cosines import build_frame_from_xz
from mocap_core.skeleton.humanoid import BONES
from mocap_core.skeleton.motion import accumulate_joint_positions

from ..corpus import REFERENCE_SKELETON, Poses
from ..floor_contact import SPHERE_BONES, compute_support_points
from ..pose_channels import CHANNELS, SIDES, get_bone_indices, get_channel_indices

Vector = tuple[float, float, float]
# A parameter vector holds the hips' position, the root's pitch, roll and yaw, and the `CHANNELS`.
_ROOT_PARAMETER_COUNT = 6
ARM_PARAMETERS = [
    [_ROOT_PARAMETER_COUNT + CHANNELS.index(f"{side.lower()}_collar_lift") + offset for offset in range(9)]
    for side in SIDES
]
_HINGES = _ROOT_PARAMETER_COUNT + np.array(get_channel_indices("elbow") + get_channel_indices("knee"))
_SPHERE_INDICES = {BONES[bone]: index for index, bone in reversed(list(enumerate(SPHERE_BONES)))}
_SPHERE_INDICES |= {"LeftHeel": len(SPHERE_BONES) - 4, "RightHeel": len(SPHERE_BONES) - 3}
# Fraction of the body's mass at each joint, from Dempster's segment masses.
_MASSES = {"Hips": 0.10, "Spine": 0.12, "Chest": 0.10, "UpperChest": 0.12, "Head": 0.08, "UpperArm": 0.03}
_MASSES |= {"LowerArm": 0.022, "Hand": 0.014, "UpperLeg": 0.07, "LowerLeg": 0.07, "Foot": 0.027, "Toes": 0.007}
_JOINT_MASSES = np.array([_MASSES.get(bone.removeprefix("Left").removeprefix("Right"), 0) for bone in BONES])
# Standard deviations in degrees by which IK may move a channel, by suffix. Other channels have `_DEFAULT_FREEDOM`.
_FREEDOMS = {"collar_lift": 2, "collar_forward": 3, "head_forward": 2, "foot_point": 20, "hand_bend": 25}
_FREEDOMS |= {"hand_twist": 30, "foot_turn": 5, "hand_sway": 5, "spine_bend": 5, "spine_lean": 4, "spine_twist": 4}
_DEFAULT_FREEDOM = 9
_CHANNEL_STDS = np.radians(
    [next((std for suffix, std in _FREEDOMS.items() if name.endswith(suffix)), _DEFAULT_FREEDOM) for name in CHANNELS]
)
_TRUNK_SEMI_AXES_M = np.array([0.185, 0.15, 0.40])  # of an ellipsoid at Chest that the arms' axes stay out of


@dataclass(frozen=True)
class Arm:
    """A left arm, or its mirror image. Directions are (outward, forward, up) in the thorax's frame; angles, degrees."""

    direction: Vector  # of the upper arm
    bend_direction: Vector  # in which the wrist starts to move when the elbow flexes
    elbow: float
    pronation: float = 10
    wrist_flexion: float = 0
    wrist_target: tuple[str, Vector] | None = None  # a bone, and a point in its rest axes in meters


@dataclass(frozen=True)
class Leg:
    """A left leg, or its mirror image, in degrees."""

    flexion: float = 0
    abduction: float = 1
    external_rotation: float = 5
    knee: float = 3
    plantar_flexion: float = 0
    ankle_target: tuple[str, Vector] | None = None  # as `Arm.wrist_target`


@dataclass(frozen=True)
class Posture:
    """One key of an exercise. Pairs are left, then right; angles are in degrees.

    `contacts` maps a joint, or a side's "Heel", to the height in meters of the surface that it rests on. A name without
    a side means both sides. A foot with both heel and toes in contact is flat.
    """

    arms: tuple[Arm, Arm]
    legs: tuple[Leg, Leg]
    contacts: dict[str, float]
    root: Vector = (0, 0, 0)  # forward pitch, leftward roll, and leftward yaw
    spine: Vector = (0, 0, 0)  # as `root`
    head: Vector = (0, 0, 0)  # as `root`
    is_balanced: bool = True  # whether the center of mass is vertically aligned with the contacts' centroid
    transition_s: float = 1.3  # from the previous key
    hold_s: float = 1.0

    @property
    def sphere_heights(self) -> dict[int, float]:
        """`contacts` by index into `SPHERE_BONES`."""
        return {
            _SPHERE_INDICES[name]: height
            for contact, height in self.contacts.items()
            for name in (contact, *(side + contact for side in SIDES))
            if name in _SPHERE_INDICES
        }


def convert_parameters_to_poses(parameters: Array) -> Poses:
    """Return the poses of parameter vectors (frames, parameters)."""
    root_rotations = Rotation.from_euler("ZXY", parameters[:, [5, 3, 4]]).as_matrix()
    return Poses(parameters[:, :3], root_rotations, parameters[:, _ROOT_PARAMETER_COUNT:])


def build_parameters(posture: Posture) -> Array:
    """Return the parameter vector of `posture` before IK, with its lowest point on the floor."""
    angles = [*np.radians([*posture.spine, *posture.head, 0])]
    for arm, leg in zip(posture.arms, posture.legs):
        direction, bend_direction = np.array([arm.direction, arm.bend_direction]) * [1, -1, 1]
        lift, forward = compute_clavicle_angles(normalize_vectors(direction))
        upper_arm = Rotation.from_matrix(build_frame_from_xz(direction, np.cross(bend_direction, direction)))
        upper_arm = Rotation.from_rotvec([0, -lift, -forward]).inv() * upper_arm
        hand = Rotation.from_euler("XY", [arm.pronation, arm.wrist_flexion], degrees=True)
        thigh = Rotation.from_euler("XYZ", [-leg.flexion, -leg.abduction, leg.external_rotation], degrees=True)
        angles += [lift, forward, *upper_arm.as_rotvec() * [1, 1, -1], np.radians(arm.elbow), *hand.as_rotvec()]
        angles += [*thigh.as_rotvec() * [-1, -1, 1], *np.radians([leg.knee, leg.plantar_flexion, 0, 3, 0])]
    parameters = np.array([0, 0, 0, *np.radians(posture.root), *angles])
    parameters[2] -= compute_contact_points(parameters)[:, 2].min()
    return parameters


def perturb_parameters(rng: np.random.Generator, parameters: Array, std_degrees: float) -> Array:
    """Return `parameters` with random joint angles added. Straight knees and elbows stay nearly straight."""
    stds = np.radians(std_degrees) * np.append(np.zeros(_ROOT_PARAMETER_COUNT), np.ones(len(CHANNELS)))
    stds[_ROOT_PARAMETER_COUNT:] *= (_CHANNEL_STDS / np.radians(_DEFAULT_FREEDOM)).clip(max=1.5)
    stds[_HINGES] *= (parameters[_HINGES] / np.radians(30)).clip(0.4, 1)
    return parameters + rng.normal(0, stds)


def compute_contact_points(parameters: Array) -> Array:
    """Return the support points (spheres, 3) of one parameter vector."""
    poses = convert_parameters_to_poses(parameters[None])
    return compute_support_points(REFERENCE_SKELETON, poses.hips, poses.compute_rotations())[0]


def solve_posture(posture: Posture, prior: Array, pinned_points: dict[int, Array], iteration_count: int) -> Array:
    """Return the parameters nearest to `prior` that satisfy `posture`, by damped Gauss-Newton.

    `pinned_points` maps a sphere's index to the position (3,) that it keeps from the previous key.
    """
    stds = np.concatenate([[10, 10, 10], np.radians([8, 6, 6]), _CHANNEL_STDS])
    stds[_HINGES] *= (prior[_HINGES] / np.radians(30)).clip(0.1, 1.3)
    parameters = prior.copy()
    steps = np.vstack([np.zeros(len(prior)), 1e-4 * np.eye(len(prior))])
    for _ in range(iteration_count):
        residuals = _compute_residuals(posture, convert_parameters_to_poses(parameters + steps), pinned_points)
        jacobian = (residuals[1:] - residuals[0]) / 1e-4
        gradient = jacobian @ residuals[0] + (parameters - prior) / stds**2
        step = np.linalg.solve(jacobian @ jacobian.T + np.diag(1.5 / stds**2), -gradient)
        parameters += step * min(1, 0.3 / max(float(abs(step[3:]).max()), 1e-9))
        parameters[_HINGES] = parameters[_HINGES].clip(0, np.radians(158))
    return parameters


def _compute_residuals(posture: Posture, poses: Poses, pinned_points: dict[int, Array]) -> Array:
    """Return the constraints' residuals (poses, residuals), each divided by its tolerance."""
    rotations = poses.compute_rotations()
    positions = accumulate_joint_positions(REFERENCE_SKELETON.offsets, poses.hips, rotations)
    points = compute_support_points(REFERENCE_SKELETON, poses.hips, rotations)
    heights = posture.sphere_heights
    contacts = points[:, list(heights)]
    residuals = [(contacts[..., 2] - list(heights.values())) / 0.006, points[..., 2].clip(max=0) / 0.006]
    residuals += [(points[:, index, :2] - point[:2]) / 0.01 for index, point in pinned_points.items()]
    if posture.is_balanced:
        center_of_mass = _JOINT_MASSES @ positions / _JOINT_MASSES.sum()
        residuals.append((center_of_mass - contacts.mean(1))[:, :2] / 0.015)
    for side, sign, arm, leg in zip(SIDES, (1, -1), posture.arms, posture.legs):
        hand, foot = BONES.index(side + "Hand"), BONES.index(side + "Foot")
        if {_SPHERE_INDICES[side + "Heel"], _SPHERE_INDICES[side + "Toes"]} <= heights.keys():
            residuals.append(rotations[:, foot, :2, 2] / 0.04)
        if heights.get(_SPHERE_INDICES[side + "Hand"], np.inf) < 1.5:  # a palm on a surface, and not on a high bar
            residuals.append((rotations[:, hand, :, 2] - [0, 0, 1]) / 0.25)
        for joint, target in ((hand, arm.wrist_target), (foot, leg.ankle_target)):
            if target:
                name = target[0].replace("Same", side).replace("Other", SIDES[sign > 0])
                offset = rotations[:, BONES.index(name)] @ (np.array(target[1]) * [sign, 1, 1])
                residuals.append((positions[:, joint] - positions[:, BONES.index(name)] - offset) / 0.015)
    residuals += _compute_penetrations(rotations, positions)
    return np.hstack([residual.reshape(len(rotations), -1) for residual in residuals])


def _compute_penetrations(rotations: Array, positions: Array) -> list[Array]:
    """Return residuals that keep the forearms out of the trunk, head and legs, and the legs out of each other."""

    def sample_segments(bone: str, *fractions: float) -> Array:
        bones = np.array(get_bone_indices(bone))
        starts, ends = positions[:, bones, None], positions[:, bones + 1, None]
        return starts + np.array(fractions)[:, None] * (ends - starts)  # (poses, sides, fractions, 3)

    def compute_overlaps(first: Array, second: Array, distance: float) -> Array:
        return (distance - compute_norms(first[:, :, None] - second[:, None])).clip(0) / 0.015

    forearms = sample_segments("LowerArm", 0, 0.5, 1, 1.3).reshape(len(positions), -1, 3)
    legs = np.concatenate(
        [sample_segments("UpperLeg", 0.25, 0.5, 0.75), sample_segments("LowerLeg", 0, 0.3, 0.6, 1)], 2
    )
    chest, head = BONES.index("Chest"), BONES.index("Head")
    local_points = transform_vectors(invert_rotations(rotations[:, [chest]]), forearms - positions[:, [chest]])
    return [
        (1 - compute_norms(local_points / _TRUNK_SEMI_AXES_M)).clip(0) / 0.08,
        compute_overlaps(forearms, positions[:, [head]] + 0.06 * rotations[..., 2][:, [head]], 0.115),
        compute_overlaps(forearms, legs.reshape(len(positions), -1, 3), 0.09),
        compute_overlaps(legs[:, 0], legs[:, 1], 0.10),
    ]
