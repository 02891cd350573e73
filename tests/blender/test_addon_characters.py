import bpy
import numpy as np
import pytest
from benchmarks.armature_metrics import (
    compute_direction_error_deg,
    count_keyframes,
    get_fcurves,
    sample_joint_positions,
)
from fixtures.blender_results import apply_result, compute_max_distance, create_camera_facing_origin, list_data_blocks
from fixtures.humanoids import build_humanoid, compute_max_foot_sliding_cm_s, retarget_motion
from fixtures.motions import (
    CYCLE_FRAMES,
    compute_max_stance_distance,
    compute_stance_masks,
    create_euler_rotations,
    create_static_motion,
    create_walk,
)

from mocap_core.retarget.rig import ARM_ROLES, LEG_ROLES, REQUIRED_ROLES, SIDE_ROLES


def get_user_properties(armature):
    """Return the rig properties that retargeting must not change."""
    bones = [(b.name, b.rotation_mode, len(b.constraints), b.bone.matrix_local.copy()) for b in armature.pose.bones]
    return bones, armature.matrix_basis.copy(), armature.parent


@pytest.mark.parametrize("seed", range(8))
def test_random_humanoid_matches_limb_directions_without_foot_sliding(addon, scene, tmp_path, seed):
    armature, bones = build_humanoid(seed, randomize=True, root=seed % 3 > 0)
    before = get_user_properties(armature)
    unconstrained, notes = retarget_motion(addon, tmp_path, armature, create_walk(), bones, plant_feet=False)
    constrained, _ = retarget_motion(addon, tmp_path, armature, create_walk(), bones)
    assert compute_direction_error_deg(unconstrained, create_walk(), LEG_ROLES) < 0.1
    assert compute_direction_error_deg(constrained, create_walk(), ARM_ROLES) < 0.1
    assert compute_max_foot_sliding_cm_s(constrained) < 0.3 < compute_max_foot_sliding_cm_s(unconstrained)
    toes, ankle = (constrained[role][:-1][compute_stance_masks(40)["Left"], 2] for role in ("LeftToes", "LeftFoot"))
    assert toes == pytest.approx(0.02, abs=0.005)
    assert ankle == pytest.approx(0.09, abs=0.03)
    assert (notes, get_user_properties(armature)) == ([], before)


@pytest.mark.parametrize(
    ("family", "trunk", "limbs"),
    [
        (
            "Mixamo",
            "m7:Hips m7:Spine m7:Neck m7:Head",
            "m7:{S}Shoulder m7:{S}Arm m7:{S}ForeArm m7:{S}Hand m7:{S}UpLeg m7:{S}Leg m7:{S}Foot m7:{S}ToeBase",
        ),
        (
            "Unreal",
            "pelvis spine_01 neck_01 head",
            "clavicle_{l} upperarm_{l} lowerarm_{l} hand_{l} thigh_{l} calf_{l} foot_{l} ball_{l}",
        ),
        (
            "Unity or VRM",
            "J_Bip_C_Hips J_Bip_C_Spine J_Bip_C_Neck J_Bip_C_Head",
            "J_Bip_{L}_Shoulder J_Bip_{L}_UpperArm J_Bip_{L}_LowerArm J_Bip_{L}_Hand "
            "J_Bip_{L}_UpperLeg J_Bip_{L}_LowerLeg J_Bip_{L}_Foot J_Bip_{L}_ToeBase",
        ),
        (
            "Character Creator",
            "CC_Base_Hip CC_Base_Waist CC_Base_NeckTwist01 CC_Base_Head",
            "CC_Base_{L}_Clavicle CC_Base_{L}_Upperarm CC_Base_{L}_Forearm CC_Base_{L}_Hand "
            "CC_Base_{L}_Thigh CC_Base_{L}_Calf CC_Base_{L}_Foot CC_Base_{L}_ToeBase",
        ),
        (
            "Daz",
            "hip abdomenLower neckLower head",
            "{l}Collar {l}ShldrBend {l}ForearmBend {l}Hand {l}ThighBend {l}Shin {l}Foot {l}Toe",
        ),
        (
            "Auto-Rig Pro",
            "c_root_master.x c_spine_01.x c_neck.x c_head.x",
            "c_shoulder.{l} c_arm_fk.{l} c_forearm_fk.{l} c_hand_fk.{l} "
            "c_thigh_fk.{l} c_leg_fk.{l} c_foot_fk.{l} c_toes_fk.{l}",
        ),
    ],
)
def test_rig_families_are_detected_by_bone_names(addon, scene, family, trunk, limbs):
    names = dict(zip(("Hips", "Spine", "Neck", "Head"), trunk.split()))
    for side in ("Left", "Right"):
        bone_names = limbs.format(S=side, L=side[0], l=side[0].lower()).split()
        names |= {side + role: name for role, name in zip(SIDE_ROLES, bone_names)}
    scene.limbwise.target = armature = build_humanoid(names=names, root=False)[0]
    assert (scene.limbwise.mappings[0].family, addon.state.mappings.get_bone_mapping(scene.limbwise, armature)) == (
        family,
        names,
    )


