"""Keeping a character's skin out of the floor, and its limbs out of its trunk and thighs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..geometry.rotations import (
    Z_AXIS,
    build_axis_rotations,
    compute_dot_products,
    convert_rotvecs_to_matrices,
    invert_rotations,
)
from ..numerics.arrays import Array, Indices, Mask, compute_norms, transform_vectors
from ..numerics.time_series import apply_gaussian_filter, fade_across_gaps, find_runs
from .contacts import CONTACT_FADE_S, compute_contact_weights
from .floor_clearance import FLOOR_TOLERANCE, flatten_hands, raise_above_floor
from .pose import RigPose
from .rig import ARM_ROLES, LEG_ROLES, SIDES
from .settings import RetargetingSettings
from .skin_proxy import CollisionVolume, SkinProxy

# Empirical values. Lengths are in leg lengths.
_SKIN_TOLERANCE = 0.003  # flesh and clothes compress by this much
_SMOOTHING_SIGMAS_S = (0.08, 0.06, 0.04, 0.03, 0.02, 0.02, 0.015, 0.015, 0.012, 0.012)  # after each Gauss-Newton step
_FREE_HAND_STEP_COUNT = 2  # steps that find where a planted hand must be for its arm to clear the trunk
_DAMPING = 0.06**2  # the squared lever arm at which a step resolves half of a penetration
_CONTACT_WEIGHT = 30.0  # of a planted hand's or foot's displacement, relative to one sphere's penetration
_MAX_STEP_RAD = 0.35
_CONVERGENCE_TOLERANCE_RAD = 0.01  # a frame whose correction changes by less is not evaluated again
_MAX_BEND_RAD = np.radians(155)


def resolve_collisions(
    pose: RigPose, proxy: SkinProxy, contact_masks: Mapping[str, Mask], settings: RetargetingSettings, fps: float
) -> None:
    """Adjust `pose` in place, so that the skin stays above the floor and the limbs stay outside the body.

    `contact_masks` is the result of `preserve_contacts`. Body parts that `settings` does not key are ignored.
    """
    keyed = {index for index, joint in enumerate(pose.rest_pose.joints) if settings.is_role_enabled(joint.role)}
    proxy = replace(
        proxy,
        support_points={joint: points for joint, points in proxy.support_points.items() if joint in keyed},
        spheres={joint: spheres for joint, spheres in proxy.spheres.items() if joint in keyed},
    )
    has_floor = settings.hips and settings.spine
    if has_floor:
        flatten_hands(pose, proxy, fps)
        raise_above_floor(pose, proxy, contact_masks, fps, all_limbs=False)
    thigh_volumes = [volume for volume in proxy.thigh_volumes if volume.joint in keyed and settings.spine]
    for roles, volumes in ((LEG_ROLES, proxy.trunk_volumes), (ARM_ROLES, proxy.trunk_volumes + thigh_volumes)):
        joint_positions = pose.compute_joint_positions()
        for side in SIDES:
            contact_mask = contact_masks.get(side + roles[2], np.zeros(len(pose.hips), bool))
            limb = _LimbCollisionSolver(pose, joint_positions, proxy, side, roles, volumes, has_floor=has_floor)
            limb.resolve_penetration(contact_mask, fps)
    if has_floor:
        for _ in range(2):  # a knee or elbow beside a planted foot or hand rises less than the body does
            if raise_above_floor(pose, proxy, contact_masks, fps, all_limbs=True) < FLOOR_TOLERANCE:
                break


class _LimbCollisionSolver:
    """Rotates one limb out of collision volumes.

    A frame's correction is (4,): a rotation vector of the whole limb in the frame of its parent joint, and a bend of
    the elbow or knee, in radians. The hand or foot keeps its world rotation.
    """

    def __init__(
        self,
        pose: RigPose,
        joint_positions: Array,
        proxy: SkinProxy,
        side: str,
        roles: tuple[str, ...],
        volumes: Sequence[CollisionVolume],
        *,
        has_floor: bool,
    ) -> None:
        self.pose = pose
        self.joint_positions = joint_positions
        self.side = side
        self.roles = roles
        self.volumes = volumes
        self.has_floor = has_floor
        self.joints = upper, lower, end = pose.rest_pose.get_limb_joints(side, roles)
        self.parent_rotations = pose.rotations[:, pose.rest_pose.joints[upper].parent]
        self.end_targets = joint_positions[:, end]
        self.hinges, self.bends = pose.compute_limb_bend(side, roles)
        # Sphere centers (frames, spheres, 3) relative to the upper, lower and end joint, in the world's axes.
        self.offsets = []
        radii = []
        for origin, joints in ((upper, [upper]), (lower, [lower]), (end, pose.rest_pose.find_descendant_joints(end))):
            offsets = [np.empty((len(pose.hips), 0, 3))]
            for joint in filter(proxy.spheres.__contains__, joints):
                rotated = proxy.spheres[joint][:, :3] @ invert_rotations(pose.rotations[:, joint])
                offsets.append(rotated + (joint_positions[:, joint] - joint_positions[:, origin])[:, None])
                radii += proxy.spheres[joint][:, 3].tolist()
            self.offsets.append(np.hstack(offsets))
        self.radii = np.array(radii)
        self.segments = np.repeat([0, 1, 2], [offsets.shape[1] for offsets in self.offsets])

    def resolve_penetration(self, contact_mask: Mask, fps: float) -> None:
        """Correct the pose in place. The limb's end stays stationary where `contact_mask` (frames,) is True."""
        contact_weights = compute_contact_weights(contact_mask, fps)
        corrections: Array = np.zeros((len(contact_weights), 4))
        frames = np.arange(len(corrections) if self.radii.size else 0)
        evaluated = corrections.copy()
        free_step_count = _FREE_HAND_STEP_COUNT if self.roles == ARM_ROLES else 0
        for step_index, sigma_s in enumerate(_SMOOTHING_SIGMAS_S):
            if step_index == free_step_count > 0:
                self._move_contacts(corrections, contact_mask, fps)
                frames = np.union1d(frames, np.flatnonzero(contact_weights * compute_norms(corrections)))
            if not frames.size:
                continue
            step_weights = contact_weights[frames] * (step_index >= free_step_count)
            evaluated[frames] = corrections[frames]
            corrections[frames] += self._compute_step(frames, corrections[frames], step_weights)
            is_active = compute_norms(corrections - evaluated) > _CONVERGENCE_TOLERANCE_RAD
            corrections = apply_gaussian_filter(corrections, sigma_s * fps)
            corrections[:, 3] = corrections[:, 3].clip(-self.bends, (_MAX_BEND_RAD - self.bends).clip(0))
            frames = np.flatnonzero(is_active | (compute_norms(corrections - evaluated) > _CONVERGENCE_TOLERANCE_RAD))
        frames = np.flatnonzero(compute_norms(corrections))
        upper, lower, _ = self.joints
        upper_rotations, lower_rotations = self._compute_limb(frames, corrections[frames])[:2]
        self.pose.rotations[frames, upper] = upper_rotations @ self.pose.rotations[frames, upper]
        self.pose.rotations[frames, lower] = lower_rotations @ self.pose.rotations[frames, lower]
        if contact_weights[frames].any():
            moved = self._compute_limb(np.arange(len(corrections)), corrections)[-1]
            target = moved + contact_weights[:, None] * (self.end_targets - moved)
            self.pose.solve_limb_ik(self.side, self.roles, self.joint_positions[:, upper], target)

    def _move_contacts(self, corrections: Array, contact_mask: Mask, fps: float) -> None:
        """Translate each contact horizontally, as a whole, by the largest displacement that `corrections` cause."""
        frames = np.flatnonzero(contact_mask)
        shifts = np.zeros_like(self.end_targets)
        shifts[frames] = (self._compute_limb(frames, corrections[frames])[-1] - self.end_targets[frames]) * [1, 1, 0]
        for run in find_runs(contact_mask):
            shifts[run] = shifts[run][compute_norms(shifts[run]).argmax()]
        self.end_targets = self.end_targets + fade_across_gaps(shifts, contact_mask, CONTACT_FADE_S * fps)

    def _compute_limb(self, frames: Indices, corrections: Array) -> tuple[Array, Array, Array, Array, Array]:
        """Return the world rotations (frames, 3, 3) that `corrections` apply to the upper and the lower bone, and the
        resulting positions (frames, 3) of the three joints.
        """
        swing = convert_rotvecs_to_matrices(transform_vectors(self.parent_rotations[frames], corrections[:, :3]))
        lower_rotations = swing @ build_axis_rotations(self.hinges[frames], corrections[:, 3])
        start, original_middle, original_end = (self.joint_positions[frames, joint] for joint in self.joints)
        middle = start + transform_vectors(swing, original_middle - start)
        end = middle + transform_vectors(lower_rotations, original_end - original_middle)
        return swing, lower_rotations, start, middle, end

    def _compute_step(self, frames: Indices, corrections: Array, contact_weights: Array) -> Array:
        """Return the damped Gauss-Newton step (frames, 4) that reduces the squared penetration depths."""
        leg_length = self.pose.rest_pose.leg_length
        upper_rotations, lower_rotations, start, middle, end = self._compute_limb(frames, corrections)
        centers = np.hstack(
            [
                start[:, None] + self.offsets[0][frames] @ invert_rotations(upper_rotations),
                middle[:, None] + self.offsets[1][frames] @ invert_rotations(lower_rotations),
                end[:, None] + self.offsets[2][frames],
            ]
        )
        depths, normals = self._compute_penetration(frames, centers)
        rows, spheres = np.nonzero(depths)
        is_end = self.segments[spheres] == 2
        weights = np.where(is_end, 1 - contact_weights[rows], 1)
        points = np.where(is_end[:, None], end[rows], centers[rows, spheres])
        has_bend = self.segments[spheres] > 0
        depths, normals = depths[rows, spheres], normals[rows, spheres]

        # Three more residuals hold a planted end.
        planted = np.flatnonzero(contact_weights).repeat(3)
        axes = np.tile(np.eye(3), (len(planted) // 3, 1))
        rows = np.append(rows, planted)
        weights = np.append(weights, _CONTACT_WEIGHT * contact_weights[planted] ** 2)
        points = np.vstack([points, end[planted]])
        has_bend = np.append(has_bend, np.ones(len(planted)))
        depths = np.append(depths, compute_dot_products((self.end_targets[frames] - end)[planted], axes))
        normals = np.vstack([normals, axes])

        torques = np.cross(points - start[rows], normals)
        hinges = transform_vectors(upper_rotations, self.hinges[frames])[rows]
        jacobian = np.column_stack(
            [
                transform_vectors(invert_rotations(self.parent_rotations[frames[rows]]), torques),
                has_bend * compute_dot_products(np.cross(points - middle[rows], normals), hinges),
            ]
        )
        products = weights[:, None, None] * jacobian[:, :, None] * np.column_stack([jacobian, depths])[:, None]
        sums = np.column_stack([np.bincount(rows, column, len(frames)) for column in products.reshape(-1, 20).T])
        sums = sums.reshape(-1, 4, 5) / leg_length**2
        steps = np.linalg.solve(sums[..., :4] + _DAMPING * np.eye(4), sums[..., 4:])[..., 0]
        return steps * _MAX_STEP_RAD / compute_norms(steps).clip(_MAX_STEP_RAD)[:, None]

    def _compute_penetration(self, frames: Indices, centers: Array) -> tuple[Array, Array]:
        """Return the greatest depth (frames, spheres) of each sphere, or 0, and its normal (frames, spheres, 3)."""
        leg_length = self.pose.rest_pose.leg_length
        depths = np.zeros(centers.shape[:2])
        if self.has_floor:
            depths = (self.radii - centers[..., 2] - FLOOR_TOLERANCE * leg_length).clip(0)
        normals = np.tile(Z_AXIS, (*depths.shape, 1))
        radii = np.tile(self.radii - _SKIN_TOLERANCE * leg_length, len(frames))
        groups = (2 * np.arange(len(frames))[:, None] + (self.segments > 0)).ravel()
        for volume in self.volumes:
            rotations = self.pose.rotations[frames, volume.joint]
            local_centers = (centers - self.joint_positions[frames, volume.joint, None]) @ rotations
            indices, volume_depths, local_normals = volume.compute_penetration(
                local_centers.reshape(-1, 3), radii, groups
            )
            is_deeper = volume_depths > depths.flat[indices]
            rows, spheres = np.divmod(indices[is_deeper], len(self.radii))
            depths[rows, spheres] = volume_depths[is_deeper]
            normals[rows, spheres] = transform_vectors(rotations[rows], local_normals[is_deeper])
        return depths, normals
