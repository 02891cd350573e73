"""Find Loop, mirroring, reduced curves, and applying a take again."""

from dataclasses import replace
from pathlib import Path

import bpy
import pytest
from benchmarks.armature_metrics import get_fcurves, sample_joint_positions
from fixtures.blender_results import apply_result, compute_max_distance, sample_body_joints
from fixtures.humanoids import build_humanoid, retarget_motion
from fixtures.motions import CYCLE_FRAMES, create_euler_rotations, create_static_motion, create_walk

from mocap_core.formats.take_file import read_take, write_take
from mocap_core.skeleton.humanoid import BONES


def test_found_loop_repeats_along_the_forward_axis(addon, scene, tmp_path):
    armature = apply_result(addon, tmp_path, create_walk(70))[0]
    settings = scene.limbwise.retargeting
    settings.start = 1.0
    bpy.ops.limbwise.find_loop(use_range=True)
    assert (settings.start >= 1, round(30 * (settings.end - settings.start))) == (True, CYCLE_FRAMES)
    settings.tolerance = 1
    settings.start_frame = 1
    bpy.ops.limbwise.apply_take()
    first, last = sample_joint_positions(armature, BONES, [5, 5 + 10 * CYCLE_FRAMES])
    assert compute_max_distance(last, first - [0, 9, 0]) < 0.005
    assert abs(first[0, 0]) < 0.005
    settings.end = settings.start + CYCLE_FRAMES / 60
    with pytest.raises(RuntimeError, match="half a stride"):
        bpy.ops.limbwise.apply_take()


def test_mirror_exchanges_sides(addon, scene, tmp_path):
    scene.limbwise.retargeting.mirror = True
    actual = sample_body_joints(apply_result(addon, tmp_path, create_walk(5))[0])[:, BONES.index("LeftHand")]
    assert compute_max_distance(actual, create_walk(5).posed()[1][:, BONES.index("RightHand")] * [-1, 1, 1]) < 1e-4


def test_correction_of_the_first_frames_does_not_move_later_frames(addon, scene, tmp_path):
    take = read_take(Path(__file__).parents[1] / "data" / "released" / "calibrated.take")
    motion = take.result.motions[0]
    corrected = replace(motion, hips=motion.hips.copy(), rotations=motion.rotations.copy())
    corrected.hips[:2] += [0.2, 0.1, 0]
    corrected.rotations[:2, 0] = create_euler_rotations("Z", 0.4) @ corrected.rotations[:2, 0]
    scene.limbwise.target = armature = build_humanoid()[0]
    scene.limbwise.retargeting.plant_feet = scene.limbwise.retargeting.hand_contacts = False
    hips = []
    for revision in (motion, corrected):
        write_take(tmp_path / "a.take", replace(take, result=replace(take.result, motions=(revision,))))
        addon.animation.results.apply_take(scene, tmp_path / "a.take")
        hips.append(sample_joint_positions(armature, ["Hips", "LeftUpperLeg"]))
    assert hips[0][0, 0, :2] == pytest.approx((0, 0), abs=1e-3)
    assert compute_max_distance(hips[0][-1], hips[1][-1]) < 1e-5 < 0.1 < compute_max_distance(hips[0][0], hips[1][0])


def test_applying_again_replaces_only_an_untouched_unused_action(addon, scene, tmp_path):
    animation = apply_result(addon, tmp_path, create_walk(5))[0].animation_data
    bpy.ops.limbwise.apply_take()
    assert bpy.data.actions.keys() == ["clip"]
    animation.action.name = "Renamed"
    bpy.ops.limbwise.apply_take()
    strip = animation.nla_tracks.new().strips.new("Mine", 1, pushed_action := animation.action)
    bpy.ops.limbwise.apply_take()
    bpy.ops.limbwise.apply_take()
    assert (sorted(bpy.data.actions.keys()), strip.action) == (["Renamed", "clip", "clip.001"], pushed_action)


def test_reduction_omits_rest_channels_unless_layered_and_resets_them(addon, scene, tmp_path):
    armature = build_humanoid()[0]
    head = armature.pose.bones["Head"]
    retarget_motion(addon, tmp_path, armature, create_static_motion(5), tolerance=1)
    assert "Head" not in {curve.group.name for curve in get_fcurves(armature)}
    retarget_motion(addon, tmp_path, armature, create_walk(), tolerance=1)
    keyframes = [key for curve in get_fcurves(armature) for key in curve.keyframe_points]
    assert {key.interpolation for key in keyframes} == {"BEZIER"}
    assert head.rotation_quaternion.angle > 0.01
    scene.limbwise_review.take_index = 0
    assert head.rotation_quaternion.angle == 0
    armature.animation_data.nla_tracks.new()
    bpy.ops.limbwise.apply_take()
    assert {len(curve.keyframe_points) for curve in get_fcurves(armature) if curve.group.name == "Head"} == {1}
