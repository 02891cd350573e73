"""The general lifter on exact projections of the body model, whose directions are known."""

import numpy as np
import pytest
from fixtures.squat_takes import FPS, create_camera, create_squats
from scipy.spatial.transform import Rotation

from mocap_core.geometry.view_frames import compute_view_frames, compute_view_rolls
from mocap_core.keypoints import KEYPOINTS, TORSO
from mocap_core.lifting import deep_kernel
from mocap_core.lifting.features import mirror_keypoints
from mocap_core.lifting.lifter import lift_poses
from mocap_core.lifting.model_file import load_general_lifter
from mocap_core.numerics.time_series import compute_moving_average
from mocap_core.skeleton.appearance_cues import (
    CUE_COSINE_LOG_STD,
    CUE_COSINES,
    CUE_COUNT,
    mirror_cues,
    rotate_cues,
)
from mocap_core.skeleton.direction_cosines import LINES, get_direction_indices, mirror_cosines
from mocap_core.skeleton.kinematics import COSINES

IMAGE_UP = np.array([0, -1, 0])


def project_squats(duration_s, azimuth=0.5):
    """Return normalized points, and the true directions in the camera's frame."""
    body = create_squats(duration_s)
    camera = create_camera(azimuth=azimuth)
    points = camera.transform_from_world(body.outputs[:, : len(KEYPOINTS)])
    return points[..., :2] / points[..., 2:], body.outputs[:, COSINES] @ camera.rotation.T


def create_cues(points, cosines):
    cues = np.zeros((len(points), CUE_COUNT))
    cues[:, CUE_COSINES] = (cosines @ compute_view_frames(points[:, TORSO].mean(1))).reshape(len(points), -1)
    cues[:, CUE_COSINE_LOG_STD] = np.log(0.08)
    return cues


def lift_points(points, time=None, cues=None, up=IMAGE_UP):
    time = np.arange(len(points)) / FPS if time is None else time
    scores = np.full(points.shape[:2], 0.9)
    world = np.full((*scores.shape, 3), np.nan if cues is None else 0.0)
    return lift_poses(load_general_lifter(), time, points, world, scores, scores, up, cues)


def compute_errors_deg(actual, expected):
    return np.degrees(np.arccos((actual * expected).sum(-1).clip(-1, 1)))


@pytest.mark.parametrize("azimuth", [0.0, 0.8, 1.6, 3.0])
def test_squat_is_lifted_from_any_side(azimuth):
    points, cosines = project_squats(3, azimuth)
    lifted = lift_points(points)
    assert compute_errors_deg(lifted.cosines, cosines)[:, : len(LINES)].mean() < 10
    assert compute_errors_deg(lifted.up.mean(0) / np.linalg.norm(lifted.up.mean(0)), create_camera().rotation[:, 2]) < 8
    assert lifted.contacts[:, :4].mean() > 0.6 > 0.05 > lifted.contacts[:, 4:].mean()


def test_mirrored_image_gives_the_mirrored_pose():
    points, cosines = project_squats(1)
    cues = create_cues(points, cosines)
    mirrored = lift_points(mirror_keypoints(points), cues=mirror_cues(cues))
    np.testing.assert_allclose(mirror_cosines(mirrored.cosines), lift_points(points, cues=cues).cosines, atol=1e-3)


def test_image_on_its_side_gives_the_rotated_pose():
    points, cosines = project_squats(1)
    cues = create_cues(points, cosines)
    roll = Rotation.from_euler("z", 90, degrees=True).as_matrix()
    rolled = lift_points(points @ roll[:2, :2], cues=rotate_cues(cues, roll), up=IMAGE_UP @ roll)
    np.testing.assert_allclose(rolled.cosines, lift_points(points, cues=cues).cosines @ roll, atol=1e-3)


def test_frame_rate_does_not_change_the_result():
    points, _ = project_squats(4)
    decimated = lift_points(points[::3], np.arange(0, len(points), 3) / FPS)
    assert compute_errors_deg(decimated.cosines, lift_points(points).cosines[::3]).mean() < 0.5


def test_frames_after_a_long_gap_are_independent():
    first, second = project_squats(1)[0], project_squats(1, azimuth=2)[0]
    joined = lift_points(np.vstack([first, second]), np.append(np.arange(FPS), 20 * FPS + np.arange(FPS)) / FPS)
    np.testing.assert_allclose(joined.cosines[FPS:], lift_points(second).cosines, atol=1e-3)


def test_chunks_of_a_long_take_join_exactly(monkeypatch):
    points, cosines = project_squats(25)
    cues = create_cues(points, cosines)
    expected = lift_points(points, cues=cues).cosines
    monkeypatch.setattr(deep_kernel, "_CHUNK_FRAME_COUNT", 250)
    monkeypatch.setattr(deep_kernel, "_CHUNK_MARGIN", deep_kernel._CHUNK_MARGIN // 2)  # FPS is half of the highest rate
    np.testing.assert_allclose(lift_points(points, cues=cues).cosines, expected, atol=1e-3)


def test_appearance_cues_move_a_limb_in_depth():
    points, cosines = project_squats(2, azimuth=0.0)
    (forearm,) = get_direction_indices("left_forearm")
    reflected = cosines.copy()
    reflected[:, forearm, 2] *= -1
    with_true, with_reflected = (
        lift_points(points, cues=create_cues(points, values)).cosines for values in (cosines, reflected)
    )
    assert ((with_true - with_reflected) * np.sign(cosines))[:, forearm, 2].mean() > 0.2


def test_uncertainty_grows_for_a_pose_that_was_not_learned():
    points, _ = project_squats(1)
    scrambled = points[:, np.random.default_rng(0).permutation(len(KEYPOINTS))]
    assert lift_points(scrambled).cosine_std.mean() > 2 * lift_points(points).cosine_std.mean()


@pytest.mark.parametrize("seed", range(3))
def test_view_rolls_map_between_the_virtual_cameras_of_a_rotated_camera(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(0, 0.3, (5, 2))
    rotations = Rotation.from_rotvec(rng.normal(0, 0.3, (5, 3))).as_matrix()
    rays = (np.column_stack([points, np.ones(5)])[:, None] @ rotations)[:, 0]
    vectors = rng.normal(size=(5, 4, 3))
    expected = vectors @ rotations @ compute_view_frames(rays[:, :2] / rays[:, 2:])
    actual = vectors @ compute_view_frames(points) @ compute_view_rolls(points, rotations)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("radius_s", [0, 0.3, 50])
def test_moving_average_matches_a_direct_mean(radius_s):
    rng = np.random.default_rng(0)
    time = np.cumsum(rng.uniform(0.01, 0.3, 40))
    values = rng.normal(size=(40, 2, 3))
    expected = [values[abs(time - center) <= radius_s].mean(0) for center in time]
    np.testing.assert_allclose(compute_moving_average(time, values, radius_s), expected, atol=1e-12)
