"""Every setting, declared once. The panel, the command line and the Python API are all built from this."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from .errors import SettingsError


@dataclass(frozen=True)
class SettingSpec:
    """The user interface of a setting: an enumeration of `choices`, a number within `limits`, a `path`, or a boolean.

    A number whose default is None is optional.
    """

    label: str
    help: str
    # Changing a "solve" setting requires no new detection, and changing one of a later stage requires no new solve.
    stage: Literal["detect", "solve", "character", "editing", "parts", "face"]
    unit: str = ""
    limits: tuple[float, float] | None = None
    choices: Mapping[str, str] | None = None  # each value's description
    path: bool = False  # the value is a file path, or empty
    # For a "detect" boolean: a solve may change it too, to ignore or use the detections that the take stores.
    is_solve_toggle: bool = False

    def applies_to(self, stages: Collection[str]) -> bool:
        """Return whether a command that runs `stages` accepts the setting."""
        return self.stage in stages or (self.is_solve_toggle and "solve" in stages)


def declare_setting(default: Any, *arguments: Any, **keywords: Any) -> Any:
    """Return a dataclass field with `default`, and with `SettingSpec(*arguments, **keywords)` as metadata."""
    return field(default=default, metadata={"option": SettingSpec(*arguments, **keywords)})


def get_setting_specs(settings: Any) -> dict[str, SettingSpec]:
    """Return the spec of each field, by name, for a dataclass or an instance whose fields use `declare_setting`."""
    return {entry.name: entry.metadata["option"] for entry in fields(settings)}


def validate_settings(settings: Any) -> None:
    """Raise `SettingsError` for the first field of `settings` that is outside the `choices` or `limits` of its spec."""
    for name, spec in get_setting_specs(settings).items():
        value = getattr(settings, name)
        if spec.choices and value not in spec.choices:
            raise SettingsError(f"{spec.label} must be one of {', '.join(spec.choices)}, not {value!r}.")
        if spec.limits and value is not None and not spec.limits[0] <= value <= spec.limits[1]:
            valid_range = f"{spec.limits[0]:g} to {spec.limits[1]:g} {spec.unit}".strip()
            raise SettingsError(f"{spec.label} must be from {valid_range}, not {value:g}.")


HAND_POSES = {
    "relaxed": "Slightly curled",
    "fist": "Closed, with the thumb across the fingers",
    "grip": "Curled around a handle",
    "flat": "Straight",
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of detection and of the solve. A take stores them."""

    height: float | None = declare_setting(
        None, "Height", "The performer's height, which sets the scale", "solve", "metres", (0.5, 2.6)
    )
    detector: str = declare_setting(
        "blazepose",
        "Detector",
        "The method that finds the body in each frame",
        "detect",
        choices={
            "blazepose": "Google's BlazePose networks",
            "parts": "A flexible mixture of parts, which you can train",
            "boosted": "Boosted pictorial structures, which you can train",
        },
    )
    detector_model: str = declare_setting(
        "", "Trained Detector", "A detector that you trained, in place of the one that is shipped", "detect", path=True
    )
    people: int = declare_setting(1, "People", "How many performers to capture", "detect", "", (1, 8))
    hands: bool = declare_setting(
        True, "Hands", "Capture the fingers where the hands are large enough to read", "detect"
    )
    left_hand: str = declare_setting(
        "relaxed", "Left Hand", "The left hand's pose where it is too small or occluded", "solve", choices=HAND_POSES
    )
    right_hand: str = declare_setting(
        "relaxed", "Right Hand", "The right hand's pose where it is too small or occluded", "solve", choices=HAND_POSES
    )
    face: bool = declare_setting(
        True,
        "Face",
        "Capture expressions, gaze and head rotation where the face is large enough",
        "detect",
        is_solve_toggle=True,
    )
    model: str = declare_setting(
        "accurate",
        "Quality",
        "Which pose network to run",
        "detect",
        choices={"accurate": "BlazePose heavy", "fast": "BlazePose full: quicker and less exact"},
    )
    start: float = declare_setting(0.0, "Start", "Where in the footage to begin", "detect", "seconds", (0, 86400))
    end: float | None = declare_setting(None, "End", "Where in the footage to stop", "detect", "seconds", (0, 86400))
    footage_fps: float | None = declare_setting(
        None,
        "Footage Rate",
        "The rate at which the footage was shot, in place of the file's own. Numbered frames default to 30",
        "detect",
        "fps",
        (1, 1000),
    )
    focal_length: float | None = declare_setting(
        None, "Focal Length", "The lens of a single camera, as a 35 mm equivalent", "solve", "mm", (10, 600)
    )
    up_edge: str = declare_setting(
        "auto",
        "Up Direction",
        "Which edge of a single camera's image is up",
        "solve",
        choices={
            "auto": "Estimated from how the performer stands",
            "top": "An upright camera",
            "left": "A camera on its side",
            "right": "A camera on its other side",
            "bottom": "A camera that is upside down",
        },
    )
    smoothness: float = declare_setting(
        1.0, "Smoothness", "Higher removes more jitter; lower keeps more of the fast movements", "solve", "", (0.1, 10)
    )
    foot_locking: float = declare_setting(
        1.0, "Foot Locking", "How firmly planted feet and hands are held; 0 lets them slide", "solve", "", (0, 4)
    )
    neutral_face: float | None = declare_setting(
        None,
        "Neutral Face",
        "A time in the footage at which the face is at rest, in place of the automatic choice",
        "solve",
        "seconds",
        (0, 86400),
    )
    lifter: str = declare_setting(
        "",
        "Motion Style",
        "A model that you trained on one style of motion, which refines the depth from one camera",
        "solve",
        path=True,
    )
    in_place: bool = declare_setting(False, "In Place", "Remove the root motion across the floor", "solve")
    fps: float | None = declare_setting(
        None, "Frame Rate", "The result's frame rate, in place of the footage's", "solve", "fps", (1, 1000)
    )

    def __post_init__(self) -> None:
        validate_settings(self)
        if self.end is not None and self.end <= self.start:
            raise SettingsError(f"End ({self.end:g} s) must come after Start ({self.start:g} s).")


SETTING_SPECS: dict[str, SettingSpec] = get_setting_specs(Settings)
