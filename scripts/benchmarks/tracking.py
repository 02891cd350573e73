"""Recovery from a lost track: each rendered case, clear and with the performer hidden for one second.

A case is a directory with cam1.mp4, calibration.toml and truth.npz. The occlusion is centered on the frame in which the
trunk is most inverted, or on the middle of a clip that stays upright.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np
import score

import mocap_core
from mocap_core.footage.encoding import create_bt709_frame, tag_stream_bt709
from mocap_core.footage.source import open_footage
from mocap_core.formats.calibration import read_calibration
from mocap_core.formats.take_file import read_take
from mocap_core.geometry.distortion import project_points
from mocap_core.numerics.arrays import Array, compute_norms, normalize_vectors
from mocap_core.pipeline.solve import solve_take
from mocap_core.skeleton.humanoid import BONES

from .workspace import print_table

_OCCLUSION_S = 1.0
_SCORED_INTERVAL_S = 0.4, 0.6  # after the performer reappears
_MIN_LEAD_IN_S = 0.5
_PANEL_MARGIN_M = 0.35
_PANEL_COLOR = 120, 110, 100


def select_occlusion_start(truth: score.JointTrajectories) -> float:
    """Return the time in seconds at which the performer becomes hidden."""
    trunk = normalize_vectors(truth.joints[:, score.SHOULDERS].mean(1) - truth.joints[:, score.HIPS].mean(1))
    center_s = truth.time[trunk[:, 2].argmin()] if trunk[:, 2].min() < 0 else truth.time.mean()
    latest_s = truth.time[-1] - _OCCLUSION_S - _SCORED_INTERVAL_S[1]
    return float(min(max(center_s - _OCCLUSION_S / 2, _MIN_LEAD_IN_S), latest_s))


def write_occluded_video(case: Path, path: Path, truth: score.JointTrajectories, start_s: float) -> None:
    """Copy the case's video to `path`, with a panel over the performer from `start_s` on. Its edge wipes in and out."""
    camera = read_calibration(case / "calibration.toml")[0]
    footage = open_footage(case / "cam1.mp4")
    joints = truth.interpolate_joints(np.linspace(start_s - 0.2, start_s + _OCCLUSION_S + 0.2, 15)).reshape(-1, 1, 3)
    pixels = project_points(camera, joints + _PANEL_MARGIN_M * np.vstack([np.eye(3), -np.eye(3)])).reshape(-1, 2)
    (left, top), (right, bottom) = pixels.min(0).clip(0).astype(int), pixels.max(0).astype(int)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", round(footage.fps), options={"crf": "16", "preset": "ultrafast"})
        stream.cctx.width, stream.cctx.height = footage.size
        tag_stream_bt709(stream)
        for frame in footage.read_frames():
            image = frame.load_image().copy()
            leading, trailing = (
                round(np.interp(frame.time - edge_s, (-0.2, 0.2), (left, right)))
                for edge_s in (start_s, start_s + _OCCLUSION_S)
            )
            image[top:bottom, trailing:leading] = _PANEL_COLOR
            container.mux(stream.encode(create_bt709_frame(image)))
        container.mux(stream.encode())


def measure_errors_mm(video: Path, take_path: Path, truth: score.JointTrajectories, start_s: float) -> list[float]:
    """Return the pose and world errors shortly after the occlusion, aligned on the frames outside it."""
    if not take_path.exists():
        mocap_core.capture(video, take=take_path, hands=False)
    motion = solve_take(read_take(take_path)).motions[0]
    joints = motion.posed()[1][:, [BONES.index(name) for name in score.JOINTS]]
    elapsed_s = truth.time - start_s - _OCCLUSION_S
    is_visible = (elapsed_s > 0.2) | (elapsed_s < -_OCCLUSION_S - 0.2)
    is_scored = (elapsed_s >= _SCORED_INTERVAL_S[0]) & (elapsed_s <= _SCORED_INTERVAL_S[1])

    def compute_error_mm(actual: Array, expected: Array) -> float:
        aligned = score.align_similarity(actual[is_visible].reshape(-1, 3), expected[is_visible].reshape(-1, 3))[0]
        errors = compute_norms(aligned.reshape(-1, len(score.JOINTS), 3) - expected[is_visible])
        return 1e3 * float(errors[is_scored[is_visible]].mean())

    worlds = score.JointTrajectories(motion.time, joints).interpolate_joints(truth.time), truth.joints
    poses = (world - world[:, score.HIPS].mean(1, keepdims=True) for world in worlds)
    return [compute_error_mm(*poses), compute_error_mm(*worlds)]


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Print the errors of each case, and the ratios of their means."""
    parser.add_argument("work", type=Path, help="the directory in which videos and takes are cached")
    parser.add_argument("cases", type=Path, nargs="+")
    arguments = parser.parse_args(argv)
    arguments.work.mkdir(parents=True, exist_ok=True)
    errors = []
    for case in arguments.cases:
        truth = score.read_npz(case / "truth.npz")
        start_s = select_occlusion_start(truth)
        occluded = arguments.work / f"{case.name}_occluded.mp4"
        if not occluded.exists():
            write_occluded_video(case, occluded, truth, start_s)
        errors.append(
            measure_errors_mm(case / "cam1.mp4", arguments.work / f"{case.name}_clear.take", truth, start_s)
            + measure_errors_mm(occluded, occluded.with_suffix(".take"), truth, start_s)
        )
    means = np.mean(errors, 0)
    rows = [[case.name, *row] for case, row in zip(arguments.cases, errors)]
    header = ["Case", "Clear: pose_mm", "world_mm", "Occluded: pose_mm", "world_mm"]
    print_table(
        header, [*rows, ["Mean", *means], ["Ratio", "", "", *(f"{ratio:.2f}" for ratio in means[2:] / means[:2])]]
    )
