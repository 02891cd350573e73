"""`limbwise export`."""

from .commands import Subparsers, add_command


def add_commands(commands: Subparsers) -> None:
    """Register the `export` subcommand."""
    description = "Write a take's motion, trimmed, mirrored or looped"
    parser = add_command(commands, "export", "api.export:export", description, "OUT.{bvh,trc,csv}")
    parser.add_argument("take", metavar="TAKE")
    parser.add_argument("--start", type=float, metavar="SECONDS", help="Where in the footage the motion begins")
    parser.add_argument("--end", type=float, metavar="SECONDS", help="Where in the footage the motion ends")
    parser.add_argument("--mirror", action="store_true", help="Exchange left and right")
    parser.add_argument("--loop", action="store_true", help="Make the range, a whole stride, one straight cycle")
    parser.add_argument("--find-loop", action="store_true", help="Loop the best whole stride within the range")
    parser.add_argument("--symmetric", action="store_true", help="Make the loop's halves mirror images")
