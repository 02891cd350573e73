"""Trimming, mirroring and looping a motion on its own skeleton, for files that are written without Blender."""

from dataclasses import replace

import numpy as np

from ..geometry.rotations import build_rigid_transforms, invert_rotations, transform_points
from ..skeleton.humanoid import BONES, PARENTS, Skeleton
from ..skeleton.motion import Motion
from .cycles import create_cycle
from .rest_pose import RestPose, measure_rest_pose
from .retargeting import retarget_motion, select_motion
from .rig import BODY_ROLES, Rig
from .settings import RetargetingSettings


def edit_motion(motion: Motion, settings: RetargetingSettings) -> Motion:
    """Return `motion` with the time range, mirroring and loop of `settings`.

    A loop keeps its feet planted. It starts at the origin and faces -Y, unless `settings.placement` is "filmed".
    """
    selected = select_motion(motion, settings)
    if not settings.loop:
        return selected
    rest_pose = _create_rest_pose(selected.skeleton)
    start = None if settings.placement == "filmed" else np.eye(4)
    transforms = retarget_motion(rest_pose, replace(motion, fingers=None), settings, start).transforms
    transforms = transforms[:, np.argsort([joint.bone for joint in rest_pose.joints])]
    rotations = transforms[..., :3, :3].copy()
    rotations[:, 1:] = invert_rotations(rotations[:, PARENTS[1:]]) @ rotations[:, 1:]
    hips = transform_points(transforms[:, 0], rest_pose.rig.heads[0])
    return replace(create_cycle(selected, symmetric=settings.symmetric), hips=hips, rotations=rotations)


def _create_rest_pose(skeleton: Skeleton) -> RestPose:
    """Return `skeleton` as a rig whose bones have the world's axes."""
    axes = np.tile(np.eye(3), (len(BONES), 1, 1))
    all_bones = np.ones(len(BONES), bool)
    rig = Rig(
        name="Performer",
        names=BONES,
        parents=PARENTS,
        matrix_world=np.eye(4),
        neutral=build_rigid_transforms(axes, skeleton.joint_positions),
        tails=skeleton.bone_tails,
        location_axes=axes,
        rotation_modes=("QUATERNION",) * len(BONES),
        deforms=all_bones,
        connected=~all_bones,
        constrained=~all_bones,
        inherits_rotation=all_bones,
        skin_vertices=np.empty((0, 3)),
    )
    return measure_rest_pose(rig, {role: role for role in BODY_ROLES if role in BONES})
