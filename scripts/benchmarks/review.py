"""Print the results of docs/development/corrections.md.

    python scripts/benchmark.py review SHARED WORK [flags] [recovery] [lean] [speed] [weights]

WORK caches the captures. `speed` needs the bpy wheel. `weights` fits the error feature weights of `review.uncertainty`
on separate renders, and runs only when named.
"""

import argparse
import importlib
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import score
from scipy.optimize import nnls

import mocap_core
from mocap_core.api.review import update_result
from mocap_core.formats.take_file import read_take, write_take
from mocap_core.keypoints import MAIN_JOINTS
from mocap_core.numerics.arrays import Array, compute_norms
from mocap_core.pipeline.solve import solve_take
from mocap_core.review.uncertainty import FLAGGED_FRACTION, estimate_joint_errors
from mocap_core.skeleton.marker_set import ANCHOR_BONES
from mocap_core.take import Result, Take
from mocap_core.take.corrections import add_corrections
from mocap_core.take.solve_state import ERROR_FEATURES, FittedFrames

from .corrections import (
    CORRECTION_FRAMES,
    FAULT_TYPES,
    SCORED_BONE_INDICES,
    InjectedFault,
    compute_pose_errors,
    create_true_corrections,
    inject_fault,
)
from .pose_corrections import measure_lean_recovery
from .workspace import Workspace, print_table, run_script_module

# The scorer's column for each of `MAIN_JOINTS`.
_SCORED_COLUMNS = [SCORED_BONE_INDICES.index(bone) for bone in ANCHOR_BONES[MAIN_JOINTS]]
_NON_HIP_INDICES = [index for index, column in enumerate(_SCORED_COLUMNS) if column not in score.HIPS]
# Character, clip, start in seconds and camera count. None of these clips is in the benchmark's suites.
_TUNING_CASES = [
    ("White_F", "13_17", 5, 4),
    ("Black_M", "141_29", 2, 4),
    ("Asian_M", "141_11", 1, 4),
    ("MENA_F", "133_05", 2, 2),
    ("White_M", "13_30", 9, 2),
    ("Hispanic_F", "85_04", 1, 2),
]


def _evaluate_fit(case: Path, result: Result) -> tuple[FittedFrames, Array]:
    """Return the uncorrected fit, and the true errors (frames, MAIN_JOINTS) of its frames in meters."""
    fit = result.bases[0].uncorrected
    motion = result.motions[0]
    errors = compute_pose_errors(motion, score.read_npz(case / "truth.npz"))[:, _SCORED_COLUMNS]
    return fit, errors[np.rint((fit.time - motion.start_s) * motion.fps).astype(int).clip(max=len(errors) - 1)]


def report_flagged_errors(workspace: Workspace) -> None:
    """Compare the true error of the 10% of joint samples with the highest estimated error with that of the others."""
    rows = []
    for suite in ("studio", "lab", "parkour"):
        evaluated = [
            _evaluate_fit(case, solve_take(workspace.load_take(case, 1))) for case in workspace.list_cases(suite)
        ]
        for name, joints in (("all twelve", slice(None)), ("without the hips", _NON_HIP_INDICES)):
            estimates = [estimate_joint_errors(fit)[:, joints] for fit, _ in evaluated]
            errors = np.vstack([take_errors[:, joints] for _, take_errors in evaluated])
            flagged = np.vstack(
                [take_estimates > np.quantile(take_estimates, 1 - FLAGGED_FRACTION) for take_estimates in estimates]
            )
            flagged_mm, unflagged_mm = (1e3 * np.nanmean(errors[mask]) for mask in (flagged, ~flagged))
            rows.append([suite, name, flagged_mm, unflagged_mm, f"{flagged_mm / unflagged_mm:.2f}"])
    print_table(["Suite", "Joints", "Flagged, mm", "The rest, mm", "Ratio"], rows)


