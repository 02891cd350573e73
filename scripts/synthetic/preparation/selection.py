"""Cutting out glitches, and classifying and weighting the remaining segments."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.ndimage import binary_dilation, gaussian_filter1d

from mocap_core.numerics.arrays import Array, Mask, compute_norms, normalize_vectors
from mocap_core.numerics.time_series import find_runs
from mocap_core.skeleton.humanoid import BONES
from mocap_core.skeleton.motion import accumulate_joint_positions

from ..corpus import RATE_HZ, REFERENCE_SKELETON, CorpusClip, Poses
from ..floor_contact import compute_support_points
from ..pose_channels import CHANNELS, get_bone_indices

MIN_FRAME_COUNT = round(1.5 * RATE_HZ)
_MAX_FRAME_COUNT = 14 * RATE_HZ
# Fraction of the samples that each category receives.
CATEGORY_SHARES = {"ordinary": 0.32, "seated": 0.06, "unusual": 0.19, "fast": 0.23, "floor": 0.12}
CATEGORY_SHARES |= {"acrobatic": 0.05, "elevated": 0.03}
# Angles in degrees beyond which a frame is a solver failure and not a flexible performer.
_LIMITS = {"spine_bend": (-75, 105), "spine_lean": (-60, 60), "spine_twist": (-80, 80)}
_LIMITS |= {"thigh_twist": (-95, 105), "arm_twist": (-165, 150)}
_MIN_ANGLES, _MAX_ANGLES = np.radians(
    [_LIMITS.get(name.removeprefix("left_").removeprefix("right_"), (-360, 360)) for name in CHANNELS]
).T
_TRUNK = [BONES.index(bone) for bone in ("Hips", "UpperChest")]
_LIMBS = [index for bone in ("UpperArm", "LowerArm", "UpperLeg", "LowerLeg") for index in get_bone_indices(bone)]
_HANDS, _FEET = get_bone_indices("Hand"), get_bone_indices("Foot")


def find_glitches(poses: Poses) -> Mask:
    """Return the frames (frames,) with an impossible angle or acceleration."""
    is_glitch = ((poses.angles < _MIN_ANGLES) | (poses.angles > _MAX_ANGLES)).any(1)
    rotations = poses.compute_rotations()
    # Second differences of the rotation matrices, approximately in radians per frame squared.
    acceleration = np.linalg.norm(np.diff(rotations, 2, axis=0), axis=(2, 3)) / np.sqrt(2)
    is_glitch[1:-1] |= (acceleration[:, _TRUNK].max(1) > 0.45) | (acceleration[:, _LIMBS].max(1) > 1.25)
    is_glitch[1:-1] |= compute_norms(np.diff(poses.hips, 2, axis=0)) > 0.12
    return binary_dilation(is_glitch, iterations=2)


def repair_arm_glitches(poses: Poses) -> Poses:
    """Return `poses` with the arms' angles smoothed around glitches, which rescues flips with a jump in arm twist."""
    weight = gaussian_filter1d(binary_dilation(find_glitches(poses)).astype(float), 1)[:, None]
    smoothed = gaussian_filter1d(poses.angles, 1.5, axis=0, mode="nearest")
    is_arm_channel = np.array(["_arm_" in name for name in CHANNELS])
    return replace(poses, angles=poses.angles + weight * is_arm_channel * (smoothed - poses.angles))


def find_segments(is_valid: Mask) -> list[slice]:
    """Split the valid frames into segments of `MIN_FRAME_COUNT` to `_MAX_FRAME_COUNT` frames."""
    segments = []
    for run in find_runs(is_valid):
        if (frame_count := run.stop - run.start) >= MIN_FRAME_COUNT:
            edges = np.linspace(run.start, run.stop, 2 + (frame_count - 1) // _MAX_FRAME_COUNT).astype(int).tolist()
            segments += [slice(start, stop) for start, stop in pairwise(edges)]
    return segments


def classify_poses(poses: Poses) -> tuple[str, float]:
    """Return the segment's key in `CATEGORY_SHARES`, and its relative weight per frame within that category."""
    rotations = poses.compute_rotations()
    positions = accumulate_joint_positions(REFERENCE_SKELETON.offsets, poses.hips, rotations)
    clearance = compute_support_points(REFERENCE_SKELETON, poses.hips, rotations)[..., 2].min(1)
    relative = positions - poses.hips[:, None]
    speed = RATE_HZ * float(compute_norms(np.diff(relative[:, _HANDS + _FEET], axis=0)).mean())
    # Mean deviation of the trunk and the limb segments from the vertical, which is near 0 in quiet standing.
    trunk = normalize_vectors(relative[:, BONES.index("Neck")])
    limbs = normalize_vectors(positions[:, _LIMBS] - positions[:, np.add(_LIMBS, 1)])
    tilt = np.arccos(np.column_stack([trunk[:, 2], limbs[..., 2]]).clip(-1, 1))
    deviation = float(tilt.mean(0) @ [3, 1, 1, 0.4, 0.4, 1, 1, 1, 1]) / 9.8
    height = poses.hips[:, 2]
    is_behind_feet = compute_norms(relative[:, _FEET, :2].mean(1)) > 0.25
    is_seated = (height < 0.72) & is_behind_feet & (trunk[:, 2] > 0.6) & (tilt[:, 5:7].min(1) > 0.9)
    is_on_floor = (height < 0.33) | (positions[:, get_bone_indices("LowerLeg"), 2].min(1) < 0.09)
    is_on_floor |= (positions[:, _HANDS, 2].max(1) < 0.08) & is_behind_feet
    is_inverted = (trunk[:, 2] < -0.3) & (relative[:, _FEET, 2].max(1) > 0.1) & (height > 0.55)
    return _choose_category(
        is_inverted, clearance, is_on_floor, is_seated, speed, deviation
    ), 0.2 + deviation + speed / 2


def _choose_category(
    is_inverted: Mask, clearance: Array, is_on_floor: Mask, is_seated: Mask, speed: float, deviation: float
) -> str:
    if is_inverted.sum() > 5:
        return "acrobatic"
    if np.mean(clearance > 0.12) > 0.35:
        return "elevated"
    if is_on_floor.mean() > 0.25:
        return "floor"
    if is_seated.mean() > 0.3:
        return "seated"
    if speed > 1.35 or (speed > 0.9 and deviation > 0.45):
        return "fast"
    return "unusual" if deviation > 0.55 else "ordinary"


def assign_weights(clips: list[CorpusClip], corpus_gains: dict[str, float]) -> list[CorpusClip]:
    """Return `clips` with weights that sum to `CATEGORY_SHARES`, in the training and the held-out split separately.

    Within a category, a subject's weight grows with the square root of its amount of motion, times the gain of its
    corpus in `corpus_gains`.
    """
    subject_totals = Counter[tuple[str, str]]()
    for clip in clips:
        subject_totals[clip.subject, clip.category] += clip.frame_count
    weights = np.array(
        [
            clip.weight
            * clip.frame_count
            * corpus_gains[clip.subject.partition("/")[0]]
            / np.sqrt(subject_totals[clip.subject, clip.category] + 30 * RATE_HZ)
            for clip in clips
        ]
    )
    held_out = np.array([clip.held_out for clip in clips])
    categories = np.array([clip.category for clip in clips])
    for category, share in CATEGORY_SHARES.items():
        for split, split_share in ((~held_out, 0.9), (held_out, 0.1)):
            selection = split & (categories == category)
            weights[selection] *= share * split_share / max(weights[selection].sum(), 1e-9)
    return [replace(clip, weight=float(weight)) for clip, weight in zip(clips, weights)]
