"""The accuracy gain and the training time of user-trained lifters and detectors."""

import os
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np

import mocap_core
from mocap_core.formats.take_file import read_take
from mocap_core.lifting.model_file import read_lifter
from mocap_core.pipeline.solve import solve_take

from .workspace import Workspace, print_table, run_script_module

# The training clips, and the test take: character, clip and start in seconds.
_STYLES = {
    "Punching": (["144_20"], ("Black_M", "144_21", 4)),
    "Exercises": (["13_29", "13_30"], ("Hispanic_F", "13_31", 6)),
    "Walking": (["133_14", "133_19", "133_21", "133_22"], ("Asian_M", "133_24", 2)),
    "Referee's signals, by others": (["26_02", "27_06", "31_01"], ("White_F", "32_03", 6)),
}
_TRAIN_DETECTOR_SCRIPT = """
import os, sys, bpy
bpy.ops.wm.read_homefile(use_empty=True)
bpy.ops.preferences.addon_enable(module="bl_ext.user_default.limbwise")
bpy.ops.import_scene.gltf(filepath=sys.argv[1])
training = bpy.context.scene.limbwise_training
training.character = next(member for member in bpy.data.objects if member.type == "ARMATURE")
training.keep_pictures = sys.argv[3]
bpy.ops.limbwise.train_detector(filepath=sys.argv[2])
os._exit(0)
"""


def render_case_once(
    shared_directory: Path,
    case: Path,
    character: str,
    clip: str,
    start_s: float,
    duration_s: float,
    camera_count: int,
    *extra_options: str,
) -> Path:
    """Render the directory `case` with `synthetic.render_case` unless it is complete, and return it."""
    if not (case / "calibration.toml").exists():
        options = (
            f"--character {character} --clip {clip} --start {start_s} --seconds {duration_s} --cameras {camera_count}"
        )
        seed = clip.replace("_", "")
        run_script_module(
            "synthetic.render_case", shared_directory, case, *options.split(), *extra_options, "--seed", seed
        )
    return case


def report_lifters(workspace: Workspace) -> None:
    """Compare the general lifter with style lifters. Each take is captured monocularly from two directions."""
    directory = workspace.work_directory / "styles"
    rows = []
    with tarfile.open(workspace.shared_directory / "motion" / "cmu.tar.xz") as archive:
        required_clips = {clip for clips, _ in _STYLES.values() for clip in clips}
        archive.extractall(
            directory, (member for member in archive if Path(member.name).stem in required_clips), filter="data"
        )
    cases = {
        name: render_case_once(workspace.shared_directory, directory / take[1], *take, 4, 2)
        for name, (_, take) in _STYLES.items()
    }
    trials = [
        (name, "BVH", [next(directory.rglob(f"{clip}.bvh")) for clip in clips]) for name, (clips, _) in _STYLES.items()
    ]
    multiview_case = render_case_once(
        workspace.shared_directory, directory / "144_20", "Black_M", "144_20", 3, 10, 3, "--size", "960", "540"
    )
    if not (multiview_case / "shot.take").exists():
        mocap_core.capture(
            sorted(multiview_case.glob("cam*.mp4")),
            calibration=multiview_case / "calibration.toml",
            take=multiview_case / "shot.take",
        )
    trials.append(("Punching", "a take of 3 cameras", [multiview_case / "shot.take"]))
    trials.append(("Exercises", "BVH of walking", trials[2][2]))
    general_errors: dict[str, list[float]] = {}
    for name, source, files in trials:
        start_s = time.process_time()
        trained = mocap_core.train_lifter(files, directory / "style.lifter")
        seconds = time.process_time() - start_s
        general_errors[name] = general_errors.get(name) or _compute_lifter_errors(workspace, cases[name], "")
        trained_errors = _compute_lifter_errors(workspace, cases[name], trained.path)
        rows.append(
            [
                name,
                source,
                trained.notes[0],
                seconds,
                general_errors[name][0],
                trained_errors[0],
                general_errors[name][1],
                trained_errors[1],
            ]
        )
    print_table(["Take", "From", "Note", "CPU s", "pa_mm general", "trained", "limb_deg general", "trained"], rows)


def _compute_lifter_errors(workspace: Workspace, case: Path, lifter: Path | str) -> list[float]:
    scores = []
    for video in sorted(case.glob("cam*.mp4")):
        if not (take := video.with_suffix(".take")).exists():
            mocap_core.capture(video, take=take, hands=False)
        scores.append(workspace.score_motion(case, solve_take(read_take(take), lifter=read_lifter(lifter)).motions[0]))
    return [float(np.mean([row[column] for row in scores])) for column in ("pa_mm", "limb_deg")]


def report_character_detector(workspace: Workspace) -> None:
    """Train a detector with the panel's defaults on the character of `studio/jog`. Times include all three
    processes.
    """
    directory = workspace.work_directory / "character"
    case = workspace.shared_directory / "bench" / "studio" / "jog"
    shutil.rmtree(directory, ignore_errors=True)
    (extensions := directory / "extensions" / "user_default").mkdir(parents=True)
    (extensions / "limbwise").symlink_to(Path(__file__).resolve().parents[2])
    character = next((workspace.shared_directory / "characters").glob("*White_F*.glb"))
    model = directory / "own.detector"
    command: list[str | Path] = [sys.executable, "-c", _TRAIN_DETECTOR_SCRIPT, character, model, directory / "images"]
    start_times = os.times()
    subprocess.run(
        command, check=True, capture_output=True, env=os.environ | {"BLENDER_USER_RESOURCES": str(directory)}
    )
    elapsed_minutes = (np.array(os.times()) - start_times) / 60
    footage = sorted(case.glob("cam*.mp4"))
    calibration = case / "calibration.toml"
    take = mocap_core.capture(
        footage, calibration=calibration, detector="parts", detector_model=str(model), hands=False
    )
    assert take.result
    error = workspace.score_motion(case, take.result.motions[0])["pa_mm"]
    print_table(
        ["CPU minutes", "Minutes", "pa_mm, 4 cameras"], [[elapsed_minutes[:4].sum(), elapsed_minutes[4], error]]
    )
