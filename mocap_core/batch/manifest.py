"""The manifest in a batch's output directory: the files written for each take, and digests of their inputs."""

import hashlib
import json
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import OutputError
from ..storage.atomic_write import check_writable, write_atomically
from .report import BatchRow

MANIFEST_DIRECTORY = ".limbwise"  # contains a JSON file for each take
PREVIEW_SUFFIX = "_preview.mp4"
BLENDSHAPES_SUFFIX = "_blendshapes.csv"


@dataclass(frozen=True)
class ManifestEntry:
    """The manifest's record of one take. The field names are the keys of its JSON file."""

    files: Mapping[str, Sequence[str]]  # digests by filename; both the old and the new one during replacement
    detected: str = ""  # the digest of the inputs of detection
    solved: str = ""  # the digest of the inputs of the output files
    quality: BatchRow | None = None
    current: Sequence[str] = ()  # the files of the last run


def compute_json_digest(value: Any) -> str:
    """Return the SHA-256 hex digest of `value` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 hex digest of the file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_entry(directory: Path, name: str) -> ManifestEntry:
    """Read the entry of the take `name`. A missing or corrupt entry is returned as one with no files."""
    with suppress(OSError, RecursionError, TypeError, ValueError):
        stored = json.loads((directory / MANIFEST_DIRECTORY / f"{name}.json").read_bytes())
        entry = ManifestEntry(**stored)
        files = {filename: list(digests) for filename, digests in dict(entry.files).items()}
        row = BatchRow(**stored["quality"]) if entry.quality else None
        row = row and replace(row, notes=tuple(row.notes), messages=())
        return replace(entry, files=files, quality=row, current=list(map(str, entry.current)))
    return ManifestEntry({})


def is_unmodified_output(directory: Path, entry: ManifestEntry, filename: str) -> bool:
    """Return whether `filename` exists and has a digest that `entry` records."""
    return (directory / filename).is_file() and compute_file_digest(directory / filename) in entry.files.get(
        filename, ()
    )


def check_outputs_replaceable(directory: Path, entry: ManifestEntry, filenames: Sequence[str]) -> None:
    """Raise `OutputError` unless each of `filenames` is writable, and either absent or an unmodified output."""
    for filename in filenames:
        check_writable(directory / filename)
        if (directory / filename).exists() and not is_unmodified_output(directory, entry, filename):
            reason = (
                "has been changed since the batch made it" if filename in entry.files else "was not made by the batch"
            )
            raise OutputError(
                f"{directory / filename} {reason}, so it was not replaced. Move or rename it, and run again."
            )


def publish_files(
    directory: Path,
    name: str,
    temporary_paths: Sequence[Path],
    new_entry: ManifestEntry,
    previous_entry: ManifestEntry | None = None,
) -> None:
    """Copy `temporary_paths` into `directory`, and record them with the digests of `new_entry`. Safe to interrupt.

    `previous_entry` lists the files that may be replaced, and defaults to the stored entry.
    """
    previous_entry = previous_entry or read_entry(directory, name)
    filenames = [path.name for path in temporary_paths]
    check_outputs_replaceable(directory, previous_entry, filenames)
    new_digests = {path.name: [compute_file_digest(path)] for path in temporary_paths}
    accepted_digests = {
        filename: [*previous_entry.files.get(filename, ()), *digests] for filename, digests in new_digests.items()
    }
    write_entry(directory, name, ManifestEntry({**previous_entry.files, **accepted_digests}))
    for path in temporary_paths:
        with write_atomically(directory / path.name) as copy_path:
            shutil.copyfile(path, copy_path)
    write_entry(directory, name, replace(new_entry, files={**previous_entry.files, **new_digests}, current=filenames))


def write_entry(directory: Path, name: str, entry: ManifestEntry) -> None:
    """Atomically write the entry of the take `name`."""
    with write_atomically(directory / MANIFEST_DIRECTORY / f"{name}.json") as temporary_path:
        temporary_path.write_text(json.dumps(asdict(entry)), "ascii")


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and lock it against other batches. The OS releases the lock when the process exits."""
    try:
        (directory / MANIFEST_DIRECTORY).mkdir(parents=True, exist_ok=True)
        lock_file = (directory / MANIFEST_DIRECTORY / "lock").open("ab")
    except OSError as error:
        raise OutputError(f"Cannot write in {directory}: {error.strerror}. Choose another directory.") from error
    with lock_file:
        try:
            _acquire_lock(lock_file.fileno())
        except (BlockingIOError, PermissionError) as error:
            raise OutputError(
                f"Another batch is writing to {directory}. Wait for it, or choose another directory."
            ) from error
        except OSError:
            pass  # some network file systems do not support locking
        yield


def _acquire_lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt  # exists only on Windows

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl  # does not exist on Windows

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
