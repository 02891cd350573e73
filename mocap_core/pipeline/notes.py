"""The warnings about a finished solve, and the conversion of all its warnings to `Result.notes`."""

from dataclasses import asdict, replace

import numpy as np

from ..review.uncertainty import summarize_errors
from ..skeleton.humanoid import BONES
from ..skeleton.motion import Motion
from ..take import Result, SolveWarning, Take, WarningCode, create_warning
from ..take.migration import is_error_summary
from ..take.warning_messages import format_warnings

_MIN_REPORTED_FRACTION = 0.05  # of the frames; empirical
_LIMB_BONES = {
    "legs": ("LeftLowerLeg", "RightLowerLeg"),
    "left_arm": ("LeftLowerArm",),
    "right_arm": ("RightLowerArm",),
}


def update_notes(result: Result) -> Result:
    """Return `result` with its error summaries recomputed, and `notes` formatted from its `warnings`.

    The summaries follow corrections, and equal the review's. Other stages change only the warnings.
    """
    warnings = [warning for warning in result.warnings if not is_error_summary(warning)]
    for person in sorted({state.person for state in result.bases}):
        if np.isfinite((summary := summarize_errors(result, person)).median_m):
            performer = person if len(result.motions) > 1 else None
            warnings.append(create_warning(WarningCode.END_EFFECTOR_ERROR, performer=performer, **asdict(summary)))
    warnings.sort(key=lambda warning: warning.code == WarningCode.INEFFECTIVE_CORRECTIONS)  # last, to be noticed
    return replace(result, warnings=tuple(warnings), notes=format_warnings(warnings))


def find_motion_warnings(motion: Motion) -> list[SolveWarning]:
    """Report how long the performer and each limb are not visible."""
    warnings = []
    present = motion.seen[:, 0]
    if (absent_fraction := 1 - present.mean()) > _MIN_REPORTED_FRACTION:
        warnings.append(create_warning(WarningCode.PERFORMER_NOT_VISIBLE, fraction=absent_fraction))
    if present.any():
        for limb, bones in _LIMB_BONES.items():
            fraction = np.mean(~motion.seen[present][:, [BONES.index(bone) for bone in bones]].any(1))
            if fraction > _MIN_REPORTED_FRACTION:
                warnings.append(create_warning(WarningCode.LIMB_NOT_VISIBLE, limb=limb, fraction=float(fraction)))
    return warnings


def find_detector_warnings(take: Take) -> list[SolveWarning]:
    """Report the use of a bundled detector that was trained on renders only."""
    if take.settings.detector == "blazepose" or take.settings.detector_model:
        return []
    return [create_warning(WarningCode.DETECTOR_TRAINED_ON_RENDERS, detector=take.settings.detector)]
