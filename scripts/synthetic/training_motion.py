"""Samples augmented excerpts of the corpus, performed by a random body, with their true contacts."""

from dataclasses import dataclass, replace

import numpy as np

from mocap_core.numerics.arrays import Array, compute_norms, transform_vectors
from mocap_core.skeleton.humanoid import HANDS, Skeleton
from mocap_core.training.body_shapes import sample_body_scales, scale_skeleton

from .corpus import RATE_HZ, CorpusClip, Poses, compute_sampling_probabilities, decode_poses, encode_poses
from .performance import retarget_clip
from .pose_channels import CHANNELS, get_bone_indices

FRAME_STEP = 3  # training examples use every third frame of `RATE_HZ`
_OPPOSITE_CHANNELS = [
    CHANNELS.index(name.replace("left", "right") if "left" in name else name.replace("right", "left"))
    for name in CHANNELS
]
_IS_ARM_CHANNEL = np.array([any(part in name for part in ("collar", "arm", "elbow", "hand")) for name in CHANNELS])
_IS_HINGE_CHANNEL = np.array([name.endswith(("elbow", "knee")) for name in CHANNELS])
_POSTURE_STD_RAD = np.where(_IS_ARM_CHANNEL, 0.08, 0.045) * ~_IS_HINGE_CHANNEL
_FEET = get_bone_indices("Foot")


@dataclass(frozen=True)
class Performance:
    """An excerpt at `RATE_HZ` in world meters, centered above the origin."""

    bone_scales: Array  # (BONES, 3) that were applied to the skeleton
    skeleton: Skeleton
    rotations: Array  # (frames, BONES, 3, 3)
    joint_positions: Array  # (frames, BONES, 3)

    def detect_contacts(self) -> Array:
        """Return (frames, 6) from 0 to 1: whether the heels, balls of the feet and hands rest on the floor."""
        ankle_height = self.skeleton.joint_positions[_FEET[0], 2]
        soles = [
            self.joint_positions[:, _FEET]
            + transform_vectors(self.rotations[:, _FEET], np.array([0, y, -ankle_height]))
            for y in (0.04, -0.13)
        ]
        points = np.hstack([*soles, self.joint_positions[:, HANDS] - (0, 0, 0.06)])
        speed = RATE_HZ * compute_norms(np.gradient(points, axis=0))
        return np.interp(speed, (0.25, 0.6), (1, 0)) * np.interp(points[..., 2], (0.03, 0.07), (1, 0))


class PerformanceSampler:
    """Draws performances from `clips`, according to their weights."""

    def __init__(self, clips: list[CorpusClip]) -> None:
        self._clips = clips
        self._probabilities = compute_sampling_probabilities(clips)

    def sample_performance(self, rng: np.random.Generator, skeleton: Skeleton, frame_count: int) -> Performance:
        """Return `frame_count` frames on a rescaled `skeleton`, with a random speed, side, direction and posture."""
        speed = np.exp(rng.normal(0.05, 0.17))
        source_count = int(speed * frame_count) + 2
        clip, poses = self._sample_excerpt(rng, source_count)
        angles = poses.angles.copy()
        if clip.category not in ("floor", "acrobatic") and rng.random() < 0.2:
            angles[:, _IS_ARM_CHANNEL] = self._sample_excerpt(rng, source_count)[1].angles[:, _IS_ARM_CHANNEL]
        if rng.random() < 0.08:  # symmetric arms, as in exercises
            right_arm = _IS_ARM_CHANNEL & np.char.startswith(CHANNELS, "right")
            angles[:, right_arm] = angles[:, _OPPOSITE_CHANNELS][:, right_arm]
        noise = rng.normal(0, _POSTURE_STD_RAD)
        angles += 0.7 * noise + 0.5 * noise[_OPPOSITE_CHANNELS]
        poses = replace(poses, angles=angles)
        if rng.random() < 0.5:
            poses = poses.mirror()
        bone_scales = sample_body_scales(rng) ** 1.2
        skeleton = scale_skeleton(skeleton, bone_scales)
        excerpt = replace(clip, frame_count=source_count, stream=encode_poses(poses))
        rotations, positions = retarget_clip(skeleton, excerpt, speed * np.arange(frame_count) / RATE_HZ)
        return Performance(bone_scales, skeleton, rotations, positions - positions[:, 0].mean(0) * (1, 1, 0))

    def _sample_excerpt(self, rng: np.random.Generator, frame_count: int) -> tuple[CorpusClip, Poses]:
        """Return a random clip and `frame_count` of its frames. A shorter clip continues backward."""
        clip = self._clips[rng.choice(len(self._clips), p=self._probabilities)]
        frames = np.pad(np.arange(clip.frame_count), (0, max(0, frame_count - clip.frame_count)), "reflect")
        frames = frames[rng.integers(len(frames) - frame_count + 1) :][:frame_count]
        if rng.random() < 0.08:
            frames = frames[::-1]
        poses = decode_poses(clip.stream)
        return clip, Poses(poses.hips[frames], poses.root_rotations[frames], poses.angles[frames])


def sample_camera_center(rng: np.random.Generator, hips: Array) -> Array:
    """Return a camera position (3,) that has the whole path `hips` (frames, 3) in front of it: usually at eye level."""
    azimuth = rng.uniform(0, 2 * np.pi)
    distance = compute_norms(hips[:, :2]).max() + 1.8 * np.exp(rng.uniform(0, 1.7))
    height = rng.uniform(0.7, 1.9) if rng.random() < 0.75 else rng.uniform(0.12, 0.7)
    if rng.random() < 0.17:
        elevation = np.radians(10 + 70 * rng.random() ** 2)
        distance, height = distance * np.cos(elevation), hips[:, 2].max() + (distance + 0.5) * np.sin(elevation)
    return np.array([distance * np.cos(azimuth), distance * np.sin(azimuth), height])
