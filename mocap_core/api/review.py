"""Reviewing and correcting a take file, for the command line, Python and Blender's worker."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..formats.take_file import check_take_path, read_take, write_take
from ..hands.solve import remove_hands, solve_hands, update_hands
from ..numerics.parallel import limit_blas_threads
from ..pipeline.backups import back_up_take
from ..pipeline.models import prepare_lifter
from ..pipeline.notes import update_notes
from ..progress import Progress, ignore_progress
from ..reconstruction.corrections.patching import apply_corrections
from ..review.report import ReviewReport, build_report, get_reviewable_result
from ..storage.atomic_write import is_same_file
from ..take import Correction, Take
from ..take.corrections import add_corrections, remove_correction_groups


def assess(take: Path | str, progress: Progress = ignore_progress) -> ReviewReport:
    """Return the uncertain intervals of the take file `take`, recommendations for recording, and its corrections."""
    return build_report(_ensure_solved(read_take(Path(take)), progress))


def correct(
    take: Path | str,
    add: Iterable[Correction] = (),
    *,
    remove: Iterable[int] = (),
    clear: bool = False,
    save_as: Path | str | None = None,
    progress: Progress = ignore_progress,
) -> Take:
    """Change a take's corrections, refit the affected intervals, and save it, in place or as `save_as`.

    `remove` has the numbers, from 1, under which `assess` lists them. `remove` and `clear` apply before `add`.
    """
    corrected, messages = correct_file(take, add, remove=remove, clear=clear, save_as=save_as, progress=progress)
    return corrected.append_notes(messages)


def correct_file(
    take: Path | str,
    add: Iterable[Correction],
    *,
    remove: Iterable[int] = (),
    clear: bool = False,
    save_as: Path | str | None = None,
    progress: Progress = ignore_progress,
) -> tuple[Take, list[str]]:
    """As `correct`, but return the message about a backup of `save_as` separately from the take's notes."""
    stored = read_take(Path(take))
    output_path = Path(take if save_as is None else save_as)
    check_take_path(output_path)
    remaining = replace(stored, corrections=()) if clear else remove_correction_groups(stored, remove)
    solved = _ensure_solved(remaining, progress)
    get_reviewable_result(solved)  # rejects a close-up, which has no body to correct
    corrected = update_result(add_corrections(solved, add), progress)
    messages = [] if is_same_file(Path(take), output_path) else back_up_take(output_path, corrected)
    write_take(output_path, corrected)
    return corrected, messages


@limit_blas_threads()
def update_result(take: Take, progress: Progress = ignore_progress) -> Take:
    """Return `take` with its corrections applied to its result. Unchanged intervals are not refitted."""
    take = _ensure_solved(take, progress)
    assert take.result is not None
    if take.result.is_face_only:
        return take
    previous = replace(take.result, motions=tuple(motion.remove_face() for motion in take.result.motions))
    result = apply_corrections(take, remove_hands(previous), prepare_lifter(take), progress)
    # Fingers fitted in an interval differ slightly from those of a full fit, which clearing must restore exactly.
    result = update_hands(take, result, previous) if take.corrections else solve_hands(take, result)
    if take.has_faces:
        from ..face.solve import solve_faces  # deferred to keep the start-up of a correction light

        result = solve_faces(take, result, take.result)
    return replace(take, result=update_notes(result))


def _ensure_solved(take: Take, progress: Progress) -> Take:
    """Run the full solve if the take has no solve states: it is unsolved, or of an earlier release."""
    if take.result and (take.result.bases or take.result.is_face_only):
        return take
    from ..pipeline.solve import solve_take  # deferred to keep the start-up of a correction light

    return replace(take, result=solve_take(take, progress))
