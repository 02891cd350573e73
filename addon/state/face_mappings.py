"""The scene's face mappings, which are stored with the bone mappings."""

import math
from collections import defaultdict
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from bpy.types import Object

from ...mocap_core.retarget.face_mapping import (
    FaceMapping,
    ShapeBinding,
    detect_shape_mapping,
    find_face_bones,
    has_rigify_face,
)
from ...mocap_core.retarget.face_sources import FACE_BONE_ROLES
from ..blender.face_reader import (
    find_character_meshes,
    get_shape_keys,
    iterate_vrm_binds,
    list_face_properties,
    measure_shape_rotation,
)
from ..blender.rig_reader import read_rig

if TYPE_CHECKING:
    from .face_properties import LimbwiseFaceMapping

# For each bone role, the sources whose shape keys may already do the bone's work.
_BONE_SOURCES = {
    "Jaw": ("jawOpen", "lipsOpen", "vowelA"),
    "LeftEye": ("eyeLookOutLeft", "eyesLookLeft"),
    "RightEye": ("eyeLookOutRight", "eyesLookLeft"),
}
_MIN_SHAPE_ROTATION_RAD = math.radians(3)  # a shape key that rotates less is a corrective for the bone's rotation


def detect_face_mapping(armature: Object, head_name: str) -> FaceMapping:
    """Return the face mapping of `armature`, whose head bone is `head_name`."""
    names = {mesh.name: [key.name for key in get_shape_keys(mesh)] for mesh in find_character_meshes(armature)}
    expressions = defaultdict(list)
    for expression, mesh_name, shape_key, weight in iterate_vrm_binds(armature):
        expressions[expression].append(ShapeBinding(shape_key, "", weight, mesh_name))
    properties = list_face_properties(armature)
    mapping = detect_shape_mapping({**names, armature.name: properties}, expressions)
    rig = read_rig(armature)
    is_rigify = has_rigify_face(rig)
    bones = {}
    for role, name in find_face_bones(rig, head_name).items():
        bindings = [binding for binding in mapping.bindings if binding.source in _BONE_SOURCES[role]]
        shape_names = {binding.shape_key for binding in bindings}
        deforming_name = f"MCH-{name}" if is_rigify and role != "Jaw" and f"MCH-{name}" in rig.bone_indices else name
        is_replaced = shape_names and (
            not shape_names.isdisjoint(properties)
            or any(binding.source == "vowelA" for binding in bindings)  # a complete pose of the mouth
            or measure_shape_rotation(armature, deforming_name, shape_names) > _MIN_SHAPE_ROTATION_RAD
        )
        if not is_replaced:
            bones[role] = name
    family = mapping.family or ("Rigify" if is_rigify else "Bones" if bones else "")
    return replace(mapping, family=family, bones=bones, use_rigify_controls=is_rigify)


def read_face_mapping(group: "LimbwiseFaceMapping") -> FaceMapping:
    """Return the mapping that `group` stores, without its incomplete bindings."""
    bindings = tuple(
        ShapeBinding(item.shape_key, item.source, item.gain, item.mesh)
        for item in group.bindings
        if item.shape_key and item.source
    )
    bones = {role: name for role in FACE_BONE_ROLES if (name := getattr(group, role))}
    return FaceMapping(group.family, bindings, bones, group.gaze_scale, group.use_rigify_controls)


def store_face_mapping(group: "LimbwiseFaceMapping", mapping: FaceMapping) -> None:
    """Overwrite `group` with `mapping`."""
    group.family = mapping.family
    group.gaze_scale = mapping.gaze_scale
    group.use_rigify_controls = mapping.use_rigify_controls
    for role in FACE_BONE_ROLES:
        setattr(group, role, mapping.bones.get(role, ""))
    group.binding_index = 0
    group.bindings.clear()
    for binding in mapping.bindings:
        item = group.bindings.add()
        for name, value in asdict(binding).items():
            setattr(item, name, value)
