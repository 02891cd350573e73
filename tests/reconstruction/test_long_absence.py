"""A joint or a performer may be absent for up to the 60-minute limit, at a cost proportional to the detections."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from fixtures.squat_takes import FPS, create_camera, create_squats, create_take

from mocap_core.errors import FootageError
from mocap_core.formats.motion_files import MOTION_WRITERS
from mocap_core.keypoints import KEYPOINTS, LEGS
from mocap_core.lifting.model_file import load_general_lifter
from mocap_core.pipeline.solve import solve_take
from mocap_core.reconstruction.performer_solve import ShotCameras, solve_performer
from mocap_core.skeleton.motion import CHUNK_FRAME_COUNT
from mocap_core.smoothing.garcia import smooth_trajectories

MEGABYTE = 2**20


def retime_take(take, time):
    """Return `take` with the rows of every track at `time`."""
    views = tuple(
        replace(view, span=(0, time[-1]), tracks=tuple(replace(track, time=time) for track in view.tracks))
        for view in take.views
    )
    return replace(take, views=views)


def create_take_with_absence(absence_s, cameras=None):
    """Return two 2-second squats that are `absence_s` apart."""
    time = np.arange(4 * FPS) / FPS
    return retime_take(create_take(create_squats(4), cameras), time + absence_s * (time >= 2))


def measure_peak_memory(function, *arguments):
    """Return the result of the call, and its peak allocation in bytes."""
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def fit_performer(take):
    shot = ShotCameras(
        reference_view=take.views[0],
        cameras=take.calibration or [create_camera()],
        monocular_up=create_camera().rotation[:, 2],
    )
    return solve_performer(shot, [view.tracks[0] for view in take.views], take.settings, load_general_lifter())


@pytest.mark.parametrize("rate", [30, 60])
@pytest.mark.parametrize("position", ["start", "middle", "end"])
def test_smoother_denoises_equally_beside_a_60_minute_gap(rate, position):
    truth = 500 + 100 * np.sin(np.arange(4 * rate)[:, None] / rate * [2, 3])
    noisy = np.random.default_rng(0).normal(truth, 2)
    gap_count = 3590 * rate
    gap_start = {"start": 0, "middle": 2 * rate, "end": 4 * rate}[position]
    values = np.insert(noisy, [gap_start] * gap_count, np.nan, axis=0)
    observed = np.isfinite(values[:, 0])
    smoothed = smooth_trajectories(values[None], observed[None].astype(float), rate).values[0]
    gapless = smooth_trajectories(noisy[None], np.ones((1, len(noisy))), rate).values[0]
    assert np.std(smoothed[observed] - truth) < 1.25 * np.std(gapless - truth)
    assert abs(smoothed - 500).max() < 250


@pytest.mark.parametrize("camera_count", [1, 2])
def test_fit_is_independent_of_absence_length(camera_count):
    cameras = [create_camera(), create_camera("cam2", -0.9)][:camera_count]
    short, short_peak = measure_peak_memory(fit_performer, create_take_with_absence(10, cameras))
    long, long_peak = measure_peak_memory(fit_performer, create_take_with_absence(3590, cameras))
    assert long.state.angles == pytest.approx(short.state.angles, abs=1e-3)
    assert long.time == pytest.approx(short.time + 3580 * (short.time > 5))
    assert np.count_nonzero(~long.contiguous) == 1
    assert long_peak < short_peak + 10 * MEGABYTE


def test_motion_is_interpolated_across_a_25_minute_absence():
    take = create_take_with_absence(1500)
    (motion,) = solve_take(replace(take, settings=replace(take.settings, fps=5))).motions
    present = motion.seen[:, 0]
    assert motion.time[-1] == pytest.approx(1504, abs=0.2)
    assert present[:10].all()
    assert present[-10:-1].all()
    assert not present[12:-12].any()
    assert np.isfinite(motion.rotations).all()
    assert abs(np.diff(motion.hips[13:-13], axis=0)).max() < 1e-3  # between the transitions to a standing pose


def test_rows_scattered_over_60_minutes_are_fitted_as_separate_poses():
    take = retime_take(create_take(create_squats(1)), np.arange(FPS) * 120.0)
    solution, peak = measure_peak_memory(fit_performer, take)
    assert solution.time == pytest.approx(take.views[0].tracks[0].time)
    assert not solution.contiguous.any()
    assert peak < 100 * MEGABYTE


def test_sparse_rows_at_a_high_frame_rate_are_rejected_before_allocation():
    take = retime_take(create_take(create_squats(3)), np.append(np.arange(89), 999_044) / 300)
    take = replace(take, views=(replace(take.views[0], rate=300),))
    with pytest.raises(FootageError, match="999,045 frames at 300 fps from 90 detections"):
        solve_take(take)


def test_legs_occluded_for_most_frames_do_not_destabilize_the_fit():
    occluded = np.zeros((10 * FPS, len(KEYPOINTS)), bool)
    occluded[2 * FPS : -2 * FPS, LEGS] = True
    solution = fit_performer(create_take(create_squats(10), occluded=occluded))
    assert np.isfinite(solution.state.angles).all()
    assert solution.visible_bones[:FPS].all()
    assert not solution.visible_bones[5 * FPS].all()
    assert np.ptp(solution.state.hips, axis=0).max() < 0.5


@pytest.fixture(scope="module")
def long_motion():
    return solve_take(create_take_with_absence(3 * CHUNK_FRAME_COUNT / FPS)).motions[0]


def test_chunked_joint_positions_equal_forward_kinematics(long_motion):
    assert np.allclose(long_motion.compute_joint_positions(), long_motion.whole()[1])


@pytest.mark.parametrize("suffix", MOTION_WRITERS)
def test_writer_memory_is_a_few_copies_of_its_output_values(tmp_path, long_motion, suffix):
    _, peak = measure_peak_memory(MOTION_WRITERS[suffix], tmp_path / f"a{suffix}", long_motion)
    assert peak < 7000 * len(long_motion.hips)
