"""The property groups of face mappings and hand poses."""

from typing import Any

from bpy.props import BoolProperty, CollectionProperty, EnumProperty, FloatProperty, IntProperty, StringProperty
from bpy.types import Context, PropertyGroup

from ...mocap_core.retarget.face_sources import MAX_GAIN, MAX_GAZE_SCALE, SOURCE_REGIONS
from ...mocap_core.settings import HAND_POSES
from ..blender.face_reader import find_shape_key_owners, get_shape_keys, list_face_properties


def _find_binding_armature(binding: Any) -> Any:
    mapping_path = binding.path_from_id().partition(".face.")[0]
    return binding.id_data.path_resolve(mapping_path).armature


def _list_shape_keys(binding: Any, _context: Context, _text: str) -> list[str]:
    armature = _find_binding_armature(binding)
    names = [key.name for mesh in find_shape_key_owners(armature) for key in get_shape_keys(mesh)]
    return list(dict.fromkeys([*names, *list_face_properties(armature)]))


def _list_meshes(binding: Any, _context: Context, _text: str) -> list[str]:
    return [mesh.name for mesh in find_shape_key_owners(_find_binding_armature(binding))]


class LimbwiseShapeBinding(PropertyGroup):
    """The fields of `ShapeBinding`."""

    shape_key: StringProperty(
        name="Shape Key",
        description="The shape key, or a custom property of the armature object",
        search=_list_shape_keys,
        options=set(),
    )
    source: StringProperty(
        name="Source",
        description="The captured expression that drives the shape key",
        search=lambda _self, _context, _text: list(SOURCE_REGIONS),
        search_options={"SORT"},
        options=set(),
    )
    gain: FloatProperty(
        name="Gain",
        description="The shape key's value at the full expression",
        default=1,
        min=-MAX_GAIN,
        max=MAX_GAIN,
        options=set(),
    )
    mesh: StringProperty(
        name="Only On",
        description="Leave empty to drive the shape key on every mesh that has it",
        search=_list_meshes,
        options=set(),
    )


class LimbwiseFaceMapping(PropertyGroup):
    """The fields of `FaceMapping`, with a bone name property for each of `FACE_BONE_ROLES`."""

    family: StringProperty(options={"HIDDEN"})
    bindings: CollectionProperty(type=LimbwiseShapeBinding)
    binding_index: IntProperty(name="Shape Key", options=set())
    Jaw: StringProperty(name="Jaw", description="Leave empty if shape keys open the jaw", options=set())
    LeftEye: StringProperty(name="L Eye", description="Leave empty if shape keys rotate the eye", options=set())
    RightEye: StringProperty(name="R Eye", description="Leave empty if shape keys rotate the eye", options=set())
    gaze_scale: FloatProperty(
        name="Eye Rotation",
        description="The eye bones' rotation as a fraction of the performer's",
        default=1,
        min=0,
        max=MAX_GAZE_SCALE,
        options=set(),
    )
    use_rigify_controls: BoolProperty(
        name="Rigify Face Controls",
        description="Key the lip, eyelid and brow controls, where no shape keys are mapped",
        options=set(),
    )


class LimbwiseHandPose(PropertyGroup):
    """The fields of `HandPoseRange`, and the performer that it applies to."""

    performer: IntProperty(name="Performer", default=1, min=1, options=set())
    hand: EnumProperty(
        name="Hand",
        description="The performer's hand, before Mirror",
        items=[("left", "Left", ""), ("right", "Right", ""), ("both", "Both", "")],
        default="both",
        options=set(),
    )
    pose: EnumProperty(
        name="Pose",
        items=[(name, name.capitalize(), description) for name, description in HAND_POSES.items()],
        options=set(),
    )
    start: FloatProperty(name="From (s)", description="Where in the footage the pose begins", min=0, options=set())
    end: FloatProperty(name="To (s)", description="Where in the footage the pose ends", min=0, options=set())


CLASSES = (LimbwiseShapeBinding, LimbwiseFaceMapping, LimbwiseHandPose)
