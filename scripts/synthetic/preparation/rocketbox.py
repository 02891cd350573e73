"""Reading Rocketbox's FBX animations through Blender."""

import re
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from mocap_core.numerics.arrays import compute_norms

from ..corpus import RATE_HZ
from .sources import SourceClip

_bpy: Any = bpy  # the type stubs do not cover imported data
# The bone of each of `SOURCE_JOINTS`, and then the neck.
_LIMB_BONES = ("Clavicle", "UpperArm", "Forearm", "Hand", "Thigh", "Calf", "Foot", "Toe0")
_BONES = ["Pelvis", "Spine2", "Head", *(f"{side} {bone}" for side in "LR" for bone in _LIMB_BONES), "Neck"]
# Many files are near duplicates, and the walks have no root motion.
_SELECTED_NAMES = re.compile(
    r"dancing|cheer_0[135]|crouch_(in|gestic)|wave_01|claphands_01|stretch|scratch_head_01|idle_neutral_0[13]"
    r"|talk_(angry|excited|relaxed)_01|shrug_01|presentation_left_01|thoughtful_01|take_picture|shake_(arms|leg)"
    r"|(down|up)_chair_01|sit_chair_.*(look_around|yawn|touch_hair|thoughtful|dust)|sit_table_idle_touch_face"
)


def read_rocketbox_clips(directory: Path, prefix: str) -> list[SourceClip]:
    """Read the selected files under `directory` of the skeleton `prefix`, which is "f" or "m"."""
    return [
        _read_clip(path) for path in sorted(directory.rglob(f"{prefix}_*.fbx")) if _SELECTED_NAMES.search(path.name)
    ]


def _read_clip(path: Path) -> SourceClip:
    _bpy.ops.wm.read_factory_settings(use_empty=True)
    _bpy.ops.import_scene.fbx(filepath=str(path))
    scene, rig = _bpy.context.scene, _bpy.data.objects["Bip01"]
    if scene.render.fps != RATE_HZ:
        raise ValueError(f"{path} has {scene.render.fps} fps, expected {RATE_HZ}")
    first, last = map(int, rig.animation_data.action.frame_range)
    poses = []
    for frame in range(first, last + 1):
        scene.frame_set(frame)
        poses.append([rig.matrix_world @ rig.pose.bones[f"Bip01 {bone}"].matrix for bone in _BONES])
    matrices = np.array(poses)[:, :, :3]
    matrices[:, 1, :, 3] = matrices[:, -1, :, 3]
    rotations = matrices[:, :-1, :, :3]
    name = path.name.partition(".")[0].replace(" ", "_")
    return SourceClip(name, matrices[:, :-1, :, 3], rotations / compute_norms(rotations)[..., None])
