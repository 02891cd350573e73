"""The performer in a single view: smoothed 2D keypoints, and lifted poses in that camera's frame."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...body_fit.visibility import find_visible_keypoints
from ...geometry.camera import Camera
from ...geometry.distortion import undistort_pixels
from ...geometry.rays import compute_apparent_size, compute_world_rays
from ...keypoints import MAIN_JOINTS, get_keypoint_indices
from ...lifting.lifter import Lifter, lift_poses
from ...multiview.body_matching import OPPOSITE_MAIN_JOINTS
from ...numerics.arrays import Array, Mask, transform_vectors
from ...skeleton.detector_profile import BLAZEPOSE_PROFILE, DetectorProfile
from ...skeleton.direction_cosines import get_direction_indices, mirror_cosines
from ...smoothing.left_right_flips import repair_left_right_flips
from ...smoothing.trajectories import estimate_body_size, smooth_keypoints
from ...take import Track
from ...take.resampled_keypoints import resample_track
from ..image_orientation import estimate_image_up

SAMPLE_RATE_HZ = 30.0  # common to all sequences, so that any two can be cross-correlated
_MIN_JOINT_COUNT = 6  # half of the main joints: fewer do not constrain a camera
_MIN_FRAME_COUNT = 10
_SHOULDERS, _ELBOWS, _WRISTS, _HIPS, _KNEES, _ANKLES = np.eye(len(MAIN_JOINTS))[
    [MAIN_JOINTS.index(joint) for joint in get_keypoint_indices("shoulder", "elbow", "wrist", "hip", "knee", "ankle")]
].reshape(6, 2, -1)
_LIMB_NAMES = [f"{side}_{limb}" for limb in ("upper_arm", "forearm", "thigh", "shin") for side in ("left", "right")]
_DIRECTION_INDICES = get_direction_indices("hip_line", "shoulder_line", "trunk", *_LIMB_NAMES)
# (limbs, joints) maps the positions of the main joints to limb vectors.
LIMB_MATRIX: Array = np.vstack(
    [
        _HIPS[0] - _HIPS[1],
        _SHOULDERS[0] - _SHOULDERS[1],
        (_SHOULDERS - _HIPS).mean(0),
        _ELBOWS - _SHOULDERS,
        _WRISTS - _ELBOWS,
        _KNEES - _HIPS,
        _ANKLES - _KNEES,
    ]
)
# (limbs,) between the keypoints of an average adult.
LIMB_LENGTHS_M: Array = np.array([0.2, 0.35, 0.495, 0.27, 0.27, 0.245, 0.245, 0.41, 0.41, 0.40, 0.40])


@dataclass(frozen=True)
class PoseSequence:
    """Frame i is at `start + i / SAMPLE_RATE_HZ` in the view's time base. Joints are `MAIN_JOINTS`. No value is NaN."""

    camera: Camera  # at the origin, with the intrinsics that were assumed for lifting
    start: float  # seconds
    pixels: Array  # (frames, joints, 2) corrected for the detector's bias
    precision: Array  # (frames, joints) the inverse of the standard deviation in pixels; 0 if not visible
    scale: Array  # (frames,) pixels per meter at the body
    cosines: Array  # (frames, directions, 3) in camera axes, as in `skeleton.direction_cosines`

    @property
    def time(self) -> Array:
        """The time (frames,) of each frame, in seconds."""
        return self.start + np.arange(len(self.pixels)) / SAMPLE_RATE_HZ

    @property
    def is_visible(self) -> Mask:
        """Whether each frame (frames,) has a visible joint."""
        return np.asarray(self.precision.any(1))

    @property
    def limb_directions(self) -> Array:
        """The unit directions (frames, limbs, 3) of the limbs of `LIMB_MATRIX`, in camera axes."""
        return self.cosines[:, _DIRECTION_INDICES]

    def interpolate_values(self, values: Array, time: Array) -> Array:
        """Interpolate `values` (frames, ...) linearly at `time` (n,). Extrapolation repeats the end values."""
        positions = ((time - self.start) * SAMPLE_RATE_HZ).clip(0, len(values) - 1)
        lower = positions.astype(int).clip(max=len(values) - 2)
        fractions = (positions - lower).reshape(-1, *[1] * (values.ndim - 1))
        return (1 - fractions) * values[lower] + fractions * values[lower + 1]

    def is_visible_at(self, time: Array) -> Mask:
        """Return whether the frames on both sides of each `time` (n,) are visible."""
        return np.interp(time, self.time, self.is_visible, 0, 0) > 0.999

    def estimate_joint_positions(self, time: Array) -> Array:
        """Return the joints (n, joints, 3) at `time` (n,), in meters in the camera's frame.

        They are an average adult's in the lifted pose, translated to fit the keypoints by linear least squares.
        """
        limb_vectors = self.interpolate_values(self.limb_directions, time) * LIMB_LENGTHS_M[:, None]
        pose = np.linalg.pinv(LIMB_MATRIX) @ limb_vectors
        normalized_points = undistort_pixels(self.camera, self.interpolate_values(self.pixels, time))
        constraints = np.eye(3)[:2] - normalized_points[..., None] * np.eye(3)[2]
        constraints *= self.interpolate_values(self.precision, time)[..., None, None] + 1e-6
        residuals = transform_vectors(constraints, pose).reshape(len(time), -1, 1)
        camera_positions = np.linalg.pinv(constraints.reshape(len(time), -1, 3)) @ residuals
        return pose - camera_positions.swapaxes(1, 2)

    def flip_horizontally(self) -> "PoseSequence":
        """Return the sequence for the mirror image of the footage."""
        pixels = self.pixels[:, OPPOSITE_MAIN_JOINTS] * [-1, 1] + [2 * self.camera.matrix[0, 2], 0]
        return replace(
            self, pixels=pixels, precision=self.precision[:, OPPOSITE_MAIN_JOINTS], cosines=mirror_cosines(self.cosines)
        )


