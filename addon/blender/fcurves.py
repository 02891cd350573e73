"""Bulk access to an F-curve's keyframes. It is fast only with arrays of Blender's storage type."""

import ctypes

import numpy as np
from bpy.types import FCurve

from ...mocap_core.numerics.arrays import Array, Indices, Mask

# Blender's enum values for keyframe interpolation and type. Jitter keyframes are drawn green.
_LINEAR = 1
_BEZIER = 2
_ALIGNED = 3  # a handle type
_KEYFRAME = 0
_JITTER = 3
CONTROL_POINT_NAMES = ("handle_left", "co", "handle_right")  # in the order of `BezTriple.vec`
_CONTROL_POINT_BYTES = 36  # `float vec[3][3]`, the first member of `BezTriple`


def write_fcurve(
    curve: FCurve, frames: Array, values: Array, visible: Mask | None = None, slopes: Array | None = None
) -> None:
    """Add keyframes to an empty `curve`. Those where `visible` is False get the Jitter keyframe type.

    They are linear or, with `slopes` in units per frame, Bezier keyframes whose handles span a third of each segment.
    """
    curve.auto_smoothing = "NONE"  # only automatic handles need it, and it dominates the run time
    points = curve.keyframe_points
    points.add(len(frames))
    points.foreach_set("co", np.stack([frames, values], 1, dtype=np.float32).ravel())
    points.foreach_set("interpolation", np.full(len(frames), _LINEAR if slopes is None else _BEZIER, np.uint8))
    if slopes is not None and len(frames) > 1:
        lengths = np.pad(np.diff(frames) / 3, 1, "edge")
        for name, offsets in (("handle_left", -lengths[:-1]), ("handle_right", lengths[1:])):
            points.foreach_set(name + "_type", np.full(len(frames), _ALIGNED, np.uint8))
            handles = np.stack([frames + offsets, values + offsets * slopes], 1, dtype=np.float32)
            points.foreach_set(name, handles.ravel())
    if visible is not None:
        points.foreach_set("type", np.where(visible, _KEYFRAME, _JITTER).astype(np.uint8))
    curve.update()


def read_control_points(curve: FCurve) -> Array:
    """Return the frame and value (CONTROL_POINT_NAMES, keyframes, 2) of each keyframe and its handles, as float32.

    `foreach_get` calls a getter for each of these points, which is over ten times slower than copying Blender's
    `BezTriple` array. The copy is used only if its first and last keyframe equal those that the API returns.
    """
    points = curve.keyframe_points
    if (count := len(points)) > 2:
        first, last = points[0], points[-1]
        address = first.as_pointer()
        stride = points[1].as_pointer() - address
        if stride >= _CONTROL_POINT_BYTES and last.as_pointer() == address + (count - 1) * stride:
            data = ctypes.string_at(address, (count - 1) * stride + _CONTROL_POINT_BYTES)
            copied = np.ndarray((3, count, 2), np.float32, data, strides=(12, stride, 4))
            expected = [[getattr(point, name)[:] for point in (first, last)] for name in CONTROL_POINT_NAMES]
            if np.array_equal(copied[:, [0, -1]], expected):
                return copied
    values = np.empty((3, count, 2), np.float32)
    for name, row in zip(CONTROL_POINT_NAMES, values):
        points.foreach_get(name, row.ravel())
    return values


def read_fcurve(curve: FCurve) -> tuple[Array, Indices]:
    """Return each keyframe's frame and value (keyframes, 2), and its interpolation enum value (keyframes,)."""
    points = curve.keyframe_points
    coordinates = np.empty((len(points), 2), np.float32)
    interpolations = np.empty(len(points), np.uint8)
    points.foreach_get("co", coordinates.ravel())
    points.foreach_get("interpolation", interpolations)
    return coordinates, interpolations
