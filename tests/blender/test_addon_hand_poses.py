"""Hand poses over a range of a take."""

import bpy
import pytest
from fixtures.blender_results import apply_result
from fixtures.hand_motions import add_random_fingers
from fixtures.motions import create_walk


def test_hand_pose_is_keyed_until_it_is_removed(addon, scene, tmp_path):
    armature, _ = apply_result(addon, tmp_path, add_random_fingers(create_walk(20)))

    def measure_flexion(frame, side):
        scene.frame_set(frame)
        return armature.pose.bones[f"{side}IndexIntermediate"].matrix_basis.to_quaternion().angle

    samples = ((15, "Left"), (2, "Left"), (15, "Right"))
    captured = [measure_flexion(*sample) for sample in samples]
    scene.frame_set(15)
    bpy.ops.limbwise.add_hand_pose()
    hand_pose = scene.limbwise.takes[0].hand_poses[0]
    hand_pose.hand = "left"
    hand_pose.pose = "flat"
    bpy.ops.limbwise.apply_take()
    assert captured[0] > 0.1
    assert [measure_flexion(*sample) for sample in samples] == pytest.approx([0, *captured[1:]], abs=1e-3)
    bpy.ops.limbwise.remove_hand_pose(index=0)
    bpy.ops.limbwise.apply_take()
    assert [measure_flexion(*sample) for sample in samples] == pytest.approx(captured, abs=1e-3)
