"""Reviewing and correcting a solve, on synthetic performances with ground truth."""

import subprocess
import sys
from dataclasses import replace

import av
import numpy as np
import pytest
from fixtures.synthetic_scenes import (
    FPS,
    create_camera_ring,
    create_track,
    create_view,
    create_views,
    create_walk_keypoints,
    flip_left_right,
    replace_frames,
)
from scipy.spatial.transform import Rotation

from mocap_core.api.review import update_result
from mocap_core.cli import main
from mocap_core.footage.proxy import transcode_proxy
from mocap_core.formats.take_file import read_take, write_take
from mocap_core.geometry.distortion import project_points
from mocap_core.keypoints import KEYPOINTS, LEGS
from mocap_core.numerics.arrays import compute_norms, normalize_vectors
from mocap_core.pipeline.solve import solve_take
from mocap_core.reconstruction.corrections.propagation import measure_smoothed_jumps, propagate_positions
from mocap_core.review.markers import MarkerTrack, build_marker_tracks, convert_edits_to_corrections
from mocap_core.review.report import build_report
from mocap_core.settings import Settings
from mocap_core.skeleton.humanoid import BONES
from mocap_core.smoothing.garcia import smooth_trajectories
from mocap_core.take import BackgroundTracks, Correction, Take
from mocap_core.take.correction_inheritance import inherit_edits
from mocap_core.take.corrections import CorrectionError, add_corrections, group_corrections

BODY = create_walk_keypoints(100)
CAMERAS = create_camera_ring(2)
WRIST = KEYPOINTS.index("left_wrist")
HAND = BONES.index("LeftHand")
ERROR_FRAMES = slice(40, 60)


def attach_result(take):
    return replace(take, result=solve_take(take))


def replace_track(take, track, view=0):
    views = list(take.views)
    views[view] = replace(views[view], tracks=(track,))
    return replace(take, views=tuple(views), result=None)


def displace_wrist(take, view=0):
    candidates = take.views[view].tracks[0].candidates.copy()
    candidates[ERROR_FRAMES, [WRIST, WRIST + 2, WRIST + 4]] += (55, -45)
    return replace_track(take, replace(take.views[view].tracks[0], candidates=candidates), view)


def create_moves(frames=(42, 50, 57), view=0, offset_s=0.0):
    pixels = project_points(CAMERAS[view], BODY[:, WRIST])
    return [
        Correction("move", f"cam{view + 1}", 0, "left_wrist", (frame / FPS - offset_s,) * 2, tuple(pixels[frame]))
        for frame in frames
    ]


def create_interval_correction(kind, joint, first_frame=40, last_frame=59):
    return Correction(kind, "", 0, joint, (first_frame / FPS, last_frame / FPS))


def correct_take(take, *corrections):
    return update_result(add_corrections(take, corrections))


def get_joints(take):
    return take.result.motions[0].posed()[1]


def compute_wrist_error_m(take, frames=ERROR_FRAMES):
    """The position is relative to the hips, in the first camera's axes."""
    joints = get_joints(take)
    actual = joints[:, HAND] - joints[:, [BONES.index("LeftUpperLeg"), BONES.index("RightUpperLeg")]].mean(1)
    expected = BODY[:, WRIST] - BODY[:, [KEYPOINTS.index("left_hip"), KEYPOINTS.index("right_hip")]].mean(1)
    errors = actual @ take.result.cameras[0].rotation.T - expected[: len(actual)] @ CAMERAS[0].rotation.T
    return compute_norms(errors)[frames].mean()


def compute_reprojection_error_px(take, camera, frame, expected_px):
    """Of the left wrist."""
    return compute_norms(project_points(camera, get_joints(take)[frame, [HAND]])[0] - expected_px)


@pytest.fixture(scope="module")
def clean():
    return attach_result(Take(tuple(create_views(BODY, CAMERAS[:1])), calibration=tuple(CAMERAS[:1])))


@pytest.fixture(scope="module")
def mistracked(clean):
    return attach_result(displace_wrist(clean))


