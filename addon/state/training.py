"""The settings of the Training panel, stored as `scene.limbwise_training`."""

from typing import Any

from bpy.props import CollectionProperty, EnumProperty, IntProperty, PointerProperty, StringProperty
from bpy.types import Action, Object, PropertyGroup

from ...mocap_core.settings import get_setting_specs
from ...mocap_core.training.settings import CharacterRenderSettings, DetectorTrainingSettings, LifterTrainingSettings
from ..blender.compat import PATH_OPTIONS
from .properties import add_properties, read_setting_values


class LimbwiseMotionFile(PropertyGroup):
    """One entry of the list of training files."""

    filepath: StringProperty(
        name="File",
        description="A BVH file, a directory of BVH files, or a multi-camera take",
        subtype="FILE_PATH",
        options=PATH_OPTIONS,
    )


class LimbwiseListedAction(PropertyGroup):
    """One entry of the list of training actions."""

    action: PointerProperty(name="Action", type=Action)


class LimbwiseTraining(PropertyGroup):
    """The training inputs. A property is generated for each field of the three training settings classes."""

    detector_source: EnumProperty(
        name="From",
        description="What the detector learns from",
        items=[
            ("CHARACTER", "Character", "A rigged character in this file, which Blender renders and labels"),
            ("LABELS", "Labelled Images", "Your own images, with keypoint annotations"),
        ],
        options=set(),
    )
    lifter_source: EnumProperty(
        name="From",
        description="What the motion style is learned from",
        items=[
            ("FILES", "Files", "BVH files, and takes that were shot with several cameras"),
            ("ACTIONS", "Actions", "Actions in this file, as the character plays them"),
            ("TAKE", "This Take", "The last capture, if it was shot with several cameras"),
        ],
        options=set(),
    )
    labels: StringProperty(
        name="Labels",
        description="COCO keypoints JSON or LSP's joints.mat, with the images beside it or in a directory named images",
        subtype="FILE_PATH",
        options=PATH_OPTIONS,
    )
    character: PointerProperty(
        name="Character",
        description="The humanoid armature to learn from. Leave empty for the Target",
        type=Object,
        poll=lambda _, candidate: candidate.type == "ARMATURE",
    )
    keep_pictures: StringProperty(
        name="Keep Images",
        description="An optional new or empty directory in which to keep the labeled images, to inspect or reuse",
        subtype="DIR_PATH",
        options=PATH_OPTIONS,
    )
    files: CollectionProperty(type=LimbwiseMotionFile)
    files_index: IntProperty(name="File")
    actions: CollectionProperty(type=LimbwiseListedAction)
    actions_index: IntProperty(name="Action")


def get_training_state(scene: Any) -> Any:
    """Return `scene.limbwise_training`. It is typed as Any because some of its properties are generated."""
    return scene.limbwise_training


def read_training_settings(scene: Any, settings_class: type) -> dict[str, Any]:
    """Return the scene's training settings as keywords for `settings_class`."""
    return read_setting_values(get_training_state(scene), settings_class, get_setting_specs(settings_class))


for _settings_class in (DetectorTrainingSettings, CharacterRenderSettings, LifterTrainingSettings):
    add_properties(LimbwiseTraining, _settings_class, get_setting_specs(_settings_class))

CLASSES = (LimbwiseMotionFile, LimbwiseListedAction, LimbwiseTraining)