def report_recovery(workspace: Workspace) -> None:
    """Inject each fault type into each monocular `studio` case, and print the error before and after corrections."""
    errors = []
    max_distant_change_m = 0.0
    for number, case in enumerate(workspace.list_cases("studio")):
        truth = score.read_npz(case / "truth.npz")
        clean = workspace.solve_motion(case, 1)
        for index, fault_type in enumerate(FAULT_TYPES):
            fault = InjectedFault(fault_type, ("left", "right")[(number + index) % 2], 40 + 18 * index + number)
            take = inject_fault(workspace.load_take(case, 1), fault)
            take = replace(take, result=(result := solve_take(take)))
            motions = [clean, result.motions[0]]
            for frame_offsets in CORRECTION_FRAMES.values():
                corrections = create_true_corrections(case, take, fault, frame_offsets)
                corrected = update_result(add_corrections(take, corrections)).result
                assert corrected is not None
                motions.append(corrected.motions[0])
                is_distant = (clean.time < corrections[0].span[0] - 1) | (clean.time > corrections[-1].span[0] + 1)
                max_distant_change_m = max(
                    max_distant_change_m,
                    float(compute_norms(motions[-1].posed()[1] - motions[1].posed()[1])[is_distant].max()),
                )
            errors.append(
                [1e3 * compute_pose_errors(motion, truth)[fault.frames, fault.joint].mean() for motion in motions]
            )
    table = np.reshape(errors, (-1, len(FAULT_TYPES), 2 + len(CORRECTION_FRAMES)))
    rows = [
        [
            fault_type,
            *fault_errors.mean(0),
            *(f"{ratio:.2f}" for ratio in fault_errors.mean(0)[2:] / fault_errors.mean(0)[0]),
        ]
        for fault_type, fault_errors in (*zip(FAULT_TYPES, table.swapaxes(0, 1)), ("all", np.vstack(list(table))))
    ]
    print_table(
        ["Fault", "Clean, mm", "Spoiled", *CORRECTION_FRAMES, *(f"Ratio, {name}" for name in CORRECTION_FRAMES)], rows
    )
    ratios = table[..., 2:] / table[..., :1]
    print(f"Trials within 1.3 times: {(ratios <= 1.3).sum()} of {ratios.size}; the worst {ratios.max():.2f}.")
    print(f"Largest move over a second away: {1e3 * max_distant_change_m:.1e} mm.\n")


def report_lean_recovery(workspace: Workspace) -> None:
    """Make the trunk of each monocular `studio` case lean in depth, and print what two drags leave of it."""
    rows = []
    for number, case in enumerate(workspace.list_cases("studio")):
        take = workspace.load_take(case, 1)
        take = replace(take, settings=replace(take.settings, hands=False))
        recovery = measure_lean_recovery(replace(take, result=solve_take(take)), 1.0, (1, -1)[number % 2], (0.2, 0.8))
        *angles_deg, ratio, clean_ratio = astuple(recovery)
        rows.append([case.name, *angles_deg, f"{ratio:.2f}", f"{clean_ratio:.2f}"])
    angle_titles = ["Lean, degrees", "After, mean", "After, max", "Other frames, max"]
    print_table(["Case", *angle_titles, "Reprojection, to before", "Reprojection, to clean"], rows)


def _loop_to_one_minute(take: Take) -> Take:
    """Return `take` with its detections repeated forward and backward for one minute."""
    (view,) = take.views
    period = view.span[1] - view.span[0] + 1 / view.rate
    cycles = range(int(np.ceil(60 / period)))

    def repeat_record(record: Any) -> Any:
        tables = {
            name: np.concatenate([table[:: -1 if cycle % 2 else 1] for cycle in cycles])
            for name, table in vars(record).items()
            if isinstance(table, np.ndarray)
        }
        times = [cycle * period + (view.span[1] - record.time[::-1] if cycle % 2 else record.time) for cycle in cycles]
        return replace(record, **tables | {"time": np.concatenate(times)})

    hands = view.hands and repeat_record(view.hands)
    return replace(take, views=(replace(view, span=(0.0, 60.0), tracks=(repeat_record(view.tracks[0]),), hands=hands),))


