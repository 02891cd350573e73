"""The face network's output, as stored in a take."""

from dataclasses import dataclass

from ..numerics.arrays import Array, Image, Indices, Mask

FACE_LANDMARK_COUNT = 160  # `face.landmarks` lists them


@dataclass(frozen=True)
class FaceDetections:
    """Every face detection in one view, one per row, in temporal order."""

    time: Array  # (n,) seconds since the view's first frame
    crops: Array  # (n, 4) the center's x and y and the edge length in pixels, and the angle, as in `detect.crop.Crop`
    # (n, FACE_LANDMARK_COUNT, 3) float16, in crop sizes from the crop's center, in its axes: right, down, away.
    points: Array
    colors: Image  # (n, FACE_LANDMARK_COUNT, 3) the image's RGB at each landmark
    presence: Array  # (n,) probability that the crop contains a face

    def select_rows(self, rows: Indices | Mask) -> "FaceDetections":
        """Return the detections at `rows`."""
        return FaceDetections(*(column[rows] for column in vars(self).values()))
