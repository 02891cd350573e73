"""A late stage of a solve: every performer's expression and gaze, and the rotations of their neck and head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ..errors import SettingsError
from ..geometry.camera import Camera
from ..geometry.distortion import undistort_pixels
from ..geometry.rotations import (
    Z_AXIS,
    build_axis_rotations,
    compute_shortest_arcs,
    convert_matrices_to_rotvecs,
    convert_rotvecs_to_matrices,
    find_nearest_rotations,
    invert_rotations,
)
from ..keypoints import HEAD, KEYPOINTS
from ..numerics.arrays import Array, Indices, Mask, compute_norms, normalize_vectors
from ..numerics.time_series import fade_across_gaps, find_nearest_indices, interpolate_linearly
from ..skeleton.face import BLENDSHAPES, FACE_REGIONS, FaceMotion, get_blendshape_indices
from ..skeleton.humanoid import BONES
from ..skeleton.motion import Motion
from ..take import Result, Take, View, WarningCode, create_warning
from ..take.camera_rotations import sample_camera_rotations
from ..take.corrections import convert_to_reference_time
from ..take.solve_warnings import remove_warnings
from .assignment import assign_faces
from .expression import convert_gaze_to_weights, estimate_region_weights, filter_noise, hold_gaze_during_blinks
from .model import AlignedFaces, align_faces, load_face_model
from .visibility import find_visible_regions

# Empirical values.
_FADE_S = 0.4  # over which a hidden face eases to neutral, and the head to the body fit's rotation
_MAX_INTERPOLATED_GAP_S = 0.12
_HEAD_SMOOTHING_S = 0.06
_GAZE_SMOOTHING_S = 0.07
_MIN_VERGENCE_RAD = np.radians(8)  # a smaller angle between the eyes is noise
_VIEW_BLEND_S = 0.15
_SUFFICIENT_SIZE_PX = 250  # a larger crop does not make a view better
_NECK_FRACTION = 0.45  # of the head's rotation relative to the chest
_MAX_HEAD_ANGLE_RAD = np.radians(110)  # relative to the chest; beyond it, the body fit faces another way
_NEUTRAL_RADIUS_S = 0.05  # frames this close to the user-specified time are averaged
_MAX_NEUTRAL_DISTANCE_S = 0.25
_CORRECTION_MARGIN_S = 0.2
_WARNING_FRACTION = 0.2  # of the frames without a visible face
_CHEST, _NECK, _HEAD = (BONES.index(bone) for bone in ("UpperChest", "Neck", "Head"))
# The keypoints and body parts whose corrections take precedence over the face's estimate of the head.
_CORRECTED_JOINTS = {*(KEYPOINTS[index] for index in HEAD), "head", "neck"}


@dataclass(frozen=True)
class _ViewFaces:
    """One performer's faces in one view."""

    time: Array  # (n,) seconds, on the motions' time base
    faces: AlignedFaces
    head_rotations: Array  # (n, 3, 3) world from head
    gaze: Array  # (n, eyes, 2)
    quality: Array  # (n,) the relative weight among views
    visible: dict[str, Mask]  # (n,) by region, and for "head"


def solve_faces(take: Take, result: Result, previous: Result | None = None) -> Result:
    """Return `result` with the face of each performer who has detections, and with their neck and head rotations.

    It is idempotent. `previous` is a result of the same take and settings whose expressions are reused.
    Raises `SettingsError` if no face is visible at `take.settings.neutral_face`.
    """
    result = replace(remove_faces(result), warnings=remove_warnings(result.warnings, WarningCode.FACE_NOT_VISIBLE))
    if not (take.settings.face and take.has_faces):
        return result
    performers: list[list[_ViewFaces]] = [[] for _ in result.motions]
    offsets = result.offsets or [0.0] * len(take.views)
    for index, (view, camera, offset_s) in enumerate(zip(take.views, result.cameras, offsets)):
        if view.faces and camera:
            view = view.shift_time(offset_s)
            assert view.faces
            tracks = [tracks[index] for tracks in result.cast]
            for views, rows in zip(performers, assign_faces(view.faces, tracks)):
                if rows.size and (observed := _observe_faces(view, rows, camera, result)).visible["head"].any():
                    views.append(observed)
    _check_neutral_time(take.settings.neutral_face, [view for views in performers for view in views])
    motions = list(result.motions)
    for index, views in enumerate(performers):
        if views:
            reused = previous.motions[index].face if previous and index < len(previous.motions) else None
            face = reused or _solve_expression(take, views, motions[index])
            if face.seen.any() or face.weights.any():
                motions[index] = _apply_head_rotations(take, index, views, replace(motions[index], face=face))
    warnings = result.warnings
    unseen = [1 - motion.face.seen.mean() for motion in motions if motion.face]
    if unseen and (fraction := float(np.mean(unseen))) > _WARNING_FRACTION:
        warnings += (create_warning(WarningCode.FACE_NOT_VISIBLE, fraction=fraction),)
    return replace(result, motions=tuple(motions), warnings=warnings)


