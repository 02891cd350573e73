"""The focal length and the capture rate that phones and cameras record where FFmpeg does not read them."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from io import SEEK_END
from pathlib import Path
from typing import BinaryIO

from .display_matrix import ByteRange, find_boxes, read_bytes
from .file_names import IMAGE_SUFFIXES, list_visible_files

_QUICKTIME_FOCAL_KEY = b"camera.focal_length.35mm_equivalent"  # Apple's, in the video track's `meta` box
_QUICKTIME_TEXT_TYPE = 1
_QUICKTIME_FLOAT_FORMATS = {23: ">f", 24: ">d"}
_EXIF_DIRECTORY_TAG = 0x8769
_EXIF_FOCAL_TAG = 0xA405  # FocalLengthIn35mmFilm
_EXIF_SIGNATURE = b"Exif\0\0"
_TIFF_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_MAX_METADATA_BYTES = 2**17
_FOCAL_RANGE_MM = 10, 600  # that of the Focal Length setting
_PARSING_ERRORS = (OSError, ValueError, KeyError, IndexError, OverflowError, struct.error)


def read_focal_length_mm(path: Path) -> float | None:
    """Return the 35 mm equivalent focal length of a video, an image or a directory of images.

    Returns None if it is absent, implausible or unreadable.
    """
    with suppress(*_PARSING_ERRORS):
        path = list_visible_files(path, IMAGE_SUFFIXES)[0] if path.is_dir() else path
        with path.open("rb") as file:
            read_value = _read_exif_focal_length if path.suffix.lower() in IMAGE_SUFFIXES else _read_movie_focal_length
            focal_length_mm = read_value(file)
        if focal_length_mm and _FOCAL_RANGE_MM[0] <= focal_length_mm <= _FOCAL_RANGE_MM[1]:
            return focal_length_mm
    return None


def read_sony_capture_fps(path: Path) -> float | None:
    """Return the sensor's frame rate from the XML in a Sony MP4 file, or None for any other file."""
    with suppress(*_PARSING_ERRORS), path.open("rb") as file:
        for start, end in find_boxes(file, (0, file.seek(0, SEEK_END)), b"meta"):
            payload = read_bytes(file, start, min(end - start, _MAX_METADATA_BYTES))
            # A rate that ends in "i" counts fields, and is never slow motion.
            if match := re.search(rb'captureFps="(\d+(?:\.\d+)?)p?"', payload):
                return float(match[1])
    return None


def _read_movie_focal_length(file: BinaryIO) -> float | None:
    extent = (0, file.seek(0, SEEK_END))
    for meta in (*find_boxes(file, extent, b"moov", b"trak", b"meta"), *find_boxes(file, extent, b"moov", b"meta")):
        for data_type, value in _read_quicktime_values(file, meta, _QUICKTIME_FOCAL_KEY):
            if data_type == _QUICKTIME_TEXT_TYPE:
                return float(value.removesuffix(b"mm"))
            if data_type in _QUICKTIME_FLOAT_FORMATS:
                return float(struct.unpack(_QUICKTIME_FLOAT_FORMATS[data_type], value)[0])
            return float(int.from_bytes(value))
    return None


def _read_quicktime_values(file: BinaryIO, meta: ByteRange, key_suffix: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the value of each item of a `meta` box whose key ends with `key_suffix`."""
    if not any(read_bytes(file, meta[0], 4)):  # in MP4, unlike QuickTime, the box starts with a version and flags
        meta = meta[0] + 4, meta[1]
    for start, end in find_boxes(file, meta, b"keys"):
        # Each key is laid out as a box. An item's box type is its key's index, counted from 1.
        for index, (key_start, key_end) in enumerate(find_boxes(file, (start + 8, end), b"mdta"), 1):
            if read_bytes(file, key_start, min(key_end - key_start, 256)).endswith(key_suffix):
                for data_start, data_end in find_boxes(file, meta, b"ilst", index.to_bytes(4), b"data"):
                    data = read_bytes(file, data_start, min(data_end - data_start, 64))
                    yield int.from_bytes(data[:4]), data[8:]


def _read_exif_focal_length(file: BinaryIO) -> float | None:
    data = file.read(_MAX_METADATA_BYTES)
    tiff = data if data[:4] in _TIFF_BYTE_ORDERS else data.partition(_EXIF_SIGNATURE)[2]
    byte_order = _TIFF_BYTE_ORDERS[tiff[:4]]

    def read_directory(offset_field: bytes) -> dict[int, bytes]:
        """Return each entry's 4-byte value field by its tag."""
        (offset,) = struct.unpack(byte_order + "I", offset_field)
        (count,) = struct.unpack_from(byte_order + "H", tiff, offset)
        return dict(struct.iter_unpack(byte_order + "H6x4s", tiff[offset + 2 : offset + 2 + 12 * count]))

    entries = read_directory(read_directory(tiff[4:8])[_EXIF_DIRECTORY_TAG])
    return float(struct.unpack_from(byte_order + "H", entries[_EXIF_FOCAL_TAG])[0])
