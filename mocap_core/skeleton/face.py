"""Facial animation as ARKit's 52 blendshapes. Left and right are the performer's own. Imports only NumPy."""

from dataclasses import dataclass, replace

import numpy as np

from ..numerics.arrays import Array, Indices, Mask


def _list_both_sides(*names: str) -> list[str]:
    return [name + side for name in names for side in ("Left", "Right")]


_EYE_SHAPES = ("Blink", "LookDown", "LookIn", "LookOut", "LookUp", "Squint", "Wide")
# Apple's spelling, in the column order of Live Link Face.
BLENDSHAPES = (
    *(f"eye{shape}{side}" for side in ("Left", "Right") for shape in _EYE_SHAPES),
    *("jawForward", "jawRight", "jawLeft", "jawOpen"),
    *("mouthClose", "mouthFunnel", "mouthPucker", "mouthRight", "mouthLeft"),
    *_list_both_sides("mouthSmile", "mouthFrown", "mouthDimple", "mouthStretch"),
    *("mouthRollLower", "mouthRollUpper", "mouthShrugLower", "mouthShrugUpper"),
    *_list_both_sides("mouthPress", "mouthLowerDown", "mouthUpperUp", "browDown"),
    *("browInnerUp", "browOuterUpLeft", "browOuterUpRight", "cheekPuff"),
    *_list_both_sides("cheekSquint", "noseSneer"),
    "tongueOut",
)
# For each blendshape, the index of its mirror image.
OPPOSITE_BLENDSHAPES: Indices = np.array(
    [
        BLENDSHAPES.index(name.replace("Left", "Right") if name.endswith("Left") else name.replace("Right", "Left"))
        for name in BLENDSHAPES
    ]
)
FULL_GAZE_RAD = np.radians(30.0)  # the eye rotation at which an `eyeLook` weight is 1


def get_blendshape_indices(*prefixes: str) -> list[int]:
    """Return the indices into `BLENDSHAPES` of the names that start with one of `prefixes`, in ascending order."""
    return [index for index, name in enumerate(BLENDSHAPES) if name.startswith(prefixes)]


# A partition of the indices into `BLENDSHAPES`.
FACE_REGIONS = {
    "mouth": get_blendshape_indices("jaw", "mouth", "cheekPuff", "nose", "tongue"),
    "eyes": get_blendshape_indices("eye", "cheekSquint"),
    "brows": get_blendshape_indices("brow"),
}


@dataclass(frozen=True)
class FaceMotion:
    """The facial animation of a `Motion`, with a row for each of its frames."""

    weights: Array  # (frames, BLENDSHAPES) from 0 to 1; all 0 for the performer's neutral face
    # (frames, eyes, 2) radians relative to the head, left eye first: yaw toward the performer's left, and pitch up.
    # The `eyeLook` weights encode the same rotation.
    gaze: Array
    seen: Mask  # (frames,) False where the face is hidden in every view, and is interpolated or eases to neutral
    # (frames, 2, 3, 3) the rotations that the face fit appended to Neck and Head, if it did.
    head_corrections: Array | None = None

    def select_frames(self, frames: Indices | slice) -> "FaceMotion":
        """Return the rows at `frames`."""
        return replace(self, **{name: rows[frames] for name, rows in vars(self).items() if rows is not None})
