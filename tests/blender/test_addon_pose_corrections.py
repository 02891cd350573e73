"""Correcting a take in 3D from Blender, and the review aids around it."""

from dataclasses import replace
from pathlib import Path

import bpy
import numpy as np
import pytest
from fixtures.blender_results import SAMPLE, create_camera_facing_origin
from fixtures.humanoids import build_humanoid
from fixtures.review_camera import get_review_camera
from fixtures.squat_takes import create_squats, create_take
from mathutils import Vector

from mocap_core.formats.take_file import read_take, write_take
from mocap_core.pipeline.solve import solve_take


@pytest.fixture(scope="module")
def squat():
    take = create_take(create_squats(1.2), hands=False, fps=30.0)
    return replace(take, result=solve_take(take))


@pytest.fixture
def review(addon, scene, tmp_path, squat):
    write_take(tmp_path / "squat.take", squat)
    bpy.ops.limbwise.open_take(filepath=str(tmp_path / "squat.take"))
    return scene.limbwise_review


def get_part_position(addon, part, frame):
    bpy.context.scene.frame_set(frame)
    return addon.review.character_pose.read_character_pose(bpy.context.scene, 0).get_part_position(part)


def test_drag_moves_a_rotated_character_in_world_space_and_is_undoable(addon, scene, review):
    character, _ = build_humanoid()
    scene.limbwise.target = character
    character.rotation_euler.z += 1.0
    bpy.ops.limbwise.apply_take()
    before = get_part_position(addon, "left_hand", 20)
    bpy.ops.ed.undo_push()
    offset = (0.08, 0.0, 0.15)
    bpy.ops.limbwise.drag(part="left_hand", offset=offset)
    assert np.linalg.norm(get_part_position(addon, "left_hand", 20) - before - offset) < 0.04
    bpy.ops.ed.undo()
    assert not read_take(Path(bpy.context.scene.limbwise.take)).corrections
    np.testing.assert_allclose(get_part_position(addon, "left_hand", 20), before, atol=1e-5)


def test_drag_with_mirror_moves_the_dragged_bone_and_corrects_the_opposite_limb(addon, scene, review):
    character, _ = build_humanoid()
    scene.limbwise.target = character
    scene.limbwise.retargeting.mirror = True
    bpy.ops.limbwise.apply_take()
    mapping = addon.state.mappings.get_bone_mapping(scene.limbwise, character)

    def read_hand_positions():
        scene.frame_set(20)
        heads = (character.pose.bones[mapping[role]].head for role in ("LeftHand", "RightHand"))
        return np.array([character.matrix_world @ head for head in heads])

    before = read_hand_positions()
    np.testing.assert_allclose(get_part_position(addon, "left_hand", 20), before[1], atol=1e-6)
    offset = (0.08, 0.0, 0.15)
    bpy.ops.limbwise.drag(part="left_hand", offset=offset)
    assert np.linalg.norm(read_hand_positions() - before - [(0, 0, 0), offset], axis=1).max() < 0.04
    assert [correction.joint for correction in read_take(Path(scene.limbwise.take)).corrections] == ["left_hand"]


def test_refresh_after_a_drag_equals_a_full_application(addon, scene, review):
    character, _ = build_humanoid()
    scene.limbwise.target = character
    bpy.ops.limbwise.apply_take()

    def read_keyframes():
        curves = addon.blender.compat.get_fcurves(character.animation_data.action)
        return np.vstack([addon.blender.fcurves.read_fcurve(curve)[0] for curve in curves])

    original = read_keyframes()
    scene.frame_set(20)
    bpy.ops.limbwise.drag(part="chest", offset=(0, 0.1, 0))
    refreshed = read_keyframes()
    character.name = "Not cached"
    bpy.ops.limbwise.apply_take()
    np.testing.assert_allclose(refreshed, read_keyframes(), atol=1e-3)
    assert refreshed.shape != original.shape or abs(refreshed - original).max() > 0.02


@pytest.mark.parametrize("keyframe_count", [0, 1, 3, 50])
def test_control_points_equal_those_of_the_keyframes(addon, scene, keyframe_count):
    cube = bpy.data.objects["Cube"]
    curve = addon.blender.compat.assign_action(cube, bpy.data.actions.new("Curve"))("location", 0, "Group")
    for frame, value in enumerate(np.random.default_rng(0).normal(size=keyframe_count)):
        curve.keyframe_points.insert(3 * frame, value)
    names = addon.blender.fcurves.CONTROL_POINT_NAMES
    expected = [[getattr(point, name)[:] for point in curve.keyframe_points] for name in names]
    np.testing.assert_array_equal(addon.blender.fcurves.read_control_points(curve), np.reshape(expected, (3, -1, 2)))


