"""Retargeting a corpus clip to a skeleton with other proportions."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from mocap_core.geometry.rotations import build_axis_rotations, compute_twist_about_x, invert_rotations
from mocap_core.numerics.arrays import Array, compute_norms, transform_vectors
from mocap_core.skeleton.humanoid import BONES, FOREARM_TWIST_FRACTION, FOREARMS, HANDS, Skeleton
from mocap_core.skeleton.motion import accumulate_joint_positions

from .corpus import LEG_LENGTH_M, REFERENCE_SKELETON, CorpusClip
from .floor_contact import compute_slide_correction, compute_support_points

_LEG_SEGMENT_ENDS = [BONES.index("LeftLowerLeg"), BONES.index("LeftFoot")]


def retarget_clip(skeleton: Skeleton, clip: CorpusClip, time: Array) -> tuple[Array, Array]:
    """Return world rotations (frames, BONES, 3, 3) and joint positions (frames, BONES, 3) at evenly spaced `time`.

    The joint angles are kept, because IK would bend a straight knee. The root moves so that the body's lowest point
    is as high above the floor as in the clip, and so that its contacts do not slide.
    """
    rotations, hips = clip.interpolate_pose(time)
    clearance = compute_support_points(REFERENCE_SKELETON, hips, rotations)[..., 2].min(1).clip(0)
    scale = compute_norms(skeleton.offsets[_LEG_SEGMENT_ENDS]).sum() / LEG_LENGTH_M
    hips *= scale
    points = compute_support_points(skeleton, hips, rotations)
    lift = scale * clearance - points[..., 2].min(1)
    if len(time) > 1:
        fps = 1 / (time[1] - time[0])
        lift = gaussian_filter1d(lift, fps / 30, mode="nearest")
        points[..., 2] += lift[:, None]
        hips += compute_slide_correction(points, fps)
    hips[:, 2] += lift
    return rotations, accumulate_joint_positions(skeleton.offsets, hips, rotations)


def distribute_forearm_twist(rotations: Array) -> Array:
    """Return world `rotations` (frames, BONES, 3, 3) for skinning, with part of each hand's twist on its forearm."""
    twist = compute_twist_about_x(invert_rotations(rotations[:, FOREARMS]) @ rotations[:, HANDS])
    rotations = rotations.copy()
    rotations[:, FOREARMS] @= build_axis_rotations(np.eye(3)[0], FOREARM_TWIST_FRACTION * twist)
    return rotations


def compute_bone_tails(skeleton: Skeleton, rotations: Array, joint_positions: Array) -> Array:
    """Return the world positions (frames, BONES, 3) of the bone tails."""
    return joint_positions + transform_vectors(rotations, skeleton.bone_tails - skeleton.joint_positions)
