"""Poses for the times at which the performer is in no view: bridging a short gap, and coming to rest in a long one."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial.transform import Rotation, Slerp

from ..geometry.rotations import extract_yaw_rotation
from ..numerics.arrays import Array, Mask
from ..skeleton.humanoid import BONES
from ..skeleton.joint_angles import NEUTRAL_ANGLES
from ..skeleton.kinematics import BodyState
from ..skeleton.motion import compute_forward_kinematics

_ANKLES = [BONES.index("LeftFoot"), BONES.index("RightFoot")]
_STEP_S = 0.05  # between two inserted frames
# The values below are empirical.
_REST_DURATION_S = 0.6  # from the last fitted frame to the standing pose
_MAX_BRIDGED_GAP_S = 1.5
_MIN_ABSENCE_S = 0.2  # at either end of the motion; a shorter one holds the pose
_EDGE_DURATION_S = 0.6  # of the fitted frames that give the velocity, the heading and the floor level
_MIN_UPRIGHT_COSINE = 0.7  # of the pelvis; a performer who lies, sits or crouches keeps their pose
_MIN_STANDING_FRACTION = 0.78  # of the hips' standing height above the ankles

_Segment = tuple[Array, BodyState]  # times in seconds, and the frames at them


def fill_absences(
    state: BodyState, time: Array, contiguous: Mask, span: tuple[float, float]
) -> tuple[BodyState, Array, Mask]:
    """Return `state`, `time` (frames,) and `contiguous` (frames - 1,), with frames inserted in the gaps of `span`.

    The root keeps its horizontal velocity through a short gap. In a long one, and before the first and after the last
    fitted frame, an upright performer decelerates and stands. Their heading is then the mean of the nearest fitted
    frames, so the first frame of a motion does not depend on a body that has only partly entered the image.
    """
    bounds = [0, *(np.flatnonzero(~contiguous) + 1).tolist(), len(time)]
    intervals = [(time[start:stop], state[start:stop]) for start, stop in pairwise(bounds)]
    gaps_s = [time[0] - span[0], *np.diff(time)[~contiguous], span[1] - time[-1]]
    groups: list[list[_Segment]] = []  # each is contiguous
    for index, interval in enumerate(intervals):
        if index and gaps_s[index] <= _MAX_BRIDGED_GAP_S:
            groups[-1] += _bridge_gap(intervals[index - 1], interval)
        else:
            groups.append(_build_rest_transition(interval, -1) if gaps_s[index] >= _MIN_ABSENCE_S else [])
        groups[-1].append(interval)
        if gaps_s[index + 1] > (_MAX_BRIDGED_GAP_S if index + 1 < len(intervals) else _MIN_ABSENCE_S):
            groups[-1] += _build_rest_transition(interval, 1)
    times, states = zip(*(segment for group in groups for segment in group))
    labels = np.repeat(np.arange(len(groups)), [sum(len(times) for times, _ in group) for group in groups])
    arrays = {
        name: np.concatenate([getattr(part, name) for part in states]) for name in ("hips", "root_rotation", "angles")
    }
    return replace(state, **arrays), np.concatenate(times), np.diff(labels) == 0


def _select_edge(interval: _Segment, direction: int) -> _Segment:
    """Return the frames near the end (`direction` 1) or the start (-1) of `interval`, the outermost first."""
    time, state = interval[0][::-direction], interval[1][::-direction]
    count = np.count_nonzero(abs(time - time[0]) <= _EDGE_DURATION_S)
    return time[:count], state[:count]


def _estimate_velocity(time: Array, state: BodyState) -> Array:
    """Return the root's mean horizontal velocity (3,) in m/s; zero if the frames are too few to measure it."""
    if np.ptp(time) < _MIN_ABSENCE_S:
        return np.zeros(3)
    return np.polyfit(time - time[0], state.hips, 1)[0] * (1, 1, 0)


def _blend_poses(start: BodyState, end: BodyState, fractions: Array, hips: Array) -> BodyState:
    """Ease from the first frame of `start` to that of `end`, at `fractions` (frames,) from 0 to 1."""
    weights = fractions**2 * (3 - 2 * fractions)
    rotations = Slerp((0, 1), Rotation.from_matrix([start.root_rotation[0], end.root_rotation[0]]))(weights.clip(0, 1))
    angles = start.angles[0] + weights[:, None] * (end.angles[0] - start.angles[0])
    return replace(start, hips=hips, root_rotation=rotations.as_matrix(), angles=angles)


def _bridge_gap(before: _Segment, after: _Segment) -> list[_Segment]:
    edges = _select_edge(before, 1), _select_edge(after, -1)
    times = [time[0] for time, _ in edges]
    fractions = np.linspace(0, 1, max(round((times[1] - times[0]) / _STEP_S), 2) + 1)[1:-1]
    time = times[0] + fractions * (times[1] - times[0])
    path = CubicHermiteSpline(
        times, [state.hips[0] for _, state in edges], [_estimate_velocity(*edge) for edge in edges]
    )
    return [(time, _blend_poses(edges[0][1], edges[1][1], fractions, path(time)))]


def _build_rest_transition(interval: _Segment, direction: int) -> list[_Segment]:
    """Return the frames after (`direction` 1) or before (-1) `interval`; none if the performer is not on their feet."""
    time, edge = _select_edge(interval, direction)
    heading = extract_yaw_rotation(edge.root_rotation.mean(0))
    standing = replace(edge, hips=np.zeros((1, 3)), root_rotation=heading[None], angles=NEUTRAL_ANGLES[None])
    ankle_height_m, standing_ankle_height_m = (
        compute_forward_kinematics(body.offsets, body.hips, body.rotations)[1][:, _ANKLES, 2].min()
        for body in (edge, standing)
    )
    is_upright = edge.root_rotation[0, 2, 2] > _MIN_UPRIGHT_COSINE
    if not is_upright or edge.hips[0, 2] - ankle_height_m < -_MIN_STANDING_FRACTION * standing_ankle_height_m:
        return []
    fractions = np.linspace(0, 1, round(_REST_DURATION_S / _STEP_S) + 1)[1:]
    velocity = direction * _REST_DURATION_S * _estimate_velocity(time, edge)  # meters per unit of `fractions`
    rest_position = np.append(edge.hips[0, :2] + velocity[:2] / 2, ankle_height_m - standing_ankle_height_m)
    path = CubicHermiteSpline((0, 1), [edge.hips[0], rest_position], [velocity, np.zeros(3)])
    frames = _blend_poses(edge, standing, fractions, path(fractions))
    return [((time[0] + direction * _REST_DURATION_S * fractions)[::direction], frames[::direction])]
