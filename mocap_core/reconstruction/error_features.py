"""Features that predict a joint's error: the fit's posterior uncertainty, and error sources that it omits."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ..body_fit.terms import ViewObservation
from ..keypoints import MAIN_JOINTS
from ..numerics.arrays import Array, compute_norms
from ..skeleton.direction_cosines import get_direction_indices
from ..skeleton.kinematics import COSINES, LOG_FOCAL, PosedBody
from ..skeleton.marker_set import ANCHOR_BONES
from ..take.solve_state import BODY_SIZE_M, StoredKeypoints
from .corrections.propagation import measure_smoothed_jumps

# The durations are empirical.
_ERROR_DURATION_S = 0.12  # of a typical detector error
_JUMP_DURATION_S = 0.3  # of an error that starts with a jump
# For each of `MAIN_JOINTS`, the direction whose segment ends at that joint.
_SEGMENTS = get_direction_indices(
    *(
        name if name.endswith("line") else f"{side}_{name}"
        for name in ("shoulder_line", "upper_arm", "forearm", "hip_line", "thigh", "shin")
        for side in ("left", "right")
    )
)
# (segments, joints) displacement per segment rotation, in meters per radian: the arm chains, then the leg chains.
_LEVER_ARMS_M = np.kron(np.eye(2), np.kron(np.triu(np.ones((3, 3))), np.eye(2)))
_LEVER_ARMS_M *= np.repeat([0.175, 0.28, 0.25, 0.09, 0.41, 0.41], 2)[:, None]


def compute_error_features(
    body: PosedBody,
    observations: Sequence[ViewObservation],
    keypoints: Sequence[StoredKeypoints],
    error: Array,
    fps: float,
) -> Array:
    """Return (frames, MAIN_JOINTS, ERROR_FEATURES) in meters. `error` (frames, bones) is the posterior uncertainty.

    The other features are summed over the views, and divided by the squared view count.
    """
    points = body.outputs[:, MAIN_JOINTS]
    focal_scale = np.exp(body.state.global_parameters[LOG_FOCAL])
    reprojection_errors = []
    lifter_deviations = []
    for observation in observations:
        camera_points = observation.transform_to_camera(points)
        observed = observation.normalized_points[:, MAIN_JOINTS] * camera_points[..., 2:]
        is_lifted = observation.cosine_weights.any(1, keepdims=True)
        reprojection_errors.append(compute_norms(focal_scale * camera_points[..., :2] - observed) * is_lifted)
        deviations_rad = compute_norms(body.outputs[:, COSINES] - observation.cosines)[:, _SEGMENTS]
        lifter_deviations.append(deviations_rad @ _LEVER_ARMS_M * is_lifted)
    occlusions = [(1 - view.confidence[:, MAIN_JOINTS]) @ _LEVER_ARMS_M for view in keypoints]
    outliers = [(1 - view.robust_weights[:, MAIN_JOINTS]) @ _LEVER_ARMS_M for view in keypoints]
    view_features = reprojection_errors, lifter_deviations, occlusions, outliers
    totals = np.stack([sum(values, np.zeros(points.shape[:2])) for values in view_features], -1)
    divisor = len(keypoints) ** 2
    smoothed = gaussian_filter1d(totals / divisor, _ERROR_DURATION_S * fps, axis=0, mode="nearest")
    jumps = sum(
        measure_smoothed_jumps(
            view.pixels[:, MAIN_JOINTS] / view.compute_body_size_px(), view.robust_weights[:, MAIN_JOINTS], fps
        )
        for view in keypoints
    )
    jumps_m = gaussian_filter1d(jumps * BODY_SIZE_M * _JUMP_DURATION_S * fps / divisor, _JUMP_DURATION_S * fps, axis=0)
    return np.dstack([error[:, ANCHOR_BONES[MAIN_JOINTS]], smoothed, jumps_m]).astype("f4")
