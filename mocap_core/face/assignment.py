"""Assignment of a view's face detections to performers."""

from collections.abc import Sequence

import numpy as np

from ..keypoints import HEAD, KEYPOINTS
from ..numerics.arrays import Array, Indices, compute_norms
from ..numerics.time_series import find_nearest_indices
from ..take import Track
from ..take.face_detections import FaceDetections

# Empirical values.
_MAX_HEAD_DISTANCE = 0.35  # crop sizes, from a face to the performer's head keypoints
_MAX_TRACK_GAP_S = 0.25  # to the nearest detection in the performer's track
_MAX_FACE_STEP = 0.3  # crop sizes between consecutive detections of one face
_MAX_FACE_GAP_S = 0.2


def assign_faces(faces: FaceDetections, tracks: Sequence[Track | None]) -> list[Indices]:
    """Return, for each performer's track, their rows of `faces`: at most one per frame. Both share a time base.

    A face keeps its performer through frames in which the body is not detected. A close-up has no `tracks`, and
    one performer.
    """
    if not tracks:
        return [select_main_face(faces)]
    distances = np.array([_measure_head_distances(faces, track) for track in tracks])
    owners = np.where(
        np.fmin.reduce(distances) < _MAX_HEAD_DISTANCE, np.nan_to_num(distances, nan=np.inf).argmin(0), -1
    )
    is_undecided = np.isnan(distances)
    for rows in _link_faces(faces):
        if (owned := rows[owners[rows] >= 0]).size:
            nearest_owners = owners[owned[find_nearest_indices(faces.time[rows], faces.time[owned])]]
            is_inherited = (owners[rows] < 0) & is_undecided[nearest_owners, rows]
            owners[rows[is_inherited]] = nearest_owners[is_inherited]
    return [_select_best_rows(faces, np.flatnonzero(owners == index), costs) for index, costs in enumerate(distances)]


def select_main_face(faces: FaceDetections) -> Indices:
    """Return the row of the largest face in each frame."""
    return _select_best_rows(faces, np.arange(len(faces.time)), -faces.crops[:, 2])


def _select_best_rows(faces: FaceDetections, rows: Indices, costs: Array) -> Indices:
    rows = rows[np.lexsort((costs[rows], faces.time[rows]))]
    return rows[np.diff(faces.time[rows], prepend=-np.inf) > 0]


def _measure_head_distances(faces: FaceDetections, track: Track | None) -> Array:
    """Return each face's distance (n,) to the head of `track`, in crop sizes. NaN where that is not detected."""
    if track is None or not (
        joints := [track.joints.index(KEYPOINTS[i]) for i in HEAD if KEYPOINTS[i] in track.joints]
    ):
        return np.full(len(faces.time), np.nan)
    pixels = track.candidates[:, joints, 0]
    is_known = np.isfinite(pixels).all(2) & (track.confidence[:, joints] > 0)
    if not (rows := np.flatnonzero(is_known.any(1))).size:
        return np.full(len(faces.time), np.nan)
    nearest = rows[find_nearest_indices(faces.time, track.time[rows])]
    distances = compute_norms(pixels[nearest] - faces.crops[:, None, :2]) / faces.crops[:, 2:3]
    distances = np.where(is_known[nearest], distances, np.inf).min(1)
    return np.where(abs(track.time[nearest] - faces.time) <= _MAX_TRACK_GAP_S, distances, np.nan)


def _link_faces(faces: FaceDetections) -> list[Indices]:
    """Return the rows of each uninterrupted sequence of detections of one face."""
    sequences: list[list[int]] = []
    active: list[list[int]] = []
    times = faces.time.tolist()
    positions = (faces.crops[:, 0] + 1j * faces.crops[:, 1]).tolist()
    for row, size_px in enumerate(faces.crops[:, 2].tolist()):
        active = [rows for rows in active if times[row] - times[rows[-1]] <= _MAX_FACE_GAP_S]
        matches = (rows for rows in active if abs(positions[row] - positions[rows[-1]]) < _MAX_FACE_STEP * size_px)
        if (sequence := next(matches, None)) is None:
            sequences.append(sequence := [])
            active.append(sequence)
        sequence.append(row)
    return [np.array(rows) for rows in sequences]
