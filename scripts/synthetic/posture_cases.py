"""Render the benchmark suite `postures`: held poses, sitting, floor work, flips and fast moves of held-out subjects.

    PYTHONPATH=scripts python -m synthetic.posture_cases SHARED MOTION_DIRECTORY OUTPUT_DIRECTORY

Each case has one camera at 30 fps. Cases that already exist are kept.
"""

import argparse
import os
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from synthetic.corpus import read_corpus
from synthetic.render_case import CaseSettings, load_benchmark_character, render_case


class PostureCase(NamedTuple):
    """An excerpt of a held-out clip, performed by a benchmark character."""

    name: str
    character: str
    clip: str
    start_s: float
    duration_s: float
    view_deg: float  # the camera's azimuth from the front of the performer's pelvis in the first frame


CASES = (
    PostureCase("standing", "White_M", "113_21", 2, 3, 10),
    PostureCase("charleston", "White_M", "93_03", 0.3, 3.3, 25),
    PostureCase("tree", "White_F", "tree_00", 2, 4, 0),
    PostureCase("cartwheel", "White_F", "87_05", 0, 3.5, 60),
    PostureCase("warrior", "Hispanic_F", "warrior_10", 0.5, 3.5, -20),
    PostureCase("chair", "Hispanic_F", "113_15", 0.8, 4, 35),
    PostureCase("push_up", "Black_M", "push_up_10", 0, 3, 55),
    PostureCase("backflip", "Black_M", "87_03", 1, 3, 50),
    PostureCase("getting_up", "MENA_F", "Male1_A10_LieToCrouch", 1.5, 3.5, 70),
    PostureCase("walk", "MENA_F", "35_01", 0, 2.9, 40),
    PostureCase("throw", "Asian_M", "overhead_throw_10", 0.3, 3.5, 30),
    PostureCase("downward_dog", "Asian_M", "113_28", 1.5, 4, 60),
)


def main() -> None:
    """Render the missing cases."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("shared", "motion_directory", "output_directory"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    load_character = lru_cache(maxsize=1)(partial(load_benchmark_character, arguments.shared))
    for seed, case in enumerate(CASES, 200):
        directory = arguments.output_directory / case.name
        if (directory / "calibration.toml").exists():
            continue
        (clip,) = read_corpus(arguments.motion_directory, only=case.clip)
        if not clip.held_out or clip.duration_s < case.start_s + case.duration_s:
            raise ValueError(f"{case.clip} must be held out, and last {case.start_s + case.duration_s:g} s or more.")
        settings = CaseSettings(seed, case.start_s, case.duration_s, 1, size=(960, 540), view_deg=case.view_deg)
        render_case(directory, load_character(case.character), clip, settings)
        print(case.name, flush=True)


if __name__ == "__main__":
    main()
    os._exit(0)  # bpy can hang in its destructors
