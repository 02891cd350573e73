"""The thesis's protocol on renders of its five actions: its Table 3.1, and Table 1 of its appendix."""

import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from mocap_core.detect.crop import Crop
from mocap_core.detect.parts.detector import PartsDetector
from mocap_core.detect.parts.variants import SIXTEEN_JOINT_NAMES, VARIANTS, sixteen_joints
from mocap_core.detect.protocol import Detection
from mocap_core.detect.tracking.stream import detect_view
from mocap_core.evaluation.metrics_3d import compute_angle_errors, compute_marker_residuals
from mocap_core.footage.source import open_footage
from mocap_core.formats.calibration import read_calibration
from mocap_core.formats.labelled_images import JOINTS
from mocap_core.formats.take_file import read_take, write_take
from mocap_core.geometry.distortion import project_points
from mocap_core.keypoints import KEYPOINTS, MAIN_JOINTS, OPPOSITE
from mocap_core.lifting.thesis import compute_hip_cosines, compute_limb_vectors, predict_thesis_limbs
from mocap_core.numerics.arrays import Array, Image, Mask, compute_norms
from mocap_core.smoothing.garcia import smooth_trajectories
from mocap_core.smoothing.left_right_flips import repair_left_right_flips
from mocap_core.smoothing.trajectories import compute_smoothing_weights, estimate_body_size
from mocap_core.take import Take
from mocap_core.take.resampled_keypoints import resample_track
from mocap_core.training.gaussian_process import train_thesis_process
from mocap_core.training.keypoint_offsets import compute_labeled_points

from .training import render_case_once
from .workspace import Workspace, print_table

# The corpus clip and its duration in seconds. As in HumanEva, both halves contain similar motion. Gestures has the
# thesis's 795 frames.
_ACTIONS = {
    "Walking": ("36_03", 20),
    "Jog": ("38_03", 6.3),
    "Gestures": ("27_02", 26.5),
    "Box": ("13_18", 11.8),
    "ThrowCatch": ("111_33", 14),
}
_COLUMNS = {"Head": "head", "Torso": "upper_torso", "Pelvis": "lower_torso"}
_COLUMNS |= {"Shoulders": "shoulder", "Wrists": "wrist", "Knees": "knee"}
_FPS = 30
_VARIANT = VARIANTS["body26"]
_LIMB_JOINTS = [KEYPOINTS.index(name) for name in JOINTS[:12]]
_LIMB_PARTS = _VARIANT.joint_parts[:12]


