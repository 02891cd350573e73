"""The benchmark's cases, and their captures, which are cached in a work directory."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import score
from synthetic.corpus import get_motion_directory

import mocap_core
from mocap_core.formats.bvh import write_bvh
from mocap_core.formats.take_file import read_take
from mocap_core.pipeline.solve import solve_take
from mocap_core.skeleton.motion import Motion
from mocap_core.take import Take

# Renders of subjects that were used neither to train the lifter nor for tuning: character, clip and start in seconds.
_HELD_OUT_CASES = [
    ("White_M", "120_02", 1),
    ("MENA_F", "141_20", 0.5),
    ("Black_M", "29_01", 0.5),
    ("Hispanic_F", "113_13", 1),
]


@dataclass
class Workspace:
    """The input and cache directories of a benchmark run."""

    shared_directory: Path
    work_directory: Path
    mediapipe_python: Path | None  # an interpreter with MediaPipe installed
    _motions: dict[tuple[Path, int], Motion] = field(default_factory=dict)
    _rendered_suites: set[str] = field(default_factory=set)

    def list_cases(self, suite: str) -> list[Path]:
        """Return the case directories of `suite`. The suites "own" and "postures" are rendered on first use."""
        if suite == "postures":
            directory = self.work_directory / suite
            if suite not in self._rendered_suites:
                run_script_module("synthetic.posture_cases", self.shared_directory, get_motion_directory(), directory)
                self._rendered_suites.add(suite)
            return sorted(path.parent for path in directory.glob("*/truth.npz"))
        if suite != "own":
            return sorted(path.parent for path in (self.shared_directory / "bench" / suite).glob("*/truth.npz"))
        cases = [self.work_directory / "own" / clip for _, clip, _ in _HELD_OUT_CASES]
        for seed, (case, (character, clip, start)) in enumerate(zip(cases, _HELD_OUT_CASES), 100):
            if not (case / "calibration.toml").exists():
                options = f"--character {character} --clip {clip} --start {start} --seconds 4 --seed {seed}".split()
                run_script_module("synthetic.render_case", self.shared_directory, case, *options)
        return cases

    def load_take(self, case: Path, camera_count: int) -> Take:
        """Return the detections of the first `camera_count` cameras of `case`, capturing them on first use."""
        path = self.work_directory / f"{case.parent.name}_{case.name}_{camera_count}.take"
        if not path.exists():
            footage = [case / f"cam{number}.mp4" for number in range(1, camera_count + 1)]
            mocap_core.capture(footage, calibration=case / "calibration.toml" if camera_count > 1 else None, take=path)
        return replace(read_take(path), result=None)

    def solve_motion(self, case: Path, camera_count: int) -> Motion:
        """Return the motion that default settings give."""
        if (case, camera_count) not in self._motions:
            self._motions[case, camera_count] = solve_take(self.load_take(case, camera_count)).motions[0]
        return self._motions[case, camera_count]

    def score_motion(self, case: Path, motion: Motion) -> score.Scores:
        """Score `motion` after a round trip through a BVH file, which is what a user receives."""
        write_bvh(self.work_directory / "scored.bvh", motion)
        return score.score_case(case, self.work_directory / "scored.bvh")


def run_script_module(module: str, *arguments: object) -> None:
    """Run `python -m module` with scripts/ on its path. Its standard output is discarded."""
    search_paths = [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search_paths))}
    command = [sys.executable, "-m", module, *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, with floats rounded to one decimal."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print(flush=True)
