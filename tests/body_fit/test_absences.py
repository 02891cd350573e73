"""The poses that are inserted where the performer is in no view."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mocap_core.body_fit.absences import fill_absences
from mocap_core.skeleton.joint_angles import NEUTRAL_ANGLES, get_angle_indices
from mocap_core.skeleton.kinematics import GLOBAL_PARAMETER_COUNT, BodyState

FPS = 30


def create_striding_state(time, speed_m_s=1.5, floor_m=0.0, yaw_rad=0.0, pitch_rad=0.0):
    angles = np.tile(NEUTRAL_ANGLES, (len(time), 1))
    angles[:, get_angle_indices("thigh_raise")] += np.outer(np.cos(6 * time), [0.5, -0.5])
    hips = np.column_stack([speed_m_s * time, 0 * time, 0 * time + floor_m + 0.92])
    rotations = Rotation.from_euler("ZX", np.column_stack([yaw_rad + 0 * time, pitch_rad + 0 * time])).as_matrix()
    return BodyState(hips, rotations, angles, np.zeros(GLOBAL_PARAMETER_COUNT))


def fill_state(state, time, span):
    return fill_absences(state, time, np.diff(time) < 1.5 / FPS, span)


def test_root_keeps_its_velocity_through_a_short_gap():
    time = np.r_[0:30, 60:90] / FPS
    filled, filled_time, contiguous = fill_state(create_striding_state(time), time, (0, time[-1]))
    assert contiguous.all() and np.diff(filled_time).max() < 0.06
    np.testing.assert_allclose(filled.hips[:, 0], 1.5 * filled_time, atol=1e-9)


@pytest.mark.parametrize("floor_m", [0.0, 2.0])
def test_performer_stands_on_their_floor_level_before_entering_and_after_leaving(floor_m):
    time = np.arange(60, 120) / FPS
    filled, filled_time, _ = fill_state(create_striding_state(time, floor_m=floor_m), time, (0, 6))
    np.testing.assert_allclose(filled.angles[[0, -1]], [NEUTRAL_ANGLES] * 2, atol=1e-9)
    np.testing.assert_allclose(filled.hips[[0, -1], 2], floor_m + 0.92, atol=0.02)
    speeds = np.diff(filled.hips[:, 0]) / np.diff(filled_time)
    assert speeds[[0, -1]].max() < 0.1 and abs(np.diff(speeds)).max() < 0.15


def test_first_fitted_frames_do_not_set_the_heading():
    time = np.arange(30, 90) / FPS
    filled, _, _ = fill_state(create_striding_state(time, yaw_rad=np.where(time < 1.05, 2.0, 0.7)), time, (0, 3))
    assert Rotation.from_matrix(filled.root_rotation[0]).as_rotvec() == pytest.approx([0, 0, 0.7], abs=0.15)


def test_lying_performer_keeps_their_pose():
    time = np.arange(60, 120) / FPS
    _, filled_time, _ = fill_state(create_striding_state(time, 0, pitch_rad=1.5), time, (0, 6))
    np.testing.assert_array_equal(filled_time, time)


@pytest.mark.parametrize("seed", range(10))
def test_fitted_frames_are_unchanged_and_times_increase(seed):
    rng = np.random.default_rng(seed)
    time = np.cumsum(rng.choice([1, 2, 30, 45, 46, 200], rng.integers(1, 60), p=[0.8] + [0.04] * 5)) / FPS
    state = create_striding_state(time, yaw_rad=rng.uniform(-3, 3, len(time)))
    filled, filled_time, contiguous = fill_state(state, time, (0, time[-1] + rng.uniform(0, 1)))
    assert (np.diff(filled_time) > 0).all() and len(contiguous) == len(filled_time) - 1
    rows = np.searchsorted(filled_time, time)
    for name in ("hips", "root_rotation", "angles"):
        np.testing.assert_array_equal(getattr(filled, name)[rows], getattr(state, name))
