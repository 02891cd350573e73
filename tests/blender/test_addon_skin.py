"""A character's own mesh and rest pose: collisions, measured on the evaluated mesh, and shoulders."""

import bpy
import numpy as np
import pytest
from benchmarks.skin_metrics import SkinMeter
from fixtures.armatures import build_biped
from fixtures.blender_results import compute_max_distance
from fixtures.humanoids import compute_max_foot_sliding_cm_s, retarget_motion
from fixtures.motions import create_euler_rotations, create_static_motion, create_walk
from mathutils import Matrix

from mocap_core.retarget.rig import SIDE_ROLES
from mocap_core.skeleton.clavicles import compute_clavicle_angles
from mocap_core.skeleton.humanoid import BONES

# Opposite corners of a box on each bone of the left side or the trunk.
BOXES = {
    "Hips": ((-0.19, -0.14, 0.88), (0.19, 0.14, 1.1)),
    "Spine": ((-0.19, -0.16, 1.1), (0.19, 0.14, 1.5)),
    "Head": ((-0.08, -0.1, 1.55), (0.08, 0.1, 1.78)),
    "UpperArm": ((0.19, -0.04, 1.41), (0.47, 0.04, 1.49)),
    "LowerArm": ((0.47, -0.03, 1.42), (0.72, 0.03, 1.48)),
    "Hand": ((0.72, -0.04, 1.435), (0.9, 0.04, 1.465)),
    "UpperLeg": ((0.03, -0.08, 0.51), (0.17, 0.07, 0.9)),
    "LowerLeg": ((0.05, -0.07, 0.1), (0.15, 0.04, 0.51)),
    "Foot": ((0.05, -0.14, 0), (0.15, 0.05, 0.09)),
    "Toes": ((0.05, -0.22, 0), (0.15, -0.14, 0.04)),
}
BOX_FACES = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])
CROSSED_ARM = {"LeftUpperArm": create_euler_rotations("YX", 1.5, 0), "LeftLowerArm": create_euler_rotations("Y", 1.3)}
POSES = {
    "forearm in the trunk": create_static_motion(4, **CROSSED_ARM),
    "lying on the back": create_static_motion(4, (0, 0, 0.06), Hips=create_euler_rotations("X", -np.pi / 2)),
    "kneeling": create_static_motion(
        4, (0, 0, 0.46), **dict.fromkeys(["LeftLowerLeg", "RightLowerLeg"], create_euler_rotations("X", 1.7))
    ),
    "fingers in the floor": create_static_motion(
        4, (0, 0, 0.45), Hips=create_euler_rotations("X", 1.25), LeftUpperArm=create_euler_rotations("Z", -1.5)
    ),
}


def build_rig():
    return build_biped("Hips Spine Neck Head", " ".join("{}" + role for role in SIDE_ROLES), ("Left", "Right"))


def add_box_skin(armature):
    parts = [(name, corners) for name, corners in BOXES.items() if name in armature.data.bones]
    for side, sign in (("Left", 1), ("Right", -1)):
        parts += [(side + role, np.multiply(BOXES[role], (sign, 1, 1))) for role in SIDE_ROLES[1:]]
    vertices = [
        [corners[i][0], corners[j][1], corners[k][2]] for _, corners in parts for i, j, k in np.ndindex(2, 2, 2)
    ]
    mesh = bpy.data.meshes.new("Skin")
    mesh.from_pydata(vertices, [], np.vstack([BOX_FACES + 8 * index for index in range(len(parts))]).tolist())
    skin = bpy.data.objects.new("Skin", mesh)
    bpy.context.scene.collection.objects.link(skin)
    skin.modifiers.new("Armature", "ARMATURE").object = armature
    for index, (name, _) in enumerate(parts):
        skin.vertex_groups.new(name=name).add(list(range(8 * index, 8 * index + 8)), 1, "REPLACE")


def test_skin_stays_out_of_floor_and_trunk(addon, scene, tmp_path):
    armature, bones = build_rig()
    add_box_skin(armature)
    meter = SkinMeter(armature, bones)
    for description, motion in POSES.items():
        depths = []
        for is_enabled in (False, True):
            retarget_motion(addon, tmp_path, armature, motion, skin_collisions=is_enabled)
            depths.append(meter.measure_penetration([2])[0])
        assert depths[1].max() < 0.02 < 0.04 < depths[0].max(), description
        assert depths[1][0] > -0.01, f"{description}: the character is above the floor"


def test_collisions_move_only_the_arms_of_a_walk_and_keep_its_loop_closed(addon, scene, tmp_path):
    armature, _ = build_rig()
    add_box_skin(armature)
    off, on = (
        retarget_motion(addon, tmp_path, armature, create_walk(33), loop=True, skin_collisions=is_enabled)[0]
        for is_enabled in (False, True)
    )
    assert max(compute_max_distance(on[role], off[role]) for role in ("Head", "LeftLowerLeg", "RightFoot")) < 1e-4
    assert compute_max_foot_sliding_cm_s(on) < 0.3
    assert np.ptp([positions[-1] - positions[0] for positions in on.values()], axis=0).max() < 1e-3


def test_incremental_collisions_equal_a_full_solve(addon, scene, tmp_path):
    armature, _ = build_rig()
    add_box_skin(armature)
    motion = create_walk(130)
    original = retarget_motion(addon, tmp_path, armature, motion)[0]["LeftHand"]
    for name, rotations in CROSSED_ARM.items():
        motion.rotations[60:66, BONES.index(name)] = rotations
    incremental = retarget_motion(addon, tmp_path, armature, motion)[0]["LeftHand"]
    armature.name = "Not cached"
    full = retarget_motion(addon, tmp_path, armature, motion)[0]["LeftHand"]
    assert compute_max_distance(incremental, full) < 1e-3 < 0.05 < compute_max_distance(original, full)


def test_shoulders_are_equal_for_t_pose_and_a_pose_rigs(addon, scene, tmp_path):
    def rotate_bone(armature, name, angle):
        bone = armature.pose.bones[name]
        bone.matrix = (
            Matrix.Translation(bone.head)
            @ Matrix.Rotation(angle, 4, "Y")
            @ Matrix.Translation(-bone.head)
            @ bone.matrix
        )
        bpy.context.view_layer.update()

    t_pose_rig, a_pose_rig = build_rig()[0], build_rig()[0]
    drop = -float(compute_clavicle_angles(np.array([np.cos(0.9), 0, -np.sin(0.9)]))[0])
    bpy.ops.object.mode_set(mode="POSE")
    for side, sign in (("Left", 1), ("Right", -1)):
        rotate_bone(a_pose_rig, side + "Shoulder", sign * drop)
        rotate_bone(a_pose_rig, side + "UpperArm", sign * (0.9 - drop))
    bpy.ops.pose.armature_apply()
    bpy.ops.object.mode_set(mode="OBJECT")
    expected, actual = (retarget_motion(addon, tmp_path, rig, create_walk(3))[0] for rig in (t_pose_rig, a_pose_rig))
    assert drop > 0.05
    for role in ("LeftUpperArm", "RightUpperArm"):
        assert actual[role] == pytest.approx(expected[role], abs=1e-3)
