"""The scene's bone and face mappings, one for each armature that has been a target."""

from contextlib import suppress
from typing import TYPE_CHECKING

from bpy.types import Object

from ...mocap_core.retarget.rig import ROLES, BoneMap
from ...mocap_core.skeleton.fingers import FINGER_BONES
from ..blender.errors import SceneError
from ..blender.rig_reader import add_skin, read_rig

if TYPE_CHECKING:
    from ...mocap_core.retarget.face_mapping import FaceMapping
    from .face_properties import LimbwiseFaceMapping
    from .properties import LimbwiseMapping, LimbwiseScene


def find_stored_mapping(state: "LimbwiseScene", armature: Object) -> "LimbwiseMapping | None":
    """Return the scene's mapping entry for `armature`, or None."""
    return next((entry for entry in state.mappings if entry.armature == armature), None)


def detect_mapping(armature: Object) -> tuple[str, dict[str, str]]:
    """Return the rig family and the bone name of each role, detected from names or else from the hierarchy."""
    from ...mocap_core.retarget import mapping  # deferred to keep start-up fast

    rig = read_rig(armature)
    family, bones = mapping.detect_mapping(rig)
    if family == mapping.SHAPE_FAMILY and (rig := add_skin(armature, rig, bones)).skin_vertices.size:
        return mapping.detect_mapping(rig)  # without toe bones, the foot vertices determine the forward direction
    return family, bones


def get_bone_mapping(state: "LimbwiseScene", armature: Object) -> dict[str, str]:
    """Return the bone name of each role, from the stored mapping or else by detection."""
    entry = find_stored_mapping(state, armature)
    if entry is None:
        return detect_mapping(armature)[1]
    bones = {role: name for role in ROLES if (name := getattr(entry, role))}
    if not any(map(entry.is_property_set, FINGER_BONES)):  # stored by a release without fingers
        bones = add_detected_fingers(armature, bones)
        store_mapping(state, armature, entry.family, bones)
    return bones


def add_detected_fingers(armature: Object, bones: BoneMap) -> dict[str, str]:
    """Return a copy of `bones`, extended with the detected finger bones unless it already maps a finger."""
    from ...mocap_core.retarget.fingers import find_fingers  # deferred to keep start-up fast

    return {**bones, **({} if bones.keys() & FINGER_BONES else find_fingers(read_rig(armature), bones))}


def store_mapping(state: "LimbwiseScene", armature: Object, family: str, bones: BoneMap) -> None:
    """Create or overwrite the mapping entry of `armature`. Roles that `bones` lacks are cleared."""
    entry = find_stored_mapping(state, armature) or state.mappings.add()
    entry.armature = armature
    entry.family = family
    for role in ROLES:
        setattr(entry, role, bones.get(role, ""))


def update_mappings(state: "LimbwiseScene", armature: Object) -> None:
    """Remove the entries of deleted armatures, and detect a mapping for `armature` if it has none."""
    for index, entry in reversed(list(enumerate(state.mappings))):
        if entry.armature is None or not entry.armature.users_scene:
            state.mappings.remove(index)
    if find_stored_mapping(state, armature) is None:
        with suppress(SceneError):  # an update callback cannot report errors; Capture raises it again
            store_mapping(state, armature, *detect_mapping(armature))
            detect_face(state, armature)


def ensure_face_group(state: "LimbwiseScene", armature: Object) -> "LimbwiseFaceMapping":
    """Return the property group of the face mapping of `armature`, after detecting its bone mapping if it has none."""
    if (entry := find_stored_mapping(state, armature)) is None:
        store_mapping(state, armature, *detect_mapping(armature))
        entry = state.mappings[-1]
    return entry.face


def get_face_mapping(state: "LimbwiseScene", armature: Object) -> "FaceMapping":
    """Return the stored face mapping of `armature`. It is detected and stored first if none has been found before."""
    from .face_mappings import read_face_mapping  # deferred to keep start-up fast

    group = ensure_face_group(state, armature)
    if not (group.family or group.bindings) and read_face_mapping(group).is_empty:
        detect_face(state, armature)
    return read_face_mapping(group)


def detect_face(state: "LimbwiseScene", armature: Object) -> None:
    """Replace the stored face mapping of `armature` with a detected one."""
    from .face_mappings import detect_face_mapping  # deferred to keep start-up fast

    set_face_mapping(state, armature, detect_face_mapping(armature, get_bone_mapping(state, armature).get("Head", "")))


def set_face_mapping(state: "LimbwiseScene", armature: Object, mapping: "FaceMapping") -> None:
    """Replace the stored face mapping of `armature`."""
    from .face_mappings import store_face_mapping  # deferred to keep start-up fast

    store_face_mapping(ensure_face_group(state, armature), mapping)