@pytest.mark.parametrize("twist", [False, True])
def test_twist_is_distributed_along_forearm(addon, scene, tmp_path, twist):
    armature, _ = build_humanoid(twist=twist)
    poses = []
    for angle in (0, 0.6):
        retarget_motion(
            addon,
            tmp_path,
            armature,
            create_static_motion(
                2, LeftLowerArm=create_euler_rotations("X", angle), LeftHand=create_euler_rotations("X", angle)
            ),
        )
        poses.append({bone.name: bone.matrix.to_quaternion() for bone in armature.pose.bones})
    expected = {"LeftLowerArm": 0, "LeftForearmTwist": 0.9} if twist else {"LeftLowerArm": 0.6}
    for name, angle in (expected | {"LeftHand": 1.2}).items():
        assert 2 * np.arccos(min(abs(poses[0][name].dot(poses[1][name])), 1)) == pytest.approx(angle, abs=2e-3)


def test_hand_to_hand_contact_is_preserved(addon, scene, tmp_path):
    arms = {"LeftUpperArm": create_euler_rotations("Z", -1.3), "LeftLowerArm": create_euler_rotations("Z", -0.95)}
    arms |= {name.replace("Left", "Right"): rotations.swapaxes(1, 2) for name, rotations in arms.items()}
    armature = build_humanoid()[0]
    motion = create_static_motion(3, **arms)
    gaps = [
        compute_max_distance(*(heads[side + "Hand"] for side in ("Left", "Right")))
        for heads in (retarget_motion(addon, tmp_path, armature, motion, hand_contacts=on)[0] for on in (False, True))
    ]
    captured = np.linalg.norm(motion.posed()[1][0, 9] - motion.posed()[1][0, 17])
    assert abs(gaps[1] - captured) < 0.015 < abs(gaps[0] - captured)


def test_hand_to_floor_contact_is_preserved(addon, scene, tmp_path):
    bend = np.linspace(0.3, 0.9, 20)
    lying = {
        "Hips": create_euler_rotations("X", 1.2),
        "LeftUpperArm": create_euler_rotations("XYZ", -1.2, np.pi / 2, bend),
        "LeftLowerArm": create_euler_rotations("Z", -2 * bend),
    }
    motion = create_static_motion(**lying)
    motion.hips[:] += [0.3, 0, 0.04] - motion.posed()[1][:, 9]
    armature = build_humanoid(3)[0]
    unconstrained, constrained = (
        retarget_motion(addon, tmp_path, armature, motion, hand_contacts=on)[0]["LeftHand"] for on in (False, True)
    )
    assert np.ptp(constrained, axis=0).max() < 1e-3 < np.ptp(unconstrained, axis=0).max()
    assert constrained[0, 2] == pytest.approx(0.04, abs=0.01)


def test_arm_spacing_moves_hanging_hands_outwards(addon, scene, tmp_path):
    armature = build_humanoid()[0]
    near, far = (
        retarget_motion(addon, tmp_path, armature, create_walk(3, heading=0), arm_spacing=angle)[0] for angle in (0, 15)
    )
    assert (far["LeftHand"] - near["LeftHand"])[:, 0].min() > 0.08 < (near["RightHand"] - far["RightHand"])[:, 0].min()


@pytest.mark.parametrize(
    ("placement", "start", "left"), [("origin", (0, 0), (1, 0)), ("cursor", (3, 4), (0, 1)), ("auto", (-2, 1), (-1, 0))]
)
def test_placement_sets_start_position_and_heading(addon, scene, tmp_path, placement, start, left):
    armature = build_humanoid()[0]
    armature.location.xy = (-2, 1)
    armature.rotation_euler.z = np.pi
    scene.cursor.location = (3, 4, 0)
    scene.cursor.rotation_euler.z = np.pi / 2
    heads, _ = retarget_motion(addon, tmp_path, armature, create_walk(), placement=placement)
    assert heads["Hips"][0, :2] == pytest.approx(start, abs=1e-3)
    assert (heads["LeftUpperLeg"] - heads["RightUpperLeg"])[0, :2] / 0.22 == pytest.approx(left, abs=1e-3)


