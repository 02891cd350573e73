"""Finding faces from the body's keypoints, and tracking them through every frame."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from itertools import cycle
from typing import Any

import numpy as np

from ..detect.crop import Crop
from ..detect.details import Bodies, BodyKeypoints, replace_rows
from ..footage.frames import Footage, Frame
from ..keypoints import HEAD
from ..numerics.arrays import Image, compute_norms
from ..take import View
from ..take.face_detections import FaceDetections
from .landmarks import FACE_CROP_SIZE_M
from .network import FaceLandmarks, detect_face_landmarks

_EYE_DISTANCE_M = 0.063
_EAR_DISTANCE_M = 0.15
_EAR_TO_NOSE_M = 0.125
# Empirical values, from rendered heads.
# Hysteresis on the crop's size. At `_ENABLE_SIZE_PX` the pupils are 24 px apart.
_ENABLE_SIZE_PX = 100
_DISABLE_SIZE_PX = 80
_MIN_KEYPOINT_CONFIDENCE = 0.3
_MIN_PRESENCE = 0.5
_MAX_RATE_HZ = 60.0  # no facial movement needs more, and it bounds the time that slow motion takes
_MAX_CROP_MISALIGNMENT = 0.12  # above this, inference is repeated on the corrected crop
_MAX_ITERATION_COUNT = 3
_SAME_FACE_DISTANCE = 0.3  # crop sizes
_BACKOFF_STEP_S = 0.03  # added to the retry delay after each failed search
_MAX_BACKOFF_S = 0.3
_MIN_SEARCH_SIZES = 2  # a search without a body is limited to faces of this many times `_DISABLE_SIZE_PX`


def estimate_face_crop(body: BodyKeypoints) -> Crop | None:
    """Return the face's approximate crop from the keypoints of the head. None if the nose is not detected."""
    pixels = body.select_pixels(_MIN_KEYPOINT_CONFIDENCE)
    nose, left_eye, right_eye, left_ear, right_ear = pixels[HEAD]
    if not np.isfinite(nose).all():
        return None
    eye_axis = left_eye - right_eye
    segments = np.array([eye_axis, left_ear - right_ear, left_ear - nose, right_ear - nose])
    lengths_m = [_EYE_DISTANCE_M, _EAR_DISTANCE_M, _EAR_TO_NOSE_M, _EAR_TO_NOSE_M]
    scale = np.fmax.reduce(compute_norms(segments) / lengths_m, initial=0) or body.pixels_per_meter
    # In profile the eyes coincide, and the direction from the nose to them gives the roll.
    up = (left_eye + right_eye) / 2 - nose
    dx, dy = np.nan_to_num(eye_axis + np.array([-up[1], up[0]]))
    x, y = np.nanmean(pixels[HEAD], 0) * 0.4 + nose * 0.6
    return Crop(float(x), float(y), float(FACE_CROP_SIZE_M * scale), math.atan2(dy, dx))


def _list_close_up_crops(image_size: tuple[int, int]) -> list[Crop]:
    """Return crops of which one is near any face that fills much of the image."""
    width, height = image_size
    side_px = min(image_size)
    crops = [Crop(width / 2, height / 2, factor * side_px) for factor in (0.9, 1.4, 0.55)]
    if width != height:
        dx, dy = np.subtract(image_size, side_px) / 2.5
        crops += [Crop(width / 2 + sign * dx, height / 2 + sign * dy, 0.9 * side_px) for sign in (-1, 1)]
    return [crop for crop in crops if crop.size_px >= _MIN_SEARCH_SIZES * _DISABLE_SIZE_PX]


def _detect_iteratively(image: Image, crop: Crop) -> FaceLandmarks | None:
    """Return the face near `crop`, from a crop that is aligned with it. None if there is none of sufficient size."""
    for _ in range(_MAX_ITERATION_COUNT):
        face = detect_face_landmarks(image, crop)
        if face.presence < _MIN_PRESENCE or face.crop.size_px < _DISABLE_SIZE_PX:
            return None
        if face.crop.compute_misalignment(crop) < _MAX_CROP_MISALIGNMENT:
            return face
        crop = face.crop
    return None


