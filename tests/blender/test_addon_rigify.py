import bpy
import numpy as np
import pytest
from benchmarks.armature_metrics import compute_direction_error_deg, sample_joint_positions
from benchmarks.export_readers import read_export
from fixtures.blender_results import compute_max_distance
from fixtures.humanoids import compute_max_foot_sliding_cm_s, retarget_motion
from fixtures.motions import compute_max_stance_distance, create_euler_rotations, create_walk

from mocap_core.retarget.rig import ARM_ROLES, LEG_ROLES
from mocap_core.skeleton.humanoid import BONES


@pytest.fixture(scope="session")
def rigify_blend_path(addon, tmp_path_factory):
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.preferences.addon_enable(module="rigify")
    bpy.ops.object.armature_basic_human_metarig_add()
    bpy.ops.pose.rigify_generate()
    bpy.ops.object.mode_set(mode="OBJECT")
    bpy.context.scene.render.fps = 30
    path = str(tmp_path_factory.mktemp("rigify") / "rig.blend")
    bpy.ops.wm.save_as_mainfile(filepath=path)
    return path


@pytest.fixture
def rig(rigify_blend_path):
    bpy.ops.wm.open_mainfile(filepath=rigify_blend_path)
    return bpy.data.objects["rig"]


@pytest.mark.parametrize(("name", "limbs"), [("metarig", "fk"), ("rig", "fk"), ("rig", "ik")])
def test_limb_directions_match_without_foot_sliding(addon, rig, tmp_path, name, limbs):
    armature = bpy.data.objects[name]
    unconstrained, notes = retarget_motion(addon, tmp_path, armature, create_walk(), plant_feet=False, limbs=limbs)
    assert max(compute_direction_error_deg(unconstrained, create_walk(), limb) for limb in (ARM_ROLES, LEG_ROLES)) < 0.5
    planted, reduced = (
        retarget_motion(addon, tmp_path, armature, create_walk(), limbs=limbs, tolerance=tolerance)[0]
        for tolerance in (0, 1)
    )
    assert compute_max_foot_sliding_cm_s(planted) < 1
    assert compute_max_stance_distance(reduced, planted) < 0.005
    assert not notes


def test_fk_and_ik_give_same_pose_regardless_of_switches(addon, rig, tmp_path):
    rig.location = (1, 2, 0)
    rig.rotation_euler.z = 1
    rig.scale = (0.5, 0.5, 0.5)
    rig.pose.bones["upper_arm_parent.L"]["IK_parent"] = 3
    rig.pose.bones["chest"].rotation_quaternion = (0.9, 0.3, 0, 0)
    poses = []
    for limbs in ("fk", "ik"):
        retarget_motion(addon, tmp_path, rig, create_walk(12), limbs=limbs, root_motion="root")
        assert rig.pose.bones["thigh_parent.L"]["IK_FK"] == (limbs == "fk")
        poses.append(np.array([bone.matrix for bone in rig.pose.bones if bone.bone.use_deform]))
    assert np.abs(poses[0] - poses[1]).max() < 0.01


def test_default_keys_ik_legs_torso_controls_and_heel_roll(addon, rig, tmp_path):
    motion = create_walk(8)
    for side, pitch in (("Left", 0.5), ("Right", -0.3)):
        foot = BONES.index(side + "Foot")
        motion.rotations[:, foot] = motion.rotations[:, foot] @ create_euler_rotations("X", pitch)
        motion.rotations[:, foot + 1] = create_euler_rotations("X", -max(pitch, 0))
    poses = []
    for settings in ({"limbs": "fk"}, {}):
        retarget_motion(addon, tmp_path, rig, motion, plant_feet=False, **settings)
        bpy.context.scene.frame_set(2)
        poses.append(np.array([bone.matrix for bone in rig.pose.bones if bone.bone.use_deform]))
    assert np.abs(poses[0] - poses[1]).max() < 0.01
    bones = rig.pose.bones
    assert (bones["thigh_parent.L"]["IK_FK"], bones["upper_arm_parent.L"]["IK_FK"]) == (0, 1)
    assert bones["foot_heel_ik.L"].rotation_euler.x == pytest.approx(0.5, abs=0.01)
    assert bones["foot_heel_ik.R"].rotation_euler.x < -0.1
    assert bones["foot_ik.L"].matrix[2][2] == pytest.approx(1, abs=1e-3)
    assert min(bones[name].rotation_quaternion.angle for name in ("hips", "chest")) > 0.07
    assert max(bone.rotation_quaternion.angle for bone in bones if bone.name.startswith("spine_fk")) < 0.03
    chest = bones["ORG-spine.003"].matrix @ rig.data.bones["ORG-spine.003"].matrix_local.inverted()
    np.testing.assert_allclose(chest.to_3x3(), motion.posed()[0][1, BONES.index("UpperChest")], atol=5e-3)


def test_take_keyed_with_the_earlier_fk_default_keeps_fk_legs(addon, rig, tmp_path):
    retarget_motion(addon, tmp_path, rig, create_walk(2), limbs="fk")
    bpy.context.scene.limbwise.retargeting.property_unset("limbs")
    bpy.ops.limbwise.apply_take()
    bpy.context.scene.frame_set(1)
    assert rig.pose.bones["thigh_parent.L"]["IK_FK"] == 1


@pytest.mark.parametrize("suffix", [".fbx", ".glb", ".bvh"])
def test_export_has_one_tree_of_deforming_bones(addon, rig, tmp_path, suffix):
    retarget_motion(addon, tmp_path, rig, create_walk(6))
    names = [bone.name for bone in rig.data.bones if bone.use_deform]
    bpy.ops.limbwise.export(filepath=str(tmp_path / f"out{suffix}"), preset="godot")
    exported = read_export(tmp_path / f"out{suffix}", names, 30)
    assert compute_max_distance(exported.joint_positions, sample_joint_positions(rig, names)) < 1e-3
    assert set(exported.parents) - {"rig"} == {"root", *names}
    assert (exported.parents["DEF-thigh.L"], exported.parents["DEF-upper_arm.L"]) == ("DEF-spine", "DEF-shoulder.L")


def test_renamed_metarig_is_mapped_by_shape_despite_its_heels(addon, rig):
    metarig = bpy.data.objects["metarig"]
    state = bpy.context.scene.limbwise
    expected = addon.state.mappings.get_bone_mapping(state, metarig)
    renamed = {name: f"b{index}" for index, name in enumerate(metarig.data.bones.keys())}
    for old, new in renamed.items():
        metarig.data.bones[old].name = new
    assert addon.state.mappings.get_bone_mapping(state, metarig) == {
        role: renamed[expected[role]] for role in expected if role != "Spine"
    }
