"""The warnings of a solve, as stored records. `warning_messages` formats them. Needs NumPy alone.

The codes and their parameter names are part of the take format.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from types import UnionType
from typing import Any, Literal, Self, get_args, get_origin

import numpy as np

Parameter = str | int | float | tuple[str, ...] | tuple[float, ...] | None
AgreementGrade = Literal["good", "fair", "poor"]
OffsetSource = Literal["user", "motion", "audio", "audio_and_motion"]
# Why a view is not used with a calibration, and why self-calibration cannot use it.
RejectionReason = Literal["no_person", "mirrored", "no_camera", "inconsistent"]
AlignmentFailure = Literal["no_person", "moving_camera", "too_little_motion", "mirrored", "no_match", "wrong_offset"]


class WarningCode(StrEnum):
    """Each member is declared as its stored value and the types of its parameters.

    Parameters named `view` or `camera` hold names, fractions run from 0 to 1, and numbers of people start at 1.
    """

    parameter_types: dict[str, Any]

    def __new__(cls, value: str, parameter_types: dict[str, Any] | None = None) -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.parameter_types = parameter_types or {}
        return member

    # One camera
    UPSIDE_DOWN = "upside_down"
    SIDEWAYS = "sideways"
    CAMERA_ON_SIDE = "camera_on_side", {"edge": str}
    CAMERA_ZOOM = "camera_zoom", {"ratio": float}
    LENS_DISTORTION = "lens_distortion"
    # `untracked_fraction` is None if the background was tracked in nearly every frame.
    CAMERA_STABILIZED = "camera_stabilized", {"has_translation": bool, "untracked_fraction": float | None}
    CAMERA_TRACK_USED = "camera_track_used"
    CAMERA_TRACK_INCONSISTENT = "camera_track_inconsistent"

    # The world frame of several cameras
    CALIBRATION_UNIT = "calibration_unit", {"unit": str}
    SCALE_FROM_HEIGHT = "scale_from_height", {"height_m": float}
    UNKNOWN_UNIT = "unknown_unit", {"height_m": float}
    DEFAULT_HEIGHT = "default_height", {"height_m": float}
    UP_FROM_STANCE = "up_from_stance"
    UP_AXIS = "up_axis", {"axis": str, "is_floor_estimated": bool}

    # Validation of a calibration
    CAMERA_NAME_MISSING = "camera_name_missing", {"view": str, "camera": str}
    CAMERA_REASSIGNED = "camera_reassigned", {"view": str, "camera": str}
    CALIBRATED_CAMERA_MOVES = "calibrated_camera_moves", {"view": str}
    VIEW_REFRAMED = "view_reframed", {"view": str, "change": str}
    VIEW_NOT_VALIDATED = "view_not_validated", {"view": str}
    VIEW_AGREEMENT = (
        "view_agreement",
        {"view": str, "grade": AgreementGrade, "error_px": float, "error_m": float, "coverage": float},
    )
    VIEW_REJECTED = "view_rejected", {"view": str, "reason": RejectionReason}
    NOISY_KEYPOINTS = "noisy_keypoints", {"views": tuple[str, ...]}
    HIGH_CALIBRATION_ERROR = "high_calibration_error", {"outlier_views": tuple[str, ...]}

    # Synchronization and self-calibration
    VIEW_OFFSET = (
        "view_offset",
        {"view": str, "reference_view": str, "offset_s": float, "source": OffsetSource, "std_s": float | None},
    )
    OFFSET_AMBIGUOUS = "offset_ambiguous", {"view": str, "competing_offset_s": float}
    OFFSET_POOR_FIT = "offset_poor_fit", {"view": str}
    OFFSET_SLOW_MOTION = "offset_slow_motion", {"view": str}
    VIEW_NOT_ALIGNED = "view_not_aligned", {"view": str, "reference_view": str, "reason": AlignmentFailure}
    SELF_CALIBRATED = "self_calibrated", {"rotation_std_deg": float, "focal_relative_std": float}
    SELF_CALIBRATION_UNCERTAIN = (
        "self_calibration_uncertain",
        {"view": str, "rotation_std_deg": float, "focal_relative_std": float},
    )

    # Cuts
    SHOT_SELECTED = "shot_selected", {"view": str, "cuts_s": tuple[float, ...], "start_s": float, "end_s": float}
    SHOTS_SPLICED = "shots_spliced", {"view": str, "cuts_s": tuple[float, ...]}
    PERFORMER_NOT_IN_SHOT = "performer_not_in_shot"

    # People
    TOO_FEW_PEOPLE = "too_few_people", {"captured_count": int, "requested_count": int}
    OTHER_PEOPLE = "other_people", {"captured_count": int}
    PERSON_FOUND = "person_found", {"number": int, "start_s": float, "end_s": float, "location": str}

    # The motion
    PERFORMER_NOT_VISIBLE = "performer_not_visible", {"fraction": float}
    LIMB_NOT_VISIBLE = "limb_not_visible", {"limb": str, "fraction": float}
    HANDS_NOT_VISIBLE = "hands_not_visible", {"fraction": float}
    FACE_NOT_VISIBLE = "face_not_visible", {"fraction": float}
    FACE_ONLY = "face_only"
    END_EFFECTOR_ERROR = "end_effector_error", {"median_m": float, "max_m": float, "joint": str, "time_s": float}
    INEFFECTIVE_CORRECTIONS = "ineffective_corrections", {"count": int}
    DETECTOR_TRAINED_ON_RENDERS = "detector_trained_on_renders", {"detector": str}

    # A note of take format 1 or 2, which stored no codes
    LEGACY_NOTE = "legacy_note", {"text": str}


@dataclass(frozen=True)
class SolveWarning:
    """Something that a solve assumed, omitted or is uncertain about. Stages build one with `create_warning`.

    Raises `ValueError` if a field is invalid, such as `parameters` that differ from `code.parameter_types`.
    """

    code: WarningCode
    parameters: tuple[tuple[str, Parameter], ...] = ()  # names and values; `dict(parameters)` gives a mapping
    performer: int | None = None  # index into `Result.motions`; None if it is about none, or about the only one
    shot: int | None = None  # index in temporal order, for one camera's footage with cuts
    shot_span: tuple[float, float] | None = None  # times of that shot's first and last frame, in seconds

    def __post_init__(self) -> None:
        object.__setattr__(self, "code", WarningCode(self.code))  # a file stores the plain string
        values = dict(self.parameters)
        types = self.code.parameter_types
        if values.keys() != types.keys() or not all(_has_type(values[name], types[name]) for name in types):
            raise ValueError(f"Warning {self.code} needs the parameters {types}, not {values}.")
        if not _has_type(self.performer, int | None):
            raise ValueError(f"Warning {self.code} has the invalid performer {self.performer!r}.")
        has_shot = _has_type(self.shot, int) and _has_type(self.shot_span, tuple[float, float])
        if not has_shot and (self.shot, self.shot_span) != (None, None):
            raise ValueError(f"Warning {self.code} has the invalid shot {self.shot!r} or shot_span {self.shot_span!r}.")


def create_warning(code: WarningCode, /, *, performer: int | None = None, **parameters: Parameter) -> SolveWarning:
    """Return a warning with the `parameters` that `code` declares. NumPy scalars are converted to Python's."""
    items = ((name, _convert_numpy_scalars(parameters[name])) for name in sorted(parameters))
    return SolveWarning(code, tuple(items), performer)


def remove_warnings(warnings: Iterable[SolveWarning], code: WarningCode) -> tuple[SolveWarning, ...]:
    """Return `warnings` without those that have `code`, so that a stage that runs again replaces its own."""
    return tuple(warning for warning in warnings if warning.code != code)


def _convert_numpy_scalars(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_convert_numpy_scalars, value))
    return value.item() if isinstance(value, np.generic) else value


def _has_type(value: object, annotation: Any) -> bool:
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Literal:
        return value in arguments
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        item_types = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return len(value) == len(item_types) and all(map(_has_type, value, item_types))
    if origin is UnionType:
        return any(_has_type(value, argument) for argument in arguments)
    return isinstance(value, (int, float) if annotation is float else annotation)
