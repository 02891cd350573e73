"""Round trips of BVH and take files, and compatibility with earlier take formats."""

import json
from pathlib import Path

import numpy as np
import pytest
import score
from scipy.spatial.transform import Rotation

from mocap_core import solve
from mocap_core.errors import OutputError, TakeError
from mocap_core.formats.bvh import write_bvh
from mocap_core.formats.take_file import read_take, write_take
from mocap_core.geometry.camera import build_pinhole_camera
from mocap_core.settings import Settings
from mocap_core.skeleton.humanoid import AVERAGE_SKELETON, BONES
from mocap_core.skeleton.motion import Motion
from mocap_core.storage.atomic_write import write_atomically
from mocap_core.take import Correction, Result, Take, Track, View
from mocap_core.take.solve_warnings import WarningCode, create_warning


def create_motion(rotations):
    hips = np.random.default_rng(0).normal(size=(len(rotations), 3))
    return Motion(AVERAGE_SKELETON, 29.97, 0.0, hips, rotations, np.ones(rotations.shape[:2], bool))


def test_bvh_round_trips_including_gimbal_lock(tmp_path):
    rotations = Rotation.random(20 * len(BONES), rng=0).as_matrix().reshape(20, -1, 3, 3)
    rotations[:5] = Rotation.from_euler("yxz", [30, 90, 50], degrees=True).as_matrix()
    rotations[5] = Rotation.from_euler("x", 90, degrees=True).as_matrix()
    write_bvh(tmp_path / "a.bvh", motion := create_motion(rotations))
    parsed = score.read_bvh(tmp_path / "a.bvh")
    np.testing.assert_allclose(
        parsed.joints, motion.posed()[1][:, [BONES.index(name) for name in score.JOINTS]], atol=2e-5
    )
    np.testing.assert_allclose(parsed.time, motion.time, atol=1e-6)


@pytest.mark.parametrize("axis", "xyz")
def test_bvh_euler_angles_are_continuous_over_two_revolutions(tmp_path, axis):
    rotations = Rotation.from_euler(axis, np.arange(1, 720, 7)[:, None], degrees=True).as_matrix()
    write_bvh(tmp_path / "a.bvh", create_motion(rotations[:, None].repeat(len(BONES), 1)))
    values = np.loadtxt((tmp_path / "a.bvh").read_text().split("Frame Time")[1].splitlines()[1:])
    assert abs(np.diff(values[:, 3:], axis=0)).max() < 7.1


def test_take_round_trips(tmp_path):
    track = Track(("nose",), np.arange(2.0), np.full((2, 1, 3, 2), np.nan, "f4"), np.ones((2, 1, 3)), np.ones((2, 1)))
    camera = build_pinhole_camera('caméra "1"', (4, 3), 2.0)
    take = Take(
        (
            View(camera.name, "C:\\vidéo.mp4", (4, 3), 30.0, (0.0, 1.0), (track, track)),
            View("b", "b", None, 30, (0, 1), ()),
        ),
        Settings(height=1.8, in_place=True),
        (camera,),
        AVERAGE_SKELETON,
        (Correction("move", camera.name, 0, "nose", (0.0, 0.5), (1.0, 2.0)),),
        Result(
            (create_motion(np.tile(np.eye(3), (2, len(BONES), 1, 1))),),
            (camera, None),
            ("a note",),
            warnings=(create_warning(WarningCode.LEGACY_NOTE, text="a note"),),
        ),
    )
    write_take(tmp_path / "a.take", take)
    assert repr(read_take(tmp_path / "a.take")) == repr(take)


def test_corrupt_foreign_pickled_and_newer_takes_are_rejected(tmp_path):
    path = tmp_path / "a.npz"
    write_take(path, Take(()))
    complete_bytes = path.read_bytes()
    header = json.loads(np.load(path)["header"].tobytes())
    np.savez(path, header=np.frombuffer(json.dumps(header | {"version": 99}).encode(), np.uint8))
    with pytest.raises(TakeError, match="newer Limbwise"):
        read_take(path)
    np.savez(path, header=np.array([{}], object))
    for content in (path.read_bytes(), complete_bytes[:-40], b"", b"HIERARCHY"):
        path.write_bytes(content)
        with pytest.raises(TakeError, match="not a Limbwise take, or it is corrupt"):
            read_take(path)


def test_failed_write_preserves_existing_file(tmp_path):
    (path := tmp_path / "a.bvh").write_text("earlier")
    with pytest.raises(OutputError, match="No space"), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise OSError(28, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def compute_pose_distance_m(actual, expected):
    """Return the mean joint distance after aligning each frame: lifters of different releases differ in the lean."""
    return score.compute_mean_distance(score.align_similarity(actual, expected)[0], expected)


def test_take_format_version_1_opens_and_solves():
    """The file is the sample's first 0.2 s, as release 0.1.0 saved it. Never regenerate it."""
    path = Path(__file__).parents[1] / "data" / "version_1.take"
    take = read_take(path)
    assert (take.settings.height, take.views[0].tracks[0].candidates.shape) == (1.7, (7, 25, 3, 2))
    stored, solved = (source.result.motions[0].posed()[1] for source in (take, solve(path)))
    assert compute_pose_distance_m(solved, stored) < 0.08


def test_shared_array_is_stored_once(tmp_path):
    shared_times = np.arange(1e4)
    confidence = np.ones((10000, 1))
    candidates = np.zeros((10000, 1, 1, 2))
    scores = confidence[..., None] / 2
    track = Track(("nose",), shared_times, candidates, scores, confidence)
    write_take(tmp_path / "a.take", Take((View("a", "a.mp4", None, 30, (0, 1), (track, track)),)))
    assert (tmp_path / "a.take").stat().st_size < 5.1 * shared_times.nbytes
    second = read_take(tmp_path / "a.take").views[0].tracks[1]
    np.testing.assert_array_equal([second.time, second.scores.ravel()], [shared_times, scores.ravel()])


def test_take_format_version_2_opens_with_all_records_and_solves():
    """The file is 0.3 s of the hand clip with one correction, as release 0.2.0 saved it. Never regenerate it."""
    path = Path(__file__).parents[1] / "data" / "version_2.take"
    take = read_take(path)
    assert [correction.joint for correction in take.corrections] == ["left_elbow"]
    assert take.views[0].tracks[0].portrait and take.result.bases[0].patches
    stored, solved = (source.result.motions[0].whole()[1] for source in (take, solve(path)))
    assert compute_pose_distance_m(solved, stored) < 0.08
