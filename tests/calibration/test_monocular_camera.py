"""A single camera's intrinsics, vertical, orientation, zoom and path, from exact projections with noise."""

from dataclasses import replace

import numpy as np
import pytest
from fixtures.synthetic_scenes import FPS, IMAGE_SIZE, create_track, create_view, create_walk_keypoints
from scipy.spatial.transform import Rotation
from synthetic.handheld import generate_handheld_rotations

from mocap_core.calibration.background_motion import estimate_zoom, select_reference_frames
from mocap_core.calibration.image_orientation import _is_lifted_as_level, estimate_image_up
from mocap_core.calibration.monocular import estimate_monocular_camera
from mocap_core.calibration.odometry import estimate_odometry
from mocap_core.geometry.camera import build_pinhole_camera
from mocap_core.geometry.distortion import project_points, undistort_pixels
from mocap_core.keypoints import KEYPOINTS
from mocap_core.lifting.model_file import load_general_lifter
from mocap_core.pipeline.preview import project_bones
from mocap_core.pipeline.solve import solve_take
from mocap_core.settings import Settings
from mocap_core.skeleton.humanoid import BONES
from mocap_core.skeleton.joint_angles import NEUTRAL_ANGLES, get_angle_indices
from mocap_core.skeleton.kinematics import GLOBAL_PARAMETER_COUNT, BodyState, PosedBody
from mocap_core.take import BackgroundTracks, LineSegments, Take, WarningCode
from mocap_core.training.viewpoints import aim_camera

TARGET = np.array([0, 0, 0.9])
TOP_EDGE = np.array([0.0, -1, 0])


def create_camera(focal_px, center=(3.2, -2.6, 1.6), roll=0.03):
    return aim_camera(build_pinhole_camera("cam", IMAGE_SIZE, focal_px), np.array(center), TARGET, roll)


def compute_angle_deg(first, second):
    return np.degrees(np.arccos(np.clip(first @ second, -1, 1)))


def is_in_image(pixels):
    return ((pixels >= 0) & (pixels < IMAGE_SIZE)).all(-1)


def create_lined_view(rng, camera, axes=(0, 1, 2), outlier_count=40):
    """Return a view of the walker with edges along the world's `axes`, and randomly oriented ones."""
    starts = rng.uniform((-8, -6, 0), (6, 8, 3), (1500, 3))
    directions = np.eye(3)[rng.choice(axes, len(starts))]
    pixels = project_points(camera, np.stack([starts, starts + 0.8 * directions], 1))
    local = camera.transform_from_world(starts)
    pixels = pixels[is_in_image(pixels).all(1) & (np.hypot(*local[:, :2].T) < 1.3 * local[:, 2])][:120]
    outliers = rng.uniform(0, IMAGE_SIZE, (outlier_count, 2))[:, None] + rng.normal(0, 30, (outlier_count, 2, 2))
    endpoints = np.concatenate([pixels + rng.normal(0, 0.4, pixels.shape), outliers])
    view = create_view("cam", create_track(create_walk_keypoints(30), camera))
    return replace(view, lines=LineSegments(np.zeros(len(endpoints)), endpoints))


@pytest.mark.parametrize("seed", range(6))
def test_lines_give_the_focal_length_and_the_vertical(seed):
    rng = np.random.default_rng(seed)
    camera = create_camera(rng.uniform(650, 1600), (rng.uniform(2, 4), rng.uniform(-4, -2), rng.uniform(0.5, 5)))
    estimate = estimate_monocular_camera(create_lined_view(rng, camera), (), Settings())
    assert estimate.intrinsics.is_focal_known
    assert estimate.virtual_camera.focal_px == pytest.approx(camera.focal_px, rel=0.03)
    assert not estimate.virtual_camera.distortion.any()
    prior_up = Rotation.from_rotvec(rng.normal(0, 0.1, 3)).apply(camera.rotation[:, 2])
    assert compute_angle_deg(estimate.measure_up(prior_up), camera.rotation[:, 2]) < 1


def test_floor_lines_alone_give_the_vertical_of_a_ceiling_camera():
    camera = create_camera(900, (1.5, -2, 5))
    estimate = estimate_monocular_camera(create_lined_view(np.random.default_rng(0), camera, (0, 1)), (), Settings())
    prior_up = Rotation.from_euler("x", 17, degrees=True).apply(camera.rotation[:, 2])
    assert compute_angle_deg(estimate.measure_up(prior_up), camera.rotation[:, 2]) < 1