@pytest.fixture(scope="module")
def corrected(mistracked):
    return correct_take(mistracked, *create_moves())


def test_three_moves_restore_a_wrist_and_change_no_frame_a_second_away(clean, mistracked, corrected):
    assert compute_wrist_error_m(mistracked) > 1.7 * compute_wrist_error_m(clean)
    assert compute_wrist_error_m(corrected) < 1.3 * compute_wrist_error_m(clean)
    distant = np.r_[: 42 - 30 + 1, 57 + 30 : 100]
    np.testing.assert_allclose(get_joints(corrected)[distant], get_joints(mistracked)[distant], rtol=0, atol=1e-9)
    for move in create_moves():
        frame = round(move.span[0] * FPS)
        assert compute_reprojection_error_px(corrected, corrected.result.cameras[0], frame, move.value) < 4
    np.testing.assert_array_equal(*(take.result.motions[0].skeleton.offsets for take in (mistracked, corrected)))
    accelerations = [compute_norms(np.diff(get_joints(take), 2, axis=0)).max() for take in (corrected, clean)]
    assert accelerations[0] < 1.5 * accelerations[1]


def test_full_solve_of_the_saved_take_agrees_and_clearing_is_exact(mistracked, corrected, tmp_path):
    write_take(tmp_path / "take", corrected)
    stored = read_take(tmp_path / "take")
    np.testing.assert_allclose(get_joints(attach_result(stored)), get_joints(corrected), rtol=0, atol=1e-9)
    np.testing.assert_array_equal(get_joints(update_result(replace(stored, corrections=()))), get_joints(mistracked))
    assert update_result(stored).result.bases[0].patches[0] is stored.result.bases[0].patches[0]


def test_tracking_error_is_listed_first_until_it_is_corrected(mistracked, corrected):
    worst = build_report(mistracked).stretches[0]
    assert worst.joint == "left_wrist"
    assert ERROR_FRAMES.start - 4 <= worst.worst_s * FPS <= ERROR_FRAMES.stop + 4
    remaining = build_report(corrected).stretches
    assert all(interval.error_m < worst.error_m for interval in remaining)
    assert all(interval.error_m < 0.85 * worst.error_m for interval in remaining if interval.joint == worst.joint)
    assert [group.description for group in build_report(corrected).corrections] == ["left wrist moved on 3 frames"]
    assert any("second phone" in message for message in build_report(mistracked).recommendations)


@pytest.mark.parametrize("seed", range(3))
def test_jump_size_is_measured_after_smoothing(seed):
    rng = np.random.default_rng(seed)
    phases = 2 * np.pi * np.arange(100)[:, None] / FPS + rng.uniform(0, 2 * np.pi, 2)
    trajectories = 0.4 * np.sin(phases) + rng.normal(0, 0.025, (2, 100, 2))
    trajectories[1, 50:] += (0.48, -0.36)
    smoothed = smooth_trajectories(trajectories, np.ones((2, 100)), FPS)
    sizes = measure_smoothed_jumps(smoothed.values.swapaxes(0, 1), smoothed.robust_weights.T, FPS)
    assert sizes[:, 0].sum() == 0
    assert sizes[47:54, 1].sum() == pytest.approx(0.6, rel=0.3)


def test_disabled_wrist_is_ignored_and_reported_as_not_visible(mistracked):
    disabled = correct_take(mistracked, create_interval_correction("disable", "left_wrist"))
    detected_px = mistracked.views[0].tracks[0].candidates[ERROR_FRAMES, WRIST, 0]
    before, after = (
        compute_norms(project_points(take.result.cameras[0], get_joints(take)[ERROR_FRAMES, HAND]) - detected_px)
        for take in (mistracked, disabled)
    )
    assert after.mean() > 2 * before.mean()
    assert compute_wrist_error_m(disabled) < 0.85 * compute_wrist_error_m(mistracked)
    assert not disabled.result.motions[0].seen[ERROR_FRAMES, BONES.index("LeftLowerArm")].any()
    assert build_report(disabled).stretches[0].description == "left wrist out of sight"


