"""Converting one performer's clips to anatomical joint angles, with the static bias of the capture removed.

A corpus's rest pose is not used. Each constant offset comes from the performer's upright frames: the pelvis, thorax
and head are level in them, planted feet are flat, and hanging arms and straight knees have the angles below.
"""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, median_filter

from mocap_core.geometry.rotations import (
    build_axis_rotations,
    compute_dot_products,
    compute_twist_about_x,
    find_nearest_rotations,
    invert_rotations,
)
from mocap_core.numerics.arrays import Array, Mask, compute_norms, normalize_vectors, transform_vectors
from mocap_core.numerics.time_series import apply_smoothstep
from mocap_core.skeleton.clavicles import compute_clavicle_angles
from mocap_core.skeleton.direction_cosines import build_frame_from_xz
from mocap_core.skeleton.humanoid import BONES, PARENTS
from mocap_core.skeleton.joint_angles import compute_rotation_matrices, compute_rotation_vectors

from ..corpus import LEG_LENGTH_M, RATE_HZ, REFERENCE_SKELETON, Poses
from ..pose_channels import SIDES, project_rotvecs
from .sources import SourceClip

_X, _Y, _Z = np.eye(3)
_MIN_SAMPLE_COUNT = 20  # frames that a calibration statistic needs
# Calibration targets in degrees, from the usual ranges of quiet standing and gait; not tuned on any benchmark.
_STANDING_KNEE, _STRAIGHTEST_KNEE = 4.0, 1.0
_HANGING_ELBOW, _STRAIGHTEST_ELBOW = 16.0, 2.0
_HANGING_PRONATION = 10.0
_HANGING_INTERNAL_ROTATION = 20.0
_STANDING_LEG_LEAN = 3.0
_HANGING_CLAVICLE_LIFT = float(compute_clavicle_angles(-_Z)[0])  # radians
_WALKING_TRUNK_LEAN = 2.5
_HEAD_NOD = 3.0
_MAX_NECK_ROTVEC = np.radians([68, 45, 85])