@pytest.mark.parametrize("segment_count", [0, 1, 5, 200])
def test_random_edges_leave_the_defaults(segment_count):
    rng = np.random.default_rng(segment_count)
    view = create_lined_view(rng, create_camera(700), outlier_count=segment_count)
    endpoints = view.lines.endpoints[len(view.lines.time) - segment_count :]
    estimate = estimate_monocular_camera(
        replace(view, lines=LineSegments(np.zeros(segment_count), endpoints)), (), Settings()
    )
    assert not estimate.intrinsics.is_focal_known
    assert estimate.virtual_camera.focal_px == pytest.approx(1024, rel=0.03)
    assert estimate.measure_up(TOP_EDGE) is None
    assert not estimate.warnings


def test_setting_overrides_lines_and_metadata():
    view = replace(create_lined_view(np.random.default_rng(0), create_camera(700)), focal_length_mm=27.0)
    pixels_per_mm = np.hypot(*IMAGE_SIZE) / np.hypot(36, 24)
    specified = estimate_monocular_camera(view, (), Settings(focal_length=50))
    assert specified.virtual_camera.focal_px == pytest.approx(50 * pixels_per_mm)
    tagged = estimate_monocular_camera(replace(view, lines=None), (), Settings())
    assert tagged.intrinsics.is_focal_known
    assert tagged.virtual_camera.focal_px == pytest.approx(27 * pixels_per_mm)


def test_fisheye_lines_give_its_rays():
    camera = replace(create_camera(700), distortion=np.zeros(4), fisheye=True)  # equidistant, unlike the fitted model
    estimate = estimate_monocular_camera(create_lined_view(np.random.default_rng(0), camera), (), Settings())
    assert [warning.code for warning in estimate.warnings] == [WarningCode.LENS_DISTORTION]
    pixels = np.array([(700.0, 400), (300, 150), (1200, 600)])
    np.testing.assert_allclose(
        undistort_pixels(estimate.virtual_camera, pixels), undistort_pixels(camera, pixels), 0.04
    )


def test_scaling_the_focal_length_preserves_the_distortion_in_pixels():
    camera = replace(build_pinhole_camera("", IMAGE_SIZE, 900), distortion=np.array([-0.2, 0.05, 0.01, -0.02, 0.01]))
    points = np.random.default_rng(0).uniform((-1, -1, 2), (1, 1, 3), (20, 3))
    actual = project_points(camera.scale_focal_length(0.3), points * [1, 1, np.exp(0.3)])
    np.testing.assert_allclose(actual, project_points(camera, points), atol=1e-6)


@pytest.mark.parametrize(("roll_deg", "expected_up"), [(0, (0, -1, 0)), (90, (1, 0, 0)), (-90, (-1, 0, 0))])
def test_walker_shows_which_edge_faces_up(roll_deg, expected_up):
    camera = create_camera(700, roll=np.radians(roll_deg))
    assert camera.rotation[:, 2] @ expected_up > 0.9
    body = create_walk_keypoints() + np.outer(np.arange(60) / FPS - 1, (0.5, 0.6, 0))[:, None]  # across the view
    assert estimate_image_up(create_track(body, camera), "auto")[0].tolist() == list(expected_up)


def test_lying_performer_who_moves_their_limbs_leaves_the_image_upright():
    body = create_walk_keypoints(90)
    hips = body[:, 15:17].mean(1, keepdims=True)
    body = (body - hips) @ Rotation.from_rotvec(np.outer(0.4 + 0.8 * np.arange(90) / FPS, [0, 0, 1])).as_matrix()
    supine = body[..., [2, 0, 1]] * [1, -1, -1] + [0, 0, 0.15]
    up, warnings = estimate_image_up(create_track(supine, create_camera(900, (0, -4, 1.2), 0), noise_m=0.005), "auto")
    assert up.tolist() == TOP_EDGE.tolist()
    assert [warning.code for warning in warnings] == [WarningCode.SIDEWAYS]


def create_background(rng, cameras):
    """Return noisy tracks of points on the floor and above it, of which some move on their own."""
    points = rng.uniform((-14, -8, 0), (6, 14, 0), (700, 3))
    points[::3, 2] = rng.uniform(0.3, 3, len(points[::3]))
    velocities = rng.normal(0, 0.02, points.shape) * (rng.random((len(points), 1)) < 0.1)
    pixels = np.array([project_points(camera, points + index * velocities) for index, camera in enumerate(cameras)])
    pixels[~is_in_image(pixels)] = np.nan
    pixels = pixels[:, np.isfinite(pixels[[0, -1], :, 0]).any(0)][:, :140]
    frames = np.arange(len(cameras))
    return BackgroundTracks(frames / FPS, pixels + rng.normal(0, 0.2, pixels.shape), np.tile(frames[:, None], 140))


