"""2D error before and after smoothing, on corpus motion with simulated detector faults."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from synthetic.corpus import get_motion_directory, read_corpus
from synthetic.performance import retarget_clip

from mocap_core.geometry.distortion import project_points
from mocap_core.numerics.arrays import Array, compute_norms, normalize_vectors
from mocap_core.skeleton.humanoid import AVERAGE_SKELETON, BONES
from mocap_core.smoothing.garcia import smooth_trajectories
from mocap_core.training.viewpoints import sample_camera

from .workspace import Workspace, print_table

_LIMB_BONES = [index for index, bone in enumerate(BONES) if bone.endswith(("Arm", "Hand", "Leg", "Foot"))]
_FPS = 30
_PERSON_HEIGHT_PX = 500


def simulate_detections(
    rng: np.random.Generator, truth: Array, noise_px: float, fault_fraction: float
) -> tuple[Array, Array]:
    """Return noisy pixels (joints, frames, 2) and confidences for `truth`.

    About `fault_fraction` of them are in outlier bursts of 20 to 100 px, and as many are NaN in gaps.
    """
    white_noise = rng.normal(0, noise_px, (2, *truth.shape))
    # The second term is temporally correlated noise.
    detections = truth + 0.8 * white_noise[0] + 1.6 * gaussian_filter1d(white_noise[1], 2, axis=1)
    confidence = rng.uniform(0.7, 1, truth.shape[:2])
    for trajectory, joint_confidence in zip(detections, confidence):
        for start in np.flatnonzero(rng.random(len(trajectory)) < fault_fraction / 2):
            span = slice(start, start + rng.integers(1, 4))
            trajectory[span] += normalize_vectors(rng.normal(size=2)) * rng.uniform(20, 100)
            joint_confidence[span] = rng.uniform(0.3, 1)  # only some outliers have a low confidence
        for start in np.flatnonzero(rng.random(len(trajectory)) < fault_fraction / 5):
            trajectory[start : start + rng.integers(2, 9)] = np.nan
    return detections, confidence


def report_smoothing(workspace: Workspace) -> None:
    """Print the errors over all frames. Without smoothing, gaps are linearly interpolated."""
    rng = np.random.default_rng(0)
    truths = []
    for clip in [clip for clip in read_corpus(get_motion_directory()) if clip.held_out and clip.duration_s > 5]:
        joint_positions = retarget_clip(AVERAGE_SKELETON, clip, np.arange(min(int(clip.duration_s), 10) * _FPS) / _FPS)[
            1
        ]
        camera = sample_camera(rng, joint_positions[:, 0])
        scale = (
            _PERSON_HEIGHT_PX
            / 1.72
            * np.median(camera.transform_from_world(joint_positions[:, 0])[:, 2])
            / camera.focal_px
        )
        truths.append(scale * project_points(camera, joint_positions[:, _LIMB_BONES]).swapaxes(0, 1))
    rows = []
    for name, noise_px, fault_fraction in (
        ("Noise 3 px, 5% outliers, 5% gaps", 3, 0.05),
        ("Noise 3 px", 3, 0),
        ("Noise 1 px", 1, 0),
    ):
        errors = []
        for truth in truths:
            detections, confidence = simulate_detections(rng, truth, noise_px, fault_fraction)
            smoothed_points = smooth_trajectories(detections, confidence, _FPS).values
            for trajectory in detections:
                valid_frames = np.flatnonzero(np.isfinite(trajectory[:, 0]))
                trajectory[:] = np.stack(
                    [np.interp(np.arange(len(trajectory)), valid_frames, axis) for axis in trajectory[valid_frames].T],
                    1,
                )
            acceleration = compute_norms(np.gradient(np.gradient(truth, axis=1), axis=1))
            errors.append(
                np.stack(
                    [compute_norms(detections - truth), compute_norms(smoothed_points - truth), acceleration]
                ).reshape(3, -1)
            )
        raw, smoothed, acceleration = np.hstack(errors)
        is_fast = acceleration > np.percentile(acceleration, 98)
        change = f"{smoothed.mean() / raw.mean() - 1:.0%}"
        rows.append([name, raw.mean(), smoothed.mean(), change, raw[is_fast].mean(), smoothed[is_fast].mean()])
    print_table(["Tracks", "Before, px", "After, px", "Change", "Sharpest 2% of frames, before", "After"], rows)
