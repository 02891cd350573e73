"""Animating the key postures of `exercises` into clips."""

import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import gaussian_filter1d

from mocap_core.numerics.arrays import Array

from ..corpus import RATE_HZ, REFERENCE_SKELETON, Poses
from ..floor_contact import compute_slide_correction, compute_support_points
from ..pose_channels import CHANNELS
from .exercises import EXERCISES
from .grounding import conform_extremities
from .postures import (
    ARM_PARAMETERS,
    Posture,
    build_parameters,
    compute_contact_points,
    convert_parameters_to_poses,
    perturb_parameters,
    solve_posture,
)

_SWAY_DEGREES = 0.5  # standard deviation of the slow noise on each joint angle


def synthesize_exercise(name: str) -> Iterator[tuple[str, Poses]]:
    """Yield the named clips of a key of `EXERCISES`. They depend only on `name`."""
    draw_postures, count = EXERCISES[name]
    for index in range(count):
        rng = np.random.default_rng([zlib.crc32(name.encode()), index])
        poses = animate_postures(rng, draw_postures(rng))
        yield f"{name}_{index:02}", poses.mirror() if rng.random() < 0.5 else poses


def animate_postures(rng: np.random.Generator, postures: list[Posture]) -> Poses:
    """Return a motion through `postures` with a random tempo, individual posture and sway."""
    key_times, keys = _solve_keys(rng, postures)
    interpolator = PchipInterpolator(key_times, keys)
    time = np.arange(0, key_times[-1], 1 / RATE_HZ)
    parameters = interpolator(time)
    if not any("Hand" in contact for posture in postures for contact in posture.contacts):
        for columns in ARM_PARAMETERS:  # free arms lead or lag
            parameters[:, columns] = interpolator((time + rng.normal(0, 0.04)).clip(0, time[-1]))[:, columns]
    sway = gaussian_filter1d(rng.normal(size=parameters[:, 3:].shape), 0.4 * RATE_HZ, axis=0)
    parameters[:, 3:] += np.radians(_SWAY_DEGREES) * sway / sway.std()
    poses = convert_parameters_to_poses(gaussian_filter1d(parameters, 0.7, axis=0, mode="nearest"))
    is_hinge = [name.endswith(("knee", "elbow")) for name in CHANNELS]
    poses = replace(poses, angles=np.where(is_hinge, abs(poses.angles), poses.angles))
    rotations = poses.compute_rotations()
    points = compute_support_points(REFERENCE_SKELETON, poses.hips, rotations)
    lowest = points[..., 2].min(1)
    is_on_floor = all(min(posture.contacts.values()) == 0 for posture in postures)
    lift = gaussian_filter1d(-lowest if is_on_floor else (-lowest).clip(0), 1, mode="nearest")[:, None] * [0, 0, 1]
    hips = poses.hips + lift + compute_slide_correction(points + lift[:, None], RATE_HZ)
    return conform_extremities(hips, rotations)


def _solve_keys(rng: np.random.Generator, postures: list[Posture]) -> tuple[Array, Array]:
    """Return the times (keys,) and parameters (keys, parameters) of the postures, their holds and their midpoints."""
    tempo = np.exp(rng.normal(0, 0.15))
    individual_seed = rng.integers(2**32)
    times = [0.0]
    keys = list[Array]()
    for index, posture in enumerate(postures):
        prior = perturb_parameters(np.random.default_rng(individual_seed), build_parameters(posture), 3)
        prior = perturb_parameters(rng, prior, 2.5)
        if index == 0:
            keys.append(solve_posture(posture, prior, {}, 7))
        else:
            # Contacts that two consecutive postures share do not move.
            previous = postures[index - 1]
            points = compute_contact_points(keys[-1])
            pinned = {sphere: points[sphere] for sphere in posture.sphere_heights.keys() & previous.sphere_heights}
            prior[:2] = keys[-1][:2]
            key = solve_posture(posture, prior, pinned, 7)
            midpoint: Array = (keys[-1] + key) / 2
            if shared_contacts := dict(posture.contacts.items() & previous.contacts.items()):
                transition = replace(
                    posture,
                    arms=(replace(posture.arms[0], wrist_target=None), replace(posture.arms[1], wrist_target=None)),
                    legs=(replace(posture.legs[0], ankle_target=None), replace(posture.legs[1], ankle_target=None)),
                    contacts=shared_contacts,
                    is_balanced=posture.is_balanced and previous.is_balanced,
                )
                midpoint = solve_posture(transition, midpoint, pinned, 3)
            duration = tempo * posture.transition_s * rng.uniform(0.85, 1.15)
            times += [times[-1] + duration / 2, times[-1] + duration]
            keys += [midpoint, key]
        if posture.hold_s:
            times.append(times[-1] + posture.hold_s * rng.uniform(0.7, 1.3))
            keys.append(keys[-1])
    return np.array(times), np.array(keys)
