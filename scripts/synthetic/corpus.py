"""The prepared motion corpus, as bone rotations of the Limbwise skeleton.

`model_training/prepare_motion.py` writes the directory: `index.csv` has one row per clip, and `clips.bin` holds each
clip's quantized, delta-coded channels as a separate LZMA stream.
"""

import csv
import lzma
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from mocap_core.geometry.rotations import compute_continuous_quaternions
from mocap_core.numerics.arrays import Array, normalize_vectors
from mocap_core.skeleton.humanoid import AVERAGE_SKELETON, Skeleton

from .pose_channels import CHANNELS, compute_world_rotations, mirror_angles

RATE_HZ = 30
LEG_LENGTH_M = 0.825  # thigh plus shin of `REFERENCE_SKELETON`
REFERENCE_SKELETON: Skeleton = AVERAGE_SKELETON  # the skeleton that the hip trajectories are grounded for
# The characters name their bones as Mixamo does.
_MIXAMO_NAMES = {"Chest": "Spine1", "UpperChest": "Spine2", "UpperArm": "Arm", "LowerArm": "ForeArm"}
_MIXAMO_NAMES |= {"UpperLeg": "UpLeg", "LowerLeg": "Leg", "Toes": "ToeBase"}
# Quantization step of each stored column: hips in meters, root quaternion, and angles in radians.
_STEPS = np.repeat([0.0005, 0.0005, np.radians(0.15)], [3, 4, len(CHANNELS)])
_LZMA_FILTERS = [{"id": lzma.FILTER_LZMA2, "dict_size": 2**17, "lc": 3, "lp": 0, "pb": 0}]
_INDEX_COLUMNS = ("name", "subject", "category", "held_out", "weight", "frame_count", "byte_count")


def get_mixamo_name(bone: str) -> str:
    """Return Mixamo's name for a bone of `BONES`."""
    part = bone.removeprefix("Left").removeprefix("Right")
    return bone.removesuffix(part) + _MIXAMO_NAMES.get(part, part)


@dataclass(frozen=True)
class Poses:
    """A motion at `RATE_HZ` in the world: Z up, and the floor at z = 0."""

    hips: Array  # (frames, 3) meters, for `REFERENCE_SKELETON`
    root_rotations: Array  # (frames, 3, 3)
    angles: Array  # (frames, CHANNELS) radians

    def __getitem__(self, frames: slice) -> "Poses":
        return Poses(self.hips[frames], self.root_rotations[frames], self.angles[frames])

    def mirror(self) -> "Poses":
        """Return the motion reflected in the plane x = 0."""
        signs = np.array([-1, 1, 1])
        return Poses(self.hips * signs, self.root_rotations * np.outer(signs, signs), mirror_angles(self.angles))

    def compute_rotations(self) -> Array:
        """Return the world rotations (frames, BONES, 3, 3) from the T-pose."""
        return compute_world_rotations(self.root_rotations, self.angles)


@dataclass(frozen=True)
class CorpusClip:
    """One clip of the corpus, sampled at `RATE_HZ`. Its motion is decoded on access."""

    name: str
    subject: str  # the corpus and the performer, such as "cmu/13"
    category: str  # a key of `preparation.selection.CATEGORY_SHARES`
    held_out: bool  # whether the clip is excluded from training, for tuning and calibration
    weight: float  # unnormalized sampling probability
    frame_count: int
    stream: bytes = field(repr=False)  # from `encode_poses`

    @property
    def rotations(self) -> Array:
        """World rotations (frames, BONES, 3, 3) from the T-pose, Z up. Each access decodes them."""
        return decode_poses(self.stream).compute_rotations().astype("f4")

    @property
    def hips(self) -> Array:
        """World positions (frames, 3) of the Hips joint in meters, for `LEG_LENGTH_M`."""
        return decode_poses(self.stream).hips

    @property
    def duration_s(self) -> float:
        return (self.frame_count - 1) / RATE_HZ

    def interpolate_pose(self, time: Array) -> tuple[Array, Array]:
        """Return world rotations (times, BONES, 3, 3) and hips (times, 3) at `time` in seconds, clamped to the clip."""
        frames = time.clip(0, self.duration_s) * RATE_HZ
        first = max(0, int(frames.min()) - 1)
        poses = decode_poses(self.stream)[first : int(frames.max()) + 3]
        rotations = _interpolate_catmull_rom(poses.compute_rotations(), frames - first)
        x = normalize_vectors(rotations[..., 0])
        z = normalize_vectors(np.cross(x, rotations[..., 1]))
        return np.stack([x, np.cross(z, x), z], -1), _interpolate_catmull_rom(poses.hips, frames - first)


