"""A take of a face without a body, in the scene."""

from pathlib import Path

import bpy
import numpy as np

import mocap_core

CLIP_PATH = Path(__file__).parents[1] / "data" / "face" / "close_up.mp4"


def test_close_up_animates_head_and_has_camera(scene, tmp_path):
    mocap_core.capture(CLIP_PATH, take=tmp_path / "face.take", model="fast", end=0.6)
    assert bpy.ops.limbwise.open_take(filepath=str(tmp_path / "face.take")) == {"FINISHED"}
    (armature,) = (item for item in scene.objects if item.type == "ARMATURE")
    poses = []
    for frame in (1, 18):
        scene.frame_set(frame)
        poses.append([np.array(armature.pose.bones[name].matrix) for name in ("Hips", "Head")])
    hips_change, head_change = abs(np.subtract(*poses)).max((1, 2))
    assert hips_change < 1e-6 < 0.02 < head_change
    assert bpy.ops.limbwise.create_cameras() == {"FINISHED"}
