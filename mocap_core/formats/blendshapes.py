"""Facial animation in the CSV layout of Epic's Live Link Face."""

import math
from pathlib import Path

import numpy as np

from ..geometry.rotations import compute_continuous_eulers
from ..skeleton.face import BLENDSHAPES
from ..skeleton.humanoid import BONES
from ..skeleton.motion import Motion
from ..storage.atomic_write import check_replaceable, read_prefix, write_atomically

_CURVES = [
    *(name[0].upper() + name[1:] for name in BLENDSHAPES),
    *(part + angle for part in ("Head", "LeftEye", "RightEye") for angle in ("Yaw", "Pitch", "Roll")),
]
_HEADER = ",".join(["Timecode", "BlendShapeCount", *_CURVES])
_DECIMAL_COUNT = 6


def write_blendshapes(path: Path, motion: Motion) -> None:
    """Write a row for each frame of `motion`. Without a face, the weights and the gaze are 0.

    Angles are in radians. The head's are relative to the chest: yaw toward the performer's right, pitch up, and roll
    toward their right shoulder. The eyes' are relative to the head: yaw toward the performer's left, and pitch down.
    """
    check_replaceable(path, is_blendshapes_csv)
    values = np.zeros((len(motion.hips), len(_CURVES)))
    head = motion.rotations[:, BONES.index("Neck")] @ motion.rotations[:, BONES.index("Head")]
    values[:, -9:-6] = -compute_continuous_eulers(head, "YXZ")[:, [2, 0, 1]]
    if motion.face:
        values[:, : len(BLENDSHAPES)] = motion.face.weights
        values[:, [-6, -5, -3, -2]] = (motion.face.gaze * [1, -1]).reshape(-1, 4)
    row_format = ",".join([f"%.{_DECIMAL_COUNT}f"] * len(_CURVES))
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="ascii", newline="\n") as file:
        file.write(_HEADER + "\n")
        for index, row in enumerate(values.round(_DECIMAL_COUNT) + 0.0):  # adding 0 removes negative zeros
            timecode = _format_timecode(round(motion.start_s * motion.fps) + index, motion.fps)
            file.write(f"{timecode},{len(_CURVES)},{row_format % tuple(row)}\n")


def is_blendshapes_csv(path: Path) -> bool:
    """Return whether `write_blendshapes` wrote `path`. False for the app's recordings, which have more decimals."""
    header, _, row = read_prefix(path).partition(b"\n")
    first_value = b"".join(row.split(b",")[2:3])
    return header == _HEADER.encode() and len(first_value) == 2 + _DECIMAL_COUNT


def _format_timecode(frame: int, fps: float) -> str:
    """Return non-drop HH:MM:SS:FF.000, at the integer rate that is nearest to `fps`."""
    seconds, frames = divmod(max(frame, 0), math.floor(fps + 0.5) or 1)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}:{frames:02}.000"
