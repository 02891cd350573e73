"""Facial capture from video to files.

tests/data/face is rendered by `python scripts/benchmark.py faces HEADS DIRECTORY --test-clip`, from a held-out head.
"""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mocap_core import capture, solve
from mocap_core.detect.details import BodyKeypoints, detect_details
from mocap_core.errors import SettingsError
from mocap_core.face.assignment import assign_faces
from mocap_core.face.detection import FaceDetector
from mocap_core.face.landmarks import LOWER_FACE
from mocap_core.face.solve import remove_faces, solve_faces
from mocap_core.footage.frames import Frame
from mocap_core.footage.source import open_footage
from mocap_core.formats.take_file import read_take
from mocap_core.keypoints import HEAD, KEYPOINTS
from mocap_core.skeleton.face import BLENDSHAPES, FACE_REGIONS, get_blendshape_indices
from mocap_core.skeleton.humanoid import BONES
from mocap_core.take import Track, WarningCode
from mocap_core.take.face_detections import FaceDetections

CLIP_PATH = Path(__file__).parents[1] / "data" / "face" / "close_up.mp4"
TRUTH = {name: rows.astype(float) for name, rows in np.load(CLIP_PATH.with_name("truth.npz")).items()}
JAW_OPEN = BLENDSHAPES.index("jawOpen")
BLINKS = get_blendshape_indices("eyeBlink")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("face")
    capture(CLIP_PATH, take=directory / "a.take", blendshapes=directory / "a.csv", model="fast", focal_length=76.5)
    return directory


@pytest.fixture(scope="module")
def take(directory):
    return read_take(directory / "a.take")


def solve_with_faces(take, faces, **settings):
    take = replace(take, views=(replace(take.views[0], faces=faces),), settings=replace(take.settings, **settings))
    return solve_faces(take, take.result).motions[0]


def test_close_up_matches_rendered_animation(take):
    (motion,) = take.result.motions
    assert [warning.code for warning in take.result.warnings] == [WarningCode.FACE_ONLY]
    assert motion.face.seen.all()
    assert np.ptp(motion.hips, axis=0).max() == 0
    for column in (JAW_OPEN, *BLINKS):
        assert np.corrcoef(motion.face.weights[:, column], TRUTH["weights"][:, column])[0, 1] > 0.9
    assert motion.face.weights[TRUTH["weights"][:, BLINKS[0]] > 0.99][:, BLINKS].min() > 0.8
    assert np.degrees(np.linalg.norm(motion.face.gaze - TRUTH["gaze"], axis=-1).mean()) < 7
    head = Rotation.from_matrix(motion.posed()[0][:, BONES.index("Head")])
    assert np.degrees((head.inv() * Rotation.from_matrix(TRUTH["rotations"])).magnitude().mean()) < 5


def test_csv_has_live_link_layout(directory, take):
    with (directory / "a.csv").open() as file:
        rows = list(csv.DictReader(file))
    (motion,) = take.result.motions
    assert (len(rows), len(rows[0]), rows[0]["BlendShapeCount"]) == (90, 63, "61")
    assert rows[31]["Timecode"] == "00:00:01:01.000"
    np.testing.assert_allclose([float(row["JawOpen"]) for row in rows], motion.face.weights[:, JAW_OPEN], atol=1e-6)
    yaw, pitch, roll = Rotation.from_matrix(motion.posed()[0][:, BONES.index("Head")]).as_euler("ZXY").T
    actual = [[float(row[f"Head{name}"]) for row in rows] for name in ("Yaw", "Pitch", "Roll")]
    np.testing.assert_allclose(actual, [-yaw, -pitch, -roll], atol=1e-5)


def test_solve_is_idempotent_and_reversible(take):
    (motion,) = take.result.motions
    np.testing.assert_allclose(solve_faces(take, take.result).motions[0].rotations, motion.rotations, atol=1e-9)
    neck_and_head = remove_faces(take.result).motions[0].rotations[:, 4:6]
    np.testing.assert_allclose(neck_and_head, np.broadcast_to(np.eye(3), neck_and_head.shape), atol=1e-9)


