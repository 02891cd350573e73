"""Print the results of docs/development/parts-detector.md.

    python scripts/benchmark.py parts SHARED WORK [parse] [speed] [studio] [smoothing] [real] [--model FILE]

WORK caches the takes: empty it when the detector changes. Times are CPU time on one thread.
"""

import argparse
import tarfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
import score

import mocap_core
from mocap_core.detect.crop import Crop
from mocap_core.detect.parts.detector import PartsDetector
from mocap_core.detect.parts.poses import find_pose
from mocap_core.detect.parts.training import train
from mocap_core.evaluation.metrics_2d import PCP_PARTS, compute_pck, compute_strict_pcp
from mocap_core.footage.source import open_footage
from mocap_core.formats.labelled_images import convert_to_viewer_sides
from mocap_core.formats.take_file import read_take
from mocap_core.geometry.distortion import project_points
from mocap_core.keypoints import get_keypoint_indices
from mocap_core.numerics.arrays import compute_norms
from mocap_core.numerics.parallel import limit_blas_threads
from mocap_core.smoothing.garcia import smooth_trajectories
from mocap_core.smoothing.left_right_flips import repair_left_right_flips
from mocap_core.smoothing.trajectories import estimate_body_size, smooth_keypoints
from mocap_core.take import Take
from mocap_core.take.resampled_keypoints import resample_track
from mocap_core.training.datasets import read_labelled, read_negatives

from .workspace import Workspace, print_table

# In the order of `score.JOINTS`.
_SCORED_KEYPOINTS = np.reshape(
    get_keypoint_indices("shoulder", "elbow", "wrist", "hip", "knee", "ankle"), (-1, 2)
).T.ravel()
_PARSE_TRAINING_COUNT = 100
_COLUMNS = ("pa_mm", "world_mm", "limb_deg", "slide_cm_s")


@dataclass
class PartsWorkspace(Workspace):
    """A `Workspace` that captures with the parts detector, optionally with another `model` or fewer cases."""

    model: Path | None = None
    case_names: list[str] = field(default_factory=list)

    def list_cases(self, suite: str) -> list[Path]:
        """Return the case directories of `suite` that `case_names` selects."""
        return [case for case in super().list_cases(suite) if not self.case_names or case.name in self.case_names]

    def load_take(self, case: Path, camera_count: int) -> Take:
        """Return the parts detector's take of `case`, capturing it on first use."""
        path = (
            self.work_directory
            / f"parts_{self.model.stem if self.model else 'shipped'}_{case.name}_{camera_count}.take"
        )
        if not path.exists():
            footage = [case / f"cam{number}.mp4" for number in range(1, camera_count + 1)]
            calibration = case / "calibration.toml" if camera_count > 1 else None
            model = str(self.model or "")
            mocap_core.capture(footage, calibration=calibration, take=path, detector="parts", detector_model=model)
        return read_take(path)

    def extract_images(self, name: str) -> Path:
        """Extract the image archive `name` on first use, and return its directory."""
        if not (self.work_directory / name).exists():
            with tarfile.open(self.shared_directory / "images" / f"{name}.tar") as archive:
                archive.extractall(self.work_directory, filter="data")
        return self.work_directory / name


def report_parse_dataset(workspace: PartsWorkspace) -> None:
    """Print PCP and PCK on Parse. Its sides are the viewer's, so the shipped model's poses are converted."""
    people = read_labelled(workspace.extract_images("parse"))
    training_set = people[:_PARSE_TRAINING_COUNT]
    test_set = people[_PARSE_TRAINING_COUNT:]
    start_s = time.process_time()
    parse_model = train(training_set, read_negatives(workspace.extract_images("negatives")))
    print(f"Training took {time.process_time() - start_s:.0f} s")
    truth = np.array([person.joints for person in test_set])
    limb_types = ["torso", "head", "upper_leg", "lower_leg"]
    limb_types += ["upper_arm", "lower_arm"]
    rows = []
    for name, model in (("Parse's training images", parse_model), ("Renders", PartsDetector(workspace.model).model)):
        predicted = np.array([find_pose(model, person.load_image()) for person in test_set])
        predicted = predicted if model is parse_model else convert_to_viewer_sides(predicted)
        pcp = 100 * compute_strict_pcp(predicted, truth)
        pcp_by_type = [np.nanmean(pcp[:, [limb.endswith(limb_type) for limb in PCP_PARTS]]) for limb_type in limb_types]
        rows.append([name, *pcp_by_type, np.nanmean(pcp), 100 * np.nanmean(compute_pck(predicted, truth))])
    print_table(["Trained on", *limb_types, "Strict PCP", "PCK 0.1"], rows)


