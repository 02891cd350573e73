"""Upgrading takes of earlier formats after they are read. Needs NumPy alone."""

import re
from dataclasses import replace

from .records import Take
from .solve_warnings import SolveWarning, WarningCode, create_warning

# The wording of take formats 1 and 2, which is independent of the current wording in `warning_messages`.
_INEFFECTIVE_CORRECTIONS = re.compile(
    r"(?:One correction has|(\d{1,9}) corrections have) no effect: the performer or the camera is not solved there\."
)
_HANDS_NOT_VISIBLE = re.compile(
    r"The hands are too small, blurred or hidden for (\d{1,3})% of the time\. The fingers are relaxed there\."
)
_ERROR_SUMMARY_TEXT = "Wrists and ankles are typically good to "


def migrate_take(take: Take) -> Take:
    """Return `take` with a warning for each note if it stores only notes, as formats 1 and 2 do. The notes are kept."""
    if take.result is None or take.result.warnings:
        return take
    return replace(take, result=replace(take.result, warnings=tuple(map(_parse_note, take.result.notes))))


def is_error_summary(warning: SolveWarning) -> bool:
    """Return whether `warning` states the estimated joint error, by its code or as a note of format 1 or 2."""
    if warning.code == WarningCode.LEGACY_NOTE:
        return _ERROR_SUMMARY_TEXT in str(dict(warning.parameters)["text"])
    return warning.code == WarningCode.END_EFFECTOR_ERROR


def _parse_note(note: str) -> SolveWarning:
    """Only warnings that a correction recomputes need their own code. `is_error_summary` finds the third."""
    if match := _INEFFECTIVE_CORRECTIONS.fullmatch(note):
        return create_warning(WarningCode.INEFFECTIVE_CORRECTIONS, count=int(match[1] or 1))
    if match := _HANDS_NOT_VISIBLE.fullmatch(note):
        return create_warning(WarningCode.HANDS_NOT_VISIBLE, fraction=int(match[1]) / 100)
    return create_warning(WarningCode.LEGACY_NOTE, text=note)
