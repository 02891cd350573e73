"""Reads the shots that `render_training` wrote, and derives their ground truth in the detector's terms."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from mocap_core.geometry.view_frames import compute_view_frames
from mocap_core.keypoints import KEYPOINTS, TORSO
from mocap_core.lifting.features import mirror_keypoints
from mocap_core.numerics.arrays import Array, Indices, Mask, compute_norms, transform_vectors
from mocap_core.skeleton.marker_set import ANCHOR_BONES, ROTATION_BONES, compute_marker_positions

Shots = dict[str, Any]  # the arrays of the shot files, stacked: (shots, frames, ...)
FEATURE_NAMES = ("site_features", "body_features")  # too large to stack in main memory


def read_shots(paths: Sequence[Path]) -> Shots:
    """Read the files `paths` without their features."""

    def read_shot(path: Path) -> Shots:
        with np.load(path) as arrays:
            return {name: arrays[name] for name in arrays if name not in FEATURE_NAMES}

    with ThreadPoolExecutor(4) as executor:
        shots = list(executor.map(read_shot, paths))
    return {name: np.stack([shot[name] for shot in shots]) for name in shots[0]}


def select_shots(shots: Shots, indices: Indices | Mask | slice) -> Shots:
    """Return the shots at `indices`."""
    return {name: array[indices] for name, array in shots.items()}


def compute_view_rotations(shots: Shots) -> Array:
    """Return the view-from-world rotations (shots, frames, 3, 3) of each crop's camera, aimed at the detected torso."""
    torso = shots["points"][:, :, TORSO].mean(2) / shots["crop_focals"][..., None]
    crop_from_view = compute_view_frames(torso.reshape(-1, 2)).reshape(shots["crop_rotations"].shape)
    return (crop_from_view.swapaxes(-1, -2) @ shots["crop_rotations"]).astype("f4")


def compute_true_markers(shots: Shots, marker_offsets: Array) -> Array:
    """Return the true keypoints (shots, frames, keypoints, 3) in world meters."""
    offsets = shots["scale"][..., None, None] * marker_offsets.astype("f4")
    return compute_marker_positions(shots["rotations"], shots["joint_positions"], offsets)


def transform_to_crop_cameras(shots: Shots, points: Array) -> Array:
    """Transform world `points` (shots, frames, n, 3) to the frames of the crops' cameras."""
    return (points - shots["camera_center"][:, :, None]) @ shots["crop_rotations"].swapaxes(-1, -2)


def fit_marker_offsets(shots: Shots) -> Array:
    """Return the offsets (KEYPOINTS, 3) in meters from the joints to the detector's keypoints, in bone axes.

    They are fitted by iteratively reweighted least squares with a Cauchy loss, and made left-right symmetric.
    """
    rays = shots["points"] / shots["crop_focals"][..., None, None]
    constraints = np.concatenate([np.broadcast_to(np.eye(2), (*rays.shape, 2)), -rays[..., None]], -1)
    rotations = shots["crop_rotations"][:, :, None] @ shots["rotations"][:, :, ROTATION_BONES]
    jacobians = (constraints @ rotations * shots["scale"][..., None, None, None]).reshape(-1, len(KEYPOINTS), 2, 3)
    anchors = transform_to_crop_cameras(shots, shots["joint_positions"][:, :, ANCHOR_BONES])
    residuals = transform_vectors(constraints, anchors).reshape(-1, len(KEYPOINTS), 2)
    is_detected = ((shots["confidence"] > 0) & (shots["presence"][..., None] > 0.5)).reshape(-1, len(KEYPOINTS))
    offsets = np.zeros((len(KEYPOINTS), 3))
    for _ in range(8):
        weights = is_detected / (1 + (compute_norms(residuals + transform_vectors(jacobians, offsets)) / 0.03) ** 2)
        weighted = jacobians * weights[..., None, None]
        normal_matrices = np.einsum("nlij,nlik->ljk", weighted, jacobians)
        offsets = -np.linalg.solve(normal_matrices, np.einsum("nlij,nli->lj", weighted, residuals)[..., None])[..., 0]
    return (offsets + mirror_keypoints(offsets)) / 2
