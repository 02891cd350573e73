"""Retarget a take to Rigify and to the rigs in a directory, for docs/development/benchmarks.md.

    python scripts/benchmark.py characters DIRECTORY TAKE

DIRECTORY holds `rigs/` and `characters/`. Needs the `test` extra.
"""

import argparse
import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from mocap_core.formats.take_file import read_take
from mocap_core.numerics.arrays import compute_norms
from mocap_core.retarget.rig import ARM_ROLES, LEG_ROLES
from mocap_core.skeleton.motion import Motion

from .addon import PACKAGE, write_long_take

EXPORTS = (("unity", ".fbx"), ("unreal", ".fbx"), ("godot", ".glb"), ("plain", ".bvh"))
LONG_FRAME_COUNT = 10_000


class CharacterBenchmark:
    """A Blender session with the add-on enabled, and one solved take."""

    def __init__(self, temporary_directory: Path, take_path: Path) -> None:
        # bpy reads this when it is first imported, so modules that need it are imported below.
        os.environ["BLENDER_USER_RESOURCES"] = str(temporary_directory)
        (repository := temporary_directory / "extensions" / "user_default").mkdir(parents=True)
        (repository / "limbwise").symlink_to(Path(__file__).resolve().parents[2])
        self.bpy: Any = import_module("bpy")
        self.bpy.ops.preferences.addon_enable(module=PACKAGE)
        self.addon = import_module(f"{PACKAGE}.addon")
        self.metrics = import_module("benchmarks.armature_metrics")
        self.temporary_directory = temporary_directory
        self.take_path = take_path
        self.take = read_take(take_path)
        if self.take.result is None:
            raise SystemExit(f"{take_path} has no result.")
        self.motion: Motion = self.take.result.motions[0]

    def iterate_rigs(self, directory: Path, name_pattern: str) -> Iterator[tuple[str, Any]]:
        """Load each rig whose name matches `name_pattern`, and yield its name and armature."""
        files = [
            path for subdirectory in ("rigs", "characters") for path in sorted((directory / subdirectory).iterdir())
        ]
        for path in (Path("metarig"), Path("rigify"), *(path for path in files if path.suffix != ".txt")):
            if re.search(name_pattern, path.stem):
                yield path.stem, self.load_rig(path)

    def load_rig(self, path: Path) -> Any:
        """Load the file `path`, or generate "metarig" or "rigify", in an empty scene, and make it the target."""
        bpy = self.bpy
        bpy.ops.wm.read_homefile(use_empty=True)
        if path.suffix == ".blend":
            bpy.ops.wm.open_mainfile(filepath=str(path))
        elif path.suffix:
            self.metrics.import_armature(path)
        else:
            bpy.ops.preferences.addon_enable(module="rigify")
            bpy.ops.object.armature_human_metarig_add()
            if path.stem == "rigify":
                bpy.ops.pose.rigify_generate()
                bpy.data.objects.remove(bpy.data.objects["metarig"])
        scene = bpy.context.scene
        scene.render.fps = round(self.motion.fps)
        scene.render.fps_base = round(self.motion.fps) / self.motion.fps
        scene.limbwise.target = next(scene_object for scene_object in scene.objects if scene_object.type == "ARMATURE")
        return scene.limbwise.target

    def apply_take(self, take_path: Path | None = None, **settings: Any) -> None:
        """Keyframe the take on the target, with the retargeting `settings`."""
        state = self.bpy.context.scene.limbwise
        state.property_unset("retargeting")
        state.take = str(take_path or self.take_path)
        for name, value in {"placement": "filmed", **settings}.items():
            setattr(state.retargeting, name, value)
        self.bpy.ops.limbwise.apply_take()

    def measure_retargeting(self, armature: Any, limbs: str) -> str:
        """Return a line with the direction errors, foot sliding and keyframe reduction."""
        metrics = self.metrics
        motion = self.motion
        bones = self.addon.state.mappings.get_bone_mapping(self.bpy.context.scene.limbwise, armature)
        self.apply_take(plant_feet=False, skin_collisions=False, limbs=limbs)
        unlocked = metrics.sample_role_positions(armature, bones)
        self.apply_take(skin_collisions=False, limbs=limbs)
        locked = metrics.sample_role_positions(armature, bones)
        keyframe_count = metrics.count_keyframes(armature)
        self.apply_take(tolerance=1, skin_collisions=False, limbs=limbs)
        reduced = metrics.sample_role_positions(armature, bones)
        sliding_speeds = [
            metrics.compute_foot_sliding_cm_s(joint_positions, motion)
            for joint_positions in (unlocked, locked, reduced)
        ]
        removed_fraction = 1 - metrics.count_keyframes(armature) / keyframe_count
        return (
            f"arms {metrics.compute_direction_error_deg(locked, motion, ARM_ROLES):.2f} deg, "
            f"fingers {metrics.compute_finger_error_deg(locked, motion):.2f} deg, "
            f"legs {metrics.compute_direction_error_deg(unlocked, motion, LEG_ROLES):.2f} deg, slide mean/max "
            + " -> ".join(f"{speeds.mean():.2f}/{speeds.max():.2f}" for speeds in sliding_speeds)
            + f" cm/s (free, planted, reduced), keys removed {removed_fraction:.0%}"
        )

    def measure_exports(self, armature: Any) -> str:
        """Return a line with each preset's joint error, as read by Blender and by an independent reader."""
        self.apply_take(end=self.motion.start_s + 1)
        names = [bone.name for bone in armature.data.bones if bone.use_deform and bone.parent]
        expected = self.metrics.sample_joint_positions(armature, names)
        summaries = []
        for preset, suffix in EXPORTS:
            path = self.temporary_directory / f"{preset}{suffix}"
            self.bpy.ops.limbwise.export(filepath=str(path), preset=preset)
            export_data = import_module("benchmarks.export_readers").read_export(path, names, self.motion.fps)
            exported_names = [name.replace(" ", "_") for name in names] if suffix == ".bvh" else names
            reimported = self.metrics.sample_joint_positions(self.metrics.import_armature(path), exported_names)
            errors = "/".join(
                f"{1000 * compute_norms(joint_positions - expected).max():.3f}"
                for joint_positions in (reimported, export_data.joint_positions)
            )
            summaries.append(f"{preset}{suffix} {errors} mm, {export_data.duration_s:.3f} s")
        return f"Blender/other reader, of {(len(expected) - 1) / self.motion.fps:.3f} s: " + "; ".join(summaries)

    def measure_speed(self) -> str:
        """Return a line with the CPU time of keyframing `LONG_FRAME_COUNT` frames."""
        write_long_take(self.temporary_directory / "long.npz", self.take, LONG_FRAME_COUNT)
        start_s = time.process_time()
        self.apply_take(self.temporary_directory / "long.npz")
        return f"{LONG_FRAME_COUNT} frames in {time.process_time() - start_s:.1f} s of processor time"


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Print the results for each rig."""
    parser.add_argument("directory", type=Path)
    parser.add_argument("take", type=Path, help="A solved walk")
    parser.add_argument("--only", default="", help="Only the rigs whose names match this pattern")
    parser.add_argument("--no-exports", action="store_true")
    arguments = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark = CharacterBenchmark(Path(temporary_directory), arguments.take.resolve())
        for name, armature in benchmark.iterate_rigs(arguments.directory, arguments.only):
            family = benchmark.bpy.context.scene.limbwise.mappings[0].family
            for limbs in ("fk", "ik") if name == "rigify" else ("fk",):
                print(f"= {name} ({family}, {limbs}): {benchmark.measure_retargeting(armature, limbs)}")
            if name == "rigify":
                print(f"= {name}: {benchmark.measure_speed()}")
            if not arguments.no_exports:
                print(f"= {name}: {benchmark.measure_exports(armature)}", flush=True)
