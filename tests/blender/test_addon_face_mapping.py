"""Facial animation on shape keys and bones, and in exported files."""

import bpy
import numpy as np
import pytest
from benchmarks.export_readers import read_export
from fixtures.blender_results import apply_result
from fixtures.face_motions import add_face, add_random_face
from fixtures.humanoids import build_humanoid
from fixtures.mesh_checks import create_mesh, create_skin
from fixtures.motions import create_walk
from mathutils import Vector

from mocap_core.skeleton.face import BLENDSHAPES

FRAME_COUNT = 10
FRAMES = range(1, FRAME_COUNT + 1)
RAMP = np.linspace(0, 1, FRAME_COUNT)
BODY_PARTS = ("hips", "spine", "head", "left_arm", "right_arm", "left_leg", "right_leg")


@pytest.fixture
def armature(scene):
    return build_humanoid(root=False)[0]


@pytest.fixture
def apply_motion(addon, scene, armature, tmp_path):
    def apply(motion, **settings):
        scene.limbwise.target = armature
        for name, value in {"skin_collisions": False, **settings}.items():
            setattr(scene.limbwise.retargeting, name, value)
        return apply_result(addon, tmp_path, motion)[1]

    return apply


def add_shape_keys(mesh, names, offset=(0.01, 0.02, 0.03)):
    mesh.shape_key_add(name="Basis")
    for name in names:
        shape_key = mesh.shape_key_add(name=name, from_mix=False)
        shape_key.value = 0
        for point in shape_key.data:
            point.co += Vector(offset)
    return mesh.data.shape_keys


def add_face_bones(armature, names):
    bpy.context.view_layer.objects.active = armature
    bpy.ops.object.mode_set(mode="EDIT")
    bones = armature.data.edit_bones
    for index, name in enumerate(names):
        bone = bones.new(name)
        bone.parent = bones["Head"]
        bone.head = bones["Head"].head + Vector((0.01 * index, -0.03, 0.02))
        bone.tail = bone.head + Vector((0.03, -0.02, 0.01 * index))
        bone.roll = index
    bpy.ops.object.mode_set(mode="OBJECT")


def sample_values(key, names, frames=FRAMES):
    values = []
    for frame in frames:
        bpy.context.scene.frame_set(frame)
        values.append([key.key_blocks[name].value for name in names])
    return np.array(values)


def compute_yaw_and_pitch_deg(armature, bone_name, head_name="Head"):
    """Return the direction, relative to the head, of the bone's axis that points along -Y at rest."""
    bone, head = (armature.pose.bones[name] for name in (bone_name, head_name))
    bone_delta, head_delta = ((item.matrix @ item.bone.matrix_local.inverted()).to_3x3() for item in (bone, head))
    x, y, z = (head_delta.inverted() @ bone_delta @ Vector((0, -1, 0))).normalized()
    return np.degrees([np.arctan2(x, -y), np.arcsin(z)])


@pytest.mark.parametrize(("preset", "suffix"), [("unreal", ".fbx"), ("godot", ".glb")])
def test_weights_of_every_mesh_read_back_from_export(armature, apply_motion, tmp_path, preset, suffix):
    add_shape_keys(create_skin("Face", armature), BLENDSHAPES)
    add_shape_keys(create_mesh("Teeth", armature, "Head"), ["Teeth.JawOpen"])
    motion = add_random_face(create_walk(FRAME_COUNT))
    assert apply_motion(motion, start_frame=20) == []
    bpy.ops.limbwise.export(filepath=str(tmp_path / f"out{suffix}"), preset=preset)
    meshes = read_export(tmp_path / f"out{suffix}", (), 30).meshes
    actual = np.transpose([meshes["Face"].shape_weights[name] for name in BLENDSHAPES])
    np.testing.assert_allclose(actual, motion.face.weights, atol=1e-4)
    np.testing.assert_allclose(meshes["Teeth"].shape_weights["Teeth.JawOpen"], actual[:, BLENDSHAPES.index("jawOpen")])


