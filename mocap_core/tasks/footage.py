"""Reading the footage properties that Blender's movie clips do not expose."""

import json
from pathlib import Path

from ..footage.file_names import IMAGE_SUFFIXES
from ..footage.video import get_slow_motion_fps, open_container
from ..progress import Progress


def read_capture_rate(output: Path, progress: Progress, footage: str) -> list[str]:
    """Write, as JSON, the frames per second at which the slow-motion video `footage` was shot, or null."""
    path = Path(footage)
    capture_fps = None
    if path.is_file() and path.suffix.lower() not in IMAGE_SUFFIXES:
        with open_container(path) as container:
            capture_fps = get_slow_motion_fps(container)
    output.write_text(json.dumps(capture_fps), encoding="utf-8")
    return []
