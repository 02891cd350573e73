"""`limbwise batch`."""

from ..settings import Settings
from .commands import Subparsers, add_command, add_settings


def add_commands(commands: Subparsers) -> None:
    """Register the `batch` subcommand."""
    batch = add_command(commands, "batch", "batch.directory:capture_folder", "Capture a folder of takes", "OUT_FOLDER")
    batch.add_argument("folder", metavar="FOLDER", help="Holds a video, or a folder of videos, for each take")
    batch.add_argument("--format", choices=["bvh", "trc", "csv"], help="Of the motions (default: bvh)")
    batch.add_argument("--calibration", metavar="FILE", help="For the takes that have none of their own")
    batch.add_argument("--performer", metavar="TAKE", help="Use the bone lengths of the performer in this take")
    batch.add_argument("--previews", action="store_true", help="Also write videos of the skeleton over the footage")
    batch.add_argument("--blendshapes", action="store_true", help="Also write faces in Live Link Face's CSV layout")
    batch.add_argument("--again", action="store_true", help="Capture the takes that are done, too")
    batch.add_argument("--cluster", metavar="ADDRESS", help="Run the takes on the Dask scheduler at this address")
    add_settings(batch, Settings)
