"""Conversions between a view's real image and the fit's virtual camera, which is stabilized.

The virtual camera has the initial estimate of the focal length, which the fit's `LOG_FOCAL` parameter corrects.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..geometry.camera import Camera
from ..geometry.distortion import project_points, undistort_pixels
from ..numerics.arrays import Array, Indices
from ..numerics.time_series import interpolate_linearly
from ..skeleton.joint_angles import compute_rotation_matrices, compute_rotation_vectors
from ..skeleton.kinematics import LOG_FOCAL
from .records import Result
from .solve_state import CameraMotion, SolveState


@dataclass(frozen=True)
class CameraMapping:
    """The cameras of one view over a range of fitted frames."""

    virtual_camera: Camera
    solved_camera: Camera  # the virtual camera with the fitted focal length
    camera_motion: CameraMotion | None  # None: the real camera is static

    def to_real_pixels(self, virtual_pixels: Array) -> Array:
        """Convert (frames, n, 2) pixels of the virtual camera to the real image."""
        if (motion := self.camera_motion) is None:
            return virtual_pixels
        rays = _convert_to_homogeneous(undistort_pixels(self.virtual_camera, virtual_pixels))
        pixels = project_points(motion.intrinsics, rays @ motion.rotations.swapaxes(1, 2))
        return pixels if motion.zoom is None else motion.intrinsics.zoom_pixels(pixels, motion.zoom)

    def to_virtual_pixels(self, real_pixels: Array, frames: slice | Indices = slice(None)) -> Array:
        """Convert (frames, n, 2) pixels of the real image, at `frames`, to the virtual camera."""
        if (motion := self.camera_motion) is None:
            return real_pixels.astype(float)
        if motion.zoom is not None:
            real_pixels = motion.intrinsics.zoom_pixels(real_pixels, 1 / motion.zoom[frames])
        rays = _convert_to_homogeneous(undistort_pixels(motion.intrinsics, real_pixels))
        return project_points(_reset_extrinsics(self.virtual_camera), rays @ motion.rotations[frames])

    def project_points(self, points: Array) -> Array:
        """Return the virtual camera's (frames, n, 2) pixels of world `points` (frames, n, 3), in meters."""
        if (motion := self.camera_motion) is None:
            return project_points(self.solved_camera, points)
        camera_points = self.solved_camera.transform_from_world(points - motion.translations[:, None])
        if motion.virtual_rotations is not None:
            camera_points = camera_points @ motion.virtual_rotations.swapaxes(1, 2)
        return project_points(_reset_extrinsics(self.solved_camera), camera_points)


def build_camera_mapping(state: SolveState, view: int, frames: slice = slice(None)) -> CameraMapping:
    """Return the mapping of the view with index `view`, for `frames` of the fit."""
    solved_camera = state.cameras[view]
    assert solved_camera is not None  # a rejected view has no stored keypoints
    if motion := state.camera_motion:
        virtual_rotations = None if motion.virtual_rotations is None else motion.virtual_rotations[frames]
        zoom = None if motion.zoom is None else motion.zoom[frames]
        motion = CameraMotion(
            motion.intrinsics, motion.rotations[frames], motion.translations[frames], virtual_rotations, zoom
        )
    return CameraMapping(_undo_focal_scale(solved_camera, state.global_parameters), solved_camera, motion)


def build_camera_motion(
    result: Result, intrinsics: Camera | None, global_parameters: Array, time: Array, virtual_rotations: Array | None
) -> CameraMotion | None:
    """Resample `result.camera_path` at the fitted `time` (frames,); None for a static camera.

    `intrinsics` has the distortion, which the result's virtual camera lacks. `virtual_rotations` is (frames, 3, 3).
    """
    path = result.camera_path
    virtual_camera = result.cameras[0]
    if path is None or virtual_camera is None:
        return None
    # Each row is a flattened rotation and the camera's center.
    poses = np.column_stack([path[..., :3].reshape(-1, 9), -(path[:, None, :, 3] @ path[..., :3])[:, 0]])
    poses = interpolate_linearly(time, result.motions[0].time, poses)
    real_camera = _reset_extrinsics(_undo_focal_scale(virtual_camera, global_parameters))
    if intrinsics:
        real_camera = replace(real_camera, distortion=intrinsics.distortion, fisheye=intrinsics.fisheye)
    rotations = poses[:, :9].reshape(-1, 3, 3) @ virtual_camera.rotation.T
    if virtual_rotations is not None:
        rotations = rotations @ virtual_rotations.swapaxes(1, 2)
    translations = poses[:, 9:] - virtual_camera.center
    zoom = None if result.camera_zoom is None else np.interp(time, result.motions[0].time, result.camera_zoom)
    return CameraMotion(real_camera, rotations, translations, virtual_rotations, zoom)


def rescale_camera_rotations(result: Result, global_parameters: Array) -> Result:
    """Return `result` with the pan and tilt of its `camera_path` scaled to the fitted focal length.

    They were measured with the initial focal length. A longer one rotates less for the same image displacement.
    """
    path = result.camera_path
    virtual_camera = result.cameras[0]
    if path is None or virtual_camera is None or not global_parameters[LOG_FOCAL]:
        return result
    rotvecs = compute_rotation_vectors(path[..., :3] @ virtual_camera.rotation.T)
    rotations = compute_rotation_matrices(rotvecs / np.exp(global_parameters[LOG_FOCAL] * np.array([1, 1, 0])))
    return replace(result, camera_path=rotations @ virtual_camera.rotation @ path[..., :3].swapaxes(1, 2) @ path)


def _undo_focal_scale(camera: Camera, global_parameters: Array) -> Camera:
    return camera.scale_focal_length(-global_parameters[LOG_FOCAL])


def _reset_extrinsics(camera: Camera) -> Camera:
    return replace(camera, rotation=np.eye(3), translation=np.zeros(3))


def _convert_to_homogeneous(normalized_points: Array) -> Array:
    return np.concatenate([normalized_points, np.ones_like(normalized_points[..., :1])], -1)
