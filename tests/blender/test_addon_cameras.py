from dataclasses import replace

import av
import bpy
import cv2
import numpy as np
import pytest
from bpy_extras.object_utils import world_to_camera_view
from fixtures.blender_results import (
    SAMPLE,
    apply_result,
    compute_max_distance,
    create_camera_facing_origin,
    create_random_motion,
    list_data_blocks,
    sample_body_joints,
)
from fixtures.review_camera import get_review_camera, project_to_footage
from mathutils import Vector
from scipy.spatial.transform import Rotation

from mocap_core.formats.calibration import read_calibration, write_calibration
from mocap_core.geometry.distortion import project_points
from mocap_core.skeleton.humanoid import AVERAGE_SKELETON, BONES

DISTORTION = np.array([-0.15, 0.03, 0.02, -0.035, 0])
POINTS = np.array([[x, 0, z] for x in (-1.5, 0, 1.5) for z in (0.3, 1, 1.7)])


def project_with_blender(camera_object, points):
    scene = bpy.context.scene
    bpy.context.view_layer.update()
    normalized = np.array([world_to_camera_view(scene, camera_object, Vector(point)) for point in points])
    return (
        np.column_stack([normalized[:, 0], 1 - normalized[:, 1]])
        * (scene.render.resolution_x, scene.render.resolution_y)
        - 0.5
    )


def add_blank_footage(directory, camera):
    path = directory / f"{camera.name}.png"
    cv2.imwrite(str(path), np.zeros(camera.size[::-1], np.uint8))
    bpy.ops.limbwise.add_footage(filepath=str(path))
    return path


def render_undistorted_clip(scene, clip, directory):
    """Return the clip's image after Blender's own undistortion."""
    scene.render.resolution_x, scene.render.resolution_y = clip.size
    scene.view_settings.view_transform = "Standard"
    scene.sequence_editor_create().strips.new_clip("clip", clip, 1, 1).undistort = True
    scene.render.filepath = str(directory / "shown.png")
    bpy.ops.render.render(write_still=True)
    return cv2.imread(scene.render.filepath, cv2.IMREAD_GRAYSCALE).astype(float)


def test_transformed_armature_aligns_with_each_camera(addon, scene, tmp_path):
    cameras = (
        create_camera_facing_origin("wide", (0, -4, 1)),
        create_camera_facing_origin("tall", (3, 2, 2), size=(360, 640)),
    )
    sources = [add_blank_footage(tmp_path, camera) for camera in cameras]
    scene.limbwise.target = armature = apply_result(addon, tmp_path, create_random_motion(scale=1.1))[0]
    apply_result(addon, tmp_path, create_random_motion(), cameras, sources)
    armature.location = (5, 1, 0)
    armature.rotation_euler.z = 1
    bpy.ops.limbwise.create_cameras()
    for index, camera in enumerate(cameras):
        bpy.ops.limbwise.look_through(index=index)
        assert (
            compute_max_distance(
                project_with_blender(scene.camera, sample_body_joints(armature)[4]),
                project_points(camera, create_random_motion().posed()[1][4]),
            )
            < 0.01
        )
    before = list_data_blocks()["objects"]
    bpy.ops.limbwise.create_cameras()
    assert list_data_blocks()["objects"] == before


@pytest.mark.parametrize("lens", [{"distortion": DISTORTION}, {"distortion": DISTORTION[:4] / 3, "fisheye": True}])
def test_undistorted_background_agrees_with_the_camera(addon, scene, tmp_path, lens):
    camera = create_camera_facing_origin("dots", (0, -3, 1), **lens)
    grid = np.stack(np.meshgrid(*map(np.arange, camera.size)), -1)
    dots = sum(np.exp(-((grid - pixel) ** 2).sum(-1) / 8) for pixel in project_points(camera, POINTS))
    cv2.imwrite(str(tmp_path / "dots.png"), (255 * dots).astype(np.uint8))
    apply_result(addon, tmp_path, create_random_motion(), (camera,), [tmp_path / "dots.png"])
    bpy.ops.limbwise.create_cameras()
    (background,) = get_review_camera().data.background_images
    assert background.clip_user.use_render_undistorted
    image = render_undistorted_clip(scene, background.clip, tmp_path)
    for pixel in project_with_blender(get_review_camera(), POINTS):
        weights = image * (image > 20) * (np.abs(grid - pixel).max(-1) < 25)
        assert np.average(grid, (0, 1), np.dstack([weights] * 2)) == pytest.approx(pixel, abs=0.5)


def test_background_is_synchronized_at_another_frame_rate(addon, scene, tmp_path):
    with av.open(SAMPLE) as video:
        video_fps = float(video.streams.video[0].average_rate)
    scene.render.fps = 12
    scene.frame_start = 10
    apply_result(
        addon, tmp_path, create_random_motion(), (create_camera_facing_origin("sample", (0, -4, 1)),), [SAMPLE]
    )
    bpy.ops.limbwise.create_cameras()
    scene.frame_set(22)
    clip = get_review_camera().data.background_images[0].clip.evaluated_get(bpy.context.evaluated_depsgraph_get())
    assert 22 - clip.frame_start + clip.frame_offset == round(video_fps)


