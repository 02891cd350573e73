"""Reading and writing take files. Needs NumPy alone."""

from pathlib import Path

from ..errors import OutputError, TakeError
from ..geometry.camera import Camera
from ..numerics.boosted_trees import BoostedTrees
from ..settings import Settings
from ..skeleton.face import FaceMotion
from ..skeleton.fingers import FingerMotion
from ..skeleton.humanoid import Skeleton
from ..skeleton.motion import Motion
from ..storage.atomic_write import check_replaceable
from ..storage.record_archive import RecordFormat
from ..take import (
    BackgroundTracks,
    CameraTrack,
    Correction,
    LineSegments,
    ModelDigest,
    PerformerAssignment,
    PersonSummary,
    Provenance,
    Result,
    SolveWarning,
    Take,
    Thumbnail,
    Track,
    View,
)
from ..take.face_detections import FaceDetections
from ..take.hand_detections import HandDetections
from ..take.migration import migrate_take
from ..take.solve_state import SOLVE_STATE_TYPES
from .take_validation import validate_take

_FORMAT = RecordFormat(
    "take",
    4,
    (
        Take,
        View,
        Track,
        BoostedTrees,
        Thumbnail,
        BackgroundTracks,
        Settings,
        Camera,
        Correction,
        CameraTrack,
        PerformerAssignment,
        PersonSummary,
        Result,
        Motion,
        Skeleton,
        FingerMotion,
        HandDetections,
        FaceMotion,
        FaceDetections,
        LineSegments,
        SolveWarning,
        Provenance,
        ModelDigest,
        *SOLVE_STATE_TYPES,
    ),
    TakeError,
)


def write_take(path: Path, take: Take) -> None:
    """Write `take` atomically. Raises `OutputError` if `check_take_path` rejects `path` or the write fails."""
    check_take_path(path)
    _FORMAT.write_record(path, take)


def read_take(path: Path | str) -> Take:
    """Return the validated take in `path`, migrated to the current version. Raises `TakeError` if it is invalid."""
    take = _FORMAT.read_record(Path(path))
    try:
        validate_take(take)
    except (OverflowError, ValueError) as error:
        raise TakeError(f"{path} is corrupt: {error}. Restore a backup, or capture the footage again.") from error
    return migrate_take(take)


def check_take_path(path: Path) -> None:
    """Raise `OutputError` unless a take can be written to `path`, replacing at most a take of a known version."""
    check_replaceable(path, lambda path: _FORMAT.read_version(path) is not None)
    if path.exists() and (_FORMAT.read_version(path) or 0) > _FORMAT.version:
        raise OutputError(f"Cannot write {path}: that would replace a take of a newer Limbwise. Choose another name.")


def is_take(path: Path) -> bool:
    """Return whether the header of `path` is that of a take of a supported version."""
    return _FORMAT.matches_file(path)


def read_performer(path: Path) -> Skeleton:
    """Return the skeleton of the first performer of the take in `path`. Raises `TakeError` if it has no result."""
    if (result := read_take(path).result) is None:
        raise TakeError(f"{path} holds no solved performer. Choose the take of a finished capture.")
    return result.motions[0].skeleton
