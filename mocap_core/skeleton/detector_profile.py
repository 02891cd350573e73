"""What the stages after detection know about a detector: keypoints, marker offsets and noise. Needs NumPy alone."""

from dataclasses import dataclass, replace

import numpy as np

from ..geometry.triangulation import RAY_NOISE_M
from ..keypoints import KEYPOINTS, MAIN_JOINTS
from ..numerics.arrays import Array


@dataclass(frozen=True, kw_only=True)
class NoiseModel:
    """A detector's 2D error, in meters at the body: across the view ray, along each image axis."""

    reference_std_m: float  # the standard deviation at `reference_score` and full confidence
    reference_score: float
    score_slope: float  # the log of the standard deviation grows by this much per unit of score lost
    score_range: tuple[float, float]  # scores are clipped to this range
    confidence_exponent: float  # the standard deviation is divided by the confidence to this power
    outlier_scale_m: float  # typical distance of a wrong candidate from the true position
    max_nominal_ratio: float  # a view whose measured noise is within this multiple of `RAY_NOISE_M` is nominal
    # Weight of each view's lifted directions when there are several views, whose errors are correlated.
    multiview_lifter_weight: float
    # Multiplies that weight in a view without head keypoints, where the lifter can confuse front and back.
    headless_lifter_factor: float

    def predict_std_m(self, scores: Array, confidence: Array) -> Array:
        """Return the standard deviation in meters for `scores` and `confidence`, both from 0 to 1. They broadcast."""
        score_factor = np.exp(self.score_slope * (self.reference_score - scores.clip(*self.score_range)))
        return self.reference_std_m * score_factor / confidence.clip(1e-3) ** self.confidence_exponent


@dataclass(frozen=True, kw_only=True)
class DetectorProfile:
    """One source of 2D keypoints. Names are those of `keypoints.KEYPOINTS`."""

    keypoints: tuple[str, ...]  # those that it can output; the others are NaN with zero confidence
    offset_keypoints: tuple[str, ...]  # those to which the lifter's learned marker offsets apply
    noise: NoiseModel

    @property
    def keypoint_indices(self) -> list[int]:
        """The index in `KEYPOINTS` of each of `keypoints`."""
        return [KEYPOINTS.index(name) for name in self.keypoints]

    def select_marker_offsets(self, learned_offsets: Array) -> Array:
        """Return `learned_offsets` (KEYPOINTS, 3), in meters along the rest axes, zeroed outside `offset_keypoints`.

        A keypoint with a zero offset lies on the head of its anchor bone.
        """
        offsets = learned_offsets.copy()
        offsets[~np.isin(KEYPOINTS, self.offset_keypoints)] = 0
        return offsets


BLAZEPOSE_PROFILE = DetectorProfile(
    keypoints=KEYPOINTS,
    offset_keypoints=KEYPOINTS,
    # The standard deviation is fitted to BlazePose's errors on rendered footage: it doubles for each 0.2 of score
    # lost, and depends little on the confidence. The other values are empirical.
    noise=NoiseModel(
        reference_std_m=RAY_NOISE_M,
        reference_score=0.85,
        score_slope=3.4,
        score_range=(0.3, 0.9),
        confidence_exponent=0.15,
        outlier_scale_m=0.25,
        # BlazePose measures 1.0 to 1.1 on `studio`, and the boosted detector 1.8 and more on real footage.
        max_nominal_ratio=1.25,
        multiview_lifter_weight=0.15,  # chosen on `studio`
        headless_lifter_factor=0.3,
    ),
)
# The trainable detectors map their scores onto BlazePose's scale, so its noise model applies to them too. They keep
# all of its offsets, because the fit also positions the keypoints that a detector does not output.
PARTS_PROFILE = replace(BLAZEPOSE_PROFILE, keypoints=tuple(KEYPOINTS[index] for index in MAIN_JOINTS))
BOOSTED_PROFILE = replace(BLAZEPOSE_PROFILE, keypoints=tuple(KEYPOINTS[index] for index in MAIN_JOINTS))
# A file may hold any of the keypoints, from an unknown detector. BlazePose's offsets and noise are assumed.
IMPORTED_PROFILE = replace(BLAZEPOSE_PROFILE)

_PROFILES = {"blazepose": BLAZEPOSE_PROFILE, "parts": PARTS_PROFILE, "boosted": BOOSTED_PROFILE}


def get_detector_profile(detector: str, *, is_imported: bool = False) -> DetectorProfile:
    """Return the profile for a value of `Settings.detector`, which is ignored if the keypoints were imported."""
    return IMPORTED_PROFILE if is_imported else _PROFILES[detector]
