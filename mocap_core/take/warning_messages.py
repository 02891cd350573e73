"""The English text of every solve warning. Needs NumPy alone."""

from collections.abc import Callable, Iterable, Sequence

from .solve_warnings import AgreementGrade, AlignmentFailure, OffsetSource, RejectionReason, SolveWarning, WarningCode

TimeFormat = Callable[[float], str]  # words a time in the footage, given in seconds

# This and `describe_alignment_failure` are also part of the calibration's error messages.
CALIBRATION_REMEDY = (
    "Check that the calibration belongs to this footage, that no camera has moved or zoomed since, "
    "and that the videos show the same performance and person."
)
_MAX_LISTED_CUTS = 5
_GRADE_ADVERBS: dict[AgreementGrade, str] = {"good": "well", "fair": "fairly", "poor": "poorly"}
_OFFSET_SOURCES: dict[OffsetSource, str] = {
    "user": "as typed",
    "motion": "by the motion",
    "audio": "by the sound",
    "audio_and_motion": "by the sound, and the motion agrees",
}
_REJECTION_REASONS: dict[RejectionReason, str] = {
    "no_person": "nobody was found in it.",
    "mirrored": "its picture seems to be mirrored. Flip it back.",
    "no_camera": "the calibration has no camera for it.",
    "inconsistent": "it disagrees with the other cameras. It may have moved, be out of sync, or show somebody else.",
}
_ALIGNMENT_FAILURES: dict[AlignmentFailure, str] = {
    "no_person": "it shows too little of a person. Half of the body or more must be in view",
    "moving_camera": "its camera moves, and each of several must stand still. It can be captured alone",
    "too_little_motion": "the performer moves too little to find its offset. Film some steps and arm swings, or enter "
    "the offset",
    "mirrored": "its picture seems to be the mirror image of {0}'s. Flip back the one that is mirrored",
    "no_match": "no moment of it fits {0}. It must show the same performance and performer for over a second, "
    "from a camera that stands still and does not zoom",
    "wrong_offset": "it does not fit {0} at the offset that you entered. Correct the offset, or leave it to be found",
}


def _format_seconds(time_s: float) -> str:
    return f"{time_s:.1f} s"


def format_warnings(warnings: Iterable[SolveWarning], format_time: TimeFormat = _format_seconds) -> tuple[str, ...]:
    """Return a line for each warning, in order. Shots with an identical message share the line of the first."""
    lines: list[tuple[str, list[str]]] = []
    labels_by_message: dict[str, list[str]] = {}
    for warning in warnings:
        message = format_warning(warning, format_time)
        if warning.shot is None or warning.shot_span is None:
            lines.append((message, []))
            continue
        if message not in labels_by_message:
            labels_by_message[message] = []
            lines.append((message, labels_by_message[message]))
        start_s, end_s = warning.shot_span
        labels_by_message[message].append(f"{warning.shot + 1} ({format_time(start_s)} to {format_time(end_s)})")
    return tuple(
        f"{'Shots' if len(labels) > 1 else 'Shot'} {', '.join(labels)}: {message}" if labels else message
        for message, labels in lines
    )


def format_warning(warning: SolveWarning, format_time: TimeFormat = _format_seconds) -> str:
    """Return the message of one warning, which names its performer but not its shot."""
    template = _TEMPLATES[warning.code]
    parameters: dict[str, object] = dict(warning.parameters)
    number = None if warning.performer is None else warning.performer + 1
    if warning.code in _CODES_WITH_INLINE_PERFORMER:
        parameters["performer_number"] = number
    if warning.code in _CODES_WITH_TIMES:
        parameters["format_time"] = format_time
    message = template.format(**parameters) if isinstance(template, str) else template(**parameters)
    if number is None or warning.code in _CODES_WITH_INLINE_PERFORMER:
        return message
    return f"Performer {number}: {message}"


def describe_alignment_failure(reason: AlignmentFailure, reference_view: str) -> str:
    """Return the cause and the remedy, as the rest of a sentence that names the view, without the final period."""
    return _ALIGNMENT_FAILURES[reason].format(reference_view)


def _format_absence(fraction: float) -> str:
    """Return a percentage that is 100% only if `fraction` is 1, since that states that nothing was visible."""
    return f"{min(fraction, 0.99) if fraction < 1 else fraction:.0%}"


def _format_stabilization(has_translation: bool, untracked_fraction: float | None) -> str:
    message = "The camera moves. Its rotation and shake were tracked on the background."
    if has_translation:
        message += " It also travels. Its path was estimated from the floor and from the performer's feet."
    if untracked_fraction is not None:
        message += (
            f" The background could not be followed for {untracked_fraction:.0%} of the time, "
            "in which the root motion is uncertain."
        )
    return message


def _format_up_axis(axis: str, is_floor_estimated: bool) -> str:
    message = f"The calibration's {axis} axis points up."
    return f"{message} The floor was taken from the performer's feet." if is_floor_estimated else message


