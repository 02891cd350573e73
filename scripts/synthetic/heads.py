"""Microsoft Rocketbox heads with ARKit's blendshapes, converted once from FBX to arrays."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mocap_core.numerics.arrays import Array, Image, Indices
from mocap_core.skeleton.face import BLENDSHAPES

# Never trained on: neither their geometry nor their textures.
HELD_OUT_HEADS = ("Female_Adult_05", "Female_Adult_12", "Male_Adult_06", "Male_Adult_12", "Sports_Female_02")
MATERIALS = ("body", "head", "opacity")  # the last has the hair and the eyelashes
_BUST_HEIGHT_M = 0.45  # below the eyes


@dataclass(frozen=True)
class Head:
    """A bust in meters, facing -Y with Z up. The origin is between the centers of the eyeballs."""

    vertices: Array  # (vertices, 3)
    shapes: Array  # (BLENDSHAPES, vertices, 3) displacements
    head_weights: Array  # (vertices,) skinning weight of the head; the remainder is the torso's
    eye_weights: Array  # (vertices, 2) skinning weights of the left and the right eyeball
    triangles: Indices  # (triangles, 3)
    uv: Array  # (triangles, 3, 2)
    materials: Indices  # (triangles,) indices into `MATERIALS`


def load_head(fbx_path: Path) -> Head:
    """Return the head of a `*_facial.fbx`, which is cached beside it."""
    if not (cache_path := fbx_path.with_suffix(".npz")).is_file():
        np.savez(cache_path, **vars(_import_head(fbx_path)))
    with np.load(cache_path) as arrays:
        return Head(**arrays)


def read_textures(glb_path: Path) -> list[Image]:
    """Return the RGBA color map of each of `MATERIALS`, top row first. A missing one is transparent."""
    data = glb_path.read_bytes()
    (header_size,) = struct.unpack_from("<I", data, 12)
    header = json.loads(data[20 : 20 + header_size])
    textures: list[Any] = [np.zeros((1, 1, 4), np.uint8) for _ in MATERIALS]
    for image in header["images"]:
        if (name := image["name"].removesuffix("_color")) in MATERIALS:
            view = header["bufferViews"][image["bufferView"]]
            encoded = np.frombuffer(data, np.uint8, view["byteLength"], 28 + header_size + view.get("byteOffset", 0))
            pixels: Any = cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)
            textures[MATERIALS.index(name)] = cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA)
    return textures


def _read_attribute(collection: Any, name: str, width: int, dtype: str = "f4") -> Any:
    values = np.empty(len(collection) * width, dtype)
    collection.foreach_get(name, values)
    return values.reshape(-1, width)


def _import_head(path: Path) -> Head:
    import bpy  # deferred: it is slow to load, and a cached head does not need it

    blender: Any = bpy
    blender.ops.wm.read_factory_settings(use_empty=True)
    blender.ops.import_scene.fbx(filepath=str(path), use_custom_props=False, use_image_search=False, use_anim=False)
    rig = next(item for item in blender.data.objects if item.type == "ARMATURE")
    owner = next(item for item in blender.data.objects if item.type == "MESH" and item.data.shape_keys)
    mesh = owner.data
    bones = {bone.name.rpartition(" ")[2]: bone for bone in rig.data.bones}
    origin = np.mean([rig.matrix_world @ bones[name].head_local for name in ("LEye", "REye")], axis=0)
    matrix = np.array(owner.matrix_world)
    keys = {key.name.lower().rpartition("_")[2]: key for key in mesh.shape_keys.key_blocks if key.name[:3] == "AK_"}
    blocks = [mesh.shape_keys.reference_key, *(keys[name.lower()] for name in BLENDSHAPES)]
    positions = np.array([_read_attribute(block.data, "co", 3) for block in blocks]) @ matrix[:3, :3].T
    vertices = positions[0] + matrix[:3, 3] - origin
    weights = np.zeros((len(vertices), len(owner.vertex_groups)), "f4")
    for vertex in mesh.vertices:
        for group in vertex.groups:
            weights[vertex.index, group.group] = group.weight
    group_names = [group.name for group in owner.vertex_groups]
    head_bones = [bone.name for bone in (bones["Head"], *bones["Head"].children_recursive)]
    triangles = _read_attribute(mesh.loop_triangles, "vertices", 3, "i4")
    uv = _read_attribute(mesh.uv_layers[0].data, "uv", 2)[_read_attribute(mesh.loop_triangles, "loops", 3, "i4")]
    suffixes = [material.name.rpartition("_")[2] for material in mesh.materials]
    slots = np.array([MATERIALS.index(suffix) if suffix in MATERIALS else -1 for suffix in suffixes])
    materials = slots[_read_attribute(mesh.loop_triangles, "material_index", 1, "i4")[:, 0]]
    is_kept = (vertices[triangles, 2].max(1) > -_BUST_HEIGHT_M) & (materials >= 0)
    used, triangles = np.unique(triangles[is_kept], return_inverse=True)
    return Head(
        vertices[used].astype("f4"),
        (positions[1:] - positions[0])[:, used].astype("f4"),
        weights[used] @ np.isin(group_names, head_bones),
        weights[used][:, [group_names.index(bones[name].name) for name in ("LEye", "REye")]],
        triangles.reshape(-1, 3),
        uv[is_kept],
        materials[is_kept],
    )
