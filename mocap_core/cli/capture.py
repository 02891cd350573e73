"""`limbwise capture` and `limbwise solve`."""

import argparse

from ..settings import Settings
from .commands import Subparsers, add_command, add_settings


def _parse_offset(text: str) -> float | None:
    try:
        return None if text == "auto" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected seconds or 'auto', not {text!r}") from None


def _parse_person_numbers(text: str) -> list[int]:
    try:
        return [int(number) for number in text.split("+")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected person numbers such as 2 or 1+3, not {text!r}") from None


def add_commands(commands: Subparsers) -> None:
    """Register the `capture` and `solve` subcommands."""
    output_metavar = "OUT.{bvh,trc,csv}"
    capture = add_command(
        commands,
        "capture",
        "api.capture:capture",
        "Turn footage into motion",
        output_metavar,
        other_output="blendshapes",
    )
    capture.add_argument("footage", nargs="+", metavar="FOOTAGE", help="A video, images or keypoints for each camera")
    capture.add_argument("--take", metavar="FILE", help="Also save the take, to solve again without detecting")
    capture.add_argument(
        "--camera-track", metavar="FILE", help="A moving camera's track: a Nuke .chan file, or a COLMAP text model"
    )
    solve = add_command(
        commands,
        "solve",
        "api.capture:solve",
        "Solve a take again with other settings",
        output_metavar,
        other_output="blendshapes",
    )
    solve.add_argument("take", metavar="TAKE")
    solve.add_argument("--save-as", metavar="FILE", help="Also save the take with its new settings and result")
    solve.add_argument(
        "--cast",
        nargs="*",
        type=_parse_person_numbers,
        metavar="N",
        help="The people to capture, by their numbers; 1+3 joins two as one",
    )
    solve.add_argument(
        "--swap",
        dest="swaps",
        nargs=3,
        type=float,
        action="append",
        metavar=("N", "M", "SECONDS"),
        help="Two people who were taken for each other from that time on",
    )
    for parser in (capture, solve):
        parser.add_argument(
            "--calibration", metavar="FILE", help='The cameras\' calibration; found without it, or with ""'
        )
        parser.add_argument("--save-calibration", metavar="FILE.toml", help="Also save the cameras, for later takes")
        parser.add_argument(
            "--offsets",
            nargs="+",
            type=_parse_offset,
            metavar="SECONDS",
            help="When each footage starts, such as 0 -1.5 auto",
        )
        parser.add_argument("--performer", metavar="TAKE", help="Use the bone lengths of the performer in this take")
        parser.add_argument("--preview", metavar="FILE.mp4", help="Also write a video of the skeleton over the footage")
        parser.add_argument(
            "--blendshapes",
            metavar="FILE.csv",
            help="Write the face as ARKit blendshapes, in Live Link Face's CSV layout. Makes -o optional",
        )
    add_settings(capture, Settings)
    add_settings(solve, Settings, ["solve"])
