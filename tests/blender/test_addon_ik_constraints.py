"""Rigs whose limbs are driven by IK constraints, as Blender evaluates them."""

import bpy
import numpy as np
import pytest
from benchmarks.armature_metrics import compute_direction_error_deg, compute_finger_error_deg, get_fcurves
from fixtures.armatures import SIDE_SIGNS, add_bones, add_ik_constraint, build_biped, build_mmd, set_edit_bone
from fixtures.blender_results import compute_max_distance
from fixtures.hand_motions import add_random_fingers
from fixtures.humanoids import compute_max_foot_sliding_cm_s, retarget_motion
from fixtures.motions import compute_max_stance_distance, create_walk

from mocap_core.retarget.rig import ARM_ROLES, LEG_ROLES

MOTION = create_walk(16)


def get_animated_paths(armature):
    return {curve.data_path for curve in get_fcurves(armature) if len(curve.keyframe_points) > 1}


def build_fk_rig():
    limbs = "{}Shoulder {}UpperArm {}LowerArm {}Hand {}UpperLeg {}LowerLeg {}Foot {}Toes"
    return build_biped("Hips Spine Neck Head", limbs, ("Left", "Right"))[0]


def add_limb_ik(armature, *, pole_angle=0.0, prefix=""):
    """Give each limb a target and a pole. With a `prefix`, IK acts on a duplicate chain that the limb copies."""
    for side, _ in SIDE_SIGNS:
        for limb, pole_y in ((ARM_ROLES, 0.5), (LEG_ROLES, -0.5)):
            upper, lower, end = (armature.data.bones[side + role] for role in limb)
            names = [upper.name, lower.name, end.name]
            rows = [
                (end.name + "Target", None, end.head_local.copy(), end.tail_local - end.head_local),
                (end.name + "Pole", None, np.add(lower.head_local, (0, pole_y, 0)), (0, 0, 0.1)),
            ]
            if prefix:
                for bone, parent_name in ((upper, upper.parent.name), (lower, prefix + upper.name)):
                    rows.append(
                        (prefix + bone.name, parent_name, bone.head_local.copy(), bone.tail_local - bone.head_local)
                    )
            add_bones(armature, rows)
            add_ik_constraint(
                armature, prefix + names[1], names[2] + "Target", pole_name=names[2] + "Pole", pole_angle=pole_angle
            )
            copies = [(names[2], names[2] + "Target"), *((name, prefix + name) for name in names[:2] if prefix)]
            for owner_name, source_name in copies:
                constraint = armature.pose.bones[owner_name].constraints.new("COPY_ROTATION")
                constraint.target = armature
                constraint.subtarget = source_name


def assert_matches_fk_rig(addon, directory, armature, **settings):
    """Assert that every joint of `armature` is within 1 mm of that of the same rig without constraints."""
    reference = build_fk_rig()
    reference.matrix_world = armature.matrix_basis
    expected, _ = retarget_motion(addon, directory, reference, MOTION, **settings)
    heads, warnings = retarget_motion(addon, directory, armature, MOTION, **settings)
    assert max(compute_max_distance(heads[role], expected[role]) for role in expected) < 1e-3
    assert warnings == []


@pytest.mark.parametrize("root_motion", ["hips", "root", "object"])
def test_mmd_legs_follow_keyed_ik_targets(addon, scene, tmp_path, root_motion):
    armature, _ = build_mmd()
    motion = add_random_fingers(MOTION)
    heads, warnings = retarget_motion(addon, tmp_path, armature, motion, plant_feet=False, root_motion=root_motion)
    assert max(compute_direction_error_deg(heads, motion, limb) for limb in (ARM_ROLES, LEG_ROLES)) < 0.1
    assert compute_finger_error_deg(heads, motion) < 0.1
    assert warnings == []
    paths = get_animated_paths(armature)
    assert {'pose.bones["足ＩＫ.L"].location', 'pose.bones["センター"].location'} <= paths
    assert 'pose.bones["下半身"].location' not in paths


