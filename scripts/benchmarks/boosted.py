"""Print the tables of docs/development/boosted-detector.md.

    python scripts/benchmark.py boosted SHARED RENDERS WORK [--only SECTION...]

RENDERS is the output of `model_training.render_labelled`. Models and detections are cached in WORK: empty it after a
change to either.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import score
from model_training.train_detector import read_renders

import mocap_core
from mocap_core.detect.boosted import part_tree
from mocap_core.detect.boosted.detector import BoostedDetector
from mocap_core.detect.boosted.features import DenseFeatures
from mocap_core.detect.boosted.model import DEFAULT_MODEL_PATH, BoostedModel, read_model, write_model
from mocap_core.detect.boosted.pose_parser import parse_pose, select_states
from mocap_core.detect.tracking.tracked_person import convert_rows_to_track
from mocap_core.footage.source import open_footage
from mocap_core.formats.bvh import write_bvh
from mocap_core.formats.calibration import read_calibration
from mocap_core.formats.labelled_images import JOINTS
from mocap_core.formats.take_file import read_take
from mocap_core.geometry.distortion import project_points
from mocap_core.keypoints import KEYPOINTS
from mocap_core.numerics.arrays import Array, compute_norms
from mocap_core.pipeline.solve import solve_take
from mocap_core.progress import ignore_progress
from mocap_core.settings import Settings
from mocap_core.take import Take, View
from mocap_core.training.boosted.mixtures import MODE_COUNT, cluster_poses, fit_pairwise_modes
from mocap_core.training.boosted.samples import generate_training_crops
from mocap_core.training.boosted.training import BoostedTrainingConfig, train_model
from mocap_core.training.datasets import read_labelled

from .workspace import Workspace, print_table

_COLUMNS = ("pa_mm", "world_mm", "limb_deg")
_HELD_OUT_CHARACTERS = {"walking": "White_M", "throw_catch": "MENA_F"}  # by case name
_EXCERPT_S = 3.0
_FRAME_STEP = 2  # the ablations use every second frame of each case's start
_CORRECT_THRESHOLD_MM = 80
_SCORED_NAMES = [name for side in ("left", "right") for name in part_tree.PARTS if name.startswith(side)]
_LABEL_INDICES, _KEYPOINT_INDICES = ([names.index(name) for name in _SCORED_NAMES] for names in (JOINTS, KEYPOINTS))


@dataclass
class BoostedWorkspace:
    """A `Workspace` that also caches variants of the boosted model."""

    workspace: Workspace
    render_directory: Path

    def get_model_path(self, variant: str) -> Path:
        """Return the model file of `variant`, training it on first use."""
        path = (
            DEFAULT_MODEL_PATH
            if variant == "shipped"
            else self.workspace.work_directory / f"{variant.replace(' ', '_')}.npz"
        )
        if path.exists():
            return path
        if variant in ("no colour", "strangers"):
            excluded_characters = tuple(_HELD_OUT_CHARACTERS.values()) if variant == "strangers" else ()
            write_model(
                path,
                train_model(
                    *read_renders(self.render_directory, excluded_characters),
                    config=BoostedTrainingConfig(use_color=variant != "no colour"),
                ),
            )
            return path
        # The part detectors do not depend on the mixtures, so only the pairwise terms are retrained.
        crops = generate_training_crops(
            read_labelled(self.render_directory / "labels.json"), 2, np.random.default_rng(0), ignore_progress, ""
        )
        poses = np.array([sample.cells for sample in crops])
        full_model = read_model()
        pairwise_modes = fit_pairwise_modes(
            poses, cluster_poses(poses, 1), MODE_COUNT if variant == "one component" else 1
        )
        ablated_structures = replace(
            full_model.structures,
            component_classifiers=full_model.structures.component_classifiers[:1],
            pairwise_modes=pairwise_modes,
        )
        write_model(path, replace(full_model, structures=ablated_structures))
        return path

    def load_take(self, case: Path) -> Take:
        """Return the boosted detector's detections for `case`, capturing them on first use."""
        path = self.workspace.work_directory / f"{case.name}.take"
        if not path.exists():
            footage = sorted(case.glob("cam*.mp4"))
            start_s = time.process_time()
            take = mocap_core.capture(footage, calibration=case / "calibration.toml", take=path, detector="boosted")
            frame_ms = 1e3 * (time.process_time() - start_s) / sum(len(view.tracks[0].time) for view in take.views)
            print(f"{case.name}: {frame_ms:.0f} ms of CPU for each frame that was read, solving included", flush=True)
        return replace(read_take(path), result=None)

    def compute_errors(self, case: Path, take: Take, joint_inference: bool = True) -> list[float]:
        """Solve `take`, and return the `_COLUMNS` scores of its BVH file over the detected interval."""
        path = self.workspace.work_directory / "scored.bvh"
        truth = score.read_npz(case / "truth.npz")
        write_bvh(path, solve_take(take, joint_inference=joint_inference).motions[0])
        in_range = truth.time <= (take.settings.end or np.inf)
        scores = score.score_motion(
            score.read_bvh(path), score.JointTrajectories(truth.time[in_range], truth.joints[in_range])
        )
        return [scores[column] for column in _COLUMNS]


def _remove_appearance(take: Take) -> Take:
    views = (
        replace(view, tracks=tuple(replace(track, appearance=None) for track in view.tracks)) for view in take.views
    )
    return replace(take, views=tuple(views))


