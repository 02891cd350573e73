"""A single camera that shakes, rotates or translates."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from fixtures.synthetic_scenes import FPS, create_track, create_view, create_walk_keypoints
from fixtures.videos import write_video
from scipy.spatial.transform import Rotation
from synthetic.handheld import generate_handheld_rotations

from mocap_core.api.review import update_result
from mocap_core.calibration.stabilization import stabilize_from_background
from mocap_core.errors import CalibrationError
from mocap_core.footage.background import CameraMotionMonitor, track_background
from mocap_core.footage.source import open_footage
from mocap_core.geometry.camera import build_pinhole_camera
from mocap_core.geometry.distortion import project_points
from mocap_core.keypoints import KEYPOINTS
from mocap_core.pipeline.preview import project_bones
from mocap_core.pipeline.solve import solve_take
from mocap_core.skeleton.humanoid import BONES
from mocap_core.take import BackgroundTracks, CameraTrack, Correction, Take
from mocap_core.training.viewpoints import compute_look_at_rotation

SIZE = (480, 270)
FRAME_COUNT = 45
INTRINSICS = build_pinhole_camera("hand", SIZE, 330)


def track_rendered_background(path, rotations):
    """Render a random texture through a rotating camera, with a moving person-sized patch, and track the background."""
    texture = cv2.resize(np.random.default_rng(0).integers(0, 255, (40, 60, 3), "u1"), (900, 600))
    texture_matrix = build_pinhole_camera("", (900, 600), 330).matrix
    images = [
        cv2.warpPerspective(texture, INTRINSICS.matrix @ rotation @ np.linalg.inv(texture_matrix), SIZE)
        for rotation in rotations
    ]
    for frame, image in enumerate(images):
        image[60:220, 150 + 2 * frame :][:, :80] = texture[:160, :80]
    track = create_track(create_walk_keypoints(FRAME_COUNT), INTRINSICS)
    track.candidates[:] = (np.outer(np.arange(FRAME_COUNT), [2, 0]) + np.array([150, 60]))[:, None, None]
    track.candidates[:, ::2] += (80, 160)
    footage = open_footage(write_video(path, images))
    view = create_view("hand", track, size=SIZE)
    monitor = CameraMotionMonitor(footage)
    for frame in monitor.footage.read_frames():
        frame.load_image()
    return monitor.has_camera_motion(view), track_background(footage, view), track


def test_static_camera_is_not_stabilized_despite_foreground_motion(tmp_path):
    assert track_rendered_background(tmp_path / "still.mp4", [np.eye(3)] * FRAME_COUNT)[:2] == (False, None)


def test_rotations_and_focal_length_are_estimated_from_the_background(tmp_path):
    rotations = generate_handheld_rotations(FRAME_COUNT, FPS, 0)
    has_motion, background, track = track_rendered_background(tmp_path / "hand.mp4", rotations)
    stabilization = stabilize_from_background(track, background, build_pinhole_camera("hand", SIZE, 384), False)
    assert has_motion
    assert not stabilization.has_translation
    assert stabilization.virtual_camera.focal_px == pytest.approx(INTRINSICS.focal_px, rel=0.06)
    errors = Rotation.from_matrix(
        stabilization.rotations @ stabilization.rotations[0].T @ rotations[0] @ rotations.swapaxes(1, 2)
    )
    assert np.degrees(errors.magnitude().max()) < 0.5


def create_tracking_shot():
    """Return a straight walk relative to a tracking camera, that camera, and the distance along Y in meters."""
    frames = np.arange(90)
    body = create_walk_keypoints(90, heading=0)
    body -= body[:, 15:17].mean(1, keepdims=True) * [1, 1, 0]
    body = body @ Rotation.from_rotvec(np.outer(0.8 * frames / FPS, [0, 0, 1])).as_matrix()  # straight along -Y
    lowest = body[:-1, :, 2].argmin(1)
    distance_m = -np.cumsum(np.diff(body, axis=0)[frames[:-1], lowest, 1])[-1]
    center = np.array([4.0, 1.5, 1.3])
    rotation = compute_look_at_rotation(center, np.array([0, 0, 0.9]), 0)
    camera = replace(build_pinhole_camera("cam", (1280, 720), 1024), rotation=rotation, translation=-rotation @ center)
    return body, camera, distance_m


def test_root_motion_in_a_tracking_shot_is_recovered_from_foot_contacts():
    body, camera, distance_m = create_tracking_shot()
    frames = np.arange(90)
    background_points = np.random.default_rng(0).uniform((-60, -30, 0), (-3, 5, 4), (60, 3))
    pixels = project_points(camera, background_points - np.outer(frames / 90 * distance_m, [0, 1, 0])[:, None])
    background = BackgroundTracks(frames / FPS, pixels, np.tile(frames[:, None], 60))
    result = solve_take(Take((replace(create_view("cam", create_track(body, camera)), background=background),)))
    displacement = np.diff(result.motions[0].hips[[0, -1]], axis=0)[0]
    assert "travels" in result.notes[0]
    assert np.linalg.norm(displacement) == pytest.approx(abs(distance_m), rel=0.3)
    assert (result.cameras[0].rotation @ displacement)[0] * (camera.rotation @ [0, distance_m, 0])[0] > 0


def test_camera_track_in_arbitrary_frame_and_unit_provides_extrinsics_and_intrinsics():
    body, camera, distance_m = create_tracking_shot()
    frames = np.arange(90)
    vertical_motion = np.outer(
        0.3 * np.sin(frames / 12), [0, 0, 1]
    )  # foot contacts alone cannot distinguish this from a jump
    rotations = generate_handheld_rotations(90, FPS, 1) @ camera.rotation
    intrinsics = build_pinhole_camera("cam", (1280, 720), 1500)
    camera_points = (body - (camera.center + vertical_motion)[:, None]) @ rotations.swapaxes(1, 2)
    world_rotation = Rotation.from_rotvec([1, 2, 0.5]).as_matrix()
    centers = 7 * (vertical_motion + np.outer(frames / 90 * distance_m, [0, 1, 0])) @ world_rotation.T + 3
    view = replace(
        create_view("cam", create_track(camera_points, intrinsics)),
        camera_track=CameraTrack(intrinsics, frames, rotations @ world_rotation.T, centers),
    )
    result = solve_take(Take((view,)))
    hips = result.motions[0].hips
    assert "camera track" in result.notes[0]
    assert result.cameras[0].focal_px == pytest.approx(1500)
    assert np.linalg.norm(hips[-1] - hips[0]) == pytest.approx(abs(distance_m), rel=0.3)
    assert np.ptp(hips[:, 2]) < 0.2

    partial_track = replace(view.camera_track, frames=frames + 30)
    with pytest.raises(CalibrationError, match=r"covers only 1\.0 s"):
        solve_take(Take((replace(view, camera_track=partial_track),)))
    with pytest.raises(CalibrationError, match="not numbers"):
        solve_take(Take((replace(view, camera_track=replace(partial_track, centres=np.nan * centers)),)))


def test_orbiting_camera_leaves_the_performer_static_and_supports_corrections():
    body = create_walk_keypoints(90)
    frames = np.arange(90)
    intrinsics = build_pinhole_camera("cam", (1280, 720), 1000)
    body[:] = body[0] - body[0].mean(0) * [1, 1, 0]
    centers = np.column_stack([4 * np.cos(frames / 28), 4 * np.sin(frames / 28), np.full(90, 1.3)])
    rotations = np.array([compute_look_at_rotation(center, np.array([0, 0, 0.9]), 0) for center in centers])
    track = create_track((body - centers[:, None]) @ rotations.swapaxes(1, 2), intrinsics)
    take = Take(
        (replace(create_view("cam", track), camera_track=CameraTrack(intrinsics, frames, rotations, 0.2 * centers)),)
    )
    result = solve_take(take)
    root_rotations = Rotation.from_matrix(result.motions[0].rotations[:, 0])
    hips = result.motions[0].hips
    assert (
        np.degrees((root_rotations * root_rotations[45].inv()).magnitude().max()) < 25
    )  # the camera orbits by 180 degrees
    assert np.ptp(hips, axis=0).max() < 0.25  # 3% of the orbit's diameter, which the feet scale
    wrist = KEYPOINTS.index("left_wrist")
    bone = BONES.index("LeftHand")
    target_px = track.candidates[80, wrist, 0] + (0, -30)
    move = Correction("move", "cam", 0, "left_wrist", (80 / FPS, 80 / FPS), tuple(target_px))
    corrected = update_result(replace(take, result=result, corrections=(move,))).result
    projected_px = project_bones(corrected.motions[0], corrected.cameras[0], corrected.camera_path)[80, bone, 1]
    assert np.linalg.norm(projected_px - target_px) < 12
