"""Measure how far each character's mesh enters the floor and its own trunk, for docs/development/retargeting.md.

    python scripts/benchmark.py skin DIRECTORY TAKE...

DIRECTORY holds `rigs/` and `characters/`. Needs the `test` extra.
"""

import argparse
import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from mocap_core.numerics.arrays import Array

from .characters import CharacterBenchmark

_MAX_DEPTH_CM = 2.0


def format_depths(depths_cm: Array) -> str:
    """Summarize the floor and trunk penetration `depths_cm` (frames, 2)."""
    return "; ".join(
        f"{label} within {_MAX_DEPTH_CM:g} cm in {np.mean(column <= _MAX_DEPTH_CM):.1%}, "
        f"99th percentile {np.percentile(column, 99):.1f}, max {column.max():.1f} cm"
        for label, column in zip(("floor", "trunk"), depths_cm.T)
    )


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Print the penetration for each skinned rig, for each take, and overall."""
    parser.add_argument("directory", type=Path)
    parser.add_argument("takes", type=Path, nargs="+")
    parser.add_argument("--only", default="", help="Only the rigs whose names match this pattern")
    parser.add_argument("--frame-step", type=int, default=3, help="Measure every Nth frame")
    parser.add_argument("--no-collisions", action="store_true", help="Turn Skin Collisions off, as a baseline")
    arguments = parser.parse_args(argv)
    take_depths: dict[Path, list[Array]] = {path.resolve(): [] for path in arguments.takes}
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark = CharacterBenchmark(Path(temporary_directory), next(iter(take_depths)))
        rigs = benchmark.iterate_rigs(arguments.directory, f"^(?!metarig|rigify).*(?:{arguments.only})")
        for rig_index, (name, armature) in enumerate(rigs):
            bones = benchmark.addon.state.mappings.get_bone_mapping(benchmark.bpy.context.scene.limbwise, armature)
            meter = import_module("benchmarks.skin_metrics").SkinMeter(armature, bones)
            if not meter.trunk_triangles:
                print(f"= {name}: no skin")
                continue
            for path, depths in take_depths.items():
                benchmark.apply_take(path, skin_collisions=not arguments.no_collisions)
                first_frame, last_frame = map(round, armature.animation_data.action.frame_range)
                # Each rig starts at another frame, so that all frames are covered.
                frames = range(first_frame + rig_index % arguments.frame_step, last_frame + 1, arguments.frame_step)
                depths.append(100 * meter.measure_penetration(frames))
            print(f"= {name}: {format_depths(np.vstack([depths[-1] for depths in take_depths.values()]))}", flush=True)
    for path, depths in take_depths.items():
        print(f"= {path.stem}: {format_depths(np.vstack(depths))}")
    all_depths = np.vstack([rows for depths in take_depths.values() for rows in depths])
    print(f"= all {len(all_depths)} frames: {format_depths(all_depths)}")
