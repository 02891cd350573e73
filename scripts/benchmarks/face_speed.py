"""The processor time that facial capture adds to a capture."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

from mocap_core import capture


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Print the times of a capture without and with the face, after one that warms up the process."""
    parser.add_argument("footage", type=Path)
    parser.add_argument("--seconds", type=float, default=4.0)
    parser.add_argument("--take", type=Path, help="where to store the capture with the face")
    arguments = parser.parse_args(argv)
    durations_s = []
    for face in (True, False, True):
        start_s = time.process_time()
        take = capture(arguments.footage, end=arguments.seconds, face=face, take=arguments.take if face else None)
        durations_s.append(time.process_time() - start_s)
    face_count = len(faces.time) if (faces := take.views[0].faces) else 0
    _, without_s, with_s = durations_s
    print(f"{without_s:.2f} s without, {with_s:.2f} s with {face_count} faces: {with_s / without_s - 1:+.1%}")
