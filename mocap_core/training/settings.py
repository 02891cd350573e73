"""The settings of training, declared once for the panel, the command line and the Python API."""

from dataclasses import dataclass

from ..settings import declare_setting, validate_settings

TRAINABLE_DETECTORS = {
    "parts": "Flexible mixture of parts, which goes by outlines",
    "boosted": "Boosted pictorial structures, which go by shape and colour",
}


@dataclass(frozen=True, kw_only=True)
class DetectorTrainingSettings:
    """Options for training a detector."""

    detector: str = declare_setting(
        "parts", "Detector", "Which kind of detector to train", "detect", choices=TRAINABLE_DETECTORS
    )
    variant: str = declare_setting(
        "body26",
        "Parts",
        "Which body the parts detector has",
        "detect",
        choices={
            "body26": "The whole body, in 26 parts",
            "body14": "The whole body, with a part on each joint alone",
            "upper18": "Down to the hips, in 18 parts",
            "upper14": "Down to the hips, in 14 parts",
        },
    )
    draft: bool = declare_setting(
        False, "Draft", "Train a rough detector quickly, to check that the pictures work", "detect"
    )
    negatives: str = declare_setting(
        "", "Clean Plates", "A directory of images of the set with nobody in it. Optional", "detect", path=True
    )

    def __post_init__(self) -> None:
        validate_settings(self)


@dataclass(frozen=True, kw_only=True)
class CharacterRenderSettings:
    """Options for rendering training images of a character."""

    poses: str = declare_setting(
        "varied",
        "Poses",
        "What the character does in the pictures",
        "detect",
        choices={
            "varied": "Everyday poses of all kinds, which come with Limbwise",
            "actions": "The poses of the character's own actions",
            "both": "Half of each",
        },
    )
    renders: int = declare_setting(400, "Renders", "How many pictures Blender renders", "detect", "", (20, 5000))

    def __post_init__(self) -> None:
        validate_settings(self)


@dataclass(frozen=True, kw_only=True)
class LifterTrainingSettings:
    """Options for training a lifter."""

    method: str = declare_setting(
        "style",
        "Method",
        "How the motion style is learned",
        "detect",
        choices={
            "style": "Corrects the general depth estimate, from any side",
            "thesis": "Barbulescu's exact Gaussian process alone, for comparison",
        },
    )

    def __post_init__(self) -> None:
        validate_settings(self)
