"""Google's Attention Mesh network: face landmarks with refined lips, eyes and irises."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.special import expit

from ..detect.crop import Crop
from ..detect.inference.attention_mesh import LIP_POINTS
from ..detect.inference.runtime import load_network_async
from ..numerics.arrays import Array, Image
from .landmarks import EYE_HEAD_INDICES, MESH_POINTS, OUTER_EYE_CORNERS, REFINED_POINTS, build_face_crop

FACE_NETWORK = "face"
# The mesh has no iris points, so each iris takes the depth of the middle of its upper eyelid.
_MESH_INDICES = [point if point < 468 else 159 if point < 473 else 386 for point in MESH_POINTS]


@dataclass(frozen=True)
class FaceLandmarks:
    """The network's output for `input_crop`. The arrays are a row of `FaceDetections`."""

    input_crop: Crop
    points: Array
    colors: Image
    presence: float

    @cached_property
    def crop(self) -> Crop:
        """The crop that these landmarks imply."""
        pixels = self.input_crop.to_image(self.points[:, :2].astype(float) + 0.5)
        return build_face_crop(pixels, np.diff(pixels[OUTER_EYE_CORNERS], axis=0)[0])


def detect_face_landmarks(image: Image, crop: Crop) -> FaceLandmarks:
    """Run the network on `crop` of the RGB `image`. Thread-safe."""
    network = load_network_async(FACE_NETWORK).result()
    patch = crop.extract_image(image, network.input_size_px)
    # Google names the eyes by their side of the image: the performer's right eye comes first.
    mesh, *refined, logit = network(patch)
    lips, right_eye, left_eye, right_iris, left_iris = (values.reshape(-1, 2) for values in refined)
    points = mesh.reshape(-1, 3)[_MESH_INDICES]
    points[: len(REFINED_POINTS), :2] = np.concatenate(
        [lips[: len(LIP_POINTS)], right_eye[EYE_HEAD_INDICES], left_eye[EYE_HEAD_INDICES], right_iris, left_iris]
    )
    colors = cv2.remap(patch, points[None, :, :2] - 0.5, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    normalized = points / network.input_size_px - [0.5, 0.5, 0]
    return FaceLandmarks(crop, normalized.astype("f2"), colors[0], float(expit(logit.item())))
