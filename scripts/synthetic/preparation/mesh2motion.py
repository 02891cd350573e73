"""Reading Mesh2Motion's glTF animations."""

import re
from functools import cache
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from mocap_core.formats.bvh import Y_UP_FROM_Z_UP
from mocap_core.geometry.rotations import build_rigid_transforms
from mocap_core.numerics.arrays import Array
from mocap_core.numerics.time_series import interpolate_linearly

from ..corpus import RATE_HZ
from ..gltf_reader import GltfFile
from .sources import SourceClip

# The node of each of `SOURCE_JOINTS`.
_LIMB_NODES = ("clavicle", "upperarm", "lowerarm", "hand", "thigh", "calf", "foot", "ball")
_NODES = ["pelvis", "spine_03", "head", *(f"{node}_{side}" for side in "lr" for node in _LIMB_NODES)]
# Locomotion without root motion, whose feet slide, and motion without support.
_EXCLUDED_NAMES = re.compile(
    r"walk|run|jog|sprint|strafe|swim|fly|glide|freefall|tumbling|levitate|slide"
    r"|^climb-|ninjajump|jump-(air|land|start)"
    r"|^(crawl|roll|push|jump-2|hit-knockback|dodge-[a-z]+|turn-.*|rope-swing|rest-pose)$"
)
_MIN_LOOP_FRAME_COUNT = 3 * RATE_HZ


def read_mesh2motion_clips(directory: Path) -> list[SourceClip]:
    """Read the usable .glb files in `directory`."""
    return [_read_clip(path) for path in sorted(directory.glob("*.glb")) if not _EXCLUDED_NAMES.search(path.stem)]


def _read_clip(path: Path) -> SourceClip:
    file = GltfFile(path)
    nodes, parents = file.document["nodes"], file.find_node_parents()
    (animation,) = file.document["animations"]
    curves = {}
    for channel in animation["channels"]:
        sampler = animation["samplers"][channel["sampler"]]
        key = channel["target"]["node"], channel["target"]["path"]
        curves[key] = file.read_accessor(sampler["input"])[:, 0], file.read_accessor(sampler["output"])
    duration_s = max(float(key_times[-1]) for key_times, _ in curves.values())
    time = np.linspace(0, duration_s, round(duration_s * RATE_HZ) + 1)

    @cache
    def compute_matrices(index: int) -> Array:
        rotation = Rotation.from_quat(nodes[index].get("rotation", (0, 0, 0, 1)))
        translation = np.tile(nodes[index].get("translation", (0.0, 0, 0)), (len(time), 1))
        if (curve := curves.get((index, "rotation"))) and len(curve[0]) > 1:
            rotation = Slerp(curve[0], Rotation.from_quat(curve[1]))(time.clip(curve[0][0], curve[0][-1]))
        if curve := curves.get((index, "translation")):
            translation = interpolate_linearly(time, *curve)
        local = build_rigid_transforms(rotation.as_matrix(), translation)
        return compute_matrices(parents[index]) @ local if index in parents else local

    names = [node["name"] for node in nodes]
    matrices = np.stack([compute_matrices(names.index(name)) for name in _NODES], 1)
    matrices[:, 1, :, 3] = compute_matrices(names.index("neck_01"))[..., 3]
    matrices = Y_UP_FROM_Z_UP.T @ matrices[..., :3, :]
    if len(matrices) > 1 and abs(matrices[0] - matrices[-1]).max() < 0.02:  # a short loop repeats
        matrices = matrices[np.arange(max(len(matrices), _MIN_LOOP_FRAME_COUNT)) % (len(matrices) - 1)]
    return SourceClip(path.stem, matrices[..., 3], matrices[..., :3])
