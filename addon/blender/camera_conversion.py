"""Conversion between Limbwise cameras and Blender cameras, which look along -Z with Y up and have no distortion."""

from dataclasses import replace
from typing import cast

import bpy
import numpy as np
from bpy.types import MovieClip, Object, Scene
from mathutils import Matrix

from ...mocap_core.geometry.camera import Camera
from ...mocap_core.geometry.rotations import compute_continuous_quaternions
from ...mocap_core.numerics.arrays import Array
from .action_state import has_recorded_state, mark_unmodified, release_action
from .compat import assign_action
from .errors import SceneError
from .fcurves import write_fcurve

CAMERA_AXIS_FLIP = np.diag([1.0, -1, -1])  # between OpenCV's camera axes and Blender's, in either direction
_SENSOR_SIZE_MM = 36.0
# Custom property with the intrinsics that a Blender camera cannot represent, so that conversion is lossless.
_INTRINSICS_PROPERTY = "limbwise_lens"


def create_camera_object(name: str) -> Object:
    """Create a camera object that is not linked to any scene."""
    return bpy.data.objects.new(name, bpy.data.cameras.new(name))


def is_limbwise_camera(camera_object: Object | None) -> bool:
    """Return whether `camera_object` is a camera that `write_camera` has written."""
    return (
        camera_object is not None
        and camera_object.type == "CAMERA"
        and camera_object.data.get(_INTRINSICS_PROPERTY) is not None
    )


def get_image_size(camera: Camera) -> tuple[int, int]:
    """Return the width and height in pixels. If `camera` has no size, its principal point is assumed to be centered."""
    return camera.size or (round(2 * camera.matrix[0, 2] + 1), round(2 * camera.matrix[1, 2] + 1))


def get_stored_image_size(camera_object: Object) -> tuple[int, int] | None:
    """Return the image size in pixels that `write_camera` stored, or None for any other object."""
    return tuple(camera_object.data.get(_INTRINSICS_PROPERTY)["size"]) if is_limbwise_camera(camera_object) else None


def write_camera(camera_object: Object, camera: Camera, scene: Scene) -> None:
    """Give a Blender camera the projection and pose of `camera`, with its image fitted inside the render frame."""
    size = get_image_size(camera)
    data = cast(bpy.types.Camera, camera_object.data)
    render = scene.render
    frame_aspect = render.resolution_x * render.pixel_aspect_x / (render.resolution_y * render.pixel_aspect_y)
    # A background with the Fit method spans the frame along this axis, so the sensor must span the same one.
    fitted_axis = 0 if size[0] / size[1] >= frame_aspect else 1
    data.type = "PERSP"
    data.sensor_fit = "VERTICAL" if fitted_axis else "HORIZONTAL"
    data.sensor_width, data.sensor_height = (_SENSOR_SIZE_MM * dimension / max(size) for dimension in size)
    data.lens = camera.focal_px * _SENSOR_SIZE_MM / max(size)
    data.shift_x, data.shift_y = _compute_principal_offset_px(camera) * (-1, 1) / size[fitted_axis]
    data[_INTRINSICS_PROPERTY] = {
        "size": size,
        "aspect": float(camera.matrix[1, 1] / camera.matrix[0, 0]),
        "distortion": camera.distortion.astype(float).tolist(),
        "fisheye": camera.fisheye,
    }
    camera_object.matrix_world = Matrix.LocRotScale(
        camera.center.tolist(), Matrix((camera.rotation.T @ CAMERA_AXIS_FLIP).tolist()), None
    )


def keyframe_camera(camera_object: Object, rotations: Array, centers: Array, frames: Array) -> None:
    """Keyframe a Blender camera on `frames`.

    `rotations` (frames, 3, 3) are world-to-camera, as in `Camera`. `centers` (frames, 3) are in scene units.
    """
    camera_object.rotation_mode = "QUATERNION"
    action = bpy.data.actions.new(camera_object.name)
    add_curve = assign_action(camera_object, action)
    quaternions = compute_continuous_quaternions(rotations.swapaxes(1, 2) @ CAMERA_AXIS_FLIP)
    for channel, values in (("location", centers), ("rotation_quaternion", quaternions)):
        for index, column in enumerate(values.T):
            write_fcurve(add_curve(channel, index, "Object Transforms"), frames, column)
    mark_unmodified(action)


def keyframe_zoom(camera_object: Object, zoom: Array, frames: Array) -> None:
    """Keyframe the focal length on `frames`, as its current value times `zoom` (frames,)."""
    data = cast(bpy.types.Camera, camera_object.data)
    action = bpy.data.actions.new(f"{camera_object.name} Zoom")
    write_fcurve(assign_action(data, action)("lens", 0, "Lens"), frames, data.lens * zoom)
    mark_unmodified(action)


def clear_camera_animation(camera_object: Object) -> None:
    """Unassign the camera's action and a keyframed zoom. Each stays in the file if the user has modified it."""
    data = cast(bpy.types.Camera, camera_object.data)
    for owner in (camera_object, data):
        animation = owner.animation_data
        # Any other action of the camera data, such as a focus pull, is the user's own.
        if animation and (action := animation.action) and (owner is camera_object or has_recorded_state(action)):
            animation.action = None
            release_action(action)


