"""The animated pose of a mapped rig, with the captured bone directions and twist."""

from dataclasses import dataclass

import numpy as np

from ..geometry.rotations import (
    X_AXIS,
    Y_AXIS,
    Z_AXIS,
    build_axis_rotations,
    build_rigid_transforms,
    compute_shortest_arcs,
    compute_twist_about_x,
    interpolate_rotations,
    invert_rotations,
    multiply_by_matrix,
)
from ..numerics.arrays import Array, compute_norms, normalize_vectors, transform_vectors
from ..skeleton.fingers import FINGER_BONES, accumulate_finger_rotations
from ..skeleton.humanoid import BONES, BONES_WITH_FINGERS
from ..skeleton.motion import Motion
from .rest_pose import RestPose, get_limb_axes
from .rig import ARM_ROLES, SIDES, compute_leg_length


@dataclass
class RigPose:
    """Joint rotations and hips positions that the retargeting steps modify in place. The floor is z = 0."""

    rest_pose: RestPose
    hips: Array  # (frames, 3)
    rotations: Array  # (frames, joints, 3, 3) in the world, from the T-pose

    def compute_joint_positions(self) -> Array:
        """Return the world positions (frames, joints, 3), by forward kinematics."""
        positions = np.empty(self.rotations.shape[:3])
        positions[:, 0] = self.hips
        for index, joint in enumerate(self.rest_pose.joints[1:], 1):
            positions[:, index] = (
                positions[:, joint.parent] + self.rotations[:, joint.parent] @ self.rest_pose.offsets[index]
            )
        return positions

    def compute_transforms(self) -> Array:
        """Return the world transforms (frames, joints, 4, 4) from each bone's neutral pose to its animated pose."""
        rest_pose = self.rest_pose
        positions = self.compute_joint_positions()
        transforms = np.zeros((len(rest_pose.joints), len(positions), 4, 4))  # joint-major, to match the access pattern
        for index, (joint, rest_position) in enumerate(zip(rest_pose.joints, rest_pose.joint_positions)):
            alignment = build_rigid_transforms(joint.alignment, -joint.alignment @ rest_position)
            to_t_pose = alignment @ np.linalg.inv(rest_pose.world_from_canonical)
            transforms[index, :, :3] = multiply_by_matrix(self.rotations[:, index], to_t_pose[:3])
            transforms[index, :, :3, 3] += positions[:, index]
            transforms[index, :, 3, 3] = 1
        return transforms.swapaxes(0, 1)

    def compute_limb_bend(self, side: str, roles: tuple[str, ...]) -> tuple[Array, Array]:
        """Return the world hinge axes (frames, 3) of an elbow or knee, and its bend (frames,) in radians."""
        upper, lower, end = self.rest_pose.get_limb_joints(side, roles)
        upper_direction, lower_direction = (
            self.rotations[:, parent] @ normalize_vectors(self.rest_pose.offsets[child])
            for parent, child in ((upper, lower), (lower, end))
        )
        normals = np.cross(upper_direction, lower_direction)
        hinges = normalize_vectors(normals + 1e-3 * self.rotations[:, upper] @ get_limb_axes(side, roles)[1])
        return hinges, np.arctan2(compute_norms(normals), (upper_direction * lower_direction).sum(1))

    def solve_limb_ik(self, side: str, roles: tuple[str, ...], start: Array, target: Array) -> None:
        """Solve two-bone IK in place, so that the limb from `start` ends at `target`, both (frames, 3) in world space.

        The hand or foot keeps its world rotation.
        """
        upper, lower, end = self.rest_pose.get_limb_joints(side, roles)
        upper_vector, lower_vector = (
            self.rotations[:, parent] @ self.rest_pose.offsets[child]
            for parent, child in ((upper, lower), (lower, end))
        )
        upper_length, lower_length = compute_norms(self.rest_pose.offsets[[lower, end]])
        hinge, current_angle = self.compute_limb_bend(side, roles)
        squared_excess = compute_norms(target - start) ** 2 - upper_length**2 - lower_length**2
        target_angle = np.arccos((squared_excess / (2 * upper_length * lower_length)).clip(-1, 1))
        bend = build_axis_rotations(hinge, target_angle - current_angle)
        swing = compute_shortest_arcs(upper_vector + transform_vectors(bend, lower_vector), target - start)
        self.rotations[:, upper] = swing @ self.rotations[:, upper]
        self.rotations[:, lower] = swing @ bend @ self.rotations[:, lower]


def get_source_bone(role: str) -> int:
    """Return the index in `BONES_WITH_FINGERS` of the captured bone that animates `role`."""
    return BONES_WITH_FINGERS.index(role.replace("Twist", "LowerArm"))