def test_swap_restores_flipped_legs_and_is_skipped_for_unflipped_detections(clean):
    feet = [BONES.index("LeftFoot"), BONES.index("RightFoot")]
    flipped = attach_result(replace_track(clean, flip_left_right(clean.views[0].tracks[0], LEGS)))
    swapped = correct_take(flipped, create_interval_correction("swap", "legs", 0, 99))

    def compute_ankle_error_px(take):
        expected = project_points(CAMERAS[0], BODY[:, [KEYPOINTS.index("left_ankle"), KEYPOINTS.index("right_ankle")]])
        return compute_norms(project_points(take.result.cameras[0], get_joints(take)[:, feet]) - expected).mean()

    assert compute_ankle_error_px(swapped) < 1.5 * compute_ankle_error_px(clean) < compute_ankle_error_px(flipped) / 2
    redetected = update_result(replace(clean, corrections=swapped.corrections))
    assert compute_ankle_error_px(redetected) < 1.5 * compute_ankle_error_px(clean)


@pytest.mark.parametrize(("kind", "sign"), [("toward", -1), ("away", 1)])
def test_depth_correction_orients_a_limb_and_preserves_its_projection(clean, kind, sign):
    joints = get_joints(correct_take(clean, create_interval_correction(kind, "left_forearm")))[ERROR_FRAMES]
    camera = clean.result.cameras[0]
    forearm = normalize_vectors(joints[:, HAND] - joints[:, HAND - 1])
    cosines = (forearm * normalize_vectors(joints[:, 0] - camera.center)).sum(1)
    assert (sign * cosines).min() > 0.2
    expected_px = project_points(camera, get_joints(clean)[ERROR_FRAMES, HAND])
    assert compute_norms(project_points(camera, joints[:, HAND]) - expected_px).mean() < 12


def test_planted_locks_a_foot_and_free_releases_it(clean):
    def compute_toe_range_m(take):
        return np.ptp(get_joints(take)[30:39, BONES.index("LeftToes")], axis=0).max()

    planted = correct_take(clean, create_interval_correction("planted", "left_foot", 30, 38))
    assert compute_toe_range_m(planted) < 0.02 < compute_toe_range_m(clean) / 3
    freed = correct_take(planted, create_interval_correction("free", "left_foot", 30, 52))
    assert compute_toe_range_m(freed) > 0.06
    assert clean.result.bases[0].uncorrected.stationary_contact[45:53, len(KEYPOINTS) :: 2].any()
    assert not freed.result.bases[0].apply_patches().stationary_contact[45:53, len(KEYPOINTS) :: 2].any()


def test_correction_in_an_offset_view_uses_the_time_base_of_that_view():
    first, second = create_views(BODY[:80], CAMERAS)
    pair = displace_wrist(Take((first, second), calibration=tuple(CAMERAS), offsets=(0.0, 0.5)), 1)
    uncorrected = attach_result(replace(pair, views=(first, pair.views[1].shift_time(-0.5))))
    take = correct_take(uncorrected, *create_moves(view=1, offset_s=0.5))
    for frame, move in zip((42, 50, 57), take.corrections):
        assert compute_reprojection_error_px(take, take.result.cameras[1], frame, move.value) < 4
    assert compute_wrist_error_m(take) < min(compute_wrist_error_m(uncorrected), 0.05)
    assert build_report(take).corrections[0].span == pytest.approx((42 / FPS, 57 / FPS))


def test_corrections_apply_to_their_shot_with_resampling_and_in_place(mistracked):
    view = replace(mistracked.views[0], cuts=(30.5 / FPS,))
    take = attach_result(replace(mistracked, views=(view,), settings=Settings(fps=24, in_place=True)))
    before = get_joints(take)
    after = get_joints(correct_take(take, *create_moves()))
    np.testing.assert_allclose(after[:24], before[:24], rtol=0, atol=1e-12)
    assert compute_norms(after - before)[34:46, HAND].min() > 0.05
    assert compute_norms(after - before)[:, 0].max() < 0.1


