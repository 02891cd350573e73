"""Markerless motion capture: skeletal animation from video.

Importing the package is cheap, so Blender's process can use its NumPy-only modules. The public functions are imported
on first access.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import LimbwiseError
from .settings import Settings

if TYPE_CHECKING:
    from .api.capture import capture, solve
    from .api.export import export
    from .api.review import assess, correct
    from .batch.directory import capture_folder
    from .calibration.board.calibrate import calibrate
    from .calibration.board.printing import print_board
    from .evaluation.evaluate import evaluate
    from .take import Correction
    from .training.detectors import train_detector
    from .training.lifters import train_lifter

__version__ = "0.4.0"
__all__ = [
    "Correction",
    "LimbwiseError",
    "Settings",
    "assess",
    "calibrate",
    "capture",
    "capture_folder",
    "correct",
    "evaluate",
    "export",
    "print_board",
    "solve",
    "train_detector",
    "train_lifter",
]
_MODULES_BY_NAME = {
    "Correction": ".take",
    "assess": ".api.review",
    "calibrate": ".calibration.board.calibrate",
    "capture": ".api.capture",
    "capture_folder": ".batch.directory",
    "correct": ".api.review",
    "evaluate": ".evaluation.evaluate",
    "export": ".api.export",
    "print_board": ".calibration.board.printing",
    "solve": ".api.capture",
    "train_detector": ".training.detectors",
    "train_lifter": ".training.lifters",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES_BY_NAME:
        return getattr(import_module(_MODULES_BY_NAME[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
