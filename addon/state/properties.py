"""The property groups of `scene.limbwise`. Setting properties are generated from the core's declarations."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args, get_type_hints

import bpy
from bpy.props import (
    BoolProperty,
    CollectionProperty,
    EnumProperty,
    FloatProperty,
    IntProperty,
    PointerProperty,
    StringProperty,
)
from bpy.types import Action, Context, MovieClip, Object, PropertyGroup

from ...mocap_core.calibration.board.settings import BOARD_OPTIONS, Board
from ...mocap_core.formats.export_presets import PRESETS
from ...mocap_core.retarget.rig import ROLES
from ...mocap_core.retarget.settings import RETARGETING_OPTIONS, RetargetingSettings
from ...mocap_core.settings import SETTING_SPECS, Settings, SettingSpec
from ..blender.compat import PATH_OPTIONS
from . import face_properties
from .mappings import update_mappings

# Keyframes are written at the scene's frame rate, so the panel has no `fps` setting.
PANEL_SETTING_SPECS = {name: spec for name, spec in SETTING_SPECS.items() if name != "fps"}
_UNIT_SYMBOLS = {"metres": "m", "seconds": "s", "degrees": "°"}
_CHOICE_LABELS = {name.lower(): name for name in ("FK", "IK", "BlazePose", "ChArUco")}


def _create_property(spec: SettingSpec, default: Any, is_integer: bool) -> Any:
    unit = f" ({_UNIT_SYMBOLS.get(spec.unit, spec.unit)})" if spec.unit else ""
    description = spec.help + (". Leave at 0 for automatic" if default is None else "")
    keywords: dict[str, Any] = {"name": spec.label + unit, "description": description, "options": set()}
    if spec.choices:
        items = [
            (value, _CHOICE_LABELS.get(value, value.capitalize()), choice_description)
            for value, choice_description in spec.choices.items()
        ]
        return EnumProperty(items=items, default=default, **keywords)
    if spec.path:
        keywords["options"] = PATH_OPTIONS
        return StringProperty(subtype="FILE_PATH", **keywords)
    if spec.limits is None:
        return BoolProperty(default=default, **keywords)
    number_type = int if is_integer else float
    low, high = (number_type(limit) for limit in spec.limits)
    property_type: Any = IntProperty if is_integer else FloatProperty
    return property_type(default=default or 0, min=0 if default is None else low, max=high, **keywords)


def add_properties(group: type, settings_class: type, specs: Mapping[str, SettingSpec]) -> None:
    """Add a Blender property to `group` for each field of the dataclass `settings_class` that is in `specs`."""
    field_types = get_type_hints(settings_class)
    for field in fields(settings_class):
        if field.name in specs:
            is_integer = int in (field_types[field.name], *get_args(field_types[field.name]))
            group.__annotations__[field.name] = _create_property(specs[field.name], field.default, is_integer)


def read_setting_values(group: PropertyGroup, settings_class: type, specs: Mapping[str, SettingSpec]) -> dict[str, Any]:
    """Return the values of `group` as keywords for `settings_class`. An optional value that is 0 or "" becomes None."""
    values = {}
    for field in fields(settings_class):
        if field.name in specs:
            value = getattr(group, field.name)
            if isinstance(value, float):
                value = float(f"{value:.7g}")  # float32 rounding could put a value at its limit out of range
            if specs[field.name].path and value:
                value = str(resolve_path(value))
            values[field.name] = (value or None) if field.default is None else value
    return values


def resolve_path(path: str) -> Path:
    """Return the absolute form of a Blender path, in which a leading `//` is the blend file's directory."""
    return Path(bpy.path.abspath(path)).expanduser().resolve()


class LimbwiseFootage(PropertyGroup):
    """One entry of the footage list."""

    filepath: StringProperty(
        name="File",
        description="A video, an image of a sequence, a directory of images, or 2D keypoints",
        subtype="FILE_PATH",
        options=PATH_OPTIONS,
    )
    camera: PointerProperty(
        name="Camera",
        description="The scene camera that has the intrinsics and extrinsics of this footage",
        type=Object,
        poll=lambda _, candidate: candidate.type == "CAMERA",
    )
    use_offset: BoolProperty(
        name="Manual Offset", description="Specify when this footage starts instead of estimating it", options=set()
    )
    offset: FloatProperty(
        name="Offset (s)",
        description="Seconds by which this footage starts after the first. Negative if it starts before",
        precision=3,
        options=set(),
    )


class LimbwiseSource(PropertyGroup):
    """The current footage path of one view of a take, and the movie clip that holds its markers."""

    filepath: StringProperty(subtype="FILE_PATH", options=PATH_OPTIONS)
    clip: PointerProperty(type=MovieClip)
    fingerprint: StringProperty()  # of the captured footage; empty for take formats 1 and 2


class LimbwiseActionAssignment(PropertyGroup):
    """The armature and action to which one performer of a take was last applied."""

    armature: PointerProperty(type=Object)
    action: PointerProperty(type=Action)
    edits: PointerProperty(type=Action)  # the action of the user's edit layer


class LimbwiseTake(PropertyGroup):
    """One entry of the list of takes."""

    filepath: StringProperty(subtype="FILE_PATH", options=PATH_OPTIONS)
    sources: CollectionProperty(type=LimbwiseSource)
    keyed: CollectionProperty(type=LimbwiseActionAssignment)
    zero_frame: IntProperty()  # the scene frame at time 0 of the first view
    # The inputs of the last solve: two file paths, and a digest of those files and all settings.
    calibration: StringProperty(subtype="FILE_PATH", options=PATH_OPTIONS)
    performer: StringProperty(subtype="FILE_PATH", options=PATH_OPTIONS)
    solved_with: StringProperty()
    hand_poses: CollectionProperty(type=face_properties.LimbwiseHandPose)