@pytest.mark.parametrize("fps", [30, 12])
def test_background_follows_the_offset_and_the_cameras_can_be_saved(addon, scene, tmp_path, fps):
    scene.render.fps = fps
    camera = create_camera_facing_origin("sample", (0, -4, 1))
    apply_result(addon, tmp_path, create_random_motion(), (camera,), [SAMPLE], offsets=(0.4,))
    bpy.ops.limbwise.create_cameras()
    scene.frame_set(scene.frame_start + fps)
    clip = get_review_camera().data.background_images[0].clip.evaluated_get(bpy.context.evaluated_depsgraph_get())
    assert scene.frame_current - clip.frame_start + clip.frame_offset == round(0.6 * 30)
    if fps == 30:
        bpy.ops.limbwise.save_calibration(filepath=str(tmp_path / "saved.toml"))
        assert read_calibration(tmp_path / "saved.toml")[0].center == pytest.approx(camera.center)


def test_moving_camera_keyframes_align_with_armature(addon, scene, tmp_path):
    poses = [create_camera_facing_origin("walk", (0.2 * frame, -4, 1)) for frame in range(12)]
    path = np.array([np.column_stack([pose.rotation, pose.translation]) for pose in poses])
    armature = apply_result(
        addon, tmp_path, create_random_motion(), poses[:1], [add_blank_footage(tmp_path, poses[0])], camera_path=path
    )[0]
    bpy.ops.limbwise.create_cameras()
    last = sample_body_joints(armature)[-1]  # also sets the current frame to the last
    pixels = project_to_footage(get_review_camera(), last, poses[0].size)
    assert compute_max_distance(pixels, project_points(poses[-1], create_random_motion().posed()[1][-1])) < 0.01


def test_phone_footage_with_a_rotation_tag_is_upright(addon, scene, tmp_path):
    with av.open(tmp_path / "phone.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 30, width=64, height=48)
        stream.set_display_rotation(90)
        for frame in [*[av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8))] * 3, None]:
            video.mux(stream.encode(frame))
    assert addon.blender.movie_clips.read_footage_size(tmp_path / "phone.mp4") == (48, 64)


def test_sequence_starts_at_its_first_image_whichever_was_chosen(addon, scene, tmp_path):
    for number in (9, 10, 11):
        cv2.imwrite(str(tmp_path / f"shot_{number}.png"), np.zeros((36, 64), np.uint8))
    apply_result(
        addon,
        tmp_path,
        create_random_motion(),
        (create_camera_facing_origin("shot", (0, -4, 1)),),
        [tmp_path / "shot_11.png"],
    )
    bpy.ops.limbwise.create_cameras()
    assert get_review_camera().data.background_images[0].clip.filepath.endswith("shot_9.png")


def test_millimeter_z_down_calibration_round_trips_through_scene(addon, scene, tmp_path):
    cameras = [
        create_camera_facing_origin("a", (0, -4, 1), distortion=DISTORTION),
        create_camera_facing_origin("b", (3, 2, 2), (360, 640)),
    ]
    cameras[1].matrix[1, 1] *= 1.01
    upside_down = Rotation.from_euler("x", 180, degrees=True).as_matrix()
    write_calibration(
        tmp_path / "rig.toml", [camera.apply_world_transform(upside_down, np.zeros(3), 1000) for camera in cameras]
    )
    for camera in reversed(cameras):
        add_blank_footage(tmp_path, camera)
    scene.limbwise.calibration = str(tmp_path / "rig.toml")
    bpy.ops.limbwise.create_cameras(source="FILE")
    scene_cameras = addon.cameras.scene_cameras.read_scene_calibration(scene)[::-1]
    for camera, actual in zip(cameras, scene_cameras, strict=True):
        assert actual.center[2] == pytest.approx(camera.center[2], abs=1e-4)
        rotation = actual.rotation.T @ camera.rotation
        assert compute_max_distance(project_points(actual, POINTS @ rotation.T), project_points(camera, POINTS)) < 0.01


@pytest.mark.parametrize("fit", ["AUTO", "HORIZONTAL", "VERTICAL"])
def test_scene_camera_is_read_as_blender_projects(addon, scene, tmp_path, fit):
    add_blank_footage(tmp_path, create_camera_facing_origin("tall", (0, -4, 1), size=(360, 640)))
    scene.limbwise.footage[0].camera = camera_object = scene.camera
    camera_object.data.sensor_fit = fit
    camera_object.data.shift_x = 0.1
    camera_object.data.shift_y = -0.05
    (camera,) = addon.cameras.scene_cameras.read_scene_calibration(scene)
    bpy.ops.limbwise.look_through()
    assert compute_max_distance(project_points(camera, POINTS), project_with_blender(camera_object, POINTS)) < 0.01


