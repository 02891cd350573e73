"""The file formats of trained detectors and lifters. Needs NumPy alone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import LimbwiseError
from .atomic_write import check_replaceable
from .record_archive import RecordFormat

# Each model's module adds its record types. Blender's process cannot import those, and only identifies the files.
LIFTER_FILE_FORMAT = RecordFormat("lifter", 3, (), LimbwiseError)
PARTS_FILE_FORMAT = RecordFormat("parts model", 1, (), LimbwiseError)
BOOSTED_FILE_FORMAT = RecordFormat("boosted detector", 1, (), LimbwiseError)
_FORMATS_BY_MODEL_TYPE = {"lifter": (LIFTER_FILE_FORMAT,), "detector": (PARTS_FILE_FORMAT, BOOSTED_FILE_FORMAT)}


def load_model(record_format: RecordFormat, path: Path, validate: Callable[[Any], object]) -> Any:
    """Return the model in `path`, or raise `record_format.error_type` if `validate` rejects it.

    `validate` checks that the model's arrays are consistent. It may raise on corrupt data, which is a rejection.
    """
    model = record_format.read_record(path)
    try:
        if validate(model):
            return model
    except (AttributeError, LookupError, TypeError, ValueError):
        pass
    raise record_format.error_type(f"The {record_format.name} {path} is corrupt. Train it again.")


def check_model_path(path: Path, model_type: str) -> None:
    """Raise `OutputError` if writing `path` would replace anything but a `model_type` file: "lifter" or "detector"."""
    check_replaceable(
        path, lambda path: any(record_format.matches_file(path) for record_format in _FORMATS_BY_MODEL_TYPE[model_type])
    )