def test_drivers_and_earlier_action_keep_playing(scene, armature, apply_motion):
    key = add_shape_keys(create_skin("Face", armature), ["jawOpen", "eyeBlinkLeft", "browInnerUp", "Breath"])
    key.key_blocks["eyeBlinkLeft"].driver_add("value").driver.expression = "0.25"
    for frame, value in ((1, 0.2), (FRAME_COUNT, 0.7)):
        for name in ("Breath", "jawOpen", "browInnerUp"):
            key.key_blocks[name].value = value
            key.key_blocks[name].keyframe_insert("value", frame=frame)
    user_values = sample_values(key, ["Breath"])[:, 0]
    motion = add_face(create_walk(FRAME_COUNT), jawOpen=RAMP, eyeBlinkLeft=1, browInnerUp=1)
    action_counts = []
    for _ in range(2):
        apply_motion(motion, mouth_strength=0.5, brow_strength=0)
        action_counts.append(len(bpy.data.actions))
    actual = sample_values(key, ["jawOpen", "eyeBlinkLeft", "browInnerUp", "Breath"]).T
    np.testing.assert_allclose(actual, [RAMP / 2, np.full(FRAME_COUNT, 0.25), user_values, user_values], atol=1e-5)
    assert len(key.animation_data.nla_tracks) == 1
    bpy.ops.limbwise.apply_take()
    assert len(bpy.data.actions) == action_counts[-1]


def test_earlier_cyclic_action_keeps_repeating(addon, armature, apply_motion):
    key = add_shape_keys(create_skin("Face", armature), ["jawOpen", "Breath"])
    for frame, value in ((2, 0), (4, 1), (6, 0)):
        key.key_blocks["Breath"].value = value
        key.key_blocks["Breath"].keyframe_insert("value", frame=frame)
    addon.blender.compat.get_fcurves(key.animation_data.action)[0].modifiers.new("CYCLES")
    apply_motion(add_face(create_walk(FRAME_COUNT), jawOpen=RAMP))
    np.testing.assert_allclose(sample_values(key, ["Breath"], (4, 8, 10, 400))[:, 0], (1, 1, 0, 1), atol=1e-3)


def test_edited_face_action_is_kept(addon, armature, apply_motion):
    key = add_shape_keys(create_skin("Face", armature), ["jawOpen"])
    apply_motion(add_face(create_walk(FRAME_COUNT), jawOpen=RAMP))
    edited_action = key.animation_data.action
    key.key_blocks["jawOpen"].keyframe_insert("value", frame=30)
    bpy.ops.limbwise.apply_take()
    assert edited_action.use_fake_user
    assert key.animation_data.action != edited_action
    assert edited_action.name in addon.jobs.supervisor.status.notes[0]


def test_selecting_a_take_switches_the_face(addon, scene, armature, apply_motion):
    add_face_bones(armature, ["LeftEye"])
    key = add_shape_keys(create_skin("Face", armature), ["jawOpen"])
    apply_motion(add_face(create_walk(FRAME_COUNT), (20, 0), jawOpen=0.6))
    scene.frame_set(2)
    apply_motion(create_walk(FRAME_COUNT + 1))
    for take_index, weight, yaw_deg in ((1, 0, 0), (0, 0.6, 20), (1, 0, 0)):
        addon.operators.take_list.select_take(scene, take_index)
        assert sample_values(key, ["jawOpen"], [3]) == pytest.approx(weight)
        assert compute_yaw_and_pitch_deg(armature, "LeftEye") == pytest.approx([yaw_deg, 0], abs=0.01)


