"""Regression from face landmarks to blendshape weights, gaze and head rotation.

Landmarks are aligned to a mean face. One small multilayer perceptron per facial region maps their difference from the
performer's neutral face to weights, so that an occluded mouth cannot move the brows. Another maps the landmarks to the
gaze and to a correction of the alignment's rotation. `scripts/model_training/train_faces.py` trains them on renders.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import LimbwiseError
from ..geometry.rotations import convert_rotvecs_to_matrices, find_nearest_rotations
from ..numerics.arrays import Array, Image, Indices
from ..skeleton.face import BLENDSHAPES, FACE_REGIONS, OPPOSITE_BLENDSHAPES
from ..storage.record_archive import RecordFormat
from .landmarks import BROWS, EYES, IRISES, LIPS, LOWER_FACE, OPPOSITE_LANDMARKS, RIGID_LANDMARKS

# The axes of a head at rest, in those of a camera that it faces.
CAMERA_FROM_HEAD = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
REGION_LANDMARKS = {"mouth": LOWER_FACE, "eyes": np.r_[EYES, IRISES], "brows": np.r_[BROWS, EYES]}
POSE_LANDMARKS = np.setdiff1d(np.arange(len(OPPOSITE_LANDMARKS)), LIPS)
# The gaze determines the `eyeLook` weights, and the landmarks do not show the tongue.
REGION_SHAPES = {
    region: np.array([index for index in indices if not BLENDSHAPES[index].startswith(("eyeLook", "tongue"))])
    for region, indices in FACE_REGIONS.items()
}
POSE_MIRROR_ORDER = [0, 1, 2, 5, 6, 3, 4]  # of the pose outputs: a rotation vector, then each eye's yaw and pitch
POSE_MIRROR_SIGNS = np.array([1, -1, -1, -1, 1, -1, 1])
_LUMINANCE_SCALE = 0.02  # gives log luminance about the variance of a landmark's coordinate
_CHUNK_ROW_COUNT = 2048


@dataclass(frozen=True)
class AlignedFaces:
    """Landmarks in the frame and at the scale of the mean face, whose rigid landmarks have an RMS radius of 0.25."""

    features: Array  # (n, landmarks, 4) x, y and z in the axes of a camera in front of the face, and log luminance
    rotations: Array  # (n, 3, 3) crop from mean face

    def select_rows(self, rows: Any) -> "AlignedFaces":
        """Return the faces at `rows`."""
        return AlignedFaces(self.features[rows], self.rotations[rows])

    def mirror_faces(self) -> "AlignedFaces":
        """Return the faces of the mirrored images."""
        signs = np.array([-1, 1, 1, 1], "f4")
        rotations = self.rotations * np.outer(signs[:3], signs[:3])
        return AlignedFaces(self.features[:, OPPOSITE_LANDMARKS] * signs, rotations)

    def build_inputs(self, landmarks: Indices) -> Array:
        """Return the rows (n, 4 * landmarks + 2): the features of `landmarks`, then the direction of the view."""
        features = self.features[:, landmarks]
        features[..., 3] -= features[..., 3].mean(1, keepdims=True)
        return np.hstack([features.reshape(len(features), -1), 0.1 * self.rotations[:, 2, :2]], dtype="f4")


def align_faces(points: Array, colors: Image, template: Array) -> AlignedFaces:
    """Align the columns of `FaceDetections` to `template` (landmarks, 3), by a similarity of the rigid landmarks."""
    centered = points.astype("f4")
    centered -= centered[:, RIGID_LANDMARKS].mean(1, keepdims=True)
    rigid = centered[:, RIGID_LANDMARKS]
    rotations = find_nearest_rotations(rigid.swapaxes(1, 2) @ template[RIGID_LANDMARKS]).astype("f4")
    scales = 0.25 / np.sqrt((rigid**2).sum(2).mean(1)).clip(1e-6)
    luminance = _LUMINANCE_SCALE * np.log(colors @ np.array([0.3, 0.6, 0.1], "f4") + 12)
    return AlignedFaces(np.dstack([centered @ (rotations * scales[:, None, None]), luminance]), rotations)


@dataclass(frozen=True)
class FacePerceptron:
    """A multilayer perceptron with rectified hidden layers, stored as float16."""

    mean: Array  # (d,) of `AlignedFaces.build_inputs` over the neutral training faces
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]

    def __call__(self, inputs: Array) -> Array:
        """Return the outputs (n, outputs) for `inputs` (n, inputs)."""
        for index, (weights, bias) in enumerate(zip(self.weights, self.biases)):
            inputs = (inputs.clip(0) if index else inputs) @ weights.astype("f4") + bias
        return inputs


def build_relative_inputs(inputs: Array, neutral: Array | None, mean: Array) -> Array:
    """Return a region network's input for `inputs` (n, d) and the performer's `neutral` (d,) or (n, d), if known."""
    reference = np.broadcast_to(mean if neutral is None else neutral, inputs.shape)
    flags = np.full((len(inputs), 1), neutral is not None)
    return np.hstack([inputs - reference, reference - mean, flags], dtype="f4")


@dataclass(frozen=True)
class FaceModel:
    """The trained networks. Each prediction averages those of the face and of its mirror image."""

    template: Array  # (landmarks, 3) the symmetric mean face
    mouth: FacePerceptron
    eyes: FacePerceptron
    brows: FacePerceptron
    pose: FacePerceptron

    def predict_weights(self, region: str, faces: AlignedFaces, neutral: AlignedFaces | None) -> Array:
        """Return unbounded weights (n, BLENDSHAPES) relative to the mean of `neutral`. They are 0 outside `region`.

        Without `neutral` they are relative to a resting face that is inferred from each row alone.
        """
        network: FacePerceptron = getattr(self, region)
        landmarks = REGION_LANDMARKS[region]
        shapes = REGION_SHAPES[region]
        weights = np.zeros((len(faces.features), len(BLENDSHAPES)), "f4")
        for is_mirrored in (False, True):
            reference = None
            if neutral:
                reference = (neutral.mirror_faces() if is_mirrored else neutral).build_inputs(landmarks).mean(0)
            for start in range(0, len(weights), _CHUNK_ROW_COUNT):
                chunk = faces.select_rows(rows := slice(start, start + _CHUNK_ROW_COUNT))
                inputs = (chunk.mirror_faces() if is_mirrored else chunk).build_inputs(landmarks)
                outputs = network(build_relative_inputs(inputs, reference, network.mean))
                weights[rows, OPPOSITE_BLENDSHAPES[shapes] if is_mirrored else shapes] += outputs / 2
        return weights

    def predict_pose(self, faces: AlignedFaces) -> tuple[Array, Array]:
        """Return the rotations (n, 3, 3) from the head's rest axes to the crop's, and the gaze as in `FaceMotion`."""
        outputs = np.empty((len(faces.features), len(POSE_MIRROR_ORDER)))
        for start in range(0, len(outputs), _CHUNK_ROW_COUNT):
            chunk = faces.select_rows(rows := slice(start, start + _CHUNK_ROW_COUNT))
            direct, mirrored = (
                self.pose(item.build_inputs(POSE_LANDMARKS) - self.pose.mean) for item in (chunk, chunk.mirror_faces())
            )
            outputs[rows] = (direct + mirrored[:, POSE_MIRROR_ORDER] * POSE_MIRROR_SIGNS) / 2
        rotations = faces.rotations @ convert_rotvecs_to_matrices(outputs[:, :3]) @ CAMERA_FROM_HEAD
        return rotations, outputs[:, 3:].reshape(-1, 2, 2)


FACE_MODEL_PATH = Path(__file__).with_name("expressions.npz")
FACE_MODEL_FORMAT = RecordFormat("face model", 1, (FaceModel, FacePerceptron), LimbwiseError)


@cache
def load_face_model() -> FaceModel:
    """Return the model that is distributed with the package."""
    return FACE_MODEL_FORMAT.read_record(FACE_MODEL_PATH)
