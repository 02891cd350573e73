"""The review report of a take. Needs NumPy alone."""

from dataclasses import dataclass

import numpy as np

from ..errors import TakeError
from ..take import Correction, Result, Take
from ..take.corrections import convert_to_reference_time, describe_group, group_corrections
from .recommendations import build_recommendations
from .uncertainty import UncertainInterval, estimate_joint_errors, find_uncertain_intervals, sort_intervals

_MAX_INTERVAL_COUNT = 12


@dataclass(frozen=True)
class CorrectionGroup:
    """Corrections that are listed and removed as one entry."""

    description: str
    span: tuple[float, float]  # seconds on the first view's time base
    corrections: tuple[Correction, ...]


@dataclass(frozen=True)
class ReviewReport:
    """The result of `assess`."""

    stretches: tuple[UncertainInterval, ...]  # where a performer is lost, and then by decreasing error
    recommendations: tuple[str, ...]
    corrections: tuple[CorrectionGroup, ...]
    median_error_m: float  # of the estimated joint errors
    performer_count: int
    messages: tuple[str, ...] = ()  # about files, printed last

    def describe_interval(self, interval: UncertainInterval) -> str:
        """Return the interval's description, with its performer's number if the take has several."""
        return interval.description + (f" (performer {interval.person + 1})" if self.performer_count > 1 else "")

    @property
    def notes(self) -> list[str]:
        """The lines that the command line prints."""
        sections = {
            "Doubtful, worst first:": [
                f"{self.describe_interval(interval)}, {_format_span(interval.span)}, "
                f"about {100 * interval.error_m:.0f} cm off"
                for interval in self.stretches
            ],
            "For the next shoot:": list(self.recommendations),
            "Corrections:": [
                f"{number}. {group.description}, {_format_span(group.span)}"
                for number, group in enumerate(self.corrections, 1)
            ],
        }
        lines = [f"Joints are typically good to {100 * self.median_error_m:.0f} cm."]
        for title, items in sections.items():
            if items:
                lines += [title, *(f"  {item}" for item in items)]
        return [*lines, *self.messages]


def get_reviewable_result(take: Take) -> Result:
    """Return `take.result`, or raise `TakeError` if it is missing or has no solve states."""
    if take.result and take.result.is_face_only:
        raise TakeError("This take is a close-up of a face, and has no body to review or correct.")
    if take.result is None or not take.result.bases:
        raise TakeError("This take was solved by an earlier Limbwise, or not at all. Re-solve it first.")
    return take.result


def build_report(take: Take) -> ReviewReport:
    """Return the report for all performers of a solved take."""
    result = get_reviewable_result(take)
    performer_count = len(result.motions)
    intervals = [interval for person in range(performer_count) for interval in find_uncertain_intervals(result, person)]
    groups = []
    for corrections in group_corrections(take.corrections):
        first, last = convert_to_reference_time(take, [corrections[0], corrections[-1]])
        span = first.span[0], last.span[1]
        groups.append(CorrectionGroup(describe_group(take, corrections), span, tuple(corrections)))
    errors = np.vstack([estimate_joint_errors(state.apply_patches()) for state in result.bases])
    return ReviewReport(
        stretches=tuple(sort_intervals(intervals)[:_MAX_INTERVAL_COUNT]),
        recommendations=tuple(build_recommendations(take, result)),
        corrections=tuple(groups),
        median_error_m=float(np.median(errors)),
        performer_count=performer_count,
    )


def _format_span(span: tuple[float, float]) -> str:
    return f"at {span[0]:.2f} s" if span[0] == span[1] else f"{span[0]:.2f} to {span[1]:.2f} s"