def test_neutral_face_setting_defines_rest(directory, take):
    brows = FACE_REGIONS["brows"]
    time_s = take.result.motions[0].face.weights[:, brows].max(1).argmax() / 30
    assert take.result.motions[0].face.weights[round(30 * time_s), brows].max() > 0.25
    face = solve_with_faces(take, take.views[0].faces, neutral_face=time_s).face
    assert face.weights[round(30 * time_s), brows].max() < 0.1
    with pytest.raises(SettingsError, match="No face is visible at 9 s"):
        solve(directory / "a.take", neutral_face=9)


def test_undetected_face_eases_to_neutral(take):
    faces = take.views[0].faces
    face = solve_with_faces(take, faces.select_rows(faces.time < 1.5)).face
    assert face.seen.tolist() == [True] * 45 + [False] * 45
    assert not face.weights[60:].any()
    assert abs(np.diff(face.weights[44:], axis=0)).max() < 0.15


def test_occluded_mouth_is_neutral_and_eyes_continue(take):
    faces = take.views[0].faces
    rng = np.random.default_rng(0)
    points, colors = faces.points.copy(), faces.colors.copy()
    points[30:66, LOWER_FACE[:40]] += rng.normal(0, 0.01, (36, 40, 3))
    colors[30:66, LOWER_FACE] = rng.normal([190, 140, 120], 6, (36, len(LOWER_FACE), 3))
    face = solve_with_faces(take, replace(faces, points=points, colors=colors)).face
    assert (face.seen[30:66].any(), face.seen[:25].all()) == (False, True)
    assert not face.weights[42:54, FACE_REGIONS["mouth"]].any()
    np.testing.assert_allclose(face.weights[:, BLINKS], take.result.motions[0].face.weights[:, BLINKS], atol=0.02)


def test_second_view_fills_gap_of_first(take):
    (view,) = take.views
    first = replace(view, faces=view.faces.select_rows((view.faces.time < 1) | (view.faces.time > 2)))
    result = replace(take.result, cameras=take.result.cameras * 2, offsets=(0.0, 0.5))
    face = solve_faces(replace(take, views=(first, view.shift_time(-0.5))), result).motions[0].face
    assert face.seen.all()
    np.testing.assert_allclose(face.weights[31:60], take.result.motions[0].face.weights[31:60], atol=1e-3)


def test_small_face_loads_no_image():
    pixels = np.zeros((len(KEYPOINTS), 2))
    pixels[HEAD] = [(100, 104), (105, 100), (95, 100), (112, 101), (88, 101)]
    detector = FaceDetector(open_footage(CLIP_PATH), 1, find_close_ups=True)
    loaded_times = []
    detector.process_frames(
        [Frame(0.0, lambda: loaded_times.append(0))], {0: BodyKeypoints(pixels, np.ones(len(pixels)))}
    )
    assert loaded_times == []


def test_separate_pass_replaces_only_its_span(take):
    (view,) = take.views
    footage = open_footage(CLIP_PATH)
    later = replace(view, tracks=(), faces=view.faces.select_rows(view.faces.time > 0.21))
    faces = detect_details(footage, later, [FaceDetector(footage, 1, True)], 1, (0.0, 0.2)).faces
    np.testing.assert_allclose(faces.time, view.faces.time)
    np.testing.assert_allclose(faces.crops[3:, :3], view.faces.crops[3:, :3], atol=6)


def test_faces_follow_their_performers_through_a_lost_track(take):
    left = take.views[0].faces
    right = replace(left, crops=left.crops + np.array([400, 0, 0, 0]))
    both = FaceDetections(*map(np.concatenate, zip(vars(left).values(), vars(right).values())))
    both = both.select_rows(np.argsort(both.time, kind="stable"))

    def build_track(faces, frame_count):
        ones = np.ones((frame_count, 1))
        return Track(
            ("nose",), faces.time[:frame_count], faces.crops[:frame_count, None, None, :2], ones[..., None], ones
        )

    first, second = assign_faces(both, [build_track(right, 20), build_track(left, 90)])
    assert (first.tolist(), second.tolist()) == (list(range(1, 180, 2)), list(range(0, 180, 2)))
