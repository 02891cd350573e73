"""The order of the stages after detection. They work on arrays, and read no files except for the models."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..calibration.arrangement import ViewArrangement, arrange_cameras, shift_views
from ..calibration.monocular import estimate_monocular_camera
from ..calibration.stabilization import compute_camera_path
from ..errors import NobodyFoundError
from ..face.model import FACE_MODEL_PATH
from ..face.solve import solve_faces
from ..hands.refiner import BUNDLED_REFINER_PATH
from ..hands.solve import solve_hands
from ..lifting.lifter import Lifter
from ..lifting.model_file import GENERAL_LIFTER_PATH
from ..multiview.mixture import MIXTURE_PATH
from ..multiview.person_association import associate_people
from ..numerics.parallel import limit_blas_threads
from ..progress import Progress, ignore_progress, scale_progress
from ..reconstruction.camera_translation import solve_with_camera_translation
from ..reconstruction.close_up import has_solvable_face, is_close_up, solve_close_up
from ..reconstruction.corrections.patching import apply_corrections
from ..reconstruction.gravity_alignment import solve_with_gravity_alignment
from ..reconstruction.performer_solve import PerformerSolution, ShotCameras, solve_performer
from ..reconstruction.shot_splicing import ShotPerformer, solve_main_shots, solve_shots
from ..reconstruction.solve_state_recording import attach_solve_states
from ..skeleton.humanoid import Skeleton
from ..take import PersonSummary, Result, SolveWarning, Take
from ..take.casting import (
    PersonTracks,
    apply_identity_swaps,
    find_fallback_tracks,
    find_people_warnings,
    has_enough_detections,
    merge_people,
    resolve_roles,
    summarize_person,
)
from .models import get_take_profile, prepare_lifter
from .notes import find_detector_warnings, find_motion_warnings, update_notes
from .provenance import build_provenance

_logger = logging.getLogger(__name__)

_SELF_CALIBRATION_FRACTION = 0.5  # of the progress range


@limit_blas_threads()
def solve_take(
    take: Take,
    progress: Progress = ignore_progress,
    *,
    lifter: Lifter | None = None,
    joint_inference: bool = True,
    arrangement: ViewArrangement | None = None,
) -> Result:
    """Solve the motion from a take's detections. `take.result` is ignored.

    `lifter` overrides the one in the settings, and `joint_inference=False` lets benchmarks measure that stage.
    `arrangement` is the value of `arrange_cameras` for `take`, if the caller has it already.
    """
    model_paths = _get_model_paths(take, lifter, joint_inference)
    lifter = prepare_lifter(take, lifter)
    if len(take.views) > 1:
        result = solve_main_shots(take, partial(_solve_multiview, lifter, joint_inference, take, arrangement), progress)
    else:
        result = _solve_single_view(lifter, take, progress)
    people_warnings = find_people_warnings(take, result.found) if result.found or take.settings.people > 1 else []
    warnings = (*result.warnings, *people_warnings, *find_detector_warnings(take))
    result = replace(result, warnings=warnings, provenance=build_provenance(model_paths))
    if not result.is_face_only:
        result = solve_hands(take, apply_corrections(take, result, lifter))
    return update_notes(solve_faces(take, result))


def _get_model_paths(take: Take, lifter: Lifter | None, joint_inference: bool) -> dict[str, Path | None]:
    paths = {"lifter": None if lifter else Path(take.settings.lifter or GENERAL_LIFTER_PATH)}
    if len(take.views) > 1 and joint_inference:
        paths["pose_mixture"] = MIXTURE_PATH
    if take.settings.hands and any(view.hands and view.hands.has_depth for view in take.views):
        paths["hand_refiner"] = BUNDLED_REFINER_PATH
    if take.settings.face and take.has_faces:
        paths["face_expressions"] = FACE_MODEL_PATH
    return paths


def _solve_single_view(lifter: Lifter, take: Take, progress: Progress) -> Result:
    """Solve the bodies, or only the face if too little of a body is visible."""
    if not is_close_up(take):
        try:
            return _solve_monocular(lifter, take, progress)
        except NobodyFoundError:
            if take.casting.roles or not has_solvable_face(take):
                raise
    return solve_close_up(take)


def _solve_monocular(lifter: Lifter, take: Take, progress: Progress) -> Result:
    (view,) = take.views
    if not view.tracks:
        raise NobodyFoundError(f"Nobody was found in {view.source}. The performer must be in view, and well lit.")
    cast, summaries = _select_performers(take, [(track,) for track in view.tracks])
    tracks = [track for (track,) in cast if track]
    is_automatic = len(cast) == 1 and not take.casting.roles and not take.casting.swaps
    fallback_tracks = find_fallback_tracks(tracks[0], view.tracks) if is_automatic and view.cuts else []
    solve_shot = partial(_solve_monocular_shot, lifter, len(tracks))
    return replace(solve_shots(take, tracks, fallback_tracks, solve_shot, progress), found=summaries)


def _solve_monocular_shot(
    lifter: Lifter, performer_count: int, take: Take, performers: Sequence[ShotPerformer], progress: Progress
) -> Result:
    """Solve `performers`, who are those of the take's `performer_count` that are visible in the only view."""
    tracks = tuple(performer.track for performer in performers)
    view = replace(take.views[0], tracks=tracks)
    # The user-specified height is that of performer 0.
    settings = replace(take.settings, height=None) if performers[0].index else take.settings
    take = replace(take, views=(view,), settings=settings, performer=performers[0].skeleton)
    camera = estimate_monocular_camera(view, take.calibration, settings)
    stabilization = camera.stabilization
    stabilized_cast = [(camera.stabilize_track(track),) for track in tracks]
    warnings = list(camera.warnings)
    shot = ShotCameras(
        reference_view=view,
        cameras=[camera.virtual_camera],
        focal_known=camera.intrinsics.is_focal_known,
        monocular_up=camera.image_up,
        measure_up=camera.measure_up,
    )
    if stabilization:
        shot = replace(shot, sample_virtual_rotations=stabilization.sample_virtual_rotations)
    main_progress = scale_progress(progress, 0, 1 / len(tracks))
    if stabilization and stabilization.has_translation:
        main, shot, translation_warnings = solve_with_camera_translation(
            shot, stabilized_cast[0], stabilization, take, lifter, main_progress
        )
        warnings += translation_warnings
    else:
        main = solve_with_gravity_alignment(shot, stabilized_cast[0], settings, lifter, take.performer, main_progress)
    skeletons = [performer.skeleton for performer in performers[1:]]
    others_progress = scale_progress(progress, 1 / len(tracks), 1)
    others = _solve_other_performers(shot, main, stabilized_cast[1:], take, lifter, others_progress, skeletons)
    solutions = [main, *others]
    indices = [performer.index for performer in performers] if performer_count > 1 else [None]
    result = _build_result(take, solutions, [(track,) for track in tracks], warnings, indices)
    if stabilization and main.cameras[0]:
        time = result.motions[0].time
        path = compute_camera_path(stabilization, main.cameras[0], shot.translation_path, time)
        result = replace(result, camera_path=path, camera_zoom=stabilization.sample_zoom(time))
    return attach_solve_states(result, solutions, lifter.marker_offsets, settings.in_place, camera.intrinsics.camera)


