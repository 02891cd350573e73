"""The output files of a capture or a solve: validated before the work, and written after it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

from ..errors import OutputError, SettingsError
from ..formats.blendshapes import is_blendshapes_csv, write_blendshapes
from ..formats.calibration import write_calibration
from ..formats.calibration_signatures import is_calibration
from ..formats.motion_files import MOTION_WRITERS, get_motion_paths, get_numbered_path, is_motion_file
from ..formats.take_file import check_take_path, write_take
from ..progress import Progress
from ..settings import Settings
from ..storage.atomic_write import check_replaceable
from ..take import Take
from .backups import rename_stale_files


@dataclass(frozen=True)
class OutputPaths:
    """The requested files. None: that file is not written."""

    motion: Path | None
    take: Path | None = None
    preview: Path | None = None
    calibration: Path | None = None
    blendshapes: Path | None = None

    def check_paths(self, take: Take, footage: Sequence[Path], calibration: Path | None) -> None:
        """Raise `OutputError` unless every file can be written. `take` needs no views yet.

        `footage` and `calibration` are the input files, which no output may replace.
        """
        reserved_paths = {path.resolve() for path in (*footage, calibration) if path}

        def reserve_path(path: Path, label: str, *suffixes: str) -> Path:
            if suffixes and path.suffix.lower() not in suffixes:
                raise OutputError(f"Cannot write {path}: the name of the {label} must end in {' or '.join(suffixes)}.")
            if path.resolve() in reserved_paths:
                raise OutputError(
                    f"Cannot write the {label} to {path}: that file has another use here. Choose another name."
                )
            reserved_paths.add(path.resolve())
            return path

        for path in _get_performer_paths(self.motion, take):
            check_replaceable(reserve_path(path, "motion", *MOTION_WRITERS), is_motion_file)
        if self.blendshapes:
            check_face_enabled(take.settings)
        for path in _get_performer_paths(self.blendshapes, take):
            check_replaceable(reserve_path(path, "blendshapes", ".csv"), is_blendshapes_csv)
        if self.take:
            check_take_path(reserve_path(self.take, "take"))
        if self.calibration:
            check_replaceable(reserve_path(self.calibration, "calibration", ".toml"), is_calibration)
        if self.preview:
            from . import preview  # deferred to keep the start-up of a solve light: it loads the decoder

            check_replaceable(reserve_path(self.preview, "preview", ".mp4"), preview.is_preview)
            preview.check_footage(footage)

    def write_files(self, take: Take, progress: Progress) -> list[str]:
        """Write the take first, since the other files can be derived from it. Return messages about the files."""
        assert take.result is not None
        if self.take:
            write_take(self.take, take)
        for path, motion in zip(_get_performer_paths(self.motion, take), take.result.motions):
            MOTION_WRITERS[path.suffix.lower()](path, motion)
        messages = []
        for path, motion in zip(_get_performer_paths(self.blendshapes, take), take.result.motions):
            write_blendshapes(path, motion)
            if motion.face is None:
                messages.append(f"No face was large enough to capture, so {path.name} holds a neutral face.")
        if self.calibration:
            write_calibration(self.calibration, [camera for camera in take.result.cameras if camera])
        if self.preview:
            from . import preview  # deferred, as in `check_paths`

            preview.write_preview(self.preview, take, take.result, progress)
        stale_paths = [
            *_find_stale_paths(self.motion, take, len(take.result.motions), is_motion_file),
            *_find_stale_paths(self.blendshapes, take, len(take.result.motions), is_blendshapes_csv),
        ]
        return [*messages, *rename_stale_files(stale_paths)]


def check_face_enabled(settings: Settings) -> None:
    """Raise `SettingsError` unless `settings` capture the face, which a blendshapes file requires."""
    if not settings.face:
        raise SettingsError("Blendshapes cannot be written while Face is off. Turn Face on (--face).")


def _get_performer_paths(path: Path | None, take: Take) -> list[Path]:
    return get_motion_paths(path, len(take.casting.roles) or take.settings.people) if path else []


def _find_stale_paths(
    path: Path | None, take: Take, motion_count: int, has_format: Callable[[Path], bool]
) -> list[Path]:
    """Return the numbered files beyond the last performer's, which could be mistaken for a part of this result."""
    if not path or len(expected_paths := _get_performer_paths(path, take)) == 1:
        return []
    further_paths = (get_numbered_path(path, number) for number in count(len(expected_paths) + 1))
    return [*filter(has_format, expected_paths[motion_count:]), *takewhile(has_format, further_paths)]
