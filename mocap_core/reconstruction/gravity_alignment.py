"""Levels a single camera's world by how the performer rests on the floor, if they are rarely upright.

The body fit refines the vertical by foot contacts and balance, which such a performer does not show. A body at rest is
in stable equilibrium: any tilt of the floor beneath it raises its center of mass.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..body_fit.contacts import CLEARANCE_M, CONTACT_POINTS, MASS_FRACTIONS
from ..keypoints import get_keypoint_indices
from ..lifting.lifter import Lifter
from ..numerics.arrays import Array, normalize_vectors
from ..numerics.robust_loss import compute_cauchy_costs
from ..numerics.statistics import sample_indices_evenly
from ..progress import Progress, scale_progress
from ..settings import Settings
from ..skeleton.humanoid import Skeleton
from ..skeleton.kinematics import POINTS, PosedBody
from ..take import Track
from .performer_solve import PerformerSolution, ShotCameras, solve_performer

_logger = logging.getLogger(__name__)

_SHOULDERS = get_keypoint_indices("shoulder")
_HIPS = get_keypoint_indices("hip")
# These values are empirical, and were checked on the lying case of `synthetic.camera_cases`.
_MAX_TRUNK_ELEVATION = 0.6  # the sine, for a trunk that counts as horizontal
_MIN_HORIZONTAL_FRACTION = 0.7  # of the frames
_MIN_VISIBLE_FRACTION = 0.7  # of the bones: the prior's pose of an occluded limb says nothing about the floor
_MAX_FRAME_COUNT = 40
_SLOPES = np.linspace(-0.7, 0.7, 57)
_HEIGHT_SCALE_M = 0.015  # of the center of mass, for a unit of cost
_TILT_STD_RAD = np.radians(15)  # of the vertical that the first solve used
_ROLL_STD_RAD = np.radians(3)  # of a camera that is not rolled deliberately
_MIN_CORRECTION_RAD = np.radians(4)
_FIRST_SOLVE_FRACTION = 0.9  # of the progress range: a second solve is rare


def solve_with_gravity_alignment(
    shot: ShotCameras,
    tracks: Sequence[Track],
    settings: Settings,
    lifter: Lifter,
    performer: Skeleton | None,
    progress: Progress,
) -> PerformerSolution:
    """Run `solve_performer` for a single camera, and again if a lying performer shows that its floor is tilted.

    A vertical from `shot.measure_up` is final.
    """
    measured_ups = []

    def measure_up(prior_up: Array) -> Array | None:
        measured_ups.append(shot.measure_up(prior_up))
        return measured_ups[-1]

    first_progress = scale_progress(progress, 0, _FIRST_SOLVE_FRACTION)
    solution = solve_performer(
        replace(shot, measure_up=measure_up), tracks, settings, lifter, performer, first_progress
    )
    (camera,) = solution.cameras
    assert camera is not None  # a single view is never excluded
    assert shot.monocular_up is not None
    frames = sample_indices_evenly(solution.visible_bones.mean(1) > _MIN_VISIBLE_FRACTION, _MAX_FRAME_COUNT)
    if any(up is not None for up in measured_ups) or not len(frames):
        return solution
    points = np.vstack(
        [PosedBody(solution.state[frame : frame + 1], lifter.marker_offsets).outputs[:, POINTS] for frame in frames]
    )
    up = estimate_resting_up(points, np.cross(shot.monocular_up, (0, 0, 1)) @ camera.rotation)
    if up is None or up[2] > np.cos(_MIN_CORRECTION_RAD):
        return solution
    _logger.debug("The lying body tilts the floor's normal to %s", up)
    camera_up = camera.rotation @ up
    shot = replace(shot, measure_up=lambda _: camera_up)
    return solve_performer(
        shot, tracks, settings, lifter, performer, scale_progress(progress, _FIRST_SOLVE_FRACTION, 1)
    )


def estimate_resting_up(points: Array, horizontal_axis: Array) -> Array | None:
    """Return the unit up vector (3,) under which the body is most stable; None unless it is mostly horizontal.

    `points` (frames, POINTS, 3) are in meters, with Z approximately up. `horizontal_axis` (3,) is the direction of
    the image's rows, which is level unless the camera is rolled.
    """
    trunks = normalize_vectors(points[:, _SHOULDERS].mean(1) - points[:, _HIPS].mean(1))
    is_horizontal = abs(trunks[:, 2]) < _MAX_TRUNK_ELEVATION
    if is_horizontal.mean() < _MIN_HORIZONTAL_FRACTION:
        return None
    points = points[is_horizontal]
    candidates = normalize_vectors(np.stack([*np.meshgrid(_SLOPES, _SLOPES), np.ones((len(_SLOPES),) * 2)], -1))
    candidates = candidates.reshape(-1, 3)
    offsets = (MASS_FRACTIONS @ points)[:, None] - points[:, CONTACT_POINTS]
    heights_m = (offsets @ candidates.T + CLEARANCE_M[:, None]).max(1).mean(0)
    costs = heights_m / _HEIGHT_SCALE_M + (np.arccos(candidates[:, 2]) / _TILT_STD_RAD) ** 2 / 2
    costs += compute_cauchy_costs((candidates @ horizontal_axis / _ROLL_STD_RAD) ** 2)
    return candidates[costs.argmin()]
