"""Incremental collision resolution: after a correction, only the frames around it are solved again."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array, Mask
from .collisions import resolve_collisions
from .pose import RigPose
from .settings import RetargetingSettings
from .skin_proxy import SkinProxy, SkinSample, build_skin_proxy

_MARGINS_S = (0.7, 3.0)  # tried in turn; the first exceeds the support of the solver's smoothing
_CHANGE_TOLERANCE = 1e-6  # of a rotation matrix's elements, and of positions in leg lengths
_SPLICE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class _CachedCollisions:
    key: tuple[object, ...]
    proxy: SkinProxy
    inputs: Array  # (frames, n) the flattened pose and the contact masks
    outputs: Array  # (frames, m) the flattened pose


class CollisionCache:
    """The last input and output of `resolve_collisions` for one rig."""

    def __init__(self) -> None:
        self._entry: _CachedCollisions | None = None

    def resolve_collisions(
        self,
        pose: RigPose,
        skin: SkinSample,
        contact_masks: Mapping[str, Mask],
        settings: RetargetingSettings,
        fps: float,
    ) -> None:
        """As `collisions.resolve_collisions`, reusing the last result for the frames that are far from any change."""
        rest_pose = pose.rest_pose
        shapes = (skin.points, skin.bones, rest_pose.world_from_canonical, rest_pose.joint_positions, rest_pose.offsets)
        inputs = np.column_stack([_flatten_pose(pose), *contact_masks.values()])
        joints = [(joint.bone, joint.role) for joint in rest_pose.joints]
        key = (settings, fps, inputs.shape, joints, *(array.tobytes() for array in shapes))
        entry = self._entry if self._entry and self._entry.key == key else None
        proxy = entry.proxy if entry else build_skin_proxy(rest_pose, skin)

        def solve_frames(start: int, stop: int) -> Array:
            window = RigPose(rest_pose, pose.hips[start:stop].copy(), pose.rotations[start:stop].copy())
            masks = {role: mask[start:stop] for role, mask in contact_masks.items()}
            resolve_collisions(window, proxy, masks, settings, fps)
            return _flatten_pose(window)

        outputs = None
        if entry:
            changed = np.flatnonzero(abs(inputs - entry.inputs).max(1) > _CHANGE_TOLERANCE)
            outputs = None if changed.size else entry.outputs
            for margin in (round(margin_s * fps) + 1 for margin_s in _MARGINS_S if changed.size):
                first, last = int(changed[0]) - margin, int(changed[-1]) + margin
                start, stop = max(first - margin, 0), min(last + margin + 1, len(inputs))
                if stop - start == len(inputs):
                    break
                spliced = entry.outputs.copy()
                spliced[start:stop] = solve_frames(start, stop)
                # A contact that extends beyond the window can depend on frames outside it.
                seams = [frame for frame in (first, last) if 0 <= frame < len(inputs)]
                if abs(spliced[seams] - entry.outputs[seams]).max(initial=0) < _SPLICE_TOLERANCE:
                    spliced[: max(first, 0)] = entry.outputs[: max(first, 0)]
                    spliced[last + 1 :] = entry.outputs[last + 1 :]
                    outputs = spliced
                    break
        if outputs is None:
            outputs = solve_frames(0, len(inputs))
        self._entry = _CachedCollisions(key, proxy, inputs, outputs)
        pose.hips = outputs[:, :3] * rest_pose.leg_length
        pose.rotations = outputs[:, 3:].reshape(pose.rotations.shape).copy()


def _flatten_pose(pose: RigPose) -> Array:
    """Return the hips, in leg lengths, and the rotations as one row for each frame."""
    return np.hstack([pose.hips / pose.rest_pose.leg_length, pose.rotations.reshape(len(pose.hips), -1)])