def test_face_shares_range_mirror_strip_and_key_reduction(addon, armature, apply_motion):
    key = add_shape_keys(create_skin("Face", armature), ["mouthSmileLeft", "mouthSmileRight"])
    smile = np.sin(np.linspace(0, 3, 40)) ** 2
    motion = add_face(create_walk(40), mouthSmileLeft=smile)
    apply_motion(motion, start=0.2, end=1.0, start_frame=100, mirror=True, nla_strip=True, tolerance=1)
    actual = sample_values(key, ["mouthSmileLeft", "mouthSmileRight"], range(100, 125))
    np.testing.assert_allclose(actual.T, [np.zeros(25), smile[6:31]], atol=0.02)
    strip = key.animation_data.nla_tracks[0].strips[0]
    assert (key.animation_data.action, strip.frame_start, strip.frame_end) == (None, 100, 124)
    assert max(len(curve.keyframe_points) for curve in addon.blender.compat.get_fcurves(strip.action)) < 8


def test_loop_repeats_without_a_jump(armature, apply_motion):
    key = add_shape_keys(create_skin("Face", armature), ["jawOpen"])
    apply_motion(add_face(create_walk(31), jawOpen=np.linspace(0, 1, 31)), loop=True)
    values = sample_values(key, ["jawOpen"], range(1, 62))[:, 0]
    np.testing.assert_allclose(values[:31], values[30:], atol=1e-5)
    assert abs(np.diff(values)).max() < 0.1 < np.ptp(values)


@pytest.mark.parametrize("nla_strip", [False, True])
def test_face_alone_is_keyed_and_exported(armature, apply_motion, tmp_path, nla_strip):
    key = add_shape_keys(create_skin("Face", armature), ["jawOpen"])
    motion = add_face(create_walk(FRAME_COUNT), jawOpen=RAMP)
    assert (
        apply_motion(motion, face="always", nla_strip=nla_strip, start_frame=5, **dict.fromkeys(BODY_PARTS, False))
        == []
    )
    np.testing.assert_allclose(sample_values(key, ["jawOpen"], range(5, 15))[:, 0], RAMP, atol=1e-5)
    bpy.ops.limbwise.export(filepath=str(tmp_path / "out.glb"))
    weights = read_export(tmp_path / "out.glb", (), 30).meshes["Face"].shape_weights["jawOpen"]
    np.testing.assert_allclose(weights, RAMP, atol=1e-4)


def test_jaw_and_eye_bones_rotate_relative_to_the_head(scene, armature, apply_motion):
    add_face_bones(armature, ["UpperJaw", "EyeLid_L", "JawRoot", "L_Eye", "目.R"])
    armature.rotation_euler.z = 2
    armature.pose.bones["L_Eye"].rotation_mode = "ZXY"
    apply_motion(add_face(create_walk(FRAME_COUNT), (20, -10), jawOpen=0.75, mouthClose=0.25))
    scene.frame_set(4)
    actual = [
        compute_yaw_and_pitch_deg(armature, name) for name in ("UpperJaw", "EyeLid_L", "JawRoot", "L_Eye", "目.R")
    ]
    np.testing.assert_allclose(actual, [(0, 0), (0, 0), (0, -10), (20, -10), (20, -10)], atol=0.01)


@pytest.mark.parametrize(("shape_offset_m", "expected_bone"), [(0.001, "Jaw"), (0.5, "")])
def test_jaw_bone_is_used_only_if_the_shape_key_does_not_move_its_vertices(
    scene, armature, shape_offset_m, expected_bone
):
    add_face_bones(armature, ["Jaw"])
    skin = create_skin("Face", armature)
    skin.vertex_groups[0].name = "Jaw"
    add_shape_keys(skin, ["Jaw_Open"], (0, 0, -shape_offset_m))
    scene.limbwise.target = armature
    assert scene.limbwise.mappings[0].face.Jaw == expected_bone