def test_markers_and_corrections_use_the_real_pixels_of_a_rotating_camera():
    frames = np.arange(50)
    static = CAMERAS[0]
    rotations = Rotation.from_rotvec(np.outer(0.12 * np.sin(frames / 9), [0.3, 1, 0.2])).as_matrix()
    cameras = [
        replace(static, rotation=rotation @ static.rotation, translation=rotation @ static.translation)
        for rotation in rotations
    ]
    corners = static.center + np.random.default_rng(0).uniform((-9, -5, 25), (9, 5, 30), (40, 3)) @ static.rotation
    pixels = np.array([project_points(camera, points) for camera, points in zip(cameras, BODY)])
    corner_pixels = np.array([project_points(camera, corners) for camera in cameras])
    track = replace(create_track(BODY[:50], static), candidates=pixels[:, :, None], scores=np.full((50, 25, 1), 0.85))
    background = BackgroundTracks(frames / FPS, corner_pixels, np.tile(frames[:, None], 40))
    take = attach_result(Take((replace(create_view("cam1", track), background=background),)))
    markers, _ = build_marker_tracks(take, 0, 0, frames / FPS)["left_wrist"]
    assert compute_norms(markers.pixels - pixels[:, WRIST]).mean() < 2
    expected_px = pixels[14, WRIST] + (15, -25)
    take = correct_take(take, Correction("move", "", 0, "left_wrist", (14 / FPS,) * 2, tuple(expected_px)))
    pose = take.result.camera_path[14]
    real_camera = replace(take.result.cameras[0], rotation=pose[:, :3], translation=pose[:, 3])
    assert compute_reprojection_error_px(take, real_camera, 14, expected_px) < 5


def test_absence_is_listed_and_a_correction_in_it_gets_a_warning_until_it_is_removed(clean):
    take = attach_result(replace_track(clean, replace_frames(clean.views[0].tracks[0], slice(20, 80))))
    take = correct_take(take, *create_moves([50]))
    assert "no effect" in take.result.notes[-1]
    absence = next(interval for interval in build_report(take).stretches if not interval.joint)
    assert absence.span == pytest.approx((0.7, 2.6), abs=0.15)
    assert not any("no effect" in note for note in update_result(replace(take, corrections=())).result.notes)


@pytest.mark.parametrize("seed", range(12))
def test_correction_propagates_over_exactly_the_displaced_interval(seed):
    rng = np.random.default_rng(seed)
    time = np.arange(90) / FPS
    expected = 0.5 * np.sin(rng.uniform(2, 6, 2) * time[:, None] + rng.uniform(0, 6, 2))
    first = rng.integers(25, 35)
    last = rng.integers(50, 65)
    rows = np.sort(rng.choice(np.arange(first, last + 1), 3, replace=False))
    rows[[0, -1]] = min(rows[0], first + 15), max(rows[-1], last - 15)
    detected = expected.copy()
    detected[first : last + 1] += rng.uniform(0.4, 1) * normalize_vectors(rng.normal(size=2))
    actual, is_mistracked = propagate_positions(detected, np.ones(90, bool), rows, expected[rows], [], FPS)
    assert compute_norms(actual - expected).max() < 0.08
    assert not is_mistracked[: first - 1].any()
    assert not is_mistracked[last + 2 :].any()


def test_marker_edits_are_converted_to_corrections(corrected):
    times = np.arange(100).repeat(2) / FPS  # each image twice, as in a scene at 60 fps
    original, is_moved = build_marker_tracks(corrected, 0, 0, times)["left_wrist"]
    assert np.flatnonzero(is_moved).tolist() == [84, 85, 100, 101, 114, 115]
    current = MarkerTrack(original.pixels.copy(), original.enabled.copy())
    assert not convert_edits_to_corrections(original, current, times, "cam1", 0, "left_wrist")
    current.pixels[20] = (300, 200)
    current.enabled[96:104] = False
    take = add_corrections(corrected, convert_edits_to_corrections(original, current, times, "cam1", 0, "left_wrist"))
    assert [(correction.kind, *np.round(np.multiply(correction.span, FPS))) for correction in take.corrections] == [
        ("move", 42, 42),
        ("move", 57, 57),
        ("disable", 48, 51),
        ("move", 10, 10),
    ]