def mirror_intrinsics(camera: Camera, axis: int) -> Camera:
    """Return `camera` with the intrinsics of its image mirrored along `axis`: 0 for x, 1 for y."""
    matrix = camera.matrix.astype(float)
    distortion = camera.distortion.astype(float)
    matrix[axis, 2] = get_image_size(camera)[axis] - 1 - matrix[axis, 2]
    if not camera.fisheye:
        distortion[3 - axis] *= -1  # the tangential coefficient: p2 for x, p1 for y
    return replace(camera, size=get_image_size(camera), matrix=matrix, distortion=distortion)


def read_camera(camera_object: Object, name: str, size: tuple[int, int], meters_per_unit: float) -> Camera:
    """Return the calibration, in meters, of a Blender camera whose image has `size` pixels."""
    data = camera_object.data
    if camera_object.type != "CAMERA" or data.type != "PERSP":
        raise SceneError(f'"{camera_object.name}" is not a perspective camera. Choose another for {name}.')
    fitted_size_px = {"AUTO": max(size), "HORIZONTAL": size[0], "VERTICAL": size[1]}[data.sensor_fit]
    focal_px = data.lens * fitted_size_px / (data.sensor_height if data.sensor_fit == "VERTICAL" else data.sensor_width)
    intrinsics = data.get(_INTRINSICS_PROPERTY) or {
        "aspect": 1.0,
        "distortion": _read_background_distortion(camera_object),
        "fisheye": False,
    }
    matrix = np.diag([*(2 * focal_px * np.array([1, intrinsics["aspect"]]) / (1 + intrinsics["aspect"])), 1])
    matrix[:2, 2] = (np.array(size) - 1) / 2 + fitted_size_px * np.array([-data.shift_x, data.shift_y])
    location, orientation, _ = camera_object.matrix_world.decompose()
    rotation = CAMERA_AXIS_FLIP @ np.array(orientation.to_matrix()).T
    translation = -rotation @ np.array(location) * meters_per_unit
    return Camera(
        name, size, matrix, np.array(intrinsics["distortion"]), rotation, translation, bool(intrinsics["fisheye"])
    )


def write_clip_intrinsics(clip: MovieClip, camera: Camera) -> None:
    """Write the intrinsics of `camera` to the clip's tracking camera, so that Blender can undistort the clip."""
    size = get_image_size(camera)
    tracking_camera = clip.tracking.camera
    tracking_camera.sensor_width = _SENSOR_SIZE_MM
    tracking_camera.focal_length = camera.focal_px * _SENSOR_SIZE_MM / size[0]
    tracking_camera.principal_point = 2 * _compute_principal_offset_px(camera) * (1, -1) / size
    tracking_camera.distortion_model = "BROWN"
    tracking_camera.brown_k1, tracking_camera.brown_k2, tracking_camera.brown_k3, tracking_camera.brown_k4 = (
        _fit_radial_polynomial(camera)
    )
    p1, p2 = (0, 0) if camera.fisheye else camera.distortion[2:4]
    # Blender's p1 and p2 are swapped relative to OpenCV's, and its y axis points up.
    tracking_camera.brown_p1 = p2
    tracking_camera.brown_p2 = -p1


def _read_background_distortion(camera_object: Object) -> list[float]:
    """Return the distortion coefficients of the camera's background clip, or zeros if it has none."""
    for background in camera_object.data.background_images:
        clip = bpy.context.scene.active_clip if background.use_camera_clip else background.clip
        if background.source == "MOVIE_CLIP" and clip:
            return read_clip_distortion(clip)
    return [0.0] * 5


def read_clip_distortion(clip: MovieClip) -> list[float]:
    """Return the clip's distortion as OpenCV's (k1, k2, p1, p2, k3). Raises SceneError for other lens models."""
    tracking_camera = clip.tracking.camera
    if tracking_camera.distortion_model == "POLYNOMIAL":
        return [tracking_camera.k1, tracking_camera.k2, 0, 0, tracking_camera.k3]
    if tracking_camera.distortion_model == "BROWN" and not tracking_camera.brown_k4:
        return [
            tracking_camera.brown_k1,
            tracking_camera.brown_k2,
            -tracking_camera.brown_p2,
            tracking_camera.brown_p1,
            tracking_camera.brown_k3,
        ]
    raise SceneError(f'The lens of the clip "{clip.name}" cannot be used. Solve it with the Polynomial model.')


def _compute_principal_offset_px(camera: Camera) -> Array:
    return camera.matrix[:2, 2] - (np.array(get_image_size(camera)) - 1) / 2


def _fit_radial_polynomial(camera: Camera) -> Array:
    """Return the least-squares coefficients of r^2 to r^8 for the radial distortion within the image.

    The fit is exact for the polynomial model, and approximate for the rational and fisheye models.
    """
    radius = np.linspace(0, np.hypot(*get_image_size(camera)) / (2 * camera.focal_px), 65)[1:]
    coefficients = np.pad(camera.distortion, (0, 8))
    polyval = np.polynomial.polynomial.polyval
    if camera.fisheye:
        angle = np.arctan(radius)
        radial_scale = angle * polyval(angle**2, [1, *coefficients[:4]]) / radius
    else:
        radial_scale = polyval(radius**2, [1, *coefficients[[0, 1, 4]]]) / polyval(radius**2, [1, *coefficients[5:8]])
    return np.linalg.lstsq(radius[:, None] ** (2, 4, 6, 8), radial_scale - 1, rcond=None)[0]
