"""BlazePose and the tracker, on videos composed from the sample footage."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from fixtures.videos import SCORED_KEYPOINTS, project_sample_joints, read_sample_images, write_video

from mocap_core.detect.blazepose import BlazePose, find_heatmap_candidates
from mocap_core.detect.crop import Crop
from mocap_core.detect.tracking.search import _is_duplicate, detect_with_retry, find_people, is_same_body
from mocap_core.detect.tracking.stream import detect_view
from mocap_core.detect.tracking.tracked_person import TrackedPerson
from mocap_core.footage.source import open_footage


@pytest.fixture(scope="module")
def detector():
    return BlazePose()


def detect_first_track(tmp_path, detector, images, fps=30):
    return detect_view(open_footage(write_video(tmp_path / "clip.mp4", images, fps)), detector).tracks[0]


def compute_errors_px(track, truth):
    return np.linalg.norm(track.candidates[:, SCORED_KEYPOINTS, 0] - truth, axis=-1).mean(1)


def paste_person(canvas, image, scale, left, top):
    resized = cv2.resize(image[80:420, 200:440], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    canvas = canvas.copy()
    canvas[top : top + resized.shape[0], left : left + resized.shape[1]] = resized
    return canvas


def project_pasted_joints(frames, scale, left, top):
    return (project_sample_joints()[frames] - (200, 80)) * scale + (left, top)


@pytest.mark.parametrize("size_px", [200, 1500])
def test_crop_coordinates_map_back_to_image_pixels(size_px):
    image = np.zeros((1800, 2000, 3), np.uint8)
    cv2.circle(image, (1010, 870), size_px // 40, (255, 255, 255), -1)
    crop = Crop(1000, 900, size_px, 0.7)
    moments = cv2.moments(crop.extract_image(image, 256)[..., 0])
    centroid = (np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5) / 256
    assert crop.to_image(centroid) == pytest.approx([1010, 870], abs=0.002 * size_px)


def test_heatmaps_refine_the_regressed_point_and_give_secondary_peaks():
    y, x = np.indices((64, 64))
    heatmap = 0.9 * np.exp(-((x - 20.3) ** 2 + (y - 30.6) ** 2) / 2) + 0.5 * np.exp(
        -((x - 50) ** 2 + (y - 10) ** 2) / 2
    )
    logits = np.log((heatmap + 1e-9) / (1 - heatmap))[..., None].repeat(2, -1).astype("f4")
    points, scores = find_heatmap_candidates(logits, np.array([[21, 30], [5, 60]]) / 64)
    np.testing.assert_allclose(points[0, :2] * 64, [[20.3, 30.6], [50, 10]], atol=0.05)
    assert np.isnan(points[0, 2]).all()
    assert scores[0, 1] == pytest.approx(0.5, abs=0.01)
    np.testing.assert_allclose(points[1, 0] * 64, [5, 60])  # the heatmap is zero there, so no refinement applies


@pytest.mark.parametrize("quarter_turns", range(4))
def test_person_is_detected_at_every_quarter_turn(tmp_path, detector, quarter_turns):
    truth = project_sample_joints()[:4]
    height = 480
    for index in range(quarter_turns):
        truth = np.stack([truth[..., 1], (640, height)[index % 2] - 1 - truth[..., 0]], -1)
    track = detect_first_track(
        tmp_path, detector, [np.rot90(image, quarter_turns) for image in read_sample_images()[:4]]
    )
    assert compute_errors_px(track, truth).max() < 8


def test_small_person_in_a_corner_is_detected(tmp_path, detector):
    canvas = np.full((1080, 1920, 3), 110, np.uint8)
    track = detect_first_track(
        tmp_path, detector, [paste_person(canvas, image, 0.6, 1700, 60) for image in read_sample_images()[:3]]
    )
    assert compute_errors_px(track, project_pasted_joints(slice(3), 0.6, 1700, 60)).max() < 6


def test_performer_is_tracked_when_a_bystander_appears_first(tmp_path, detector):
    images = read_sample_images()[::6]
    canvas = paste_person(np.full((540, 960, 3), 110, np.uint8), images[0] // np.uint8([3, 2, 1]), 0.9, 10, 100)
    track = detect_first_track(
        tmp_path, detector, [canvas] * 3 + [paste_person(canvas, image, 1.5, 330, 10) for image in images], fps=5
    )
    assert (track.confidence[:3] == 0).all()
    truth = np.vstack([np.zeros((3, 12, 2)), project_pasted_joints(slice(0, None, 6), 1.5, 330, 10)])
    assert np.max(compute_errors_px(track, truth)[6:]) < 25  # the bystander is 350 px away


def test_performer_is_reacquired_after_leaving_the_frame(tmp_path, detector):
    empty = np.full((540, 960, 3), 110, np.uint8)
    images = read_sample_images()
    frames = [paste_person(empty, image, 1.2, 20, 50) for image in images[:4]] + [empty] * 10
    track = detect_first_track(
        tmp_path, detector, frames + [paste_person(empty, image, 1.2, 650, 50) for image in images[4:8]], fps=10
    )
    assert (track.confidence[4:14] == 0).all()
    assert (
        compute_errors_px(track, np.vstack([np.zeros((14, 12, 2)), project_pasted_joints(slice(4, 8), 1.2, 650, 50)]))[
            14:
        ].max()
        < 10
    )


def test_frames_are_skipped_only_during_slow_motion(tmp_path):
    stationary = [read_sample_images()[0]] * 30
    fast = read_sample_images()[:90:3]
    track = detect_first_track(tmp_path, BlazePose("fast"), stationary + fast, fps=60)
    assert (track.time < 0.5).sum() < 17
    assert (track.time >= 0.5).sum() > 1.3 * (track.time < 0.5).sum()
    assert track.time[-1] == pytest.approx(59 / 60, abs=1e-3)


def test_low_quality_tracklet_is_discarded(detector):
    image = read_sample_images()[0]
    person = TrackedPerson()
    detection = detector.detect_pose(image, Crop(320, 250, 360))
    for time, score_scale in enumerate([0.75, 0.4, 0.4, 0.4] + [1] * 5 + [0.4] + [1] * 5):
        person.is_tracked &= time != 4
        person.add_detection(
            time, replace(detection, scores=score_scale * detection.scores), image, detection.confidence
        )
    assert list(person.select_credible_rows()) == list(range(4, 15))


def test_skipped_frames_are_backfilled_after_a_sudden_movement(tmp_path):
    track = detect_first_track(
        tmp_path, BlazePose("fast"), [read_sample_images()[0]] * 25 + read_sample_images()[10:90:8]
    )
    assert (track.time < 0.8).sum() < 18
    assert {25, 26, 27} <= set(np.rint(track.time * 30))


def test_two_people_keep_their_identities_through_a_crossing(tmp_path, detector):
    body = read_sample_images()[0][80:420, 250:390]
    frames = []
    lefts = np.linspace(60, 560, 22).astype(int)
    for left in lefts:
        frames.append(np.full((400, 760, 3), 110, np.uint8))
        frames[-1][20:360, 620 - left :][:, :140] = body // np.uint8([1, 3, 4])
        frames[-1][40:380, left:][:, :140] = body
    footage = open_footage(write_video(tmp_path / "pair.mp4", frames, 10))
    tracks = detect_view(footage, detector, person_count=2).tracks[:2]
    trajectories = sorted(
        (track.candidates[:, SCORED_KEYPOINTS, 0, 0].mean(1) for track in tracks), key=lambda trajectory: trajectory[0]
    )
    for trajectory, truth in zip(trajectories, (lefts, 620 - lefts)):
        assert np.isfinite(trajectory[[0, -1]]).all()
        assert np.nanmax(abs(trajectory - truth - 70)) < 50
    assert all(track.portrait.image.shape == (96, 96, 3) for track in tracks)


def test_small_bystander_is_reported_but_not_tracked(tmp_path, detector):
    image = read_sample_images()[0]
    canvas = paste_person(np.full((540, 960, 3), 110, np.uint8), image, 0.9, 10, 100)
    frames = [paste_person(canvas, image, 1.5, 330, 10) for image in read_sample_images()[:42:6]]
    footage = open_footage(write_video(tmp_path / "clip.mp4", frames, 2))
    view = detect_view(footage, detector)
    assert (len(view.tracks), len(view.bystanders)) == (1, 1)


def test_inverted_detection_of_the_same_body_is_a_duplicate(detector):
    image = next(iter(read_sample_images()))
    windows = [Crop(image.shape[1] / 2, image.shape[0] / 2, max(image.shape))]
    (body,), _ = find_people(detector, image, windows, [])
    order = np.argsort(body.points[:, 1])
    candidates = np.empty_like(body.candidates)
    candidates[order] = body.candidates[order[::-1]]
    inverted = replace(body, candidates=candidates, crop=replace(body.crop, angle=body.crop.angle + np.pi))
    assert not is_same_body(body, inverted)
    assert _is_duplicate(inverted, body)
    assert not _is_duplicate(replace(body, candidates=body.candidates + np.array([0.3 * body.crop.size_px, 0])), body)
    assert not _is_duplicate(body, replace(inverted, scores=0.8 * body.scores))


def test_fast_blurred_body_is_detected_again_in_an_aligned_crop(detector):
    image = read_sample_images()[0]
    (body,), _ = find_people(detector, image, [Crop(image.shape[1] / 2, image.shape[0] / 2, max(image.shape))], [])
    lagging = replace(body.crop, x=body.crop.x + 0.1 * body.crop.size_px)
    blurred = cv2.blur(image, (17, 3))
    assert detect_with_retry(detector, blurred, lagging, False, is_fast=False)[0] == lagging
    assert detect_with_retry(detector, blurred, lagging, False, is_fast=True)[0].compute_distance(body.crop) < 0.04