class FaceDetector:
    """A `DetailDetector` of up to `person_count` faces. It loads the network only when a face may be large enough.

    With `find_close_ups`, it also searches frames in which no body is tracked.
    """

    def __init__(self, footage: Footage, person_count: int, find_close_ups: bool) -> None:
        self._person_count = person_count
        self._min_step_s = 0.9 / _MAX_RATE_HZ
        close_up_crops = _list_close_up_crops(footage.size) if find_close_ups else []
        self._close_up_crops: Iterator[Crop] | None = cycle(close_up_crops) if close_up_crops else None
        self._crops: list[Crop] = []  # of the faces in the previous frame
        self._last_time = -math.inf
        self._next_search_time = -math.inf
        self._failure_count = 0
        self._rows: list[tuple[Any, ...]] = []

    def is_applicable(self, bodies: Bodies) -> bool:
        """See `DetailDetector`."""
        if not bodies:
            return self._close_up_crops is not None
        return any(crop and crop.size_px >= _DISABLE_SIZE_PX for crop in map(estimate_face_crop, bodies.values()))

    def process_frames(self, frames: Sequence[Frame], bodies: Bodies) -> None:
        """See `DetailDetector`."""
        heads = [crop for crop in map(estimate_face_crop, bodies.values()) if crop]
        for frame in frames:
            if frame.time - self._last_time < self._min_step_s:
                continue
            self._last_time = frame.time
            faces: list[FaceLandmarks] = []
            for crop in self._crops:
                self._add_face(faces, frame, crop)
            if frame is frames[-1] and len(heads) >= self._person_count:  # any other face is a bystander's
                faces = [face for face in faces if any(face.crop.compute_distance(head) < 0.6 for head in heads)]
            if frame.time >= self._next_search_time and len(faces) < self._person_count:
                self._search_frame(faces, frame, heads, has_bodies=bool(bodies))
            self._crops = [face.crop for face in faces]
            self._rows += [
                (frame.time, astuple(face.input_crop), face.points, face.colors, face.presence) for face in faces
            ]

    def update_view(self, view: View, span: tuple[float, float]) -> View:
        """See `DetailDetector`."""
        new = vars(FaceDetections(*map(np.array, zip(*self._rows)))) if self._rows else {}
        table: Any = replace_rows(vars(view.faces) if view.faces else {}, new, span)
        return replace(view, faces=FaceDetections(**table) if table else None)

    def _search_frame(self, faces: list[FaceLandmarks], frame: Frame, heads: list[Crop], has_bodies: bool) -> None:
        crops = [head for head in heads if head.size_px >= _ENABLE_SIZE_PX and not _is_known_face(head, faces)]
        # The body detector's keypoints are unreliable in a close-up, so a failure there is followed by a search.
        is_close_up_possible = not has_bodies or (crops and self._failure_count % 2)
        if self._close_up_crops and not faces and is_close_up_possible:
            crops = [next(self._close_up_crops)]
        if crops:
            expected_count = min(len(faces) + len(crops), self._person_count)
            for crop in crops[: expected_count - len(faces)]:
                self._add_face(faces, frame, crop)
            self._failure_count = 0 if len(faces) == expected_count else self._failure_count + 1
            self._next_search_time = frame.time + min(_BACKOFF_STEP_S * self._failure_count, _MAX_BACKOFF_S)

    @staticmethod
    def _add_face(faces: list[FaceLandmarks], frame: Frame, crop: Crop) -> None:
        if (face := _detect_iteratively(frame.load_image(), crop)) and not _is_known_face(face.crop, faces):
            faces.append(face)


def _is_known_face(crop: Crop, faces: list[FaceLandmarks]) -> bool:
    return any(crop.compute_distance(face.crop) < _SAME_FACE_DISTANCE for face in faces)