def test_mmd_feet_stay_planted_with_hinged_knees_and_key_reduction(addon, scene, tmp_path):
    armature, _ = build_mmd()
    for name in ("ひざ.L", "ひざ.R"):
        armature.pose.bones[name].lock_ik_y = True
        armature.pose.bones[name].lock_ik_z = True
    planted, _ = retarget_motion(addon, tmp_path, armature, MOTION)
    reduced, warnings = retarget_motion(addon, tmp_path, armature, MOTION, tolerance=1)
    assert compute_max_foot_sliding_cm_s(planted) < 1
    assert compute_max_stance_distance(reduced, planted) < 0.005
    assert warnings == []


@pytest.mark.parametrize(("pole_angle", "prefix"), [(0, ""), (-np.pi / 2, ""), (2.5, ""), (1, "Mechanism")])
def test_targets_and_poles_reproduce_fk_pose(addon, scene, tmp_path, pole_angle, prefix):
    armature = build_fk_rig()
    add_limb_ik(armature, pole_angle=pole_angle, prefix=prefix)
    armature.rotation_euler.z = 1
    armature.scale = (2, 2, 2)
    assert_matches_fk_rig(addon, tmp_path, armature)
    controls = [bone.name for bone in armature.data.bones if bone.name.endswith(("Target", "Pole"))]
    assert {f'pose.bones["{name}"].location' for name in controls} <= get_animated_paths(armature)
    assert not any(curve.data_path.endswith("influence") for curve in get_fcurves(armature))


def test_foot_parented_to_ik_target_follows_it(addon, scene, tmp_path):
    armature = build_fk_rig()
    add_limb_ik(armature)
    set_edit_bone(armature, "LeftFoot", parent_name="LeftFootTarget")
    assert_matches_fk_rig(addon, tmp_path, armature)


def test_connected_ik_target_is_moved_by_its_parent_control(addon, scene, tmp_path):
    armature = build_fk_rig()
    add_limb_ik(armature)
    add_bones(armature, [("HeelControl", None, (0.1, 0.05, 0), (0, 0, 0.1))])
    set_edit_bone(armature, "LeftFootTarget", parent_name="HeelControl", use_connect=True)
    assert_matches_fk_rig(addon, tmp_path, armature)
    assert 'pose.bones["HeelControl"].location' in get_animated_paths(armature)


def test_ik_constraint_with_constrained_object_target_is_keyed_off(addon, scene, tmp_path):
    armature = build_fk_rig()
    add_ik_constraint(armature, "LeftLowerLeg", "").target = bpy.data.objects["Light"]
    bpy.data.objects["Light"].constraints.new("COPY_LOCATION").target = bpy.data.objects["Camera"]
    assert_matches_fk_rig(addon, tmp_path, armature)
    assert bpy.data.objects["Light"].animation_data is None


def add_object_ik(armature, parent_type="NONE"):
    """Give the left leg an Empty as its target, which the foot copies, and another as its pole."""
    target, pole = (bpy.data.objects.new(name, None) for name in ("Foot Target", "Knee Pole"))
    for member in (target, pole):
        bpy.context.scene.collection.objects.link(member)
        if parent_type != "NONE":
            member.parent = armature
            member.parent_type = parent_type
            member.parent_bone = "Hips"
    if parent_type == "NONE":
        pole.parent = target
    constraint = add_ik_constraint(armature, "LeftLowerLeg", "")
    constraint.target = target
    constraint.pole_target = pole
    constraint.pole_angle = 1
    armature.pose.bones["LeftFoot"].constraints.new("COPY_ROTATION").target = target
    return target, pole


def sample_toes(addon, scene, armature):
    return addon.blender.scene.sample_bone_matrices(scene, armature, ["LeftToes"], range(1, 17))


@pytest.mark.parametrize(("parent_type", "nla_strip"), [("NONE", False), ("OBJECT", True), ("BONE", False)])
def test_object_target_and_pole_are_keyed(addon, scene, tmp_path, parent_type, nla_strip):
    armature = build_fk_rig()
    armature.rotation_euler.z = 1
    armature.scale = (2, 2, 2)
    target, _ = add_object_ik(armature, parent_type)
    target.keyframe_insert("location")
    user_action = target.animation_data.action
    reference = build_fk_rig()
    reference.matrix_world = armature.matrix_basis
    for rig in (reference, armature):
        assert retarget_motion(addon, tmp_path, rig, MOTION, root_motion="object", nla_strip=nla_strip)[1] == []
    assert sample_toes(addon, scene, armature) == pytest.approx(sample_toes(addon, scene, reference), abs=2e-3)
    assert user_action.use_fake_user
    action = scene.limbwise.takes[-1].keyed[0].action
    assert not any("constraints" in curve.data_path for curve in addon.blender.compat.get_fcurves(action))