def copy_pose(rest_pose: RestPose, motion: Motion, source_pose: tuple[Array, Array]) -> RigPose:
    """Return a pose with the bone directions of `motion`, and its root motion scaled by the ratio of leg lengths.

    `source_pose` is `motion.posed()`.
    """
    source_rotations, positions = source_pose
    rotations = source_rotations[:, [get_source_bone(joint.role) for joint in rest_pose.joints]]
    for index, joint in enumerate(rest_pose.joints):
        if joint.role in ("Spine", "Chest"):
            lower_bone, fraction = divmod(round(joint.fraction * BONES.index("UpperChest"), 9), 1)
            rotations[:, index] = interpolate_rotations(
                source_rotations[:, int(lower_bone)], source_rotations[:, int(lower_bone) + 1], fraction
            )
    if not rest_pose.has_forearm_twist:
        for upper, lower, _ in (rest_pose.get_limb_joints(side, ARM_ROLES) for side in SIDES):
            twist = compute_twist_about_x(invert_rotations(rotations[:, upper]) @ rotations[:, lower])
            rotations[:, lower] = rotations[:, lower] @ build_axis_rotations(X_AXIS, -twist)

    # The position of the hips bone varies between rigs, so match the hip joints, with heights relative to the ankles.
    thighs, ankles = ([side + role for side in SIDES] for role in ("UpperLeg", "Foot"))
    hip_center = positions[:, [BONES.index(role) for role in thighs]].mean(1)
    hip_center -= Z_AXIS * motion.skeleton.joint_positions[BONES.index(ankles[0]), 2]
    hip_center *= rest_pose.leg_length / compute_leg_length(motion.skeleton)
    hip_center += Z_AXIS * rest_pose.joint_positions[[rest_pose.joint_indices[role] for role in ankles], 2].mean()
    return RigPose(
        rest_pose,
        hip_center - rotations[:, 0] @ rest_pose.offsets[[rest_pose.joint_indices[role] for role in thighs]].mean(0),
        rotations,
    )


def add_finger_rotations(pose: RigPose, rest_pose: RestPose, motion: Motion) -> RigPose:
    """Return `pose` extended by the finger joints of `rest_pose`, with the captured rotations relative to the hands."""
    roles = [joint.role for joint in rest_pose.joints[len(pose.rest_pose.joints) :]]
    if not (roles and motion.fingers):
        return pose
    finger_rotations = accumulate_finger_rotations(motion.fingers.rotations).reshape(len(pose.hips), -1, 3, 3)
    rotations = list(pose.rotations.swapaxes(0, 1))
    for role in roles:
        hand = rest_pose.joint_indices["RightHand" if role.startswith("Right") else "LeftHand"]
        rotations.append(rotations[hand] @ finger_rotations[:, FINGER_BONES.index(role)])
    return RigPose(rest_pose, pose.hips, np.array(rotations).swapaxes(0, 1))


def create_t_pose(rest_pose: RestPose) -> RigPose:
    """Return a single-frame T-pose in the canonical frame."""
    pose = RigPose(
        rest_pose, rest_pose.joint_positions[:1].copy(), np.tile(np.eye(3), (1, len(rest_pose.joints), 1, 1))
    )
    ankle = rest_pose.joint_indices["LeftFoot"]
    pose.hips[:, 2] += rest_pose.joint_positions[ankle, 2] - pose.compute_joint_positions()[:, ankle, 2]
    return pose


def apply_arm_spacing(pose: RigPose, angle_deg: float) -> None:
    """Abduct the arms in place: by `angle_deg` where they point down, and by 0 where they are horizontal or raised."""
    for side in SIDES:
        arm = pose.rest_pose.get_limb_joints(side, ARM_ROLES)
        arm_direction = get_limb_axes(side, ARM_ROLES)[0]
        shoulder = pose.rest_pose.joint_indices.get(side + "Shoulder", arm[0])
        chest = pose.rotations[:, pose.rest_pose.joints[shoulder].parent]
        weights = (-transform_vectors(invert_rotations(chest), pose.rotations[:, arm[0]] @ arm_direction)[:, 2]).clip(0)
        abduction = build_axis_rotations(chest @ (-arm_direction[0] * Y_AXIS), np.radians(angle_deg) * weights)
        pose.rotations[:, arm] = abduction[:, None] @ pose.rotations[:, arm]


def distribute_twist(pose: RigPose) -> None:
    """Rotate each forearm twist bone, in place, by its fraction of the hand's twist."""
    for index, joint in enumerate(pose.rest_pose.joints):
        if joint.role.endswith("Twist"):
            forearm = pose.rotations[:, joint.parent]
            hand = pose.rotations[:, joint.parent + 1]
            pose.rotations[:, index] = forearm @ build_axis_rotations(
                X_AXIS, joint.fraction * compute_twist_about_x(invert_rotations(forearm) @ hand)
            )
