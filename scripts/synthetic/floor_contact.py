"""The body's contact with the floor at z = 0, approximated by spheres on the bones."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from mocap_core.numerics.arrays import Array, compute_norms, transform_vectors
from mocap_core.numerics.time_series import apply_smoothstep
from mocap_core.skeleton.humanoid import BONES, Skeleton
from mocap_core.skeleton.motion import accumulate_joint_positions

from .pose_channels import SIDES

# Bone, center in the bone's rest axes, and radius, in meters for an average adult.
_TRUNK_SPHERES = [("Spine", (0, 0, 0), 0.10), ("UpperChest", (0, 0, 0.03), 0.11), ("Head", (0, -0.01, 0.07), 0.095)]
_TRUNK_SPHERES += [(side + "UpperLeg", (0, 0.01, 0), 0.09) for side in SIDES]
_TRUNK_SPHERES += [(side + "UpperArm", (0, 0, 0), 0.055) for side in SIDES]
_LIMB_RADII = {"LowerArm": 0.04, "Hand": 0.03, "LowerLeg": 0.05, "Foot": 0.04}
_SPHERES = _TRUNK_SPHERES + [(side + bone, (0, 0, 0), r) for bone, r in _LIMB_RADII.items() for side in SIDES]
_SPHERES += [(side + "Foot", (0, 0.03, 0), 0.025) for side in SIDES]  # the heels
_SPHERES += [(side + "Toes", (0, 0, 0), 0.02) for side in SIDES]
TRUNK_SPHERES = slice(len(_TRUNK_SPHERES))
SPHERE_BONES = np.array([BONES.index(sphere[0]) for sphere in _SPHERES])
_CENTERS, _RADII = (np.array([sphere[column] for sphere in _SPHERES]) for column in (1, 2))
_SOLE_SPHERES = slice(-4, None)


def compute_support_points(skeleton: Skeleton, hips: Array, rotations: Array) -> Array:
    """Return the lowest point (frames, spheres, 3) of each sphere, for `hips` (frames, 3) and world `rotations`."""
    centers, radii = _CENTERS * skeleton.scale, _RADII * skeleton.scale
    # The soles touch the floor in the skeleton's rest pose.
    centers[_SOLE_SPHERES, 2] = radii[_SOLE_SPHERES] - skeleton.joint_positions[SPHERE_BONES[_SOLE_SPHERES], 2]
    points = accumulate_joint_positions(skeleton.offsets, hips, rotations)[:, SPHERE_BONES]
    points += transform_vectors(rotations[:, SPHERE_BONES], centers)
    points[..., 2] -= radii
    return points


def compute_slide_correction(points: Array, fps: float, max_speed: float = 0.5) -> Array:
    """Return horizontal root offsets (frames, 3) that cancel the mean velocity of the support `points` on the floor.

    A point that is faster than `max_speed`, in meters per second, is not in contact.
    """
    steps = np.diff(points, axis=0) * [1, 1, 0]
    heights = np.maximum(points[1:, :, 2], points[:-1, :, 2])
    weights = apply_smoothstep(1 - heights / 0.04) * apply_smoothstep(2 - 2 * fps * compute_norms(steps) / max_speed)
    slide = (weights[..., None] * steps).sum(1) / weights.sum(1).clip(0.3)[:, None]
    slide = gaussian_filter1d(slide, fps / 30, axis=0, mode="nearest")
    return -np.vstack([np.zeros(3), slide.cumsum(0)])