def report_speed(workspace: PartsWorkspace) -> None:
    """Print the CPU time of the detector's operations."""
    frame = next(open_footage(workspace.list_cases("studio")[0] / "cam1.mp4").read_frames()).load_image()
    margin = (frame.shape[1] - frame.shape[0] * 644 // 488) // 2
    image = np.asarray(cv2.resize(frame[:, margin:-margin], (644, 488), interpolation=cv2.INTER_AREA), "u1")
    detector = PartsDetector(workspace.model)
    full_crop = Crop(322, 244, 644)
    crop = detector.detect_pose(image, detector.propose_crops(image, full_crop)[0]).crop

    def measure_cpu_ms(function: Callable[[], object]) -> float:
        timestamps = [time.process_time()]
        for _ in range(9):
            function()
            timestamps.append(time.process_time())
        return 1000 * float(np.median(np.diff(timestamps)))

    jobs: dict[str, Callable[[], object]] = {
        "Search a 644 x 488 frame and read the best body": lambda: detector.detect_pose(
            image, detector.propose_crops(image, full_crop)[0]
        ),
        "Read a tracked body": lambda: detector.detect_pose(image, crop),
        "`find_pose` on the same frame": lambda: find_pose(detector.model, image),
    }
    print_table(["Work", "CPU ms"], [[name, measure_cpu_ms(job)] for name, job in jobs.items()])


def _report_suite(workspace: PartsWorkspace, suite: str, camera_count: int) -> None:
    rows = {}
    for case in workspace.list_cases(suite):
        scores = workspace.score_motion(case, workspace.solve_motion(case, camera_count))
        rows[case.name] = [scores[column] for column in _COLUMNS]
    rows["Mean"] = np.mean(list(rows.values()), 0).tolist()
    print_table([suite, *_COLUMNS], [[name, *row] for name, row in rows.items()])


def report_studio(workspace: PartsWorkspace) -> None:
    """Score four-camera capture on the `studio` suite."""
    _report_suite(workspace, "studio", 4)


def report_real_footage(workspace: PartsWorkspace) -> None:
    """Score monocular capture on the `lab` suite."""
    _report_suite(workspace, "lab", 1)


def report_smoothing(workspace: PartsWorkspace) -> None:
    """Print 2D errors of each `studio` view on its detected frames. Left-right flips are repaired for all methods."""
    rows = {}
    for case in workspace.list_cases("studio"):
        take = workspace.load_take(case, 4)
        truth = score.read_npz(case / "truth.npz")
        errors = []
        for view, camera in zip(take.views, take.calibration):
            times = np.arange(round(view.span[1] * view.rate) + 1) / view.rate
            raw = resample_track(view.tracks[0], times, view.rate)
            keypoints = repair_left_right_flips(raw, view.rate, estimate_body_size(raw, view.rate))
            points = keypoints.points[:, _SCORED_KEYPOINTS].swapaxes(0, 1)
            weighted = smooth_keypoints(keypoints, view.rate).pixels[:, _SCORED_KEYPOINTS].swapaxes(0, 1)
            trajectories = [points, smooth_trajectories(points, np.ones(points.shape[:2]), view.rate).values, weighted]
            true_pixels = project_points(camera, truth.joints[abs(truth.time - times[:, None]).argmin(1)]).swapaxes(
                0, 1
            )
            errors.append(
                [
                    compute_norms(trajectory - true_pixels)[np.isfinite(points[..., 0])].mean()
                    for trajectory in trajectories
                ]
            )
        rows[case.name] = np.mean(errors, 0)
    rows["Mean"] = np.mean(list(rows.values()), 0)
    cells = [[name, *(f"{error:.2f}" for error in row)] for name, row in rows.items()]
    print_table(["Error, px", "None", "Robust", "Weighted robust"], cells)


SECTIONS = {
    "parse": report_parse_dataset,
    "speed": report_speed,
    "studio": report_studio,
    "smoothing": report_smoothing,
    "real": report_real_footage,
}


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Print the selected sections."""
    parser.add_argument("shared", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--model", type=Path, help="in place of the shipped one")
    parser.add_argument("--cases", nargs="+", default=[], help="the names of the only cases to run")
    arguments = parser.parse_args(argv)
    arguments.work.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)
    with limit_blas_threads():
        for name in arguments.sections or SECTIONS:
            SECTIONS[name](
                PartsWorkspace(
                    arguments.shared, arguments.work, None, model=arguments.model, case_names=arguments.cases
                )
            )
