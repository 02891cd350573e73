"""Drawing the tracked faces, and the captured weights, into a preview's frames."""

import cv2
import numpy as np

from ..detect.crop import Crop
from ..detect.inference.attention_mesh import LIP_POINTS, RIGHT_EYE_POINTS
from ..numerics.arrays import Array, Image
from ..skeleton.face import get_blendshape_indices
from ..take import Result, View
from .assignment import assign_faces
from .landmarks import OPPOSITE_LANDMARKS, get_landmark_indices


def _join_contours(lower: tuple[int, ...], upper: tuple[int, ...]) -> tuple[int, ...]:
    return (*lower, *upper[::-1], lower[0])


_LIP_LINES = [
    get_landmark_indices(*_join_contours(LIP_POINTS[start : start + 11], LIP_POINTS[start + 11 : start + 20]))
    for start in (0, 20)
]
_RIGHT_LINES = [
    get_landmark_indices(*points)
    for points in (
        _join_contours(RIGHT_EYE_POINTS[:9], RIGHT_EYE_POINTS[9:16]),
        (70, 63, 105, 66, 107),  # brow
        (469, 470, 471, 472, 469),  # iris
        (234, 93, 58, 172, 150, 176, 152),  # jaw
    )
]
_LINES = [*_LIP_LINES, *_RIGHT_LINES, *(OPPOSITE_LANDMARKS[line] for line in _RIGHT_LINES)]
_METERS = {
    "Jaw": get_blendshape_indices("jawOpen"),
    "Smile": get_blendshape_indices("mouthSmile"),
    "Pucker": get_blendshape_indices("mouthPucker", "mouthFunnel"),
    "Blink": get_blendshape_indices("eyeBlink"),
    "Brow up": get_blendshape_indices("browInnerUp", "browOuterUp"),
    "Brow down": get_blendshape_indices("browDown"),
}
_SEEN_COLOR = (120, 255, 140)
_UNSEEN_COLOR = (130, 130, 130)
_SUBPIXEL_BITS = 4
_METER_WIDTH_PX = 80
_METER_HEIGHT_PX = 14


class FaceOverlay:
    """The faces in `view`, which starts at `offset_s` on the time base of `result`."""

    def __init__(self, view: View, view_index: int, result: Result, offset_s: float) -> None:
        self._faces = view.shift_time(offset_s).faces
        self._offset_s = offset_s
        self._tolerance_s = max(0.5 / view.rate, 0.01)
        self._performers = []
        if self._faces:
            assigned = assign_faces(self._faces, [tracks[view_index] for tracks in result.cast])
            self._performers = [
                (motion, rows, self._faces.time[rows]) for motion, rows in zip(result.motions, assigned) if motion.face
            ]

    def draw_faces(self, image: Image, time: float, scale: float) -> None:
        """Draw into the RGB `image`, which is the frame at `time`, in seconds, resized by `scale`.

        Each face has the outlines of its features, gray where it is hidden, and meters of its main weights.
        """
        time += self._offset_s
        for column, (motion, rows, times) in enumerate(self._performers):
            assert motion.face and self._faces
            frame = int(np.clip(round((time - motion.start_s) * motion.fps), 0, len(motion.hips) - 1))
            color = _SEEN_COLOR if motion.face.seen[frame] else _UNSEEN_COLOR
            _draw_meters(image, motion.face.weights[frame], 4 + column * (_METER_WIDTH_PX + 4), color)
            index = np.searchsorted(times, time - self._tolerance_s)
            if index < len(times) and times[index] <= time + self._tolerance_s:
                row = rows[index]
                pixels = Crop(*self._faces.crops[row]).to_image(self._faces.points[row, :, :2].astype(float) + 0.5)
                points = np.rint(pixels * scale * 2**_SUBPIXEL_BITS).astype(np.int32)
                cv2.polylines(image, [points[line] for line in _LINES], False, color, 1, cv2.LINE_AA, _SUBPIXEL_BITS)


def _draw_meters(image: Image, weights: Array, left: int, color: tuple[int, int, int]) -> None:
    for index, (label, columns) in enumerate(_METERS.items()):
        top = 4 + index * (_METER_HEIGHT_PX + 2)
        meter = image[top : top + _METER_HEIGHT_PX, left : left + _METER_WIDTH_PX]
        meter //= 3
        meter[:, : round(float(weights[columns].max()) * _METER_WIDTH_PX)] = np.array(color) // 2
        origin = left + 2, top + _METER_HEIGHT_PX - 3
        cv2.putText(image, label, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.38, (255, 255, 255), 1, cv2.LINE_AA)
