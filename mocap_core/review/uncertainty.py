"""Finding the joints and intervals of a result that have a high estimated error. Needs NumPy alone."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..keypoints import KEYPOINTS, MAIN_JOINTS, get_keypoint_indices
from ..numerics.arrays import Array, Mask
from ..numerics.time_series import group_flagged_indices
from ..take import Result
from ..take.solve_state import ERROR_FEATURES, FittedFrames, concatenate_fits, get_max_time_step_s

# Linear model of a joint's error from `ERROR_FEATURES`, fitted on renders by
# `python scripts/benchmark.py review SHARED WORK weights`.
# The last weight was raised from zero, at little cost there: detector jumps are rare in renders but not in real video.
ERROR_FEATURE_WEIGHTS = np.array([0.69, 0.47, 0.3, 0.02, 0.07, 0.3])
# The remaining values are empirical.
FLAGGED_FRACTION = 0.1  # of a take's visible joints, at most
_OCCLUDED_ERROR_M = 0.3  # assumed for a joint that is visible in no view
_LOST_ERROR_RATE_M_S = 0.2  # added to that error for each second in which the performer is lost
_MAX_ERROR_M = 0.8  # about the length of a limb
_MIN_FLAGGED_ERROR_M = 0.06
_MIN_DURATION_S = 0.1
_MAX_GAP_S = 0.25  # within one interval
_LIMBS = ([0, 2, 4], [1, 3, 5], [6, 8, 10], [7, 9, 11])  # indices into `MAIN_JOINTS`, from proximal to distal


@dataclass(frozen=True)
class UncertainInterval:
    """An interval in which a limb has a high estimated error. Times are seconds on the first view's time base."""

    person: int  # index into `Result.motions`
    joint: str  # the keypoint with the highest mean error; empty if the performer is absent
    cause: str
    span: tuple[float, float]
    worst_s: float  # time of the highest error
    error_m: float  # the estimated error at `worst_s`

    @property
    def description(self) -> str:
        """The joint and the cause, such as "left wrist hidden"."""
        return f"{self.joint.replace('_', ' ') or 'performer'} {self.cause}"


@dataclass(frozen=True)
class ErrorSummary:
    """One performer's estimated errors, as the capture's summary, the batch report and the review state them."""

    median_m: float  # of the visible wrists and ankles; NaN if there are none
    max_m: float  # that of the first interval of the review, if it has any
    joint: str  # where `max_m` occurs: a keypoint, or "body" if the performer is lost
    time_s: float


@dataclass(frozen=True)
class TimelineSummary:
    """Per-frame values of one performer, for drawing in a timeline."""

    time: Array  # (frames,) seconds on the first view's time base
    step_s: float
    relative_uncertainty: Array  # (frames,) the highest joint error, divided by the flag threshold
    foot_contact: Array  # (frames, 2) stationary contact of the left and the right foot, from 0 to 1


def summarize_timeline(result: Result, person: int) -> TimelineSummary:
    """Return the uncertainty and the foot contacts of the performer with index `person`."""
    fit = concatenate_fits(result.bases, person)
    sole_contact = fit.stationary_contact[:, len(KEYPOINTS) :].reshape(-1, 2, 2)
    relative_uncertainty = estimate_joint_errors(fit).max(1) / compute_flag_threshold(result, person)
    return TimelineSummary(fit.time, get_max_time_step_s(result.bases), relative_uncertainty, sole_contact.max(1))


def estimate_joint_errors(fit: FittedFrames) -> Array:
    """Return (frames, MAIN_JOINTS) the expected error of each joint's position relative to the hips, in meters."""
    errors = np.minimum(fit.error_features @ ERROR_FEATURE_WEIGHTS, _MAX_ERROR_M)
    return np.where(_compute_visibility(fit), errors, np.maximum(errors, _OCCLUDED_ERROR_M))


def compute_flag_threshold(result: Result, person: int) -> float:
    """Return the error in meters above which a joint is flagged.

    It is computed from the uncorrected fit, so that correcting one interval does not flag another.
    """
    fit = concatenate_fits(result.bases, person, corrected=False)
    errors = estimate_joint_errors(fit)[_compute_visibility(fit)]
    return max(float(np.quantile(errors, 1 - FLAGGED_FRACTION)) if errors.size else 0, _MIN_FLAGGED_ERROR_M)


