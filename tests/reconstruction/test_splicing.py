"""Footage with cuts: a cut is not fitted as motion, and produces a warning."""

from dataclasses import replace

import numpy as np
import pytest
from fixtures.squat_takes import FPS, create_camera, create_squats, create_take
from fixtures.synthetic_scenes import create_camera_ring, create_track, create_view, create_walk_keypoints
from fixtures.videos import SAMPLES_DIRECTORY, read_sample_images, write_video

import mocap_core
from mocap_core.footage.source import open_footage
from mocap_core.formats.take_file import read_take, write_take
from mocap_core.numerics.arrays import compute_norms
from mocap_core.pipeline.solve import solve_take
from mocap_core.settings import Settings
from mocap_core.skeleton.appearance_cues import CUE_COUNT
from mocap_core.take import Take


def splice_views(before, after, frame):
    """Return a view with the detections of `before` up to `frame`, and those of `after` from there on."""
    (track,) = before.tracks
    (later_track,) = after.tracks
    candidates = np.concatenate([track.candidates[:frame], later_track.candidates[frame:]])
    return replace(before, tracks=(replace(track, candidates=candidates),), cuts=(frame / FPS,))


@pytest.mark.parametrize("fps", [None, 50])
def test_cut_produces_exactly_one_discontinuity(fps):
    first_take, second_take = (create_take(create_squats(2, translation_m=x_m), fps=fps) for x_m in (0.0, 1.0))
    result = solve_take(replace(first_take, views=(splice_views(first_take.views[0], second_take.views[0], 24),)))
    (motion,) = result.motions
    steps = compute_norms(np.diff(motion.hips[:, :2], axis=0))
    assert len(motion.hips) == len(result.camera_path) == round(59 / FPS * motion.fps) + 1
    assert motion.time[steps.argmax() + 1] == pytest.approx(0.8, abs=0.021)
    assert steps.max() == pytest.approx(1, abs=0.2)
    assert np.sort(steps)[-2] < 0.02
    assert "cut at 0.8 s" in result.notes[0]
    assert "Start and End" in result.notes[0]


def test_appearance_cues_keep_their_frames_through_a_cut_and_a_take_file(tmp_path):
    take = create_take(create_squats(1))
    (track,) = take.views[0].tracks
    cues = np.random.default_rng(0).uniform(0.1, 0.5, (len(track.time), CUE_COUNT)).astype("f2")
    cues[5] = np.nan
    take = replace(take, views=(replace(take.views[0], tracks=(replace(track, appearance_cues=cues),), cuts=(0.5,)),))
    write_take(tmp_path / "a.take", replace(take, result=solve_take(take)))
    stored = read_take(tmp_path / "a.take")
    np.testing.assert_array_equal(stored.views[0].tracks[0].appearance_cues, cues)
    np.testing.assert_array_equal(stored.result.cast[0][0].appearance_cues, cues)


def test_shot_without_detections_holds_the_nearest_pose():
    take = create_take(create_squats(2), occluded=slice(0, 15))
    (motion,) = solve_take(replace(take, views=(replace(take.views[0], cuts=(0.5,)),))).motions
    assert motion.seen[:, 0].tolist() == [False] * 15 + [True] * 45
    assert (motion.hips[:15] == motion.hips[15]).all()


def test_performer_absent_from_the_main_shot_is_solved():
    first, second = (
        create_track(create_walk_keypoints(50, position=(0, y)), create_camera_ring(1)[0]) for y in (-0.7, 0.7)
    )
    late_track = replace(second, confidence=second.confidence * (second.time >= 1)[:, None])
    result = solve_take(Take((replace(create_view("cam", first, late_track), cuts=(1.0,)),), Settings(people=2)))
    assert [motion.seen[:, 0].sum() for motion in result.motions] == [50, 20]


def test_view_among_several_is_truncated_at_its_cut():
    cameras = [create_camera(f"cam{index}", azimuth) for index, azimuth in enumerate((0.5, -0.9, 2.0))]
    take, displaced_take = (create_take(create_squats(2, translation_m=x_m), cameras) for x_m in (0.0, 0.4))
    result = solve_take(
        replace(take, views=(*take.views[:2], splice_views(take.views[2], displaced_take.views[2], 45)))
    )
    assert "cam2 has a cut at 1.5 s. Only its part from 0.0 s to 1.5 s" in result.notes[0]
    assert np.ptp(result.motions[0].hips[:, 0]) < 0.03


def test_cut_in_a_video_is_detected_and_reported(tmp_path):
    second_shot = [frame.load_image() for frame in open_footage(SAMPLES_DIRECTORY / "cam2.mp4").read_frames(1, 1.3)]
    path = write_video(tmp_path / "edit.mp4", read_sample_images()[:9] + second_shot)
    take = mocap_core.capture(path, model="fast", hands=False)
    assert take.views[0].cuts == pytest.approx([0.3], abs=0.035)
    assert "edit has a cut at 0.3 s" in take.result.notes[0]
    assert take.result.motions[0].seen[:, 0].all()