@pytest.mark.parametrize("root_motion", ["root", "object", "none"])
def test_root_motion_is_keyed_on_selected_target(addon, scene, tmp_path, root_motion):
    armature, bones = build_humanoid(5, randomize=True)
    hip_motion, _ = retarget_motion(addon, tmp_path, armature, create_walk(), bones)
    heads, _ = retarget_motion(addon, tmp_path, armature, create_walk(), bones, root_motion=root_motion)
    assert np.ptp(hip_motion["Root"], axis=0).max() < 1e-4 < 0.5 < np.ptp(hip_motion["Hips"], axis=0).max()
    assert np.ptp(heads["Hips"] - heads["Root"], axis=0).max() < 0.03
    assert root_motion == "none" or compute_max_distance(heads["LeftHand"], hip_motion["LeftHand"]) < 1e-4
    assert any(curve.data_path == "location" for curve in get_fcurves(armature)) == (root_motion == "object")


def test_mask_start_frame_and_time_range_are_applied(addon, scene, tmp_path):
    armature = build_humanoid()[0]
    off = dict.fromkeys(("hips", "spine", "head", "right_arm", "left_leg", "right_leg"), False)
    retarget_motion(addon, tmp_path, armature, create_walk(), start_frame=300, start=0.5, end=1, **off)
    assert {curve.group.name for curve in get_fcurves(armature)} == {"Left" + role for role in ("Shoulder", *ARM_ROLES)}
    assert (tuple(armature.animation_data.action.frame_range), scene.frame_end) == ((300, 315), 315)


def test_loop_is_continuous_without_foot_sliding(addon, scene, tmp_path):
    armature, bones = build_humanoid()
    motion = create_walk()
    motion.rotations[:, 1] = create_euler_rotations("X", np.linspace(0, 0.5, 40) ** 2)
    retarget_motion(addon, tmp_path, armature, motion, loop=True, end=CYCLE_FRAMES / 30)
    heads = sample_joint_positions(armature, list(bones.values()), range(1, 2 * CYCLE_FRAMES))
    relative = heads[:, 1:] - heads[:, 1:2]
    assert compute_max_distance(relative[0], relative[CYCLE_FRAMES]) < 1e-4
    accelerations = np.linalg.norm(np.diff(heads[:, list(bones).index("Head")], 2, axis=0), axis=1)
    assert accelerations[CYCLE_FRAMES - 1] <= np.delete(accelerations, CYCLE_FRAMES - 1).max()
    assert compute_max_foot_sliding_cm_s(dict(zip(bones, heads.swapaxes(0, 1)))) < 0.3


def test_keyframe_reduction_preserves_contacts_and_tolerance(addon, scene, tmp_path):
    armature = build_humanoid()[0]
    expected, _ = retarget_motion(addon, tmp_path, armature, create_walk())
    count = count_keyframes(armature)
    heads, _ = retarget_motion(addon, tmp_path, armature, create_walk(), tolerance=1)
    assert count_keyframes(armature) <= count / 5
    assert compute_max_stance_distance(heads, expected) < 0.005
    assert compute_direction_error_deg(heads, create_walk(), ARM_ROLES) < 5  # errors accumulate along the chain


@pytest.mark.parametrize("nla_strip", [False, True])
def test_users_action_survives_saving(addon, scene, tmp_path, nla_strip):
    armature = build_humanoid()[0]
    armature.pose.bones["Head"].keyframe_insert("scale")
    armature.animation_data.action.name = "Mine"
    retarget_motion(addon, tmp_path, armature, create_walk(), nla_strip=nla_strip)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shot.blend"))
    bpy.ops.wm.revert_mainfile()
    armature = bpy.data.objects["Hero"]
    assert (bpy.data.actions.keys(), armature.animation_data.action.name == "Mine") == (["clip", "Mine"], nla_strip)
    assert np.ptp(sample_joint_positions(armature, ["Hips"], [1, 40]), axis=0).max() > 0.5


def test_linked_rig_requires_override_and_keeps_keyframes(addon, scene, tmp_path):
    bpy.data.libraries.write(str(tmp_path / "hero.blend"), {build_humanoid()[0]})
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.context.scene.render.fps = 30
    with bpy.data.libraries.load(str(tmp_path / "hero.blend"), link=True) as (_, linked):
        linked.objects = ["Hero"]
    bpy.context.scene.collection.objects.link(linked.objects[0])
    with pytest.raises(Exception, match="library override"):
        retarget_motion(addon, tmp_path, linked.objects[0], create_walk())
    armature = linked.objects[0].override_hierarchy_create(
        bpy.context.scene, bpy.context.view_layer, do_fully_editable=True
    )
    heads, _ = retarget_motion(addon, tmp_path, armature, create_walk())
    assert compute_direction_error_deg(heads, create_walk(), ARM_ROLES) < 0.1
    bpy.ops.limbwise.export(filepath=str(tmp_path / "out.fbx"))
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shot.blend"))
    bpy.ops.wm.revert_mainfile()
    assert (
        compute_max_distance(
            sample_joint_positions(bpy.context.scene.limbwise.target, ["LeftHand"])[:, 0], heads["LeftHand"]
        )
        < 1e-5
    )


