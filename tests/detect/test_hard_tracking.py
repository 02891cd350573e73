"""Tracking rotating, cropped and reappearing bodies, and telling performers from posters and from each other."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from fixtures.videos import SCORED_KEYPOINTS, project_sample_joints, read_sample_images, write_video

from mocap_core.calibration.reframed_footage import estimate_source_camera, is_reframed
from mocap_core.detect.blazepose import BlazePose
from mocap_core.detect.crop import Crop, find_keypoints_in_image
from mocap_core.detect.tracking.backward_tracking import FrameHistory, track_backward
from mocap_core.detect.tracking.motion_evidence import MotionEvidence
from mocap_core.detect.tracking.refinement import CropSearch
from mocap_core.detect.tracking.reidentification import separate_lookalikes
from mocap_core.detect.tracking.search import detect_iteratively
from mocap_core.detect.tracking.stream import detect_view
from mocap_core.detect.tracking.tracked_person import TrackedPerson, convert_rows_to_track
from mocap_core.footage.frames import Frame
from mocap_core.footage.source import open_footage
from mocap_core.geometry.camera import build_pinhole_camera
from mocap_core.keypoints import HEAD, LEGS, get_keypoint_indices

CENTER = 320, 240


@pytest.fixture(scope="module")
def detector():
    return BlazePose("fast")


@pytest.fixture(scope="module")
def body(detector):
    return detect_iteratively(detector, read_sample_images()[0], Crop(320, 250, 360))


def warp_image(image, matrix):
    return cv2.warpAffine(image, matrix, image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)


def rotate_sample(angle_deg):
    """Return the first sample image, rotated counterclockwise, and its true joints."""
    matrix = cv2.getRotationMatrix2D(CENTER, angle_deg, 1)
    return warp_image(read_sample_images()[0], matrix), cv2.transform(project_sample_joints()[:1], matrix)[0]


def compute_error_px(detection, expected):
    return np.linalg.norm(detection.points[SCORED_KEYPOINTS] - expected, axis=-1).mean()


def add_detections(person, times, detection, image):
    for time in times:
        person.add_detection(time, detection, image, detection.confidence)


@pytest.mark.parametrize("angle_deg", [-70, 100, 180])
def test_crop_search_finds_a_rotated_body(detector, body, angle_deg):
    image, expected = rotate_sample(angle_deg)
    assert compute_error_px(CropSearch(detector, image, body.crop).find_detection(0.72), expected) < 12


def test_lost_frames_of_a_flip_are_tracked_backward(detector, body):
    samples = [rotate_sample(30 * (8 - index)) for index in range(9)]
    frames = [Frame(index / 30, lambda image=image: image) for index, (image, _) in enumerate(samples)]
    person = TrackedPerson()
    add_detections(person, [frames[-1].time], body, samples[-1][0])
    track_backward(
        person, frames[-2::-1], lambda image, crop: CropSearch(detector, image, crop).find_detection(0.72), []
    )
    assert person.tracklets == [[frame.time for frame in frames]]
    assert max(compute_error_px(person.rows[frame.time][0], joints) for frame, (_, joints) in zip(frames, samples)) < 12


@pytest.mark.parametrize(("size", "expected_count"), [((640, 480), 91), ((3840, 2160), 20)])
def test_frame_history_is_bounded(size, expected_count):
    history = FrameHistory(size)
    for index in range(601):
        history.add_frame(Frame(index / 60, lambda: None), is_processed=False)
    assert len(history.select_frames(0, 11)) == pytest.approx(expected_count, abs=1)


@pytest.mark.parametrize("seed", range(3))
def test_poster_is_static_under_camera_motion(body, seed):
    rng = np.random.default_rng(seed)
    evidence = MotionEvidence()
    for time in range(5):
        matrix = cv2.getRotationMatrix2D(tuple(rng.uniform(0, 500, 2)), rng.normal(0, 1), rng.normal(1, 0.02))
        image = cv2.convertScaleAbs(warp_image(read_sample_images()[0], matrix), alpha=rng.uniform(0.85, 1))
        evidence.add_detection(time, image, replace(body, candidates=cv2.transform(body.candidates, matrix)), [])
    assert (evidence.sample_count, evidence.moving_count) == (4, 0)


def test_moving_person_wins_over_a_larger_poster(tmp_path, detector):
    poster = cv2.resize(read_sample_images()[0][80:420, 200:440] // np.uint8([3, 2, 1]), None, fx=1.5, fy=1.5)
    frames = np.full((10, 510, 800, 3), 110, np.uint8)
    frames[:, :, 200:560] = poster
    frames[:, 100:440, 560:] = [image[80:420, 200:440] for image in read_sample_images()[:60:6]]
    track = detect_view(open_footage(write_video(tmp_path / "clip.mp4", list(frames), 5)), detector).tracks[0]
    expected = project_sample_joints()[np.rint(track.time * 30).astype(int)] + (360, 20)
    assert np.linalg.norm(track.candidates[:, SCORED_KEYPOINTS, 0] - expected, axis=-1).mean(1).max() < 15


@pytest.mark.parametrize(("is_other_person", "expected_counts"), [(False, [22]), (True, [12, 10])])
def test_people_in_the_same_clothes_are_separated_by_their_hair(body, is_other_person, expected_counts):
    image = read_sample_images()[0]
    later_image = image.copy()
    if is_other_person:
        later_image[: int(body.points[get_keypoint_indices("shoulder"), 1].min())] = 230, 190, 90
    person = TrackedPerson()
    add_detections(person, np.arange(12) / 5, body, image)
    person.is_tracked = False
    add_detections(person, 10 + np.arange(10) / 5, body, later_image)
    assert [len(identity.rows) for identity in separate_lookalikes(person)] == expected_counts


@pytest.mark.parametrize(("partial_count", "expected_count"), [(3, 30), (15, 45)])
def test_only_briefly_partial_bodies_are_trimmed_from_a_tracklet(body, partial_count, expected_count):
    confidence = body.confidence.copy()
    confidence[1::2] = 0  # the left side
    person = TrackedPerson()
    add_detections(person, np.arange(partial_count) / 10, replace(body, confidence=confidence), read_sample_images()[0])
    add_detections(person, (partial_count + np.arange(30)) / 10, body, read_sample_images()[0])
    assert len(person.select_credible_rows()) == expected_count


def test_head_that_is_folded_into_the_image_is_not_visible(body):
    assert find_keypoints_in_image(body.points, (640, 480)).all()
    pixels = body.points - (0, body.points[get_keypoint_indices("shoulder"), 1].min() - 10)
    pixels[HEAD, 1] = 4
    is_visible = find_keypoints_in_image(pixels, (640, 480))
    assert not is_visible[HEAD].any() and is_visible[LEGS].all()


def test_square_footage_gets_the_intrinsics_of_its_source_frame(body):
    assert is_reframed((1080, 1080)) and not any(map(is_reframed, [(720, 576), (480, 640), (1920, 1080)]))
    square = build_pinhole_camera("square", (1080, 1080), 0.8 * 1080)
    track = convert_rows_to_track([0.0], {0.0: (body, body.confidence)})
    camera = estimate_source_camera(square, (1080, 1080), track)
    assert (camera.focal_px, camera.matrix[1, 2]) == pytest.approx((0.8 * 1920, 539.5))
    track.confidence[:, HEAD] = 0
    shoulder_y, hip_y = project_sample_joints()[0, [0, 3], 1]
    assert shoulder_y < estimate_source_camera(square, (1080, 1080), track).matrix[1, 2] < hip_y