def build_pose_sequence(
    track: Track, camera: Camera, fps: float, lifter: Lifter, profile: DetectorProfile = BLAZEPOSE_PROFILE
) -> PoseSequence | None:
    """Smooth and lift a track that a distortion-free `camera` filmed at `fps`. None if too little of it is visible."""
    oversampling = math.ceil(min(fps, 2 * SAMPLE_RATE_HZ) / SAMPLE_RATE_HZ - 0.05)  # to smooth every detection
    grid_fps = oversampling * SAMPLE_RATE_HZ
    grid_time = track.time[0] + np.arange(int((track.time[-1] - track.time[0]) * grid_fps + 0.01) + 1) / grid_fps
    keypoints = resample_track(track, grid_time, grid_fps, profile)
    if np.count_nonzero(keypoints.confidence.any(1)) < _MIN_FRAME_COUNT:
        return None
    repaired = repair_left_right_flips(keypoints, grid_fps, estimate_body_size(keypoints, grid_fps))
    smoothed = smooth_keypoints(repaired, grid_fps)
    is_visible = find_visible_keypoints(smoothed.tracked, smoothed.confidence, grid_fps)[::oversampling]
    visible_frames = np.flatnonzero(is_visible[:, MAIN_JOINTS].sum(1) >= _MIN_JOINT_COUNT)
    if len(visible_frames) < _MIN_FRAME_COUNT:
        return None
    smoothed = smoothed.select_frames(visible_frames * oversampling)
    is_visible = is_visible[visible_frames]
    lifted = lift_poses(
        lifter,
        visible_frames / SAMPLE_RATE_HZ,
        np.where(is_visible[..., None], undistort_pixels(camera, smoothed.pixels), np.nan),
        smoothed.world,
        smoothed.scores,
        smoothed.confidence,
        estimate_image_up(track, "auto")[0],
    )
    pixels = (lifted.normalized_points + lifted.point_offsets) * camera.focal_px + camera.matrix[:2, 2]
    scale = compute_apparent_size(compute_world_rays(camera, pixels)).clip(1e-3) * camera.focal_px
    std_px = profile.noise.predict_std_m(smoothed.scores, smoothed.confidence) * scale[:, None]
    precision = np.where(is_visible, np.sqrt(smoothed.robust_weights), 0) / std_px
    # A frame in a gap repeats the next visible frame, with zero precision.
    frames = np.arange(visible_frames[0], visible_frames[-1] + 1)
    source_rows = np.searchsorted(visible_frames, frames)
    precision = np.where((visible_frames[source_rows] == frames)[:, None], precision[source_rows], 0)
    return PoseSequence(
        camera=camera,
        start=float(grid_time[visible_frames[0] * oversampling]),
        pixels=pixels[source_rows][:, MAIN_JOINTS],
        precision=precision[:, MAIN_JOINTS],
        scale=scale[source_rows],
        cosines=lifted.cosines[source_rows],
    )