def remove_faces(result: Result) -> Result:
    """Return `result` without faces, and with the body fit's neck and head rotations."""
    return replace(result, motions=tuple(motion.remove_face() for motion in result.motions))


def _observe_faces(view: View, rows: Indices, camera: Camera, result: Result) -> _ViewFaces:
    assert view.faces
    detections = view.faces.select_rows(rows)
    model = load_face_model()
    faces = align_faces(detections.points, detections.colors, model.template)
    crop_from_head, gaze = model.predict_pose(faces)
    # The network sees the face along the ray through the crop's center.
    rays = np.pad(np.nan_to_num(undistort_pixels(camera, detections.crops[:, :2])), ((0, 0), (0, 1)), constant_values=1)
    camera_from_crop = compute_shortest_arcs(Z_AXIS, normalize_vectors(rays)) @ build_axis_rotations(
        Z_AXIS, detections.crops[:, 3]
    )
    world_from_camera = invert_rotations(sample_camera_rotations(camera, result, detections.time))
    frontality = crop_from_head[:, 2, 1]  # the cosine of the angle between the face's direction and the camera
    quality = (frontality.clip(0.1) ** 2 * (detections.crops[:, 2] / _SUFFICIENT_SIZE_PX).clip(max=1)) ** 3
    visible = find_visible_regions(detections, frontality, view.hands)
    return _ViewFaces(
        detections.time, faces, world_from_camera @ camera_from_crop @ crop_from_head, gaze, quality, visible
    )


def _check_neutral_time(neutral_s: float | None, views: Sequence[_ViewFaces]) -> None:
    if neutral_s is not None and views and all(_find_rows_at(view.time, neutral_s) is None for view in views):
        start_s, end_s = min(view.time[0] for view in views), max(view.time[-1] for view in views)
        raise SettingsError(
            f"No face is visible at {neutral_s:g} s. Faces were captured between {start_s:.1f} s and {end_s:.1f} s. "
            "Change Neutral Face."
        )


def _find_rows_at(time: Array, target_s: float | None) -> Indices | None:
    """Return the rows of `time` that are nearest to `target_s`. None if that is None, or if no row is near it."""
    if target_s is None or (distances_s := abs(time - target_s)).min() > _MAX_NEUTRAL_DISTANCE_S:
        return None
    return np.flatnonzero(distances_s <= distances_s.min() + _NEUTRAL_RADIUS_S)


def _solve_expression(take: Take, views: Sequence[_ViewFaces], motion: Motion) -> FaceMotion:
    settings = take.settings
    weights = np.zeros((len(motion.hips), len(BLENDSHAPES)))
    seen = np.ones(len(weights), bool)
    gaze_samples = []
    for region in FACE_REGIONS:
        samples = []
        for view in views:
            if (rows := view.visible[region]).any():
                time = view.time[rows]
                neutral_rows = _find_rows_at(time, settings.neutral_face)
                faces = view.faces.select_rows(rows)
                values = estimate_region_weights(
                    load_face_model(), region, faces, time, neutral_rows, settings.smoothness
                )
                samples.append((time, values, view.quality[rows]))
                if region == "eyes":
                    blinks = values[:, get_blendshape_indices("eyeBlink")]
                    gaze = _filter_gaze(view.gaze[rows], time, blinks, settings.smoothness)
                    gaze_samples.append((time, gaze.reshape(-1, 4), view.quality[rows]))
        values, is_known = _merge_views(samples, motion, len(BLENDSHAPES))
        weights += fade_across_gaps(values, is_known, _FADE_S * motion.fps)
        seen &= is_known
    gaze = fade_across_gaps(*_merge_views(gaze_samples, motion, 4), _FADE_S * motion.fps).reshape(-1, 2, 2)
    return FaceMotion((weights + convert_gaze_to_weights(gaze)).clip(0, 1).astype("f4"), gaze.astype("f4"), seen)


