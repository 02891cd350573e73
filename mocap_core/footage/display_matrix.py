"""A video container's rotation and mirror tags. Needs the standard library alone, for Blender's process."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from io import SEEK_END
from pathlib import Path
from typing import BinaryIO

_EBML_MAGIC = b"\x1a\x45\xdf\xa3"
# Matroska element IDs. The path is Segment, Tracks, TrackEntry, Video, Projection.
_PROJECTION_PATH = (0x18538067, 0x1654AE6B, 0xAE, 0xE0, 0x7670)
_POSE_YAW = 0x7673
_POSE_ROLL = 0x7675
_CLUSTER = 0x1F43B675

ByteRange = tuple[int, int]


@dataclass(frozen=True)
class DisplayOrientation:
    """The transform from a stored image to the displayed one: a vertical flip if `is_mirrored`, then the rotation."""

    quarter_turns: int = 0  # counterclockwise, 0 to 3
    is_mirrored: bool = False


def read_orientation(path: Path) -> DisplayOrientation:
    """Return the orientation of an MP4, QuickTime or Matroska file's first video track; else the identity."""
    try:
        with path.open("rb") as file:
            is_matroska = file.read(len(_EBML_MAGIC)) == _EBML_MAGIC
            extent = (0, file.seek(0, SEEK_END))
            return _read_matroska_orientation(file, extent) if is_matroska else _read_mp4_orientation(file, extent)
    except (OSError, ValueError, IndexError, OverflowError, struct.error):
        return DisplayOrientation()


def _read_mp4_orientation(file: BinaryIO, extent: ByteRange) -> DisplayOrientation:
    for movie in find_boxes(file, extent, b"moov"):
        for track in find_boxes(file, movie, b"trak"):
            handlers = find_boxes(file, track, b"mdia", b"hdlr")
            if any(read_bytes(file, start + 8, 4) == b"vide" for start, _ in handlers):
                a, b, c, d = _read_matrix(file, track, b"tkhd", (40, 52))
                e, f, g, h = _read_matrix(file, movie, b"mvhd", (36, 48))
                angle = -math.atan2(a * f + b * h, a * e + b * g)  # of the first row of the matrix product
                return DisplayOrientation(round(2 * angle / math.pi) % 4, (a * d - b * c) * (e * h - f * g) < 0)
    return DisplayOrientation()


def _read_matrix(file: BinaryIO, extent: ByteRange, box_type: bytes, offsets: tuple[int, int]) -> tuple[int, ...]:
    """Return the row-major 2x2 part of a header box's matrix, which starts at `offsets[version]` in the payload."""
    for start, _ in find_boxes(file, extent, box_type):
        version = read_bytes(file, start, 1)[0]
        return struct.unpack(">2i4x2i", read_bytes(file, start + offsets[version], 20))
    return 1, 0, 0, 1


def find_boxes(file: BinaryIO, extent: ByteRange, *box_types: bytes) -> Iterator[ByteRange]:
    """Yield the payloads of the ISO base media boxes at the nested path `box_types`."""
    position, end = extent
    while position + 8 <= end:
        size, box_type = struct.unpack(">I4s", read_bytes(file, position, 8))
        header_size = 16 if size == 1 else 8
        size = int.from_bytes(file.read(8)) if size == 1 else size or end - position
        if size < header_size:
            return
        if box_type == box_types[0]:
            payload = (position + header_size, min(position + size, end))
            yield from find_boxes(file, payload, *box_types[1:]) if box_types[1:] else [payload]
        position += size


def _read_matroska_orientation(file: BinaryIO, extent: ByteRange) -> DisplayOrientation:
    angles_deg = {_POSE_YAW: 0.0, _POSE_ROLL: 0.0}
    for element_id in angles_deg:
        for start, end in _find_elements(file, extent, *_PROJECTION_PATH, element_id):
            value = read_bytes(file, start, min(end - start, 8))
            (angles_deg[element_id],) = struct.unpack(">f" if len(value) == 4 else ">d", value)
            break
    is_mirrored = abs(angles_deg[_POSE_YAW]) == 180
    rotation_deg = 180 - angles_deg[_POSE_ROLL] if is_mirrored else angles_deg[_POSE_ROLL]
    return DisplayOrientation(round(rotation_deg / 90) % 4, is_mirrored)


def _find_elements(file: BinaryIO, extent: ByteRange, *element_ids: int) -> Iterator[ByteRange]:
    """Yield the payloads of the EBML elements at the nested path `element_ids`, before the first cluster."""
    position, end = extent
    while position < end:
        file.seek(position)
        element_id = _read_variable_integer(file)
        if element_id == _CLUSTER:
            return
        encoded_size = _read_variable_integer(file)
        start = file.tell()
        position = min(start + encoded_size - (1 << encoded_size.bit_length() >> 1), end)
        if element_id == element_ids[0]:
            payload = (start, position)
            yield from _find_elements(file, payload, *element_ids[1:]) if element_ids[1:] else [payload]


def _read_variable_integer(file: BinaryIO) -> int:
    """Read an EBML variable-size integer, including its length marker bit."""
    first_byte = file.read(1)
    return int.from_bytes(first_byte + file.read(8 - first_byte[0].bit_length()))


def read_bytes(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    file.seek(offset)
    return file.read(byte_count)