def test_hand_follows_an_animated_object(addon, scene, review):
    prop = bpy.data.objects["Cube"]
    for frame, height in ((10, 0.0), (20, 0.1)):
        prop.location.z = height
        prop.keyframe_insert("location", frame=frame)
    start = get_part_position(addon, "right_hand", 10)
    review.first, review.last = 10, 20
    review.pin_part = "right_hand"
    review.pin_to = "OBJECT"
    with pytest.raises(RuntimeError, match="No object is chosen"):
        bpy.ops.limbwise.pin()
    review.pin_object = prop
    bpy.ops.limbwise.pin()
    assert scene.frame_current == 10
    for frame in (10, 15, 20):
        assert np.linalg.norm(get_part_position(addon, "right_hand", frame) - start - (0, 0, prop.location.z)) < 0.005


def test_posture_controls_show_the_stored_posture(addon, scene, review):
    scene.frame_set(20)
    review.lean = np.radians(12)
    bpy.ops.limbwise.set_posture()
    (stored,) = read_take(Path(scene.limbwise.take)).corrections
    assert (stored.joint, stored.value) == ("lean", pytest.approx((12,)))
    review.lean = 0
    review.use_whole_take = True
    assert review.lean == pytest.approx(np.radians(12))
    scene.frame_set(100)
    with pytest.raises(RuntimeError, match="Frame 100 is outside the take"):
        bpy.ops.limbwise.set_upright()


def test_listed_problem_selects_its_limb_and_tool(addon, scene, review):
    tool = addon.ui.review_panels.select_tool("unsure in depth")
    review.tool = "SEAT"
    bpy.ops.limbwise.jump(frame=6, first=4, last=9, joint="right_ankle", tool=tool)
    assert (review.tool, review.part, review.limb) == ("DRAG", "right_foot", "right_shin")
    assert (review.pin_part, review.smooth_part, review.use_whole_take) == ("right_foot", "right_leg", False)


def test_side_view_is_level_and_perpendicular_to_the_camera(addon, scene, review):
    bpy.ops.limbwise.review()
    space = next(area for area in bpy.data.screens["Layout"].areas if area.type == "VIEW_3D").spaces.active
    assert not addon.blender.viewports.is_side_view(space)
    bpy.context.view_layer.update()
    addon.review.side_view.aim_side_view(space, scene, get_review_camera())
    assert addon.blender.viewports.is_side_view(space)
    direction = space.region_3d.view_rotation @ Vector((0, 0, -1))
    ray = Vector(get_part_position(addon, "hips", 1)) - get_review_camera().location
    assert (direction.z, direction.dot(ray.normalized())) == pytest.approx((0, 0), abs=1e-3)


def test_marker_edit_is_listed_on_its_frame_when_images_repeat(addon, scene, review):
    scene.render.fps = 72
    bpy.ops.limbwise.apply_take()
    bpy.ops.limbwise.show_markers()
    clip = scene.limbwise.takes[0].sources[0].clip
    take = addon.state.take_store.load_take(scene)
    mapping = addon.state.clip_mapping.read_clip_mapping(clip)
    addon.state.clip_mapping.write_clip_mapping(clip, replace(mapping, times_s=np.floor(mapping.times_s * 30) / 30))
    markers = addon.review.marker_overlay.read_frame_markers(clip, 20)
    assert len(addon.review.marker_overlay.find_bone_lines(markers)) == 16
    markers[0, "left_wrist"][1].co.x += 0.05
    edited = replace(take, corrections=tuple(addon.review.markers.collect_marker_edits(scene)))
    (group,) = addon.state.review.build_report(edited).corrections
    assert addon.state.review.convert_time_to_frame(scene, take, group.span[0]) != 20
    span = addon.ui.review_panels.get_listed_span(group)
    assert [addon.state.review.convert_time_to_frame(scene, take, time_s) for time_s in span] == [20, 20]


def test_background_holds_the_first_and_last_image(addon, scene):
    camera = create_camera_facing_origin("cam1", (0, -4, 1))
    assert addon.blender.movie_clips.set_background(scene, scene.camera, camera, SAMPLE, None, 10, 0.0)
    clip = scene.camera.data.background_images[0].clip
    for frame, expected_index in ((1, 0), (15, 5), (5000, clip.frame_duration - 1)):
        scene.frame_set(frame)
        assert frame - clip.frame_start + clip.frame_offset == expected_index