def _format_agreement(view: str, grade: AgreementGrade, error_px: float, error_m: float, coverage: float) -> str:
    return (
        f"{view} agrees {_GRADE_ADVERBS[grade]} with the other cameras, to {error_px:.1f} px or "
        f"{100 * error_m:.1f} cm, and shows the performer {max(coverage, 0.01):.0%} of the time."
    )


def _format_calibration_error(outlier_views: Sequence[str]) -> str:
    cause = f", because of {' or '.join(outlier_views)}" if outlier_views else ""
    return f"The cameras agree only loosely{cause}. {CALIBRATION_REMEDY}"


def _format_offset(view: str, reference_view: str, offset_s: float, source: OffsetSource, std_s: float | None) -> str:
    relation = "before" if offset_s < 0 else "after"
    precision = "" if std_s is None else f", to about {1e3 * std_s:.0f} ms"
    return f"{view} starts {abs(offset_s):.3f} s {relation} {reference_view}, {_OFFSET_SOURCES[source]}{precision}."


def _format_cuts(view: str, cuts_s: Sequence[float], format_time: TimeFormat) -> str:
    times = ", ".join(format_time(cut_s) for cut_s in cuts_s[:_MAX_LISTED_CUTS])
    remainder = f" and {len(cuts_s) - _MAX_LISTED_CUTS} more times" if len(cuts_s) > _MAX_LISTED_CUTS else ""
    return f"{view} has a cut at {times}{remainder}."


def _format_held_pose(performer_number: int | None) -> str:
    subject = "The performer" if performer_number is None else f"Performer {performer_number}"
    return f"{subject} is absent or mostly occluded, so their pose is held."


def _format_person(
    number: int, start_s: float, end_s: float, location: str, performer_number: int | None, format_time: TimeFormat
) -> str:
    role = "not captured" if performer_number is None else f"performer {performer_number}"
    suffix = f", at first {location}" if location else ""
    return f"Person {number} is {role}: seen from {format_time(start_s)} to {format_time(end_s)}{suffix}."


def _format_ineffective_corrections(count: int) -> str:
    subject = f"{count} corrections have" if count > 1 else "One correction has"
    return f"{subject} no effect: the performer or the camera is not solved there."