class LimbwiseBoard(PropertyGroup):
    """The fields of `Board`."""


class LimbwiseRetargeting(PropertyGroup):
    """The fields of `RetargetingSettings`."""


class LimbwiseMapping(PropertyGroup):
    """The bone mapping of `armature`. A bone name property is generated for each of `ROLES`."""

    armature: PointerProperty(type=Object)
    family: StringProperty(options={"HIDDEN"})
    face: PointerProperty(type=face_properties.LimbwiseFaceMapping)


def _handle_target_update(slot: Any, _: Context) -> None:
    slot.target_is_automatic = False
    if slot.target and slot.target.type == "ARMATURE":
        update_mappings(get_scene_state(slot.id_data), slot.target)


def _create_target_property(motion_description: str) -> Any:
    def is_armature(_: Any, candidate: Any) -> bool:
        return candidate.type == "ARMATURE"

    return PointerProperty(
        name="Target",
        description=f"The humanoid armature that gets {motion_description}, as a new action. Leave empty to make one",
        type=Object,
        poll=is_armature,
        update=_handle_target_update,
    )


class LimbwisePerformer(PropertyGroup):
    """The target of an additional performer, in `scene.limbwise_performers`."""

    target: _create_target_property("this performer's motion")
    target_is_automatic: BoolProperty(options={"HIDDEN"})


class LimbwiseScene(PropertyGroup):
    """`scene.limbwise`. A property is generated for each of `PANEL_SETTING_SPECS`."""

    footage: CollectionProperty(type=LimbwiseFootage)
    footage_index: IntProperty(name="Footage", description="One entry for each camera that filmed the performance")
    target: _create_target_property("the motion")
    target_is_automatic: BoolProperty(options={"HIDDEN"})
    calibration: StringProperty(
        name="Calibration",
        description="A camera calibration file: Anipose, FreeMoCap, Pose2Sim, Caliscope, EasyMocap or Qualisys. "
        "Without one, the cameras are calibrated from the performer",
        subtype="FILE_PATH",
        options=PATH_OPTIONS,
    )
    use_scene_cameras: BoolProperty(
        name="Use Scene Cameras",
        description="Take the calibration from the camera chosen for each footage entry, in place of a file",
        options=set(),
    )
    use_camera_track: BoolProperty(
        name="Use Camera Track",
        description="Take the camera's movement and lens from the movie clip of this footage that you solved in "
        "Blender's tracker",
        default=True,
        options=set(),
    )
    take: StringProperty(
        name="Take",
        description="The file that stores the detections of the last capture, which Re-solve reuses",
        subtype="FILE_PATH",
        options=PATH_OPTIONS,
    )
    takes: CollectionProperty(type=LimbwiseTake)
    saved_in: StringProperty(options={"HIDDEN"})  # the blend file's directory at the last save
    performer: StringProperty(
        name="Bone Lengths",
        description="An earlier take of the same person. Its bone lengths are kept, so that both fit one armature",
        subtype="FILE_PATH",
        options=PATH_OPTIONS,
    )
    board: PointerProperty(type=LimbwiseBoard)
    retargeting: PointerProperty(type=LimbwiseRetargeting)
    mappings: CollectionProperty(type=LimbwiseMapping)
    face_performer: IntProperty(
        name="Performer",
        description="The performer whose face mapping is shown",
        default=1,
        min=1,
        max=8,
        options=set(),
    )
    export_preset: EnumProperty(
        name="Preset",
        description="The units, axes and root bone that an engine expects",
        items=[(name, name.capitalize(), preset.description) for name, preset in PRESETS.items()],
        options=set(),
    )
    export_animation_only: BoolProperty(
        name="Animation Only",
        description="Export the skeleton and its animation, without meshes or attached objects",
        options=set(),
    )


def get_scene_state(scene: Any) -> LimbwiseScene:
    """Return `scene.limbwise`, which Blender's type stubs do not declare."""
    return scene.limbwise


def get_performer_slot(scene: Any, performer: int) -> Any:
    """Return the group that has the `target` of `performer`, an index into `Result.motions`. Creates it if needed."""
    if performer == 0:
        return scene.limbwise
    while len(scene.limbwise_performers) < performer:
        scene.limbwise_performers.add()
    return scene.limbwise_performers[performer - 1]


def get_retargeting_settings(scene: Any) -> RetargetingSettings:
    """Return the scene's retargeting settings."""
    return RetargetingSettings(
        **read_setting_values(get_scene_state(scene).retargeting, RetargetingSettings, RETARGETING_OPTIONS)
    )


add_properties(LimbwiseScene, Settings, PANEL_SETTING_SPECS)
add_properties(LimbwiseBoard, Board, BOARD_OPTIONS)
add_properties(LimbwiseRetargeting, RetargetingSettings, RETARGETING_OPTIONS)
LimbwiseMapping.__annotations__.update({role: StringProperty(name=role, options=set()) for role in ROLES})

CLASSES = (
    *face_properties.CLASSES,
    LimbwiseFootage,
    LimbwiseSource,
    LimbwiseActionAssignment,
    LimbwiseTake,
    LimbwiseBoard,
    LimbwiseRetargeting,
    LimbwiseMapping,
    LimbwisePerformer,
    LimbwiseScene,
)