def test_overriding_constraint_is_kept_and_keyed_off(addon, scene, tmp_path):
    armature = build_humanoid()[0]
    armature.pose.bones["LeftLowerArm"].constraints.new("DAMPED_TRACK").target = bpy.data.objects["Light"]
    heads, warnings = retarget_motion(addon, tmp_path, armature, create_walk())
    assert compute_direction_error_deg(heads, create_walk(), ARM_ROLES) < 0.1
    assert warnings == []


def test_unmappable_rig_is_rejected_before_capture(addon, scene):
    bpy.ops.object.armature_add()
    scene.limbwise.target = bpy.context.object
    before = list_data_blocks()
    scene.limbwise.footage.add().filepath = "clip.mp4"
    with pytest.raises(RuntimeError, match="no bone for " + ", ".join(REQUIRED_ROLES)):
        bpy.ops.limbwise.capture()
    assert list_data_blocks() == before


def test_edited_mapping_is_used_checked_and_saved(addon, scene, tmp_path):
    armature = build_humanoid(root=False)[0]
    retarget_motion(addon, tmp_path, armature, create_walk())
    mapping = scene.limbwise.mappings[0]
    preset = str(tmp_path / "hero.json")
    for role, name, message in (
        ("Head", "Gone", 'Head \\("Gone"\\)'),
        ("Head", "Neck", "both"),
        ("Neck", "Spine", "both"),
    ):
        setattr(mapping, role, name)
        with pytest.raises(RuntimeError, match=message):
            bpy.ops.limbwise.apply_take()
        bpy.ops.limbwise.detect_mapping()
    mapping.LeftShoulder = ""
    bpy.ops.limbwise.save_mapping(filepath=preset)
    bpy.ops.limbwise.detect_mapping()
    bpy.ops.limbwise.load_mapping(filepath=preset)
    bpy.ops.limbwise.apply_take()
    assert {len(curve.keyframe_points) for curve in get_fcurves(armature) if curve.group.name == "LeftShoulder"} == {1}
    with pytest.raises(RuntimeError, match="not a Limbwise bone mapping"):
        bpy.ops.limbwise.load_mapping(filepath=scene.limbwise.take)
    scene.limbwise.retargeting.root_motion = "root"
    with pytest.raises(RuntimeError, match="no root bone"):
        bpy.ops.limbwise.apply_take()


def test_mirrored_rig_moves_its_limbs_on_the_performers_sides(addon, scene, tmp_path):
    armature, bones = build_humanoid()
    armature.scale.x = -1
    mirrored_mapping = {
        role.replace(a, b): bones[role]
        for role in bones
        for a, b in (("Left", "Right"), ("Right", "Left"))
        if a in role
    }
    heads, notes = retarget_motion(addon, tmp_path, armature, create_walk(), mirrored_mapping)
    assert (compute_direction_error_deg(heads, create_walk(), ARM_ROLES) < 0.1, notes) == (True, [])


def test_single_frame_is_retargeted_and_exported(addon, scene, tmp_path):
    heads, _ = retarget_motion(addon, tmp_path, build_humanoid()[0], create_walk(1), tolerance=1, root_motion="root")
    assert compute_direction_error_deg(heads, create_walk(1), ARM_ROLES) < 0.1
    bpy.ops.limbwise.export(filepath=str(tmp_path / "pose.glb"), preset="godot")


def test_camera_distance_scales_with_character(addon, scene, tmp_path):
    scene.limbwise.target = armature = build_humanoid()[0]
    distances = []
    for size in (1, 2):
        armature.scale = [size] * 3
        apply_result(addon, tmp_path, create_walk(3), (create_camera_facing_origin("wide", (0, -4, 1)),))
        bpy.ops.limbwise.create_cameras()
        distances += [
            scene_object.matrix_world.translation.length
            for scene_object in scene.objects
            if addon.blender.camera_conversion.is_limbwise_camera(scene_object)
        ][-1:]
    assert distances[1] == pytest.approx(2 * distances[0])