class _RecordingPartsDetector(PartsDetector):
    """Records all parts of each detection, since a track stores only the twelve joints."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[Array] = []

    def detect_pose(self, image: Image, crop: Crop, mirrored: bool = False) -> Detection:
        detection, parts = self.detect_parts(image, crop, mirrored)
        self.parts.append(parts)
        return detection


@dataclass(frozen=True)
class _ThesisAction:
    trajectories: dict[str, Array]  # (frames, parts, 2) pixels, by smoothing method
    is_detected: Mask  # (frames,)
    joints: Array  # (frames, JOINTS, 2) true pixels
    limbs: Array  # (frames, LIMBS, 3) true limb vectors


@cache
def _load_action(shared_directory: Path, work_directory: Path, name: str) -> _ThesisAction:
    clip, seconds = _ACTIONS[name]
    case = render_case_once(
        shared_directory, work_directory / "thesis" / name, "White_M", clip, 0, seconds, 1, "--size", "644", "488"
    )
    if not (case / "parts.npy").exists():
        detector = _RecordingPartsDetector()
        write_take(case / "parts.take", Take((detect_view(open_footage(case / "cam1.mp4"), detector),)))
        np.save(case / "parts.npy", [parts for parts in detector.parts if np.isfinite(parts).all()])
    truth = np.load(case / "truth.npz")
    (camera,) = read_calibration(case / "calibration.toml")
    joint_positions = truth["heads"][::2].astype(float)
    tails = truth["tails"][::2].astype(float)
    raw = resample_track(
        read_take(case / "parts.take").views[0].tracks[0], np.arange(len(joint_positions)) / _FPS, _FPS
    )
    is_detected = np.isfinite(raw.points[:, MAIN_JOINTS]).all((1, 2))
    recorded = np.load(case / "parts.npy")
    parts = np.full((len(joint_positions), *recorded.shape[1:]), np.nan)
    for frame in np.flatnonzero(is_detected):
        parts[frame] = recorded[
            compute_norms(recorded[:, _LIMB_PARTS] - raw.points[frame, _LIMB_JOINTS]).sum(1).argmin()
        ]

    # The pipeline repairs left-right flips before smoothing, so all three methods start from repaired parts.
    keypoints = repair_left_right_flips(raw, _FPS, estimate_body_size(raw, _FPS))
    unflipped_distances, flipped_distances = (
        compute_norms(keypoints.points - raw.points[:, order]) for order in (slice(None), OPPOSITE)
    )
    # Each part uses the flips and weights of its nearest joint. The head uses a shoulder's.
    nearest_joints = _VARIANT.joint_weights[:, :12].argmax(1)
    nearest_joints[:2] = JOINTS.index("left_shoulder")
    parts = np.where(
        (flipped_distances < unflipped_distances)[:, _LIMB_JOINTS][:, nearest_joints, None],
        parts[:, _VARIANT.opposite],
        parts,
    )
    weights, penalty_scale = (
        values[_LIMB_JOINTS][nearest_joints] for values in compute_smoothing_weights(keypoints, _FPS)
    )
    trajectories = {
        "none": parts,
        "robust": smooth_trajectories(parts.swapaxes(0, 1), np.ones_like(weights), _FPS).values.swapaxes(0, 1),
        "weighted robust": smooth_trajectories(
            parts.swapaxes(0, 1), weights, _FPS, penalty_scale=penalty_scale
        ).values.swapaxes(0, 1),
    }
    return _ThesisAction(
        trajectories,
        np.asarray(is_detected),
        project_points(camera, compute_labeled_points(joint_positions, tails)),
        compute_limb_vectors(joint_positions),
    )


def _convert_to_sixteen_joints(parts: Array) -> Array:
    return sixteen_joints(parts[:, _VARIANT.joint_parts])


def report_smoothing(workspace: Workspace) -> None:
    """Print the 2D errors of each smoothing method, as in the thesis's Table 3.1."""
    rows: list[list[object]] = []
    means: dict[str, list[float]] = {}
    for name in _ACTIONS:
        action = _load_action(workspace.shared_directory, workspace.work_directory, name)
        height_px = np.median(np.ptp(action.joints[..., 1], axis=1))
        print(
            f"{name}: {action.is_detected.sum()} of {len(action.is_detected)} frames detected, "
            f"{height_px:.0f} px from ankles to crown"
        )
        for label, parts in action.trajectories.items():
            errors = compute_norms(_convert_to_sixteen_joints(parts) - sixteen_joints(action.joints))[
                action.is_detected
            ].mean(0)
            cells = [
                errors[[joint.endswith(suffix) for joint in SIXTEEN_JOINT_NAMES]].mean() for suffix in _COLUMNS.values()
            ]
            # HumanEva's 15 markers have no neck.
            means.setdefault(label, []).append(float(np.delete(errors, SIXTEEN_JOINT_NAMES.index("neck")).mean()))
            rows.append([name, label, *cells, means[label][-1]])
    print_table(["Action", "Smoothing", *_COLUMNS, "Mean"], rows)
    print_table(
        ["Smoothing", "Mean of the actions, px"], [[label, f"{np.mean(values):.2f}"] for label, values in means.items()]
    )


def report_lifting(workspace: Workspace) -> None:
    """Train on the first half of each action, and print the 3D errors on the second half."""
    rows: list[list[object]] = []
    for name in _ACTIONS:
        action = _load_action(workspace.shared_directory, workspace.work_directory, name)
        parts = action.trajectories["weighted robust"]
        training_count = (len(action.is_detected) + 1) // 2
        inputs = {
            "26 parts": parts,
            "16 joints": _convert_to_sixteen_joints(parts),
            "16 true joints": sixteen_joints(action.joints),
        }
        for label, joints in (*inputs.items(), ("none: the mean pose", None)):
            start_s = time.process_time()
            truth = action.limbs[training_count:]
            if joints is None:
                cosines = np.broadcast_to(compute_hip_cosines(action.limbs[:training_count]).mean(0), truth.shape)
            else:
                cosines = predict_thesis_limbs(
                    train_thesis_process(joints[:training_count], action.limbs[:training_count]),
                    joints[training_count:],
                )
            seconds = f"{time.process_time() - start_s:.2f}"
            residuals_mm = 1000 * compute_marker_residuals(cosines, truth)
            metrics = [
                compute_angle_errors(cosines, truth).mean(),
                abs(residuals_mm).mean(),
                compute_norms(residuals_mm).mean(),
            ]
            rows.append([name, label, *metrics, training_count, seconds])
    print_table(["Action", "Input", "Angle, °", "Per axis, mm", "Distance, mm", "Frames learned", "CPU s"], rows)