def read_corpus(motion_directory: Path, only: str | None = None) -> list[CorpusClip]:
    """Return the clips of a prepared directory, or just the clip named `only`.

    A long take is stored as NAME, then NAME+FIRST_FRAME and so on. `only=NAME` joins these up to the first gap.
    """
    data_path = motion_directory / "clips.bin"
    if not data_path.is_file():
        raise FileNotFoundError(f"{data_path} does not exist. Create it with model_training/prepare_motion.py.")
    # All streams stay in memory, so that a rebuild of the directory does not invalidate the offsets.
    data = data_path.read_bytes()
    clips = []
    offset = 0
    with (motion_directory / "index.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            start, offset = offset, offset + int(row["byte_count"])
            if only in (None, row["name"], row["name"].partition("+")[0]):
                clips.append(
                    CorpusClip(
                        row["name"],
                        row["subject"],
                        row["category"],
                        row["held_out"] == "1",
                        float(row["weight"]),
                        int(row["frame_count"]),
                        data[start:offset],
                    )
                )
    if offset != len(data):
        raise ValueError(f"{data_path} has {len(data)} bytes, but index.csv lists {offset}.")
    if only is None:
        return clips
    if not clips:
        raise ValueError(f"{motion_directory} has no clip named {only!r}.")
    return [_join_segments(only, {clip.name: clip for clip in clips})]


def get_motion_directory() -> Path:
    """Return the prepared directory that the environment names, for scripts that take no argument for it."""
    if not (directory := os.environ.get("LIMBWISE_MOTION_DIRECTORY")):
        raise ValueError("Set LIMBWISE_MOTION_DIRECTORY to the output directory of model_training/prepare_motion.py.")
    return Path(directory)


def write_corpus(motion_directory: Path, clips: Iterable[CorpusClip]) -> None:
    """Write `clips`, replacing the files in `motion_directory`."""
    motion_directory.mkdir(parents=True, exist_ok=True)
    data_path, index_path = (motion_directory / f"{name}.partial" for name in ("clips.bin", "index.csv"))
    with data_path.open("wb") as data_file, index_path.open("w", encoding="utf-8", newline="") as index_file:
        writer = csv.writer(index_file)
        writer.writerow(_INDEX_COLUMNS)
        for clip in clips:
            data_file.write(clip.stream)
            labels = (clip.name, clip.subject, clip.category, int(clip.held_out))
            writer.writerow([*labels, f"{clip.weight:.4g}", clip.frame_count, len(clip.stream)])
    for path in (data_path, index_path):
        path.replace(path.with_suffix(""))


def compute_sampling_probabilities(clips: list[CorpusClip]) -> Array:
    """Return probabilities (clips,) that favor unusual and fast motion, so that walking does not dominate."""
    weights = np.array([clip.weight for clip in clips])
    return weights / weights.sum()


def encode_poses(poses: Poses) -> bytes:
    """Return `poses` as an LZMA stream of zigzag-coded second differences, split into byte planes."""
    quaternions = compute_continuous_quaternions(poses.root_rotations)
    levels = np.round(np.hstack([poses.hips, quaternions, poses.angles]) / _STEPS).astype("i4")
    differences = np.diff(levels, 2, axis=0, prepend=np.zeros((2, len(_STEPS)), "i4"))
    codes = np.ascontiguousarray((differences.T << 1) ^ (differences.T >> 31), "<i4")
    return lzma.compress(codes.view("u1").reshape(-1, 4).T.tobytes(), lzma.FORMAT_RAW, filters=_LZMA_FILTERS)


@lru_cache(maxsize=32)
def decode_poses(stream: bytes) -> Poses:
    """Invert `encode_poses`. The result is cached, so its arrays are read-only."""
    planes = np.frombuffer(lzma.decompress(stream, lzma.FORMAT_RAW, filters=_LZMA_FILTERS), "u1").reshape(4, -1)
    codes = np.ascontiguousarray(planes.T).view("<i4").reshape(len(_STEPS), -1).T
    values = ((codes >> 1) ^ -(codes & 1)).cumsum(0).cumsum(0) * _STEPS
    root_rotations = Rotation.from_quat(values[:, [4, 5, 6, 3]]).as_matrix()
    values.flags.writeable = root_rotations.flags.writeable = False
    return Poses(values[:, :3], root_rotations, values[:, 7:])


def _join_segments(name: str, segments: dict[str, CorpusClip]) -> CorpusClip:
    """Return the clip `name`, extended by the `segments` that follow it without a gap."""
    clip = segments[name]
    while next_clip := segments.get(f"{name}+{clip.frame_count}"):
        first, second = decode_poses(clip.stream), decode_poses(next_clip.stream)
        offset = (2 * first.hips[-1] - first.hips[-2] - second.hips[0]) * [1, 1, 0]  # each segment starts at the origin
        poses = Poses(
            np.concatenate([first.hips, second.hips + offset]),
            np.concatenate([first.root_rotations, second.root_rotations]),
            np.concatenate([first.angles, second.angles]),
        )
        clip = replace(clip, frame_count=len(poses.hips), stream=encode_poses(poses))
    return clip


def _interpolate_catmull_rom(values: Array, frames: Array) -> Array:
    """Interpolate `values` (n, ...) at the fractional indices `frames`, repeating the first and last value."""
    indices = frames.astype(int)
    powers = (frames - indices)[:, None] ** np.arange(4)
    weights = powers @ np.array([(0, 2, 0, 0), (-1, 0, 1, 0), (2, -5, 4, -1), (-1, 3, -3, 1)]) / 2
    neighbors = values.reshape(len(values), -1)[(indices[:, None] + np.arange(-1, 3)).clip(0, len(values) - 1)]
    return (weights[:, None] @ neighbors).reshape(len(frames), *values.shape[1:])