def test_corrections_are_transferred_only_to_a_new_detection_of_the_same_footage(corrected):
    view = replace(corrected.views[0], fingerprint="a")
    previous = replace(corrected, views=(view,))
    tracks = tuple(replace(track, time=track.time / 2) for track in view.tracks)
    faster = replace(view, name="renamed", rate=2 * FPS, tracks=tracks)
    correction = inherit_edits(previous, Take((faster,))).corrections[0]
    assert (correction.view, correction.span[0]) == ("renamed", 21 / FPS)
    assert not inherit_edits(previous, Take((replace(view, fingerprint="b"),))).corrections


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "teleport"}, "one of move"),
        ({"joint": "tail"}, "not 'tail'"),
        ({"view": "cam9"}, "no view called"),
        ({"person": 1}, "no performer 2"),
        ({"span": (9.0, 9.0)}, "outside the take"),
        ({"span": (1.0, 2.0)}, "one time"),
        ({"value": (np.nan, 0)}, "finite"),
        ({"value": (41200, 230)}, "far outside cam1"),
    ],
)
def test_invalid_correction_is_rejected_with_its_cause(clean, changes, message):
    with pytest.raises(CorrectionError, match=message):
        add_corrections(clean, [replace(create_moves()[0], **changes)])


def test_command_line_lists_adds_and_removes_corrections(mistracked, corrected, tmp_path, capsys):
    write_take(path := tmp_path / "walk.take", mistracked)
    arguments = [value for move in create_moves() for value in ("--move", move.joint, move.span[0], *move.value)]
    assert main(["correct", str(path), *map(str, arguments), "--free", "right_foot", "0", "0.1"]) == 0
    assert main(["review", str(path)]) == 0
    assert "2. left wrist moved on 3 frames, 1.40 to 1.90 s" in capsys.readouterr().out
    assert main(["correct", str(path), "--remove", "1"]) == 0
    np.testing.assert_allclose(get_joints(read_take(path)), get_joints(corrected), atol=1e-9)
    assert main(["correct", str(path), "--swap", "arms", "one", "two"]) == 1
    assert "numbers" in capsys.readouterr().err
    assert main(["correct", str(path), "--clear"]) == 0
    assert not group_corrections(read_take(path).corrections)


def test_correction_modules_import_neither_the_full_solve_nor_a_decoder():
    code = "import sys, mocap_core.tasks.review, mocap_core.api.review; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"mocap_core.pipeline.solve", "av", "openvino"} & set(modules)


def test_proxy_has_the_nearest_frames_of_variable_frame_rate_footage(tmp_path):
    timestamps_ms = [0, 40, 70, 150, 180, 230, 300]
    with av.open(tmp_path / "phone.mp4", "w") as container:
        stream = container.add_stream("libx264", 1000, {"crf": "0"})
        stream.cctx.width = 64
        stream.cctx.height = 32
        for timestamp_ms in timestamps_ms:
            frame = av.VideoFrame.from_ndarray(np.full((32, 64, 3), 20 + timestamp_ms // 2, np.uint8), format="rgb24")
            frame.pts = timestamp_ms
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    times, size = transcode_proxy(tmp_path / "copy.mp4", str(tmp_path / "phone.mp4"), (1, 1), None, 25, 0.04, 7)
    assert (size, np.round(1000 * times).tolist()) == ((64, 32), [40, 70, 150, 150, 180, 230, 300])
    with av.open(tmp_path / "copy.mp4") as container:
        gray_levels = [frame.to_ndarray(format="rgb24").mean() for frame in container.decode(video=0)]
    np.testing.assert_allclose(gray_levels, 20 + 500 * times, atol=4)