def report_solve_time(workspace: Workspace) -> None:
    """Print the time from a drag, or from Re-solve after marker edits, to finished keyframes on two targets."""
    os.environ["BLENDER_USER_RESOURCES"] = (profile := tempfile.TemporaryDirectory()).name
    bpy: Any = importlib.import_module("bpy")
    (extensions := Path(profile.name, "extensions", "user_default")).mkdir(parents=True)
    (extensions / "limbwise").symlink_to(Path(__file__).resolve().parents[2])
    bpy.ops.preferences.addon_enable(module="bl_ext.user_default.limbwise")
    if not (path := workspace.work_directory / "minute.take").exists():
        take = _loop_to_one_minute(workspace.load_take(workspace.shared_directory / "bench" / "studio" / "box", 1))
        take = replace(take, settings=replace(take.settings, fps=30.0))
        write_take(path, replace(take, result=solve_take(take)))
    scene = bpy.context.scene
    rows = []
    scene.render.fps = 30
    bpy.ops.limbwise.open_take(filepath=str(path))
    bpy.ops.limbwise.show_markers()
    for number, target in enumerate(("A Limbwise armature", "A character")):
        if number:
            bpy.ops.import_scene.gltf(filepath=str(min((workspace.shared_directory / "characters").glob("*.glb"))))
            scene.limbwise.target = next(item for item in bpy.context.selected_objects if item.type == "ARMATURE")
            bpy.ops.limbwise.apply_take()
        frames = iter(range(100, 1800, 180))
        for edit in ("Drag a hand", "Drag the chest", "Move three markers"):
            seconds = []
            for _ in range(3):
                scene.frame_set(frame := next(frames))
                operator = bpy.ops.limbwise.solve
                if edit.startswith("Drag"):
                    part = "chest" if edit.endswith("chest") else "left_hand"
                    operator = partial(bpy.ops.limbwise.drag, part=part, offset=(0, 0.12, 0))
                else:
                    markers = scene.limbwise.takes[0].sources[0].clip.tracking.tracks["left wrist"].markers
                    for frame_offset in (0, 10, 19):
                        markers.find_frame(frame + frame_offset).co[0] += 0.02
                seconds.append(_time_operator(operator))
            rows.append([target, edit, *(f"{value:.2f}" for value in np.median(seconds, axis=0))])
        bpy.ops.limbwise.clear_corrections()
    print_table(["Target", "Edit", "Wall time, s", "CPU time, s"], rows)


def _time_operator(operator: Callable[[], object]) -> tuple[float, float]:
    """Return the wall and CPU seconds of a job, once the prewarmed worker is waiting. Needs Linux's /proc."""
    (worker,) = importlib.import_module("bl_ext.user_default.limbwise.addon.jobs.workers")._idle_workers
    prewarm_s = -1.0
    while True:
        state, *fields = Path(f"/proc/{worker.process.pid}/stat").read_text().rpartition(")")[2].split()
        previous_s, prewarm_s = prewarm_s, (int(fields[10]) + int(fields[11])) / os.sysconf("SC_CLK_TCK")
        if state == "S" and prewarm_s == previous_s:
            break
        time.sleep(0.3)
    wall_s, cpu_s = time.perf_counter(), sum(os.times()[:4])
    operator()
    return time.perf_counter() - wall_s, sum(os.times()[:4]) - cpu_s - prewarm_s


def report_feature_weights(workspace: Workspace) -> None:
    """Fit the error feature weights by non-negative least squares on `_TUNING_CASES`, and print them."""
    evaluated = []
    for seed, (character, clip, start, camera_count) in enumerate(_TUNING_CASES, 11):
        case = workspace.work_directory / "tuning" / clip
        if not (case / "calibration.toml").exists():
            options = f"--character {character} --clip {clip} --start {start} --seconds 4 --seed {seed}".split()
            run_script_module(
                "synthetic.render_case", workspace.shared_directory, case, *options, f"--cameras={camera_count}"
            )
        for video in sorted(case.glob("cam*.mp4")):
            if not video.with_suffix(".take").exists():
                mocap_core.capture(video, take=video.with_suffix(".take"), hands=False)
            evaluated.append(_evaluate_fit(case, solve_take(read_take(video.with_suffix(".take")))))
    features = np.vstack([fit.error_features for fit, _ in evaluated])
    errors = np.vstack([errors for _, errors in evaluated])
    print_table(
        ERROR_FEATURES,
        [[f"{weight:.2f}" for weight in nnls(features.reshape(-1, len(ERROR_FEATURES)), errors.ravel())[0]]],
    )


SECTIONS = {
    "flags": report_flagged_errors,
    "recovery": report_recovery,
    "lean": report_lean_recovery,
    "speed": report_solve_time,
    "weights": report_feature_weights,
}


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Print the selected sections."""
    parser.add_argument("shared", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}")
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.sections or ["flags", "recovery", "lean", "speed"]:
        SECTIONS[name](Workspace(arguments.shared, arguments.work, None))