@pytest.mark.parametrize("velocity_m_s", [(-1.2, 1, 0), (2, 2.5, 0), (0.8, -0.6, 0.1)])
def test_odometry_gives_the_path_in_camera_heights_and_no_zoom(velocity_m_s):
    first = create_camera(900)
    centers = first.center + np.outer(np.arange(31) / FPS, velocity_m_s)
    rotations = generate_handheld_rotations(31, FPS, 0) @ first.rotation
    cameras = [
        replace(first, rotation=rotation, translation=-rotation @ center)
        for rotation, center in zip(rotations, centers)
    ]
    background = create_background(np.random.default_rng(0), cameras)
    intrinsics = build_pinhole_camera("", IMAGE_SIZE, 900)
    actual_rotations, odometry = estimate_odometry(
        background, intrinsics, select_reference_frames(background), TOP_EDGE
    )
    errors = Rotation.from_matrix(actual_rotations @ rotations[0] @ rotations.swapaxes(1, 2))
    assert np.degrees(errors.magnitude().max()) < 0.3
    assert compute_angle_deg(odometry.up, rotations[0][:, 2]) < 0.7
    displacement_m = centers[:, 2] @ odometry.steps @ rotations[0]
    assert np.linalg.norm(displacement_m - velocity_m_s) < 0.05 * np.linalg.norm(velocity_m_s)
    assert estimate_zoom(background, intrinsics) is None


def test_zoom_does_not_move_the_performer_and_is_stored_for_projection():
    zoom = np.geomspace(1, 1.5, 40)
    cameras = [create_camera(1024 * factor) for factor in zoom]
    body = np.repeat(create_walk_keypoints(1), 40, 0)
    track = create_track(body, cameras[0], noise_m=0.003)
    track = replace(track, candidates=(track.candidates - (639.5, 359.5)) * zoom[:, None, None, None] + (639.5, 359.5))
    view = replace(create_view("cam", track), background=create_background(np.random.default_rng(0), cameras))
    result = solve_take(Take((view,)))
    np.testing.assert_allclose(result.camera_zoom, zoom, rtol=0.005)
    assert np.ptp(result.motions[0].hips, axis=0).max() < 0.05
    expected_px = track.candidates[-1, KEYPOINTS.index("left_ankle"), 0]
    stored_px = result.bases[0].uncorrected.keypoints[0].pixels[-1, KEYPOINTS.index("left_ankle")]
    assert np.linalg.norm(stored_px - expected_px) < 4
    projected_px = project_bones(result.motions[0], result.cameras[0], result.camera_path, result.camera_zoom)
    assert np.linalg.norm(projected_px[-1, BONES.index("LeftFoot"), 1] - expected_px) < 20


def test_performer_who_crawls_across_the_image_is_not_taken_to_stand_sideways():
    time = np.arange(90) / FPS
    angles = np.tile(NEUTRAL_ANGLES, (len(time), 1))
    stride = 0.25 * np.outer(np.sin(5 * time), (1, -1))
    for name, angle in (("thigh_raise", 0.5 + stride), ("knee", 0.7 + stride), ("arm_forward", 1.4 - stride)):
        angles[:, get_angle_indices(name)] = angle
    angles[:, get_angle_indices("arm_lower")] = 0.5
    prone = np.tile(Rotation.from_euler("xz", [72, 90], degrees=True).as_matrix(), (len(time), 1, 1))
    hips = np.outer(time - 1.5, (0.4, 0, 0)) + np.array([0, 0, 0.42])
    body = PosedBody(
        BodyState(hips, prone, angles, np.zeros(GLOBAL_PARAMETER_COUNT)), load_general_lifter().marker_offsets
    )
    track = create_track(body.outputs[:, : len(KEYPOINTS)], create_camera(900, (0, -4, 1.2), 0))
    assert _is_lifted_as_level(track)
    assert not _is_lifted_as_level(create_track(create_walk_keypoints(), create_camera(700, roll=np.pi / 2)))
    assert estimate_image_up(track, "auto")[0].tolist() == TOP_EDGE.tolist()