class PerformerConverter:
    """Converts the concatenated frames of one performer's clips."""

    def __init__(self, clips: list[SourceClip], has_clavicles: bool) -> None:
        self._has_clavicles = has_clavicles
        self._boundaries = np.cumsum([0, *(len(clip.positions) for clip in clips)])
        positions = np.concatenate([clip.positions for clip in clips]).astype(float)
        rotations = np.concatenate([clip.rotations for clip in clips])
        self._source = SourceClip("", positions, rotations)
        leg = [self._source.get_positions("Left" + joint) for joint in ("UpperLeg", "LowerLeg", "Foot")]
        positions *= LEG_LENGTH_M / np.median(compute_norms(np.diff(leg, axis=0)).sum(0))
        self._hip_center = self._get_midpoint("UpperLeg")
        neck = self._source.get_positions("Thorax") if has_clavicles else self._get_midpoint("UpperArm")
        self._trunk = normalize_vectors(neck - self._hip_center)
        self._speed = self._compute_speed(self._hip_center)
        self._is_upright, self._is_standing = self._find_upright_frames()
        self._world = np.zeros((len(positions), len(BONES), 3, 3))

    def convert_clips(self) -> list[Poses]:
        """Return each clip's poses. The hips are scaled to `LEG_LENGTH_M`, but not yet grounded."""
        self._solve_trunk()
        for side, sign in zip(SIDES, (1, -1)):
            self._solve_arm(side, sign)
            self._solve_leg(side)
        local_rotations = invert_rotations(self._world[:, list(PARENTS)]) @ self._world
        angles = project_rotvecs(compute_rotation_vectors(local_rotations))
        root = self._world[:, 0]
        hips = self._hip_center - root[..., 2] * REFERENCE_SKELETON.offsets[BONES.index("LeftUpperLeg"), 2]
        poses = Poses(hips, root, angles)
        return [poses[start:stop] for start, stop in zip(self._boundaries, self._boundaries[1:])]

    def _get_midpoint(self, joint: str) -> Array:
        return (self._source.get_positions("Left" + joint) + self._source.get_positions("Right" + joint)) / 2

    def _get_lateral_axis(self, joint: str) -> Array:
        return normalize_vectors(
            self._source.get_positions("Left" + joint) - self._source.get_positions("Right" + joint)
        )

    def _map_clips(self, function: Callable[[Array], Array], values: Array) -> Array:
        return np.concatenate([function(part) for part in np.split(values, self._boundaries[1:-1])])

    def _smooth_values(self, values: Array, sigma_frames: float) -> Array:
        return self._map_clips(lambda part: gaussian_filter1d(part, sigma_frames, axis=0, mode="nearest"), values)

    def _denoise_angle(self, angle: Array) -> Array:
        return self._smooth_values(self._map_clips(lambda part: median_filter(part, 5, mode="nearest"), angle), 1)

    def _compute_speed(self, points: Array) -> Array:
        velocity = self._map_clips(lambda part: np.gradient(part, axis=0), self._smooth_values(points, 1))
        return RATE_HZ * compute_norms(velocity)

    def _find_upright_frames(self) -> tuple[Mask, Mask]:
        """Return the frames of upright standing or walking, and those of quiet standing."""
        legs = np.stack([self._hip_center - self._source.get_positions(side + "Foot") for side in SIDES])
        height = legs[..., 2].max(0)
        is_upright = (self._trunk[:, 2] > np.cos(np.radians(22))) & (legs[..., 2].min(0) > 0.65)
        is_upright &= (height > 0.75) & (abs(self._get_lateral_axis("UpperArm")[:, 2]) < 0.15)
        is_upright = _select_frames(is_upright & (self._speed < 2), is_upright, self._trunk[:, 2] > 0.5)
        is_upright &= height >= min(np.percentile(height[is_upright], 90) - 0.025, np.median(height[is_upright]))
        is_still = np.max([self._compute_speed(self._source.get_positions(side + "Foot")) for side in SIDES], 0) < 0.1
        is_standing = is_upright & is_still & (self._speed < 0.12) & (abs(legs[0, :, 2] - legs[1, :, 2]) < 0.06)
        return is_upright, is_standing & (compute_norms(legs[0] - legs[1]) < 0.45)

    def _solve_trunk(self) -> None:
        frames = self._is_upright
        if self._is_standing.sum() > 3 * RATE_HZ:
            frames = self._is_standing
        lean = np.radians(_WALKING_TRUNK_LEAN) * np.mean(self._speed[frames].clip(max=1))

        def build_level_frames(lateral_axis: Array, pitch: float) -> Array:
            return build_frame_from_xz(lateral_axis * [1, 1, 0], _Z) @ build_axis_rotations(_X, pitch)

        hip_axis, shoulder_axis = (self._get_lateral_axis(joint) for joint in ("UpperLeg", "UpperArm"))
        pelvis, thorax, head = (
            _calibrate_rotations(self._source.get_rotations(joint), build_level_frames(axis, pitch), frames)
            for joint, axis, pitch in (
                ("Hips", hip_axis, lean),
                ("Thorax", shoulder_axis, lean),
                ("Head", shoulder_axis, np.radians(_HEAD_NOD)),
            )
        )
        # The corpora's spines have other pivots, so pelvis and thorax rotate together onto the source's trunk line.
        self._set_spine(pelvis, thorax)
        spine_bones = [BONES.index(bone) for bone in ("Hips", "Spine", "Chest", "UpperChest")]
        lengths = REFERENCE_SKELETON.offsets[[*spine_bones[1:], BONES.index("LeftShoulder")], 2] + [0.04, 0, 0, 0]
        trunk = normalize_vectors(lengths @ self._world[..., 2][:, spine_bones])
        middle = self._world[:, spine_bones[1]]
        correction = transform_vectors(invert_rotations(middle), np.cross(trunk, self._trunk))
        correction = compute_rotation_matrices(transform_vectors(middle, correction - np.median(correction[frames], 0)))
        self._world[:, spine_bones] = correction[:, None] @ self._world[:, spine_bones]
        thorax = self._world[:, spine_bones[-1]]
        neck_rotvec = compute_rotation_vectors(invert_rotations(thorax) @ head)
        neck_rotvec = self._smooth_values(neck_rotvec.clip(-_MAX_NECK_ROTVEC, _MAX_NECK_ROTVEC), 0.7)
        self._world[:, BONES.index("Neck")] = thorax @ compute_rotation_matrices(0.45 * neck_rotvec)
        self._world[:, BONES.index("Head")] = thorax @ compute_rotation_matrices(neck_rotvec)

    def _set_spine(self, pelvis: Array, thorax: Array) -> None:
        rotvec = compute_rotation_vectors(invert_rotations(pelvis) @ thorax)
        for bone, fraction in (("Hips", 0), ("Spine", 0.4), ("Chest", 0.75), ("UpperChest", 1)):
            self._world[:, BONES.index(bone)] = pelvis @ compute_rotation_matrices(fraction * rotvec)

    def _measure_hinge(self, *joints: str) -> tuple[Array, Array, Array, float]:
        """Return a limb's chord, hinge axis, signed flexion, and the ratio of its distal to its proximal length."""
        proximal, distal = np.diff([self._source.get_positions(joint) for joint in joints], axis=0)
        length_ratio = float(np.median(compute_norms(distal) / compute_norms(proximal)))
        chord = normalize_vectors(proximal + distal)
        proximal, distal = normalize_vectors(proximal), normalize_vectors(distal)
        normal = np.cross(proximal, distal)
        cosine = compute_dot_products(proximal, distal)
        rotations = self._source.get_rotations(joints[0])
        local_normal = transform_vectors(invert_rotations(rotations), normal)
        bone_axis = transform_vectors(rotations, normalize_vectors(compute_norms(normal) ** 2 @ local_normal))
        # The bending plane gives the axis of a bent limb, and the bone's own axis that of a nearly straight one.
        plane_weight = apply_smoothstep((compute_dot_products(normal, bone_axis) - 0.25) / 0.4)[:, None]
        axis: Array = plane_weight * normalize_vectors(normal) + (1 - plane_weight) * bone_axis
        axis = normalize_vectors(axis - chord * compute_dot_products(axis, chord)[:, None])
        flexion = np.arctan2(compute_dot_products(normal, axis), cosine)
        # The source's twist can jump within one frame, mostly in a straight limb. Such jumps are smoothed.
        jump = compute_norms(axis - self._smooth_values(axis, 0.6))
        weight = self._smooth_values(maximum_filter1d(apply_smoothstep(jump / 0.06 - 1), 5), 1)[:, None]
        axis += weight * (self._smooth_values(axis, 1.5) - axis)
        axis = normalize_vectors(axis - chord * compute_dot_products(axis, chord)[:, None])
        return chord, axis, np.where(flexion < -np.pi / 2, np.pi, flexion), length_ratio

    def _solve_arm(self, side: str, sign: int) -> None:
        chord, axis, flexion, ratio = self._measure_hinge(*(side + j for j in ("UpperArm", "LowerArm", "Hand")))
        is_low = self._is_upright & (chord[:, 2] < -0.9)
        is_hanging = _select_frames(is_low & (flexion < np.radians(60)), flexion <= np.percentile(flexion, 30))
        bias = _find_straightest_flexion(flexion, 2) - np.radians(_STRAIGHTEST_ELBOW)
        thorax = self._world[:, BONES.index("UpperChest")]
        if (is_low & (flexion < np.radians(60))).sum() >= _MIN_SAMPLE_COUNT:
            # A misplaced elbow center also rotates the bending plane of a nearly straight arm.
            bend_direction = transform_vectors(invert_rotations(thorax), np.cross(axis, chord))[is_hanging]
            internal_rotation = np.median(np.arctan2(-sign * bend_direction[:, 0], -bend_direction[:, 1]))
            twist = 0.7 * np.clip(np.radians(_HANGING_INTERNAL_ROTATION) - internal_rotation, -0.7, 0.7)
            twist *= apply_smoothstep((np.radians(95) - flexion) / np.radians(65))
            axis = transform_vectors(build_axis_rotations(chord, sign * twist), axis)
            bias = (bias + 2 * (np.percentile(flexion[is_hanging], 40) - np.radians(_HANGING_ELBOW))) / 3
        flexion = _remove_flexion_bias(flexion, float(np.clip(bias, *np.radians([-3, 28]))), np.radians(150))
        upper_arm, forearm = _compute_segment_directions(chord, axis, flexion, ratio)
        bone = BONES.index(side + "UpperArm")
        self._world[:, bone] = build_frame_from_xz(sign * upper_arm, -sign * axis)
        self._world[:, bone + 1] = build_frame_from_xz(sign * forearm, -sign * axis)
        self._world[:, bone + 2] = self._world[:, bone + 1] @ self._solve_wrist(side, sign, is_hanging)

        mirror = np.array([sign, 1, 1])
        lift, forward = compute_clavicle_angles(transform_vectors(invert_rotations(thorax), upper_arm) * mirror)
        if self._has_clavicles:
            clavicle = self._source.get_positions(side + "UpperArm") - self._source.get_positions("Thorax")
            # The shoulder's displacement is converted to the angles of our clavicle, whose length differs.
            offset = transform_vectors(invert_rotations(thorax), clavicle)
            offset = (offset - np.median(offset[is_hanging], 0)) / REFERENCE_SKELETON.offsets[bone, 0] * sign
            lift = (lift + _HANGING_CLAVICLE_LIFT + offset[:, 2]).clip(-0.45, 1.4) / 2
            forward = (forward - offset[:, 1]).clip(-0.7, 1.0) / 2
        rotvec = sign * np.column_stack([0 * lift, -lift, -forward])
        self._world[:, bone - 1] = thorax @ compute_rotation_matrices(self._smooth_values(rotvec, 1))

    def _solve_wrist(self, side: str, sign: int, is_hanging: Mask) -> Array:
        """Return the hand's denoised rotation (frames, 3, 3) relative to the forearm."""
        forearm = self._world[:, BONES.index(side + "LowerArm")]
        neutral = forearm @ build_axis_rotations(_X, np.radians(_HANGING_PRONATION))
        hand = _calibrate_rotations(self._source.get_rotations(side + "Hand"), neutral, is_hanging)
        local_rotations = invert_rotations(forearm) @ hand
        twist = compute_twist_about_x(local_rotations)
        swing = compute_rotation_vectors(build_axis_rotations(_X, -twist) @ local_rotations)
        twist = self._denoise_angle(twist.clip(*np.radians([-100, 110])))
        bend = self._denoise_angle((sign * swing[:, 1]).clip(*np.radians([-80, 65])))
        sway = self._denoise_angle((sign * swing[:, 2]).clip(*np.radians([-20, 30])))
        swing = sign * np.column_stack([0 * bend, bend, sway])
        return build_axis_rotations(_X, twist) @ compute_rotation_matrices(swing)

    def _solve_leg(self, side: str) -> None:
        chord, axis, flexion, ratio = self._measure_hinge(*(side + j for j in ("UpperLeg", "LowerLeg", "Foot")))
        bias = _find_straightest_flexion(flexion[self._is_upright], 7) - np.radians(_STRAIGHTEST_KNEE)
        if self._is_standing.sum() >= _MIN_SAMPLE_COUNT:
            bias = (bias + 2 * (np.percentile(flexion[self._is_standing], 40) - np.radians(_STANDING_KNEE))) / 3
            # A misplaced hip center tilts the whole leg.
            lateral_axis = self._world[:, 0, :, 0]
            lean = np.median(np.arcsin(np.cross(lateral_axis, chord)[self._is_standing, 2].clip(-1, 1)))
            tilt = build_axis_rotations(lateral_axis, np.clip(np.radians(_STANDING_LEG_LEAN) - lean, -0.08, 0.08))
            chord, axis = transform_vectors(tilt, chord), transform_vectors(tilt, axis)
        flexion = _remove_flexion_bias(flexion, float(np.clip(bias, *np.radians([-3, 28]))), np.radians(158))
        bone = BONES.index(side + "UpperLeg")
        for index, direction in enumerate(_compute_segment_directions(chord, axis, flexion, ratio)):
            self._world[:, bone + index] = build_frame_from_xz(axis, -direction)

        ankle, ball = (self._source.get_positions(side + joint) for joint in ("Foot", "Toes"))
        speed = np.maximum(self._compute_speed(ankle), self._compute_speed(ball))
        is_vertical = self._world[:, bone + 1, 2, 2] > 0.92
        is_planted = _select_frames(
            self._is_upright & is_vertical & (speed < 0.15), is_vertical & (speed < 0.4), speed <= np.median(speed)
        )
        flat = build_frame_from_xz(np.cross(ball - ankle, -_Z), _Z)
        foot = _calibrate_rotations(self._source.get_rotations(side + "Foot"), flat, is_planted)
        shin = self._world[:, bone + 1]
        rotvec = self._smooth_values(compute_rotation_vectors(invert_rotations(shin) @ foot), 0.5)
        limits = np.radians([(-45, -30, -35), (65, 30, 35)])
        # The corpora's toes are mostly noise. `grounding` bends them against the floor.
        self._world[:, bone + 2] = self._world[:, bone + 3] = shin @ compute_rotation_matrices(rotvec.clip(*limits))