def test_armature_properties_drive_a_daz_face(armature, apply_motion):
    key = add_shape_keys(create_skin("Face", armature), ["facs_bs_JawOpen"])
    armature["facs_bs_JawOpen"] = 0.0
    armature.update_tag()
    driver = key.key_blocks[1].driver_add("value").driver
    driver.type = "SUM"
    target = driver.variables.new().targets[0]
    target.id = armature
    target.data_path = '["facs_bs_JawOpen"]'
    apply_motion(add_face(create_walk(FRAME_COUNT), jawOpen=RAMP))
    np.testing.assert_allclose(sample_values(key, ["facs_bs_JawOpen"])[:, 0], RAMP, atol=1e-5)


def test_edited_mapping_is_applied_saved_and_loaded(addon, scene, armature, apply_motion, tmp_path):
    key = add_shape_keys(create_skin("Face", armature), ["Key 1"])
    assert "no face shape keys or bones" in apply_motion(add_face(create_walk(FRAME_COUNT), cheekPuff=RAMP))[0]
    bpy.ops.limbwise.add_shape_binding()
    binding = scene.limbwise.mappings[0].face.bindings[0]
    assert addon.state.face_properties._list_shape_keys(binding, bpy.context, "") == ["Key 1"]
    binding.shape_key = "Key 1"
    binding.source = "cheekPuff"
    binding.gain = 0.5
    bpy.ops.limbwise.save_face_mapping(filepath=str(tmp_path / "face.json"))
    bpy.ops.limbwise.remove_shape_binding()
    assert not scene.limbwise.mappings[0].face.bindings
    bpy.ops.limbwise.load_face_mapping(filepath=str(tmp_path / "face.json"))
    bpy.ops.limbwise.apply_take()
    np.testing.assert_allclose(sample_values(key, ["Key 1"])[:, 0], RAMP / 2, atol=1e-5)
    key.key_blocks["Key 1"].name = "Renamed"
    bpy.ops.limbwise.apply_take()
    assert 'unknown shape key "Key 1"' in addon.jobs.supervisor.status.notes[0]


def test_rigify_face_controls_deform_the_face(addon, scene, tmp_path):
    bpy.ops.preferences.addon_enable(module="rigify")
    bpy.ops.object.armature_human_metarig_add()
    bpy.ops.pose.rigify_upgrade_face()  # the original face takes ten times as long to generate
    bpy.ops.pose.rigify_generate()
    bpy.ops.object.mode_set(mode="OBJECT")
    scene.limbwise.target = rig = bpy.context.object
    pulses = np.eye(6)
    weights = dict(zip(("eyeBlinkLeft", "jawOpen", "mouthSmileRight", "browInnerUp"), pulses[1:]))
    apply_result(addon, tmp_path, add_face(create_walk(6), (20 * pulses[5], 10 * pulses[5]), **weights))

    def sample_positions(frame, *names):
        scene.frame_set(frame)
        head = rig.pose.bones["DEF-spine.006"]
        rest_from_pose = head.bone.matrix_local @ head.matrix.inverted()
        return np.array([rest_from_pose @ rig.pose.bones[f"DEF-{name}"].head for name in names])

    def measure_gap(frame, upper_name, lower_name):
        return np.subtract(*sample_positions(frame, upper_name, lower_name))[2]

    assert abs(measure_gap(2, "lid.T.L.002", "lid.B.L.002")) < 0.1 * measure_gap(2, "lid.T.R.002", "lid.B.R.002")
    assert measure_gap(3, "lip.T.L", "lip.B.L") > measure_gap(1, "lip.T.L", "lip.B.L") + 0.02
    left, right = sample_positions(4, "cheek.B.L", "cheek.B.R") - sample_positions(1, "cheek.B.L", "cheek.B.R")
    assert np.linalg.norm(left) < 1e-3
    assert min(-right[0], right[2]) > 0.008
    assert (sample_positions(5, "brow.T.L.003") - sample_positions(1, "brow.T.L.003"))[0, 2] > 0.01
    scene.frame_set(6)
    assert compute_yaw_and_pitch_deg(rig, "MCH-eye.L", "DEF-spine.006") == pytest.approx([20, 10], abs=1)
