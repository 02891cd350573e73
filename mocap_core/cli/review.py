"""`limbwise review` and `limbwise correct`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..errors import SettingsError
from ..progress import Progress
from .commands import Subparsers, add_command

if TYPE_CHECKING:
    from ..review.report import ReviewReport

_INTERVAL_CORRECTIONS = {
    "disable": ("JOINT", "Ignore the detections of a joint, such as left_wrist"),
    "swap": ("PART", "Swap left and right in the arms, the legs or the body"),
    "toward": ("LIMB", "Point an upper_arm, forearm, thigh or shin, such as left_forearm, toward the camera"),
    "away": ("LIMB", "Point it away from the camera"),
    "planted": ("FOOT", "Hold left_foot or right_foot still"),
    "free": ("FOOT", "Let it move"),
}
# The arguments of each option, of which those in brackets are optional, and its help. Positions are world meters.
_POSE_CORRECTIONS = {
    "drag": ("PART TIME X Y Z", "Put hips, chest, head, or a hand, foot, elbow or knee, such as left_hand, here"),
    "nudge": ("PART TIME X Y Z", "Drag it by this displacement"),
    "pin": ("PART FROM TO [X Y Z]", "Hold a hand or a foot still in the world"),
    "attach": ("PART TARGET FROM TO [X Y Z]", "Pin a hand or a foot to another body part"),
    "seated": ("FROM TO [HEIGHT]", "The performer sits, on a seat of this height in meters"),
    "posture": (
        "CONTROL AMOUNT [FROM TO]",
        "Add degrees of lean, side_lean, spine_curve, shoulder_height, neck or knee_straightness, or meters of "
        "stance_width",
    ),
    "upright": ("UPRIGHT_TIME [FROM TO]", "Set the posture from a time at which the performer stands upright"),
    "smooth": ("PART SECONDS [FROM TO]", "Smooth body, hips, spine, head, arms, legs, or one limb such as left_arm"),
}


def add_commands(commands: Subparsers) -> None:
    """Register the `review` and `correct` subcommands."""
    review = add_command(
        commands, "review", "api.review:assess", "List the uncertain intervals of a take, with recommendations"
    )
    correct = add_command(
        commands, "correct", "cli.review:apply_corrections", "Add corrections to a take, or remove them"
    )
    for parser in (review, correct):
        parser.add_argument("take", metavar="TAKE")
    group = correct.add_argument_group("corrections", "Each may be repeated. Times are seconds in the view's footage")
    group.add_argument(
        "--move", nargs=4, action="append", metavar=("JOINT", "TIME", "X", "Y"), help="Put a joint at this pixel"
    )
    for correction_type, (subject, help_text) in _INTERVAL_CORRECTIONS.items():
        group.add_argument(
            f"--{correction_type}", nargs=3, action="append", metavar=(subject, "FROM", "TO"), help=help_text
        )
    for correction_type, (usage, help_text) in _POSE_CORRECTIONS.items():
        group.add_argument(
            f"--{correction_type}", nargs="+", action="append", metavar="ARG", help=f"{usage}: {help_text}"
        )
    group.add_argument("--view", metavar="NAME", help="The footage that they are made on (default: the first)")
    group.add_argument("--person", type=int, metavar="N", help="The performer that they concern (default: 1)")
    correct.add_argument(
        "--remove", nargs="+", type=int, metavar="N", help="Remove the corrections that `review` lists by these numbers"
    )
    correct.add_argument("--clear", action="store_true", help="Remove all corrections")
    correct.add_argument("--save-as", metavar="FILE", help="Save the take here, and leave TAKE as it is")


def apply_corrections(take: str, progress: Progress, view: str = "", person: int = 1, **options: Any) -> "ReviewReport":
    """Apply the options of `limbwise correct` to the file `take`, and return its report. `person` is 1-based."""
    # Deferred, to keep NumPy and SciPy out of the start-up of --help.
    from ..api import review as api
    from ..review.report import build_report
    from ..take import Correction

    corrections = []
    for correction_type in ("move", *_INTERVAL_CORRECTIONS):
        for joint, *texts in options.pop(correction_type, ()):
            start_s, *rest = _parse_numbers(correction_type, texts)
            span, value = ((start_s, start_s), tuple(rest)) if correction_type == "move" else ((start_s, rest[0]), ())
            corrections.append(Correction(correction_type, view, person - 1, joint, span, value))
    for correction_type in _POSE_CORRECTIONS:
        for texts in options.pop(correction_type, ()):
            joint, span, value, target = _parse_pose_correction(correction_type, texts)
            corrections.append(Correction(correction_type, view, person - 1, joint, span, value, target))
    if not (corrections or options.get("remove") or options.get("clear")):
        raise SettingsError("There is nothing to change. Give a correction, --remove or --clear.")
    corrected_take, messages = api.correct_file(take, corrections, progress=progress, **options)
    return replace(build_report(corrected_take), messages=tuple(messages))


def _parse_pose_correction(
    correction_type: str, texts: Sequence[str]
) -> tuple[str, tuple[float, float], tuple[float, ...], str]:
    """Return the `joint`, `span`, `value` and `target` of a correction. Without times, the span is the whole take."""
    usage = _POSE_CORRECTIONS[correction_type][0]
    names = usage.replace("[", "").replace("]", "").split()
    if len(texts) not in (len(names), len(usage.partition("[")[0].split())):
        raise SettingsError(f"--{correction_type} takes {usage}, not {' '.join(texts)!r}.")
    arguments = dict(zip(names, texts))
    joint = arguments.pop("PART", None) or arguments.pop("CONTROL", "body")
    target = arguments.pop("TARGET", "")
    numbers = dict(zip(arguments, _parse_numbers(correction_type, list(arguments.values()))))
    if "TIME" in numbers:
        numbers["FROM"] = numbers["TO"] = numbers.pop("TIME")
    span = numbers.pop("FROM", -math.inf), numbers.pop("TO", math.inf)
    return joint, span, tuple(numbers.values()), target


def _parse_numbers(correction_type: str, texts: Sequence[str]) -> list[float]:
    try:
        return [float(text) for text in texts]
    except ValueError as error:
        raise SettingsError(f"--{correction_type} takes a name and then numbers, not {' '.join(texts)!r}.") from error
