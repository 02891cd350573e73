"""Face mapping preset files."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import RigError
from ..storage.atomic_write import check_replaceable, write_atomically
from .face_mapping import FaceMapping, ShapeBinding
from .face_sources import FACE_BONE_ROLES, MAX_GAIN, MAX_GAZE_SCALE, SOURCE_REGIONS

_PRESET_FORMAT = "limbwise face mapping"
_MAX_PRESET_BYTES = 10**6  # 100 times the size of a preset; limits the read if a video is selected by mistake


def write_face_preset(path: Path, mapping: FaceMapping) -> None:
    """Write `mapping` to the JSON file `path`. An existing file is replaced only if it is a face preset."""
    for binding in mapping.bindings:
        if binding.source not in SOURCE_REGIONS:
            raise RigError(
                f'"{binding.shape_key}" has the unknown source "{binding.source}". Choose one from the list.'
            )
    check_replaceable(path, _is_face_preset)
    content = {"format": _PRESET_FORMAT, **asdict(mapping)}
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=2, ensure_ascii=False), "utf-8")


def read_face_preset(path: Path) -> FaceMapping:
    """Return the mapping in `path`, with the file's stem as its family. Raises `RigError` if the file is invalid."""
    try:
        with path.open("rb") as file:
            return _parse_mapping(json.loads(file.read(_MAX_PRESET_BYTES)), path.stem)
    except OSError as error:
        raise RigError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, RecursionError) as error:
        raise RigError(
            f"{path} is not a Limbwise face mapping. Choose a file that Save, under Face Mapping, wrote."
        ) from error


def _is_face_preset(path: Path) -> bool:
    try:
        read_face_preset(path)
    except RigError:
        return False
    return True


def _parse_mapping(content: Any, family: str) -> FaceMapping:
    match content:
        case {
            "format": file_format,
            "bindings": list(bindings),
            "bones": dict(bones),
            "gaze_scale": float(gaze_scale) | int(gaze_scale),
            "use_rigify_controls": bool(use_rigify_controls),
        } if file_format == _PRESET_FORMAT:
            has_valid_bones = all(role in FACE_BONE_ROLES and isinstance(name, str) for role, name in bones.items())
            if has_valid_bones and 0 <= gaze_scale <= MAX_GAZE_SCALE:
                return FaceMapping(family, tuple(map(_parse_binding, bindings)), bones, gaze_scale, use_rigify_controls)
    raise ValueError("format, bindings, bones, gaze_scale or use_rigify_controls is missing or invalid")


def _parse_binding(content: Any) -> ShapeBinding:
    match content:
        case {"shape_key": str(name), "source": str(source), "gain": float(gain) | int(gain), "mesh": str(mesh)} if (
            source in SOURCE_REGIONS and abs(gain) <= MAX_GAIN
        ):
            return ShapeBinding(name, source, gain, mesh)
    raise ValueError(f"invalid shape key binding {content!r}")
