"""The .blend files that releases 0.2.1 and 0.3.0 saved, with takes, a correction, cameras and an edit layer."""

import shutil
from pathlib import Path

import bpy
import numpy as np
import pytest

from mocap_core.formats.take_file import read_take
from mocap_core.numerics.arrays import normalize_vectors
from mocap_core.skeleton.humanoid import BONES

RELEASED = Path(__file__).parents[1] / "data" / "released"


@pytest.fixture(params=["project", "0.3.0/project"])
def state(addon, tmp_path, request):
    shutil.copytree(RELEASED / request.param, tmp_path / "project")
    shutil.copy(RELEASED.parents[2] / "samples" / "cam1.mp4", tmp_path / "project")
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "project" / "project.blend"))
    return bpy.context.scene.limbwise


def get_joint_positions(armature, frame):
    bpy.context.scene.frame_set(frame)
    return np.array([armature.matrix_world @ bone.head for bone in armature.pose.bones])


def test_released_project_opens_with_its_settings(state):
    assert (state.model, state.end, state.height) == ("fast", pytest.approx(0.4), pytest.approx(1.75))
    assert state.target.name == "Hero"
    assert Path(bpy.path.abspath(state.footage[0].filepath)).is_file()
    assert state.footage[0].camera.type == "CAMERA"
    assert "Limbwise Capture" in state.target.animation_data.nla_tracks
    assert (bpy.context.scene.limbwise_review.first, bpy.context.scene.limbwise_review.last) == (3, 6)


def test_released_project_opens_with_its_keyframes(state):
    assert np.abs(get_joint_positions(state.target, 12) - get_joint_positions(state.target, 1)).max() > 0.01
    assert len(read_take(Path(bpy.path.abspath(state.take))).result.motions[0].hips) == 13


def test_released_project_solves_again_with_its_correction_and_edit_layer(addon, state):
    expected = get_joint_positions(state.target, 5)
    bpy.ops.limbwise.load_mapping(filepath=str(RELEASED / "mapping.json"))
    bpy.ops.limbwise.solve()
    take = read_take(Path(bpy.path.abspath(state.take)))
    (correction,) = take.corrections
    assert (correction.kind, correction.joint) == ("disable", "left_wrist")
    assert state.target.animation_data.action.name == "cam1 edits"
    # A newer lifter changes depths by decimeters. tests/storage checks the new solve against the ground truth.
    assert np.linalg.norm(get_joint_positions(state.target, 5) - expected, axis=1).mean() < 0.25
    bones = addon.state.mappings.get_bone_mapping(state, state.target)
    solved_positions = dict(zip(BONES, take.result.motions[0].posed()[1][4]))
    keyed_positions = dict(zip(state.target.pose.bones.keys(), get_joint_positions(state.target, 5)))
    for head, tail in (("LeftUpperArm", "LeftLowerArm"), ("RightUpperArm", "RightLowerArm"), ("Hips", "Neck")):
        solved = normalize_vectors(solved_positions[tail] - solved_positions[head])
        keyed = normalize_vectors(keyed_positions[bones[tail]] - keyed_positions[bones[head]])
        assert np.degrees(np.arcsin(keyed[2])) == pytest.approx(np.degrees(np.arcsin(solved[2])), abs=10)