# These templates receive `performer_number`. Other messages get the performer as a prefix.
_CODES_WITH_INLINE_PERFORMER = (WarningCode.PERFORMER_NOT_IN_SHOT, WarningCode.PERSON_FOUND)
# These templates receive `format_time`.
_CODES_WITH_TIMES = (
    WarningCode.SHOT_SELECTED,
    WarningCode.SHOTS_SPLICED,
    WarningCode.PERSON_FOUND,
    WarningCode.END_EFFECTOR_ERROR,
)
# A format string, or a function, of the code's parameters.
_TEMPLATES: dict[WarningCode, str | Callable[..., str]] = {
    WarningCode.UPSIDE_DOWN: (
        "The performer is upside down throughout, so the camera was taken to be. If not, set Up Direction to top."
    ),
    WarningCode.SIDEWAYS: (
        "The performer lies across the image throughout. If the camera was on its side, set Up Direction."
    ),
    WarningCode.CAMERA_ON_SIDE: (
        "The performer stands across the image, so its {edge} edge was taken to face up. If not, set Up Direction."
    ),
    WarningCode.CAMERA_ZOOM: "The lens zooms by a factor of {ratio:.2f}. The zoom was tracked on the background.",
    WarningCode.LENS_DISTORTION: "The background's lines are curved, so the lens's barrel distortion was corrected.",
    WarningCode.CAMERA_STABILIZED: _format_stabilization,
    WarningCode.CAMERA_TRACK_USED: "The camera's movement was taken from your camera track.",
    WarningCode.CAMERA_TRACK_INCONSISTENT: (
        "The track's path disagrees with the performer's feet, so the root motion was taken from the feet."
    ),
    WarningCode.CALIBRATION_UNIT: "The calibration is in {unit}.",
    WarningCode.SCALE_FROM_HEIGHT: (
        "In no usual unit does the calibration make the performer {height_m:g} m tall, so Height sets the scale."
    ),
    WarningCode.UNKNOWN_UNIT: (
        "The calibration is in no usual unit, so the performer was taken to be {height_m:g} m tall. "
        "Set Height for the true scale."
    ),
    WarningCode.DEFAULT_HEIGHT: "The performer was taken to be {height_m:g} m tall. Set Height for the true scale.",
    WarningCode.UP_FROM_STANCE: (
        "None of the calibration's axes points up, so up and the floor were taken from the performer's stance."
    ),
    WarningCode.UP_AXIS: _format_up_axis,
    WarningCode.CAMERA_NAME_MISSING: "{view} has no namesake in the calibration, and fits camera {camera}.",
    WarningCode.CAMERA_REASSIGNED: (
        "{view} fits camera {camera}, not the one that its name suggests, so that was used."
    ),
    WarningCode.CALIBRATED_CAMERA_MOVES: "The camera of {view} moves, which a calibration cannot follow.",
    WarningCode.VIEW_REFRAMED: "{view} was {change} since calibration, which was allowed for.",
    WarningCode.VIEW_NOT_VALIDATED: (
        "{view} never shows the performer together with another camera, so it could not be checked."
    ),
    WarningCode.VIEW_AGREEMENT: _format_agreement,
    WarningCode.VIEW_REJECTED: lambda view, reason: f"{view} was left out: {_REJECTION_REASONS[reason]}",
    WarningCode.NOISY_KEYPOINTS: lambda views: (
        f"The keypoints of {', '.join(views)} are noisy. The calibration check allowed for that, "
        "but the motion is less accurate."
    ),
    WarningCode.HIGH_CALIBRATION_ERROR: _format_calibration_error,
    WarningCode.VIEW_OFFSET: _format_offset,
    WarningCode.OFFSET_AMBIGUOUS: lambda view, competing_offset_s: (
        f"The offset of {view} is unsure: the motion repeats, and an offset {abs(competing_offset_s):.2f} s away fits "
        "about as well. Check it, and enter the offset if it is wrong."
    ),
    WarningCode.OFFSET_POOR_FIT: (
        "The offset of {view} is unsure: the views agree only loosely. Check that they show the same performance, "
        "and that no camera moves."
    ),
    WarningCode.OFFSET_SLOW_MOTION: "The offset of {view} is unsure: the performer moves too slowly.",
    WarningCode.VIEW_NOT_ALIGNED: lambda view, reference_view, reason: (
        f"{view} was left out: {describe_alignment_failure(reason, reference_view)}."
    ),
    WarningCode.SELF_CALIBRATED: (
        "The cameras were found from the performer: directions to about {rotation_std_deg:.1f} degrees, and focal "
        "lengths to about {focal_relative_std:.0%}."
    ),
    WarningCode.SELF_CALIBRATION_UNCERTAIN: (
        "The cameras were found from the performer, but are unsure, {view} most of all: directions to about "
        "{rotation_std_deg:.1f} degrees, and focal lengths to about {focal_relative_std:.0%}. The performer covers "
        "too little ground. Film them walking around the space, and use that take's calibration here."
    ),
    WarningCode.SHOT_SELECTED: lambda view, cuts_s, start_s, end_s, format_time: (
        f"{_format_cuts(view, cuts_s, format_time)} Only its part from {format_time(start_s)} to "
        f"{format_time(end_s)} was used. Set Start and End to capture another."
    ),
    WarningCode.SHOTS_SPLICED: lambda view, cuts_s, format_time: (
        f"{_format_cuts(view, cuts_s, format_time)} Each shot was solved by itself, so the motion jumps there. "
        "Set Start and End to capture one shot."
    ),
    WarningCode.PERFORMER_NOT_IN_SHOT: _format_held_pose,
    WarningCode.TOO_FEW_PEOPLE: "Only {captured_count} of the {requested_count} people could be captured.",
    WarningCode.OTHER_PEOPLE: lambda captured_count: (
        f"Other people were seen. The largest and most central {'was' if captured_count == 1 else 'were'} captured. "
        "To get more, raise People and capture again."
    ),
    WarningCode.PERSON_FOUND: _format_person,
    # A solved performer is visible in the footage, even if in no frame of the resampled motion.
    WarningCode.PERFORMER_NOT_VISIBLE: lambda fraction: (
        f"The performer is not seen in {min(fraction, 0.99):.0%} of the clip. Those frames are interpolated."
    ),
    WarningCode.LIMB_NOT_VISIBLE: lambda limb, fraction: (
        f"No camera shows the {limb.replace('_', ' ')} for {_format_absence(fraction)} of the time. "
        "What is unseen is put at rest."
    ),
    WarningCode.HANDS_NOT_VISIBLE: lambda fraction: (
        f"The hands are too small, blurred or hidden for {_format_absence(fraction)} of the time. "
        "The fingers are relaxed there."
    ),
    WarningCode.FACE_NOT_VISIBLE: lambda fraction: (
        f"The face is too small, turned away or occluded for {_format_absence(fraction)} of the time. "
        "It is neutral there."
    ),
    WarningCode.FACE_ONLY: "Only a face is in view. The face and the head are captured, and the body stands still.",
    WarningCode.END_EFFECTOR_ERROR: lambda median_m, max_m, joint, time_s, format_time: (
        f"Wrists and ankles are typically good to {100 * median_m:.0f} cm. The least certain is "
        f"the {joint.replace('_', ' ')} at {format_time(time_s)}, to {100 * max_m:.0f} cm."
    ),
    WarningCode.INEFFECTIVE_CORRECTIONS: _format_ineffective_corrections,
    WarningCode.DETECTOR_TRAINED_ON_RENDERS: (
        "The shipped {detector} detector has seen only renders, and is rough on real footage. "
        "Train it on your own figure, or use BlazePose."
    ),
    WarningCode.LEGACY_NOTE: "{text}",
}
