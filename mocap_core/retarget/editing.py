"""Trimming, resampling, mirroring, looping and masking of a motion before retargeting."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..errors import SettingsError
from ..geometry.rotations import (
    convert_matrices_to_rotvecs,
    convert_rotvecs_to_matrices,
    invert_rotations,
    transform_points,
)
from ..numerics.arrays import Array, Indices
from ..skeleton.fingers import FINGER_BONES, FingerMotion
from ..skeleton.humanoid import BONES, Skeleton
from ..skeleton.motion import Motion
from .face_editing import interpolate_face, mirror_face, select_face_frames

_MIN_LOOP_FRAMES = 4
_LOOP_BLEND_S = 0.25  # duration of the velocity correction at each end of a loop; empirical
_MIRROR_SIGNS = np.array([-1.0, 1, 1])
_OPPOSITE_BONES = [
    BONES.index(name.replace("Left", "Right") if name.startswith("Left") else name.replace("Right", "Left"))
    for name in BONES
]


def select_frames(motion: Motion, frames: Indices) -> Motion:
    """Return `motion` at the indices `frames`, with its fingers and face, and without its error estimates."""
    return replace(
        motion,
        start_s=float(motion.time[frames[0]]),
        hips=motion.hips[frames],
        rotations=motion.rotations[frames],
        seen=motion.seen[frames],
        error=None,
        fingers=motion.fingers and FingerMotion(motion.fingers.rotations[frames], motion.fingers.seen[frames]),
        face=motion.face and select_face_frames(motion.face, frames),
    )


def map_rotations(function: Callable[..., Array], frames: Indices, *motions: Motion) -> Motion:
    """Return `select_frames` of the first of `motions`, with new body and finger rotations.

    `function` computes them from the rotations (frames, bones, 3, 3) of each of `motions`.
    """
    result = replace(select_frames(motions[0], frames), rotations=function(*(motion.rotations for motion in motions)))
    if not result.fingers:
        return result
    finger_rotations = function(
        *(motion.fingers.rotations.reshape(len(motion.hips), -1, 3, 3) for motion in motions if motion.fingers)
    )
    return replace(
        result, fingers=replace(result.fingers, rotations=finger_rotations.reshape(result.fingers.rotations.shape))
    )


def trim_motion(motion: Motion, start_s: float, end_s: float | None) -> Motion:
    """Return the frames from `start_s` to `end_s` (None: the last frame). Raises `SettingsError` if there are none."""
    time = motion.time
    tolerance_s = 0.5 / motion.fps
    frames = np.flatnonzero(
        (time >= start_s - tolerance_s) & (time < (np.inf if end_s is None else end_s + tolerance_s))
    )
    if not frames.size:
        raise SettingsError(f"The take runs from {time[0]:.1f} s to {time[-1]:.1f} s. Change From or To.")
    return select_frames(motion, frames)


def transform_motion(motion: Motion, transform: Array) -> Motion:
    """Return `motion` moved by the rigid world `transform` (4, 4)."""
    rotations = motion.rotations.copy()
    rotations[:, 0] = transform[:3, :3] @ rotations[:, 0]
    return replace(motion, hips=transform_points(transform, motion.hips), rotations=rotations)


def mirror_motion(motion: Motion) -> Motion:
    """Return `motion` reflected in the plane x = 0, with the left and right bones exchanged."""
    matrix_signs = np.outer(_MIRROR_SIGNS, _MIRROR_SIGNS)
    fingers = motion.fingers
    return replace(
        motion,
        skeleton=Skeleton(motion.skeleton.offsets[_OPPOSITE_BONES] * _MIRROR_SIGNS),
        hips=motion.hips * _MIRROR_SIGNS,
        rotations=motion.rotations[:, _OPPOSITE_BONES] * matrix_signs,
        seen=motion.seen[:, _OPPOSITE_BONES],
        error=None if motion.error is None else motion.error[:, _OPPOSITE_BONES],
        fingers=fingers and FingerMotion(fingers.rotations[:, ::-1] * matrix_signs, fingers.seen[:, ::-1]),
        face=motion.face and mirror_face(motion.face),
    )


def resample_motion(motion: Motion, fps: float) -> Motion:
    """Return `motion` at `fps`, with linear interpolation of positions and spherical interpolation of rotations."""
    if np.isclose(fps, motion.fps, rtol=1e-6):
        return motion
    last_frame = len(motion.hips) - 1
    source_frames = np.arange(round(last_frame * fps / motion.fps) + 1) * motion.fps / fps
    return replace(interpolate_motion(motion, source_frames), fps=fps)


def interpolate_motion(motion: Motion, source_frames: Array) -> Motion:
    """Return `motion` at the fractional frame indices `source_frames`, which are clamped to its range."""
    last_frame = len(motion.hips) - 1
    source_frames = source_frames.clip(0, last_frame)
    previous = source_frames.astype(int)
    following = (previous + 1).clip(max=last_frame)
    fractions = (source_frames - previous)[:, None]

    def interpolate_frames(rotations: Array) -> Array:
        return rotations[previous] @ convert_rotvecs_to_matrices(
            fractions[..., None]
            * convert_matrices_to_rotvecs(invert_rotations(rotations[previous]) @ rotations[following])
        )

    hips = (1 - fractions) * motion.hips[previous] + fractions * motion.hips[following]
    face = motion.face and interpolate_face(motion.face, source_frames)
    return replace(map_rotations(interpolate_frames, source_frames.round().astype(int), motion), hips=hips, face=face)


def check_loop_length(frame_count: int) -> None:
    """Raise `SettingsError` if `frame_count` frames are too few for a loop."""
    if frame_count <= _MIN_LOOP_FRAMES:
        raise SettingsError(f"A loop needs more than {_MIN_LOOP_FRAMES} frames. Change From or To.")


def close_loop_values(values: Array, fps: float) -> Array:
    """Return the scalar channels `values` (frames, n), corrected to end with their initial values and velocities."""
    ramp, velocity_profile = _compute_loop_profiles(len(values), fps)
    values = values + np.outer(ramp, values[0] - values[-1])
    return values + np.outer(velocity_profile, values[-1] - values[-2] - values[1] + values[0])


def close_loop(motion: Motion) -> Motion:
    """Return `motion`, corrected to end with its initial pose and velocity. Its horizontal travel is preserved."""
    ramp, velocity_profile = _compute_loop_profiles(len(motion.hips), motion.fps)

    def close_rotations(rotations: Array) -> Array:
        pose_error = convert_matrices_to_rotvecs(invert_rotations(rotations[-1]) @ rotations[0])
        rotations = rotations @ convert_rotvecs_to_matrices(np.multiply.outer(ramp, pose_error))
        end_steps = invert_rotations(rotations[[0, -2]]) @ rotations[[1, -1]]
        start_velocity, end_velocity = convert_matrices_to_rotvecs(end_steps)
        corrections = np.multiply.outer(velocity_profile, end_velocity - start_velocity)
        return rotations @ convert_rotvecs_to_matrices(corrections)

    travel = np.outer(ramp, (motion.hips[-1] - motion.hips[0]) * [1, 1, 0])
    hips = close_loop_values(motion.hips - travel, motion.fps) + travel
    return replace(map_rotations(close_rotations, np.arange(len(ramp)), motion), hips=hips)


def repeat_cycle(cycle: Motion, cycle_count: int) -> Motion:
    """Return `cycle_count` repetitions of the closed `cycle`, over which its travel accumulates."""
    period = len(cycle.hips) - 1
    cycle_indices, phases = np.divmod(np.arange(cycle_count * period + 1), period)
    hips = cycle.hips[phases] + np.outer(cycle_indices, cycle.hips[-1] - cycle.hips[0])
    return replace(select_frames(cycle, phases), hips=hips)


def loop_motion(motion: Motion, cycle_count: int) -> Motion:
    """Return `cycle_count` repetitions of `close_loop(motion)`."""
    return repeat_cycle(close_loop(motion), cycle_count)


def _compute_loop_profiles(frame_count: int, fps: float) -> tuple[Array, Array]:
    """Return the weights (frames,) that distribute a loop's difference in value, and those for its velocity."""
    check_loop_length(frame_count)
    period = frame_count - 1
    frames = np.arange(period + 1.0)
    blend_frames = max(min(_LOOP_BLEND_S * fps, period / 2), 2)
    # Zero at both ends, with slope 0.5 in the first frame and -0.5 in the last.
    velocity_profile = frames * (1 - frames / blend_frames).clip(0) ** 2
    return frames / period - 0.5, (velocity_profile + velocity_profile[::-1]) / (2 * velocity_profile[1])


def mask_motion(motion: Motion, is_enabled: Callable[[str], bool]) -> Motion:
    """Return `motion` with the bones for whose names `is_enabled` is False in the rest pose."""
    enabled = np.array([is_enabled(bone) for bone in BONES])
    hips = motion.hips if enabled[0] else np.broadcast_to(motion.skeleton.offsets[0], motion.hips.shape)
    rotations = np.where(enabled[:, None, None], motion.rotations, np.eye(3))
    fingers = motion.fingers if any(map(is_enabled, FINGER_BONES)) else None
    return replace(motion, hips=hips, rotations=rotations, fingers=fingers)