def find_uncertain_intervals(result: Result, person: int) -> list[UncertainInterval]:
    """Return the intervals in which the performer is lost, and then each limb's flagged runs, by decreasing error."""
    fit = concatenate_fits(result.bases, person)
    threshold_m = compute_flag_threshold(result, person)
    step_s = get_max_time_step_s(result.bases)
    errors = estimate_joint_errors(fit)
    lost_spans = _find_lost_spans(fit, result.motions[person].time, step_s)
    edges = np.add(np.reshape(lost_spans, (-1, 2)), (-step_s / 2, step_s / 2)).ravel()
    is_flagged = (errors > threshold_m) & (np.searchsorted(edges, fit.time) % 2 == 0)[:, None]
    intervals = []
    for limb in _LIMBS:
        for frames in group_flagged_indices(fit.time, is_flagged[:, limb].any(1), _MAX_GAP_S):
            first, last = frames[[0, -1]].tolist()
            if fit.time[last] - fit.time[first] + 1.01 * step_s >= _MIN_DURATION_S:
                rows = slice(first, last + 1)
                joint = limb[::-1][int(errors[rows][:, limb[::-1]].mean(0).argmax())]  # a tie selects the distal one
                worst_frame = first + int(errors[rows, joint].argmax())
                intervals.append(
                    UncertainInterval(
                        person=person,
                        joint=KEYPOINTS[MAIN_JOINTS[joint]],
                        cause=_classify_cause(fit, rows, joint),
                        span=(float(fit.time[first]), float(fit.time[last])),
                        worst_s=float(fit.time[worst_frame]),
                        error_m=float(errors[worst_frame, joint]),
                    )
                )
    max_limb_error_m = max((interval.error_m for interval in intervals), default=0.0)
    for start_s, end_s in lost_spans:
        error_m = min(_OCCLUDED_ERROR_M + _LOST_ERROR_RATE_M_S * (end_s - start_s), _MAX_ERROR_M)
        intervals.append(
            UncertainInterval(person, "", "not seen", (start_s, end_s), start_s, max(error_m, max_limb_error_m))
        )
    return sort_intervals(intervals)


def sort_intervals(intervals: Iterable[UncertainInterval]) -> list[UncertainInterval]:
    """Return `intervals` with those of a lost performer first, then by decreasing error and duration."""
    return sorted(intervals, key=lambda item: (bool(item.joint), -item.error_m, item.span[0] - item.span[1]))


def summarize_errors(result: Result, person: int) -> ErrorSummary:
    """Return the typical and the worst error of the performer with index `person`, with corrections applied."""
    fit = concatenate_fits(result.bases, person)
    errors = estimate_joint_errors(fit)
    visible_errors = errors[_compute_visibility(fit) & np.isin(MAIN_JOINTS, get_keypoint_indices("wrist", "ankle"))]
    median_m = float(np.median(visible_errors)) if visible_errors.size else np.nan
    if intervals := find_uncertain_intervals(result, person):
        return ErrorSummary(median_m, intervals[0].error_m, intervals[0].joint or "body", intervals[0].worst_s)
    frame, joint = np.unravel_index(errors.argmax(), errors.shape)
    return ErrorSummary(median_m, float(errors.max()), KEYPOINTS[MAIN_JOINTS[joint]], float(fit.time[frame]))


def _find_lost_spans(fit: FittedFrames, motion_time: Array, step_s: float) -> list[tuple[float, float]]:
    """Return the spans of `motion_time` without a visible joint, including those that the fit continues through."""
    visible_time = fit.time[_compute_visibility(fit).any(1)]
    starts = np.append(motion_time[0], visible_time + step_s)
    ends = np.append(visible_time - step_s, motion_time[-1])
    is_lost = ends - starts >= _MAX_GAP_S
    return list(zip(starts[is_lost].tolist(), ends[is_lost].tolist()))


def _compute_visibility(fit: FittedFrames) -> Mask:
    """(frames, MAIN_JOINTS) whether the joint is visible in any view."""
    return np.any([keypoints.visible[:, MAIN_JOINTS] for keypoints in fit.keypoints], axis=0)


def _classify_cause(fit: FittedFrames, rows: slice, joint: int) -> str:
    """`joint` is an index into `MAIN_JOINTS`."""
    confidence = np.max([keypoints.confidence[rows, MAIN_JOINTS[joint]] for keypoints in fit.keypoints], axis=0)
    weights = np.max([keypoints.robust_weights[rows, MAIN_JOINTS[joint]] for keypoints in fit.keypoints], axis=0)
    if np.any([keypoints.visible[rows, MAIN_JOINTS[joint]] for keypoints in fit.keypoints], axis=0).mean() < 0.5:
        return "out of sight"
    if confidence.mean() < 0.6:
        return "hidden"
    features = dict(zip(ERROR_FEATURES, fit.error_features[rows, joint].mean(0)))
    if weights.mean() < 0.8 or features["jumps"] > 0.03:
        return "jumps about"
    if features["reprojection_error"] > 0.04:
        return "does not fit the body"
    return "unsure in depth" if len(fit.keypoints) == 1 else "unsure"
