"""The interface between a detector and the tracker. Later stages use `skeleton.detector_profile` instead."""

from dataclasses import dataclass
from typing import Protocol

from ..numerics.arrays import Array, Image
from ..numerics.boosted_trees import BoostedTrees
from .crop import Crop


@dataclass(frozen=True)
class Detection:
    """One person in one image. Arrays are in the order of `keypoints.KEYPOINTS`, and defined as in `take.Track`."""

    presence: float  # the probability that the crop contains a person
    crop: Crop  # re-estimated from the detected pose
    candidates: Array  # (keypoints, k, 2) image pixels; NaN: no candidate
    scores: Array  # (keypoints, k)
    confidence: Array  # (keypoints,)
    world: Array  # (keypoints, 3) meters from the hips, in camera axes; NaN if the detector has no 3D output
    descriptors: Array | None = None  # (keypoints, k, d)
    appearance: BoostedTrees | None = None
    appearance_cues: Array | None = None  # (columns,) float16, as in `skeleton.appearance_cues`

    @property
    def is_present(self) -> bool:
        """Whether the crop is classified as containing a person."""
        return self.presence > 0.5

    @property
    def points(self) -> Array:
        """(keypoints, 2) the first candidates, in image pixels."""
        return self.candidates[:, 0]


class Detector(Protocol):
    """A single-person pose detector. Both methods must be thread-safe."""

    def propose_crops(self, image: Image, window: Crop) -> list[Crop]:
        """Return crops that may each contain a person, from a fast search of `window`, by descending score."""

    def detect_pose(self, image: Image, crop: Crop, mirrored: bool = False) -> Detection:
        """Detect the pose in `crop`. `mirrored` flips the input, which changes the errors but not the labels."""