def _solve_multiview(
    lifter: Lifter,
    joint_inference: bool,
    full_take: Take,
    arrangement: ViewArrangement | None,
    take: Take,
    progress: Progress,
) -> Result:
    """`take` is `full_take` with each view that has cuts reduced to one shot. `arrangement` is of `full_take`."""
    start_fraction = 0 if take.calibration else _SELF_CALIBRATION_FRACTION
    if arrangement and all(view is full_view for view, full_view in zip(take.views, full_take.views)):
        _logger.debug("Reusing the camera arrangement from detection")
    else:
        arrangement = arrange_cameras(take, lifter, scale_progress(progress, 0, start_fraction))
    match = arrangement.match
    people = [match.tracks]
    if take.settings.people > 1:
        views = shift_views(take.views, arrangement.offsets)
        people = associate_people(views, match.cameras, get_take_profile(take)) or people
    cast, summaries = _select_performers(take, people)
    shot = ShotCameras(reference_view=take.views[0], cameras=match.cameras)
    end_fraction = start_fraction + (1 - start_fraction) / len(cast)
    main_progress = scale_progress(progress, start_fraction, end_fraction)
    main = solve_performer(
        shot, cast[0], take.settings, lifter, take.performer, main_progress, joint_inference=joint_inference
    )
    others = _solve_other_performers(shot, main, cast[1:], take, lifter, scale_progress(progress, end_fraction, 1))
    solutions = [main, *others]
    result = _build_result(take, solutions, cast, match.warnings, range(len(cast)) if len(cast) > 1 else [None])
    result = replace(result, offsets=arrangement.offsets, found=summaries)
    return attach_solve_states(result, solutions, lifter.marker_offsets, take.settings.in_place, None)


def _select_performers(
    take: Take, people: Sequence[PersonTracks]
) -> tuple[list[PersonTracks], tuple[PersonSummary, ...]]:
    """Return each performer's tracks, and a summary of each of `people`."""
    roles = resolve_roles(take, len(people))
    people = apply_identity_swaps(people, take.casting.swaps)
    cast = {role: tracks for role in roles if has_enough_detections(tracks := merge_people(people, role))}
    if take.casting.roles and (missing := [role for role in roles if role not in cast]):
        raise NobodyFoundError(f"Too little of person {missing[0][0]} is seen to capture them. Change the cast.")
    cast = cast or {roles[0]: merge_people(people, roles[0])}
    _logger.debug("Capturing the people numbered %s of %d", list(cast), len(people))
    performers = {number: index for index, role in enumerate(cast) for number in role}
    summaries = (summarize_person(take, tracks, performers.get(number)) for number, tracks in enumerate(people, 1))
    return [*cast.values()], tuple(summaries)


def _solve_other_performers(
    shot: ShotCameras,
    main: PerformerSolution,
    cast: Sequence[PersonTracks],
    take: Take,
    lifter: Lifter,
    progress: Progress,
    skeletons: Sequence[Skeleton | None] = (),
) -> list[PerformerSolution]:
    """Solve `cast` in the world frame of `main`, and without the Height setting, which applies to `main` only."""
    shot = replace(shot, cameras=main.cameras, is_world_fixed=True)
    settings = replace(take.settings, height=None)
    callbacks = [scale_progress(progress, index / len(cast), (index + 1) / len(cast)) for index in range(len(cast))]
    return [
        solve_performer(shot, tracks, settings, lifter, skeleton, callback)
        for tracks, skeleton, callback in zip(cast, skeletons or [None] * len(cast), callbacks)
    ]


def _build_result(
    take: Take,
    solutions: Sequence[PerformerSolution],
    cast: Sequence[PersonTracks],
    camera_warnings: Sequence[SolveWarning],
    performer_indices: Sequence[int | None],
) -> Result:
    """`performer_indices` has the `SolveWarning.performer` of each solution."""
    motions = tuple(solution.build_motion(take.views[0], take.settings) for solution in solutions)
    motion_warnings = [
        replace(warning, performer=index)
        for index, motion in zip(performer_indices, motions, strict=True)
        for warning in find_motion_warnings(motion)
    ]
    return Result(motions, solutions[0].cameras, cast=tuple(cast), warnings=(*camera_warnings, *motion_warnings))