def report_views(boosted: BoostedWorkspace) -> None:
    """Compare joint multi-view inference with triangulation of independent views."""
    cases = boosted.workspace.list_cases("studio")
    rows = []
    for camera_count in (4, 2):
        takes = [replace(take, views=take.views[:camera_count]) for take in map(boosted.load_take, cases)]
        for name, variant_takes, joint_inference in (
            ("Each view alone, then triangulation", takes, False),
            ("Joint inference, no appearance factor", list(map(_remove_appearance, takes)), True),
            ("Joint inference", takes, True),
        ):
            errors = np.array(
                [boosted.compute_errors(case, take, joint_inference) for case, take in zip(cases, variant_takes)]
            )
            rows.append([camera_count, name, *errors.mean(0), " ".join(f"{error:.0f}" for error in errors[:, 0])])
    print_table(["Cameras", "Method", *_COLUMNS, "pa_mm of " + ", ".join(case.name for case in cases)], rows)


def _detect_on_true_crops(case: Path, families: list[list[BoostedModel]]) -> tuple[list[Take], Array]:
    """Return each model's take of the case's start, and 2D errors (crops, models, joints) in mm at the body's depth.

    All models use the same crops, derived from the ground truth. The models of a family share their part detectors.
    """
    truth = score.read_npz(case / "truth.npz")
    cameras = read_calibration(case / "calibration.toml")
    views = []
    errors_mm = []
    for number, camera in enumerate(cameras, 1):
        footage = open_footage(case / f"cam{number}.mp4")
        times = []
        detections = []
        for frame in islice(footage.read_frames(0, _EXCERPT_S), 0, None, _FRAME_STEP):
            (points,) = truth.interpolate_joints(np.array([frame.time]))
            joints = np.full((len(JOINTS), 2), np.nan)
            image = frame.load_image()
            joints[_LABEL_INDICES] = project_points(camera, points)
            crop = part_tree.estimate_pose_crop(part_tree.convert_joints_to_parts(joints))
            row = []
            features = DenseFeatures(crop.extract_image(image, part_tree.CROP_PX)).sample_descriptors(
                part_tree.POSITIONS
            )
            for family in families:
                states = select_states(family[0].structures, features)
                parses = [parse_pose(model.structures, features, states) for model in family]
                row += [
                    BoostedDetector(model).build_detection(parsed, image, crop) for model, parsed in zip(family, parses)
                ]
            errors_px = compute_norms(
                np.array([detection.points[_KEYPOINT_INDICES] for detection in row]) - joints[_LABEL_INDICES]
            )
            errors_mm.append(1e3 * errors_px * camera.transform_from_world(points)[:, 2] / camera.focal_px)
            times.append(frame.time)
            detections.append([(detection, np.full(len(KEYPOINTS), np.nan)) for detection in row])
        tracks = [convert_rows_to_track(times, dict(zip(times, rows))) for rows in zip(*detections)]
        views.append([View(footage.name, "", footage.size, footage.fps, (0, times[-1]), (track,)) for track in tracks])
    return [Take(model_views, Settings(end=_EXCERPT_S), cameras) for model_views in zip(*views)], np.array(errors_mm)


def _report_variants(boosted: BoostedWorkspace, cases: list[Path], families: list[list[str]]) -> None:
    models = [[read_model(boosted.get_model_path(variant)) for variant in family] for family in families]
    takes, errors_mm = zip(*(_detect_on_true_crops(case, models) for case in cases))
    rows = []
    for variant, model_takes, variant_errors_mm in zip(
        chain(*families), zip(*takes), np.concatenate(errors_mm).swapaxes(0, 1)
    ):
        errors = np.mean([boosted.compute_errors(case, take) for case, take in zip(cases, model_takes)], axis=0)
        rows.append(
            [variant, 100 * np.mean(variant_errors_mm < _CORRECT_THRESHOLD_MM), variant_errors_mm.mean(), *errors]
        )
    print_table(["Model", f"2D within {_CORRECT_THRESHOLD_MM} mm, %", "2D error, mm", *_COLUMNS], rows)


def report_ablations(boosted: BoostedWorkspace) -> None:
    """Compare the shipped model with models that lack mixture components, pairwise modes or color features."""
    _report_variants(
        boosted, boosted.workspace.list_cases("studio"), [["shipped", "one component", "one mode"], ["no colour"]]
    )


def report_held_out_characters(boosted: BoostedWorkspace) -> None:
    """Compare the shipped model with one that was not trained on the evaluated characters."""
    cases = [case for case in boosted.workspace.list_cases("studio") if case.name in _HELD_OUT_CHARACTERS]
    _report_variants(boosted, cases, [["shipped"], ["strangers"]])


def report_real_footage(boosted: BoostedWorkspace) -> None:
    """Score monocular capture on the `lab` suite."""
    rows = []
    for case in boosted.workspace.list_cases("lab"):
        rows.append(
            [case.name, *boosted.compute_errors(case, mocap_core.capture(case / "cam1.mp4", detector="boosted"))]
        )
    print_table(["lab, one camera", *_COLUMNS], rows)


SECTIONS = {
    "views": report_views,
    "ablations": report_ablations,
    "real": report_real_footage,
    "strangers": report_held_out_characters,
}


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Print the selected sections."""
    for name in ("shared", "renders", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=["views", "ablations", "real"])
    arguments = parser.parse_args(argv)
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        print(f"## {name}\n", flush=True)
        SECTIONS[name](BoostedWorkspace(Workspace(arguments.shared, arguments.work, None), arguments.renders))