def test_result_is_transformed_to_scene_camera_world(addon, scene, tmp_path):
    solved = (create_camera_facing_origin("a", (0, -4, 1)), create_camera_facing_origin("b", (3, 2, 2)))
    rotation = Rotation.from_euler("xz", (0.1, 2)).as_matrix()
    shift = np.array([1, 2, 3])
    scene_calibration = tuple(camera.apply_world_transform(rotation, shift, 1.1) for camera in solved)
    scene.limbwise.use_scene_cameras = True
    armature, _ = apply_result(addon, tmp_path, create_random_motion(), solved, ["a.mp4", "b.mp4"], scene_calibration)
    assert (
        compute_max_distance(sample_body_joints(armature), 1.1 * create_random_motion().posed()[1] @ rotation.T + shift)
        < 1e-4
    )


def test_keypoint_footage_gets_a_camera_without_a_background(addon, scene, tmp_path):
    (tmp_path / "points.csv").write_text("scorer\n")
    camera = replace(create_camera_facing_origin("points", (0, -4, 1)), size=None)
    apply_result(addon, tmp_path, create_random_motion(), (camera,), [tmp_path / "points.csv"])
    bpy.ops.limbwise.create_cameras()
    size = get_review_camera().data["limbwise_lens"]["size"][:]
    assert (
        compute_max_distance(project_to_footage(get_review_camera(), POINTS, size), project_points(camera, POINTS))
        < 0.01
    )
    assert not bpy.data.movieclips


def test_error_names_footage_without_scene_camera(scene):
    bpy.ops.limbwise.add_footage(filepath=str(SAMPLE))
    scene.limbwise.use_scene_cameras = True
    with pytest.raises(RuntimeError, match=r"cam1\.mp4 has no camera"):
        bpy.ops.limbwise.capture()


def test_scene_cameras_reconstruct_keypoints_at_true_position(addon, scene, tmp_path):
    bones = {"shoulder": "UpperArm", "elbow": "LowerArm", "wrist": "Hand", "hip": "UpperLeg", "knee": "LowerLeg"}
    bones |= {"ankle": "Foot"}
    parts = {f"{side}_{part}": BONES.index(side.title() + bones[part]) for part in bones for side in ("left", "right")}
    truth = (
        AVERAGE_SKELETON.joint_positions + np.linspace((1, 0, 0.5), (1.3, 0.1, 0.5), 30)[:, None]
    )  # translating 0.5 m above z = 0
    scene.render.resolution_x = 1280
    scene.render.resolution_y = 720
    for number, location in enumerate([(-2, -5, 2), (5, -4, 1.5), (2, 6, 2.5)]):
        euler_angles = (Vector((1, 0, 1.4)) - Vector(location)).to_track_quat("-Z", "Y").to_euler()
        bpy.ops.object.camera_add(location=location, rotation=euler_angles)
        rows = [["bodyparts", *np.repeat(list(parts), 3)], ["coords", *["x", "y", "likelihood"] * len(parts)]]
        for frame, heads in enumerate(truth):
            pixels = project_with_blender(bpy.context.object, heads[list(parts.values())])
            rows.append([frame, *np.column_stack([pixels, np.ones(len(parts))]).ravel()])
        np.savetxt(tmp_path / f"view{number}.csv", np.array(rows, object), "%s", ",")
        bpy.ops.limbwise.add_footage(filepath=str(tmp_path / f"view{number}.csv"))
        scene.limbwise.footage[-1].camera = bpy.context.object
    scene.limbwise.use_scene_cameras = True
    scene.limbwise.foot_locking = 0
    bpy.ops.limbwise.capture()
    errors = np.linalg.norm(sample_body_joints(scene.limbwise.target) - truth, axis=-1)
    assert errors[:, list(parts.values())].mean() < 0.06


def test_zoom_is_keyframed_and_removed_with_the_next_result(addon, scene, tmp_path):
    camera = create_camera_facing_origin("zoom", (0, -4, 1))
    path = np.tile(np.column_stack([camera.rotation, camera.translation]), (12, 1, 1))
    arguments = addon, tmp_path, create_random_motion(), (camera,), [add_blank_footage(tmp_path, camera)]
    armature = apply_result(*arguments, camera_path=path, camera_zoom=np.linspace(1, 1.5, 12))[0]
    bpy.ops.limbwise.create_cameras()
    last = sample_body_joints(armature)[-1]  # also sets the current frame to the last
    expected = project_points(camera.scale_focal_length(np.log(1.5)), create_random_motion().posed()[1][-1])
    assert compute_max_distance(project_to_footage(get_review_camera(), last, camera.size), expected) < 0.01

    apply_result(*arguments)
    bpy.ops.limbwise.create_cameras()
    assert get_review_camera().data.animation_data.action is None
