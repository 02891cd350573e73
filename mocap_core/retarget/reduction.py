"""Keyframe reduction of a rig's channels, with tighter tolerances where a planted foot or hand depends on them."""

from collections.abc import Container

import numpy as np

from ..geometry.rotations import transform_points
from ..numerics.arrays import Array, compute_norms
from .bezier import BezierCurve, fit_bezier_curve
from .channels import LEVER_ARM, Channel
from .retargeting import RetargetedMotion

# In leg lengths: how far one channel may move a contact. The errors of the five channels from the hips to a foot rarely
# peak together, and add up to under 5 mm on an adult. Tuned on rendered walks.
_CONTACT_TOLERANCE = 0.0021
_END_LENGTH = 0.18  # in leg lengths, from an ankle or wrist to the contact
_CONSTANT_FRACTION = 0.4  # of the tolerance: a component that varies by less gets one keyframe
_REST_FRACTION = 0.1  # of the tolerance: a channel that stays this near its rest value gets no keyframe
_MIN_TOLERANCE = 1e-6  # in the channel's units
REST_VALUES: dict[str, tuple[float, ...]] = {
    "location": (0, 0, 0),
    "rotation_euler": (0, 0, 0),
    "rotation_quaternion": (1, 0, 0, 0),
    "scale": (1, 1, 1),
}


def compute_contact_levers(retargeted: RetargetedMotion, ik_roles: Container[str]) -> Array:
    """Return the distance (frames, joints), in leg lengths, from each joint to the farthest contact that it moves.

    It is 0 without a contact. `ik_roles` are the hands and feet that follow an IK control instead of their limb.
    """
    rest_pose = retargeted.rest_pose
    positions = transform_points(retargeted.transforms, rest_pose.rig.heads[[joint.bone for joint in rest_pose.joints]])
    levers = np.zeros(positions.shape[:2])
    for role, contact_mask in retargeted.contact_masks.items():
        end = rest_pose.joint_indices[role]
        joints = [end] if role in ik_roles else rest_pose.find_ancestor_joints(end)
        distances = compute_norms(positions[:, joints] - positions[:, end, None]) / rest_pose.leg_length
        levers[:, joints] = np.maximum(levers[:, joints], contact_mask[:, None] * np.hypot(distances, _END_LENGTH))
        levers[:, 0] = np.maximum(levers[:, 0], contact_mask * _END_LENGTH)  # the root bone carries IK controls too
    return levers


def reduce_channel(channel: Channel, tolerance_deg: float, contact_levers: Array, *, cyclic: bool) -> BezierCurve:
    """Return keyframes that reproduce `channel` within `tolerance_deg`: only one if it is constant within that.

    `contact_levers` (frames,) is the column of `compute_contact_levers` for the channel's joint.
    """
    values = channel.values
    tolerances = _compute_tolerances(channel, tolerance_deg, contact_levers)
    mean = values.mean(0, keepdims=True)
    if (compute_norms(values - mean) <= tolerances).all():
        return BezierCurve(np.zeros(1, int), mean, np.zeros_like(mean))
    is_constant = (abs(values - mean) <= _CONSTANT_FRACTION * tolerances[:, None]).all(0)
    flattened = np.where(is_constant, mean, values)
    remaining_tolerances = np.sqrt(tolerances**2 - compute_norms(flattened - values) ** 2)
    return fit_bezier_curve(flattened, remaining_tolerances, cyclic=cyclic)


def is_at_rest(channel: Channel, tolerance_deg: float, contact_levers: Array) -> bool:
    """Return whether `channel` is a transform of a bone that stays at its rest value."""
    if channel.bone is None or channel.is_custom or channel.name not in REST_VALUES:
        return False
    distances = compute_norms(channel.values - REST_VALUES[channel.name])
    return bool((distances <= _REST_FRACTION * _compute_tolerances(channel, tolerance_deg, contact_levers)).all())


def _compute_tolerances(channel: Channel, tolerance_deg: float, contact_levers: Array) -> Array:
    """Return the allowed error (frames,), in the channel's units."""
    if not channel.radians_per_unit:
        return np.full(len(channel.values), _MIN_TOLERANCE)
    levers = LEVER_ARM * (contact_levers > 0) if channel.name == "location" else contact_levers
    tolerances_rad = np.minimum(np.radians(tolerance_deg), _CONTACT_TOLERANCE / levers.clip(1e-9))
    tolerances = (tolerances_rad / channel.radians_per_unit).clip(_MIN_TOLERANCE)
    return tolerances if len(channel.values) > 1 else tolerances.min(keepdims=True)
