"""Conversion of decoded video frames to RGB, by their tagged or implied matrix coefficients (ITU-T H.273)."""

import threading

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from ..errors import FootageError
from ..numerics.arrays import Image

# H.273 code points, which FFmpeg uses too.
BT709 = 1
_UNSPECIFIED = 2
_YCGCO = 8
LIMITED_RANGE = 1
_FULL_RANGE = 2
_MATRIX_NAMES = {
    10: "BT.2020 constant luminance",
    11: "SMPTE ST 2085",
    12: "chromaticity-derived",
    13: "chromaticity-derived constant luminance",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
_MIN_HD_LONG_SIDE_PX = 1280
_MAX_SD_SHORT_SIDE_PX = 576
_RGB_FROM_YCGCO = np.array([[1.0, -1, 1], [1, 1, 0], [1, -1, -1]])


class _ThreadConverter(threading.local):
    """One swscale context per thread. Creating one for each frame takes several times as long as the conversion."""

    def __init__(self) -> None:
        self.reformatter = VideoReformatter()


_CONVERTER = _ThreadConverter()


def convert_to_rgb(frame: av.VideoFrame, size: tuple[int, int], source_name: str) -> Image:
    """Return `frame` as 8-bit RGB of shape (height, width, 3), scaled to `size` (width, height).

    Untagged HD frames are BT.709 and untagged SD frames BT.601. An unsupported matrix raises a `FootageError` that
    names it and `source_name`.
    """
    if frame.colorspace == _YCGCO:
        return _convert_ycgco_to_rgb(frame, size)
    if frame.colorspace == _UNSPECIFIED and _is_high_definition(frame):
        frame.colorspace = BT709
    try:
        return np.asarray(_CONVERTER.reformatter.reformat(frame, *size, "rgb24").to_ndarray(), np.uint8)
    except (av.FFmpegError, OSError) as error:
        matrix_name = _MATRIX_NAMES.get(frame.colorspace, f"number {frame.colorspace}")
        raise FootageError(
            f"{source_name} cannot be converted to RGB: its color matrix is {matrix_name} and its pixel format "
            f"{frame.format.name}. Export it as BT.709."
        ) from error


def _is_high_definition(frame: av.VideoFrame) -> bool:
    short_side, long_side = sorted((frame.width, frame.height))
    return long_side >= _MIN_HD_LONG_SIDE_PX or short_side > _MAX_SD_SHORT_SIDE_PX


def _convert_ycgco_to_rgb(frame: av.VideoFrame, size: tuple[int, int]) -> Image:
    # swscale rejects the YCgCo tag. With the same supported tag on both sides, it only resamples the planes.
    frame.colorspace = BT709
    try:
        planes = frame.to_ndarray(format="yuv444p", width=size[0], height=size[1])
    finally:
        frame.colorspace = _YCGCO
    black_level, level_range = (0, 255) if frame.color_range == _FULL_RANGE else (16, 219)
    matrix = _RGB_FROM_YCGCO * 255 / level_range
    affine = np.column_stack([matrix, -matrix @ [black_level, 128, 128]])
    return np.asarray(cv2.transform(np.dstack(list(planes)), affine), np.uint8)