def _select_frames(*masks: Mask) -> Mask:
    """Return the first of `masks` with enough frames for a statistic, or else a mask of all frames."""
    return next((mask for mask in masks if mask.sum() >= _MIN_SAMPLE_COUNT), np.ones_like(masks[0]))


def _calibrate_rotations(rotations: Array, expected: Array, frames: Mask) -> Array:
    """Return `rotations` (n, 3, 3) times the constant offset that robustly maps them to `expected` in `frames`."""
    offsets = invert_rotations(rotations[frames]) @ expected[frames]
    offset = find_nearest_rotations(offsets.mean(0))
    for _ in range(6):  # Weiszfeld's iteration for the geometric median
        weights = 1 / (np.linalg.norm(offsets - offset, axis=(1, 2)) + 0.05)
        offset = find_nearest_rotations(np.tensordot(weights, offsets, 1))
    return rotations @ offset


def _find_straightest_flexion(flexion: Array, percentile: float) -> float:
    """Return a low `percentile` of `flexion`, ignoring a minority of frames that CMU's solver snapped to 0."""
    is_bent = flexion > np.radians(4)
    return float(np.percentile(flexion[is_bent] if is_bent.mean() > 0.8 else flexion, percentile))


def _remove_flexion_bias(flexion: Array, bias: float, max_flexion: float) -> Array:
    """Subtract `bias`, which a misplaced joint center causes in a straight limb and which vanishes at 130 degrees."""
    corrected = flexion - bias * ((np.radians(130) - flexion) / (np.radians(130) - bias)).clip(0, 1)
    softness = np.radians(1.5)
    return (softness * np.logaddexp(0, corrected / softness)).clip(max=max_flexion)


def _compute_segment_directions(chord: Array, axis: Array, flexion: Array, length_ratio: float) -> tuple[Array, Array]:
    """Return the proximal and distal directions (n, 3) of a limb along `chord` that bends about `axis`."""
    angle = -np.arctan2(length_ratio * np.sin(flexion), 1 + length_ratio * np.cos(flexion))[:, None]
    tangent = np.cross(axis, chord)
    distal_angle = angle + flexion[:, None]
    return np.cos(angle) * chord + np.sin(angle) * tangent, np.cos(distal_angle) * chord + np.sin(
        distal_angle
    ) * tangent