def _filter_gaze(gaze: Array, time: Array, blinks: Array, smoothness: float) -> Array:
    """Couple the eyes, except for a distinct convergence, and remove the noise of fixations and of blinks."""
    openness = 1.01 - blinks[..., None]
    common = (openness * gaze).sum(1) / openness.sum(1)
    vergence = (gaze[:, 1, 0] - gaze[:, 0, 0]) * (blinks.max(1) < 0.5)
    yaw, pitch, vergence = filter_noise(np.column_stack([common, vergence]), time, smoothness * _GAZE_SMOOTHING_S).T
    half_vergence = np.minimum(vergence, 2 * (vergence - _MIN_VERGENCE_RAD)).clip(0) / 2
    coupled = np.column_stack([yaw - half_vergence, pitch, yaw + half_vergence, pitch]).reshape(-1, 2, 2)
    return hold_gaze_during_blinks(coupled, time, blinks.min(1) > 0.5)


def _merge_views(samples: Sequence[tuple[Array, Array, Array]], motion: Motion, width: int) -> tuple[Array, Mask]:
    """Return values (frames, width) at the frames of `motion`, and where any view has them.

    Each of `samples` is one view's times (n,), values (n, width) and qualities (n,).
    """
    time = motion.time
    sums = np.zeros((len(time), width))
    totals = np.zeros(len(time))
    for sample_times, values, quality in samples:
        step_s = float(np.median(np.diff(sample_times))) if len(sample_times) > 1 else 1 / motion.fps
        after = np.searchsorted(sample_times, time).clip(max=len(sample_times) - 1)
        before = (after - 1).clip(0)
        is_between = (sample_times[before] <= time) & (time <= sample_times[after])
        is_known = is_between & (
            sample_times[after] - sample_times[before] <= max(_MAX_INTERPOLATED_GAP_S, 1.5 * step_s)
        )
        is_known |= abs(sample_times[find_nearest_indices(time, sample_times)] - time) <= 0.6 * step_s
        weights = is_known * np.interp(time, sample_times, quality)
        # A view's weight tapers toward the ends of its intervals, so that the next view takes over without a step.
        taper = gaussian_filter1d(is_known.astype(float), _VIEW_BLEND_S * motion.fps, mode="nearest")
        weights *= (2 * taper - 1).clip(0.02) ** 2
        sums += weights[:, None] * interpolate_linearly(time, sample_times, values)
        totals += weights
    return sums / totals.clip(1e-30)[:, None], totals > 0


def _apply_head_rotations(take: Take, performer: int, views: Sequence[_ViewFaces], motion: Motion) -> Motion:
    assert motion.face
    samples = []
    for view in views:
        time = view.time[rows := view.visible["head"]]
        values = filter_noise(
            view.head_rotations[rows].reshape(-1, 9), time, take.settings.smoothness * _HEAD_SMOOTHING_S
        )
        samples.append((time, values, view.quality[rows]))
    values, is_known = _merge_views(samples, motion, 9)
    chest = motion.rotations[:, 0]
    for bone in range(1, _CHEST + 1):
        chest = chest @ motion.rotations[:, bone]
    head = invert_rotations(chest) @ find_nearest_rotations(values.reshape(-1, 3, 3))
    rotvecs = convert_matrices_to_rotvecs(head)
    is_known &= (compute_norms(rotvecs) < _MAX_HEAD_ANGLE_RAD) & ~_find_corrected_frames(take, performer, motion.time)
    fitted = motion.rotations[:, [_NECK, _HEAD]]
    # Several cameras triangulate the neck. One camera cannot see it lean forward, so it follows the head.
    neck = fitted[:, 0] if len(take.views) > 1 else convert_rotvecs_to_matrices(_NECK_FRACTION * rotvecs)
    differences = invert_rotations(fitted) @ np.stack([neck, invert_rotations(neck) @ head], 1)
    faded = fade_across_gaps(convert_matrices_to_rotvecs(differences).reshape(-1, 6), is_known, _FADE_S * motion.fps)
    corrections = convert_rotvecs_to_matrices(faded.reshape(-1, 2, 3))
    rotations = motion.rotations.copy()
    rotations[:, [_NECK, _HEAD]] = fitted @ corrections
    return replace(motion, rotations=rotations, face=replace(motion.face, head_corrections=corrections))


def _find_corrected_frames(take: Take, performer: int, time: Array) -> Mask:
    """Return (frames,) where the user has placed the performer's head."""
    is_corrected = np.zeros(len(time), bool)
    corrections = [
        item
        for item in take.corrections
        if item.person == performer and item.joint in _CORRECTED_JOINTS and item.kind != "disable"
    ]
    for correction in convert_to_reference_time(take, corrections) if corrections else ():
        start_s, end_s = correction.span
        is_corrected |= (time >= start_s - _CORRECTION_MARGIN_S) & (time <= end_s + _CORRECTION_MARGIN_S)
    return is_corrected
