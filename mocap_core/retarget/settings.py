"""Settings for retargeting a take to a rig."""

from dataclasses import dataclass
from typing import Any

from ..errors import SettingsError
from ..settings import SettingSpec, declare_setting, get_setting_specs, validate_settings
from ..skeleton.fingers import FINGER_BONES


def _declare_body_part(label: str) -> Any:
    return declare_setting(True, label, "Key this part of the body", "parts")


def _declare_strength(label: str, region: str) -> Any:
    return declare_setting(
        1.0, label, f"Scale the motion of {region}. 0 writes no keyframes for them", "face", "", (0, 3)
    )


@dataclass(frozen=True, kw_only=True)
class RetargetingSettings:
    """The retargeting options, declared once for the panel and for scripts."""

    placement: str = declare_setting(
        "auto",
        "Placement",
        "Where the take begins",
        "character",
        choices={
            "auto": "As filmed for a Limbwise armature, and where the rig stands for any other",
            "origin": "At the world's origin, facing -Y",
            "cursor": "At the 3D cursor, facing its -Y",
            "rig": "Where the rig stands in its rest pose, facing the same way",
            "filmed": "Where it was filmed",
        },
    )
    root_motion: str = declare_setting(
        "hips",
        "Root Motion",
        "What carries the movement across the floor",
        "character",
        choices={"hips": "The hips", "root": "The root bone", "object": "The object", "none": "Animate in place"},
    )
    limbs: str = declare_setting(
        "mixed",
        "Rigify Limbs",
        "Which controls are switched on. Both sets are keyed",
        "character",
        choices={"fk": "FK arms and legs", "mixed": "FK arms and IK legs", "ik": "IK arms and legs"},
    )
    plant_feet: bool = declare_setting(
        True, "Adapt to Leg Length", "Bend the character's legs so that its planted feet do not slide", "character"
    )
    hand_contacts: bool = declare_setting(
        True, "Hand Contacts", "Hold planted hands, and keep hands together that touch", "character"
    )
    skin_collisions: bool = declare_setting(
        True, "Skin Collisions", "Keep the character's mesh above the floor, and its limbs out of its body", "character"
    )
    arm_spacing: float = declare_setting(
        0.0, "Arm Spacing", "Lift hanging arms away from a bulky body", "character", "degrees", (-20, 45)
    )

    start_frame: int | None = declare_setting(
        None, "Start Frame", "The frame of the first key, in place of the scene's start", "editing", "", (1, 1_000_000)
    )
    start: float = declare_setting(0.0, "From", "Where in the footage the keys begin", "editing", "seconds", (0, 86400))
    end: float | None = declare_setting(
        None, "To", "Where in the footage the keys end", "editing", "seconds", (0, 86400)
    )
    mirror: bool = declare_setting(False, "Mirror", "Exchange left and right", "editing")
    loop: bool = declare_setting(
        False, "Loop", "Make the range a cycle that repeats along a straight line. It must be a whole stride", "editing"
    )
    symmetric: bool = declare_setting(
        False, "Symmetric", "Make the second half of a loop the mirror image of the first", "editing"
    )
    tolerance: float = declare_setting(
        0.0,
        "Key Reduction",
        "Fit Bezier keyframes that keep each bone within this angle. 0 keys every frame",
        "editing",
        "degrees",
        (0, 20),
    )
    nla_strip: bool = declare_setting(
        False, "NLA Strip", "Add a strip on a new track, and keep the active action", "editing"
    )
    fingers: str = declare_setting(
        "arms",
        "Fingers",
        "When the fingers are keyed",
        "editing",
        choices={
            "arms": "With their arm",
            "always": "Whichever parts are chosen, to add fingers to other animation",
            "never": "Never, to keep your own",
        },
    )
    face: str = declare_setting(
        "head",
        "Face",
        "When the face is keyed",
        "editing",
        choices={
            "head": "With the head",
            "always": "Whichever parts are chosen, to add a face to other animation",
            "never": "Never, to keep your own",
        },
    )

    mouth_strength: float = _declare_strength("Mouth", "the jaw, lips and cheeks")
    eye_strength: float = _declare_strength("Eyes", "the eyelids and the gaze")
    brow_strength: float = _declare_strength("Brows", "the brows")

    hips: bool = _declare_body_part("Hips")
    spine: bool = _declare_body_part("Spine")
    head: bool = _declare_body_part("Head")
    left_arm: bool = _declare_body_part("Left Arm")
    right_arm: bool = _declare_body_part("Right Arm")
    left_leg: bool = _declare_body_part("Left Leg")
    right_leg: bool = _declare_body_part("Right Leg")

    def __post_init__(self) -> None:
        validate_settings(self)
        if self.end is not None and self.end <= self.start:
            raise SettingsError(f"To ({self.end:g} s) must come after From ({self.start:g} s).")
        parts = [getattr(self, name) for name, option in get_setting_specs(self).items() if option.stage == "parts"]
        if not any(parts) and "always" not in (self.fingers, self.face):
            raise SettingsError("No part of the body is chosen. Turn one on under Parts to Key.")

    @property
    def is_face_enabled(self) -> bool:
        """Whether the face is keyed."""
        return self.face == "always" or (self.face == "head" and self.head)

    def is_role_enabled(self, role: str) -> bool:
        """Return whether the body part that contains the bone `role` is keyed."""
        if role in FINGER_BONES and self.fingers != "arms":
            return self.fingers == "always"
        side = "left" if role.startswith("Left") else "right" if role.startswith("Right") else ""
        if side:
            return getattr(self, side + ("_leg" if role.endswith(("Leg", "Foot", "Toes")) else "_arm"))
        return self.hips if role in ("Root", "Hips") else self.head if role in ("Neck", "Head") else self.spine


RETARGETING_OPTIONS: dict[str, SettingSpec] = get_setting_specs(RetargetingSettings)
