"""Measure the cycles and the keyframe reduction of walks on each rig, for docs/development/retargeting.md.

    python scripts/benchmark.py cycles DIRECTORY TAKE...

DIRECTORY holds `rigs/` and `characters/`. Needs the `test` extra.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mocap_core.formats.take_file import read_take
from mocap_core.numerics.arrays import compute_norms
from mocap_core.retarget.contacts import detect_foot_contacts
from mocap_core.retarget.rig import REQUIRED_ROLES, SIDES

from .characters import CharacterBenchmark


def measure_cycle(benchmark: CharacterBenchmark, armature: Any, path: Path, *, symmetric: bool) -> str:
    """Return the range, sideways drift and seam of the cycle that Find Loop picks, played by its Cycles modifiers."""
    state = benchmark.bpy.context.scene.limbwise
    state.take = str(path)
    try:
        benchmark.bpy.ops.limbwise.find_loop()
    except RuntimeError as error:
        return str(error).strip()
    start_s, end_s = state.retargeting.start, state.retargeting.end
    benchmark.apply_take(path, start=start_s, end=end_s, loop=True, symmetric=symmetric, placement="origin")
    first_frame, last_frame = map(round, armature.animation_data.action.frame_range)
    bones = benchmark.addon.state.mappings.get_bone_mapping(state, armature)
    names = [bones[role] for role in REQUIRED_ROLES]
    positions_cm = 100 * benchmark.metrics.sample_joint_positions(armature, names, range(first_frame, last_frame + 2))
    travel_cm = positions_cm[-2] - positions_cm[0]
    accelerations = compute_norms(np.diff(positions_cm, 2, axis=0)).max(1)
    return (
        f"{start_s:.2f} to {end_s:.2f} s, stride {-travel_cm[0, 1]:.0f} cm, drift {abs(travel_cm[:, 0]).max():.2f} cm, "
        f"off center {abs(positions_cm[:-2, 0, 0].mean()):.2f} cm, seam {np.ptp(travel_cm, axis=0).max():.2f} cm, "
        f"acceleration at the seam {accelerations[-1]:.1f} and elsewhere up to {accelerations[:-1].max():.1f} cm/frame2"
    )


def measure_reduction(benchmark: CharacterBenchmark, armature: Any, path: Path) -> str:
    """Return the fraction of keyframes that 1 degree keeps, and how far it moves a planted ankle or toe joint."""
    bones = benchmark.addon.state.mappings.get_bone_mapping(benchmark.bpy.context.scene.limbwise, armature)
    feet = {role: name for role, name in bones.items() if role.endswith(("Foot", "Toes"))}
    counts, positions = [], []
    for tolerance in (0, 1):
        benchmark.apply_take(path, tolerance=tolerance)
        counts.append(benchmark.metrics.count_keyframes(armature))
        positions.append(benchmark.metrics.sample_role_positions(armature, feet))
    motion = benchmark.addon.animation.results.get_scene_motions(benchmark.bpy.context.scene, read_take(path))[0]
    errors = [
        compute_norms(positions[1][role] - positions[0][role])[:-1][detect_foot_contacts(motion, side).any(1)]
        for side in SIDES
        for role in feet
        if role.startswith(side)
    ]
    max_error_mm = 1000 * np.concatenate(errors).max(initial=0)
    return f"{counts[1]} of {counts[0]} keyframes ({counts[1] / counts[0]:.1%}), planted feet {max_error_mm:.1f} mm"


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Print the results for each rig and take."""
    parser.add_argument("directory", type=Path)
    parser.add_argument("takes", type=Path, nargs="+", help="Solved walks")
    parser.add_argument("--only", default="", help="Only the rigs whose names match this pattern")
    parser.add_argument("--symmetric", action="store_true")
    arguments = parser.parse_args(argv)
    paths = [path.resolve() for path in arguments.takes]
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark = CharacterBenchmark(Path(temporary_directory), paths[0])
        for name, armature in benchmark.iterate_rigs(arguments.directory, arguments.only):
            for path in paths:
                print(f"= {name}, {path.stem}: {measure_reduction(benchmark, armature, path)}")
                print(f"=   {measure_cycle(benchmark, armature, path, symmetric=arguments.symmetric)}", flush=True)
