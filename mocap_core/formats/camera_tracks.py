"""Reading a moving camera's track from a Nuke .chan file or a COLMAP text model."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from ..errors import CalibrationError
from ..geometry.camera import Camera, build_pinhole_camera
from ..numerics.arrays import Array
from ..numerics.time_series import interpolate_linearly
from ..take import CameraTrack

_OPENGL_AXIS_FLIP = np.diag([1.0, -1, -1])  # a .chan camera looks along -Z with Y up
_CHAN_COLUMN_COUNT = 8  # frame, translation, rotation in degrees, vertical field of view in degrees
_MAX_FOCAL_RATIO = 1.03  # between the frames of a track: a larger one is a zoom
_PLATE_START_FRAME = 1001  # the convention of visual effects
_MAX_FRAME_STEP = 30  # between the poses of a track, on average
# COLMAP's camera models: the numbers of focal lengths and of distortion coefficients, which are in OpenCV's order.
_COLMAP_MODELS = {
    "SIMPLE_PINHOLE": (1, 0),
    "PINHOLE": (2, 0),
    "SIMPLE_RADIAL": (1, 1),
    "RADIAL": (1, 2),
    "OPENCV": (2, 4),
    "FULL_OPENCV": (2, 8),
    "OPENCV_FISHEYE": (2, 4),
}


def read_camera_track(path: Path, image_size: tuple[int, int] | None) -> CameraTrack:
    """Return the track in a .chan file, or in a COLMAP model's directory or one of its files, at every frame.

    A .chan file has the rotation order ZXY, and needs the footage's `image_size` in pixels. The footage's first frame
    has the number 1, or 0 if that occurs, or 1001 if the track starts there. Raises `CalibrationError` if the file is
    unreadable or invalid.
    """
    try:
        if path.suffix.lower() == ".chan":
            return _read_chan(path, image_size)
        if path.is_dir() or path.name in ("cameras.txt", "images.txt"):
            return _read_colmap(path if path.is_dir() else path.parent)
        path.stat()
    except OSError as error:
        raise CalibrationError(f"Cannot read the camera track {error.filename or path}: {error.strerror}.") from error
    except (ValueError, IndexError) as error:
        raise CalibrationError(f"The camera track {path} is invalid: {error}.") from error
    raise CalibrationError(f"{path} is not a camera track. Give a .chan file, or the directory of a COLMAP text model.")


def _read_rows(path: Path) -> Iterator[list[str]]:
    """Yield the fields of each line that is not a comment. An empty line has none."""
    with path.open(encoding="utf-8-sig") as file:
        yield from (line.split() for line in file if not line.startswith("#"))


def _read_chan(path: Path, image_size: tuple[int, int] | None) -> CameraTrack:
    rows = [row[:_CHAN_COLUMN_COUNT] for row in _read_rows(path) if row]
    if not rows or min(map(len, rows)) < _CHAN_COLUMN_COUNT:
        raise ValueError("each line needs a frame, a position, a rotation and a vertical field of view")
    if image_size is None:
        raise ValueError("a .chan file has no image size, so it cannot be used with imported keypoints")
    values = _convert_to_numbers(rows)
    if not ((values[:, 7] > 0) & (values[:, 7] < 180)).all():
        raise ValueError("the field of view must be between 0 and 180 degrees")
    focals_px = image_size[1] / 2 / np.tan(np.radians(values[:, 7]) / 2)
    _check_constant_focal(focals_px)
    orientations = Rotation.from_euler("zxy", values[:, [6, 4, 5]], degrees=True)
    rotations = Rotation.from_matrix(_OPENGL_AXIS_FLIP) * orientations.inv()
    intrinsics = build_pinhole_camera("", image_size, float(np.median(focals_px)))
    return _resample_track(intrinsics, values[:, 0], rotations, values[:, 1:4])


def _read_colmap(directory: Path) -> CameraTrack:
    if not (directory / "images.txt").exists() and (directory / "images.bin").exists():
        raise ValueError("the model is binary; convert it with colmap model_converter --output_type TXT")
    cameras = [_parse_colmap_camera(row) for row in _read_rows(directory / "cameras.txt") if row]
    # Every second line lists an image's 2D points, and may be empty.
    rows = [row for index, row in enumerate(_read_rows(directory / "images.txt")) if index % 2 == 0 and row]
    if not cameras or not rows:
        raise ValueError("the model has no camera or no image")
    numbers = [re.findall(r"\d+", Path(" ".join(row[9:])).stem) for row in rows]
    if not all(numbers):
        raise ValueError("the name of each image must end with its frame number")
    _check_constant_focal(np.array([camera.focal_px for camera in cameras]))
    values = _convert_to_numbers([[digits[-1], *row[1:8]] for digits, row in zip(numbers, rows)])
    rotations = Rotation.from_quat(values[:, [2, 3, 4, 1]])
    return _resample_track(cameras[0], values[:, 0], rotations, -rotations.inv().apply(values[:, 5:8]))


def _parse_colmap_camera(row: list[str]) -> Camera:
    if row[1] not in _COLMAP_MODELS:
        raise ValueError(f"the camera model must be one of {', '.join(_COLMAP_MODELS)}")
    focal_count, coefficient_count = _COLMAP_MODELS[row[1]]
    width, height, *parameters = _convert_to_numbers([row[2:]])[0].tolist()
    if len(parameters) != focal_count + 2 + coefficient_count or min(width, height, *parameters[:focal_count]) <= 0:
        raise ValueError(f"the parameters of the {row[1]} camera are incomplete or not positive")
    center_x, center_y, *coefficients = parameters[focal_count:]
    # COLMAP's origin is the corner of the first pixel.
    matrix = np.array([[parameters[0], 0, center_x - 0.5], [0, parameters[focal_count - 1], center_y - 0.5], [0, 0, 1]])
    camera = Camera("", (round(width), round(height)), matrix)
    if row[1] == "OPENCV_FISHEYE":
        return replace(camera, distortion=np.array(coefficients), fisheye=True)
    return replace(camera, distortion=np.array(coefficients + [0.0] * (5 - coefficient_count)))


def _convert_to_numbers(rows: list[list[str]]) -> Array:
    values = np.array(rows, float)
    if not np.isfinite(values).all():
        raise ValueError("it has values that are not finite")
    return values


def _check_constant_focal(focals_px: Array) -> None:
    if focals_px.max() > _MAX_FOCAL_RATIO * focals_px.min():
        raise ValueError("its focal length changes; track with one constant lens, or capture without the track")


def _resample_track(intrinsics: Camera, numbers: Array, rotations: Rotation, centers: Array) -> CameraTrack:
    """Interpolate the poses with the frame `numbers` (n,), which are in any order, at every frame between them."""
    sorted_numbers, order = np.unique(numbers, return_index=True)
    if len(order) < max(len(numbers), 2) or sorted_numbers[0] < 0:
        raise ValueError("it needs at least two frames, with distinct numbers that are not negative")
    if np.ptp(sorted_numbers) > _MAX_FRAME_STEP * len(order):
        raise ValueError(f"it has fewer than one pose in {_MAX_FRAME_STEP} frames")
    first_number = _PLATE_START_FRAME if sorted_numbers[0] == _PLATE_START_FRAME else min(sorted_numbers[0], 1)
    samples = np.arange(math.ceil(sorted_numbers[0]), math.floor(sorted_numbers[-1]) + 1, dtype=float)
    return CameraTrack(
        intrinsics,
        samples - first_number,
        Slerp(sorted_numbers, rotations[order])(samples).as_matrix(),
        interpolate_linearly(samples, sorted_numbers, centers[order]),
    )