def test_object_target_follows_switched_action_and_is_exported(addon, scene, tmp_path):
    armature = build_fk_rig()
    add_object_ik(armature)
    retarget_motion(addon, tmp_path, armature, MOTION)
    expected = sample_toes(addon, scene, armature)
    retarget_motion(addon, tmp_path, armature, create_walk(16, heading=2), root_motion="object")
    addon.operators.take_list.select_take(scene, 0)
    assert sample_toes(addon, scene, armature) == pytest.approx(expected, abs=1e-4)

    bpy.ops.limbwise.add_edit_layer()
    action_count = len(bpy.data.actions)
    addon.animation.results.keyframe_take(scene, addon.state.take_store.load_take(scene), refresh=True)
    assert len(bpy.data.actions) == action_count
    assert sample_toes(addon, scene, armature) == pytest.approx(expected, abs=1e-4)

    reference = build_fk_rig()
    rows = []
    for rig in (armature, reference):
        retarget_motion(addon, tmp_path, rig, MOTION)
        bpy.ops.limbwise.export(filepath=str(tmp_path / "walk.bvh"))
        rows.append(np.loadtxt((tmp_path / "walk.bvh").read_text().splitlines()[-16:]))
    assert rows[0] == pytest.approx(rows[1], abs=0.1)


def test_object_root_motion_does_not_depend_on_current_frame(addon, scene, tmp_path):
    armature = build_fk_rig()
    armature.location = (2, 1, 0)
    expected, _ = retarget_motion(addon, tmp_path, armature, MOTION)
    for frame, root_motion in ((3, "object"), (12, "object"), (9, "hips")):
        scene.frame_set(frame)
        heads, _ = retarget_motion(addon, tmp_path, armature, MOTION, root_motion=root_motion)
        assert compute_max_distance(heads["LeftHand"], expected["LeftHand"]) < 1e-4
    assert tuple(armature.location) == (2, 1, 0)


def test_overriding_constraints_are_keyed_off(addon, scene, tmp_path):
    armature = build_fk_rig()
    armature.pose.bones["LeftUpperLeg"].constraints.new("LIMIT_ROTATION").use_limit_x = True
    constraint = armature.pose.bones["LeftUpperArm"].constraints.new("DAMPED_TRACK")
    constraint.target = bpy.data.objects["Light"]
    constraint.driver_add("influence").driver.expression = "1"
    add_bones(armature, [("HipHelper", "Hips", (-0.1, 0, 0.95), (0, 0, 0.1))])
    set_edit_bone(armature, "RightUpperLeg", parent_name="HipHelper")
    armature.pose.bones["HipHelper"].constraints.new("DAMPED_TRACK").target = bpy.data.objects["Light"]
    assert_matches_fk_rig(addon, tmp_path, armature)


@pytest.mark.parametrize("cause", ["object scale", "bone scale", "driver"])
def test_unkeyable_rig_is_rejected_with_cause(addon, scene, tmp_path, cause):
    armature = build_fk_rig()
    bone = armature.pose.bones["LeftUpperArm"]
    if cause == "driver":
        bone.driver_add("rotation_quaternion", 1)
    else:
        (armature if cause == "object scale" else bone).scale.z = 1.3
    with pytest.raises(
        addon.blender.errors.SceneError, match="A driver controls" if cause == "driver" else "non-uniform scale"
    ):
        retarget_motion(addon, tmp_path, armature, MOTION)
    assert not bpy.data.actions


def test_hips_connected_to_root_still_travel(addon, scene, tmp_path):
    armature = build_fk_rig()
    add_bones(armature, [("Base", None, (0, 0, 0), (0, 0, 0.1))])
    set_edit_bone(armature, "Hips", parent_name="Base", use_connect=True)
    assert_matches_fk_rig(addon, tmp_path, armature)
