"""The signals that can drive a shape key: ARKit's blendshapes, and combinations for characters with fewer shapes."""

import numpy as np

from ..numerics.arrays import Array
from ..skeleton.face import BLENDSHAPES, FACE_REGIONS
from .face_editing import compute_lip_opening

# The blendshapes that exist for each side, without the side. As a source, such a name combines both sides.
BILATERAL_SOURCES = tuple(
    name.removesuffix("Left") for name in BLENDSHAPES if name.endswith("Left") and name not in ("jawLeft", "mouthLeft")
)
VOWELS = ("vowelA", "vowelI", "vowelU", "vowelE", "vowelO")
_BLENDSHAPE_REGIONS = {BLENDSHAPES[index]: region for region, indices in FACE_REGIONS.items() for index in indices}
# The key of `FACE_REGIONS` for each source.
SOURCE_REGIONS = {
    **_BLENDSHAPE_REGIONS,
    **{name: _BLENDSHAPE_REGIONS[name + "Left"] for name in BILATERAL_SOURCES},
    **dict.fromkeys(("lipsOpen", *VOWELS), "mouth"),
    **dict.fromkeys(("eyesLookLeft", "eyesLookRight"), "eyes"),
    **dict.fromkeys(("browUp", "browWorried"), "brows"),
}
FACE_BONE_ROLES = ("Jaw", "LeftEye", "RightEye")
MAX_GAIN = 10.0  # of a source on a shape key: the widest range of values that Blender allows
MAX_GAZE_SCALE = 2.0
# Empirical values, in blendshape weights.
_VOWEL_A_OPENING = 0.65  # the lip opening of a character's "A" shape
_FULL_LIP_SPREAD = 0.7  # smile plus stretch
_FULL_LIP_ROUNDING = 0.8  # pucker plus funnel
_PARTED_LIP_OPENING = 0.12  # below this, "I" fades out, because that shape shows the teeth


def compute_face_sources(weights: Array) -> dict[str, Array]:
    """Return the values (frames,), from 0 to 1, of each of `SOURCE_REGIONS` for `weights` (frames, BLENDSHAPES)."""
    sources = dict(zip(BLENDSHAPES, weights.T))
    sources |= {name: (sources[name + "Left"] + sources[name + "Right"]) / 2 for name in BILATERAL_SOURCES}
    sources["eyeBlink"] = np.minimum(sources["eyeBlinkLeft"], sources["eyeBlinkRight"])  # a wink closes neither eye
    sources["eyesLookLeft"] = (sources["eyeLookOutLeft"] + sources["eyeLookInRight"]) / 2
    sources["eyesLookRight"] = (sources["eyeLookInLeft"] + sources["eyeLookOutRight"]) / 2
    sources["browUp"] = (sources["browInnerUp"] + sources["browOuterUp"]) / 2
    sources["browWorried"] = (sources["browInnerUp"] - sources["browOuterUp"]).clip(0)
    sources["lipsOpen"] = compute_lip_opening(weights)

    # Vowel shapes are complete mouth poses, so their weights sum to at most 1.
    opening = (sources["lipsOpen"] / _VOWEL_A_OPENING).clip(0, 1)
    rounding = ((sources["mouthPucker"] + sources["mouthFunnel"]) / _FULL_LIP_ROUNDING).clip(0, 1)
    spread = (1 - rounding) * ((sources["mouthSmile"] + sources["mouthStretch"]) / _FULL_LIP_SPREAD).clip(0, 1)
    parting = (sources["lipsOpen"] / _PARTED_LIP_OPENING).clip(0, 1)
    return sources | {
        "vowelA": opening * (1 - rounding - spread),
        "vowelI": (1 - opening) * spread * parting,
        "vowelU": (1 - opening) * rounding,
        "vowelE": opening * spread,
        "vowelO": opening * rounding,
    }
