"""Applies the user's swap, disable and move corrections to one view's 2D trajectories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import maximum_filter1d

from ...keypoints import KEYPOINTS, MAIN_JOINTS
from ...numerics.arrays import Array, Indices, Mask, compute_norms
from ...numerics.time_series import find_nearest_indices
from ...smoothing.garcia import solve_penalized_least_squares
from ...take import Correction
from ...take.camera_mapping import CameraMapping
from ...take.corrections import compute_span_mask, compute_swap_permutation, group_corrections
from ...take.solve_state import StoredKeypoints
from .propagation import propagate_positions

# The values below are empirical.
_SWAP_TRANSITION_S = 0.07  # smoothing spreads the jump at each end of a swap over this duration
_INTERPOLATED_WEIGHT = 0.5  # robust weight of an interpolated or propagated keypoint
_PROPAGATED_PIN_WEIGHT = 0.02  # relative to a position that the user specified
_MIN_DETECTED_CONFIDENCE = 0.05  # below this, a keypoint counts as undetected
_REPLACEMENT_SCORE = 0.85  # assigned to an undetected keypoint that is moved
_MAX_EXTREMITY_DISTANCE = 0.35  # in body sizes; a hand or foot keypoint farther from its parent is mistracked
_PARENT_NAMES = {
    "elbow": "shoulder",
    "wrist": "elbow",
    "index": "wrist",
    "pinky": "wrist",
    "knee": "hip",
    "ankle": "knee",
    "heel": "ankle",
    "toe": "ankle",
}
_PARENTS = {
    KEYPOINTS.index(f"{side}_{name}"): KEYPOINTS.index(f"{side}_{parent}")
    for name, parent in _PARENT_NAMES.items()
    for side in ("left", "right")
}


@dataclass(frozen=True)
class TrajectoryEdit:
    """One view's keypoints after its corrections."""

    keypoints: StoredKeypoints  # in the virtual camera's pixels
    pin_weights: Array  # (frames, keypoints) 1 at a user-specified position, and small where one was propagated
    changed: Mask  # (frames, keypoints) where a correction changed the detection
    size_px: float  # RMS distance of the main joints from their centroid

    def build_confirmed_keypoints(self) -> StoredKeypoints:
        """Return `keypoints` with full weight where they were changed, and full confidence where they are pinned."""
        return replace(
            self.keypoints,
            robust_weights=np.where(self.changed, 1, self.keypoints.robust_weights),
            confidence=np.where(self.pin_weights, 1, self.keypoints.confidence),
        )


def edit_trajectories(
    keypoints: StoredKeypoints, mapping: CameraMapping, time: Array, fps: float, corrections: Sequence[Correction]
) -> TrajectoryEdit:
    """Apply this view's `corrections`, which are in the time base of `time`, to a copy of `keypoints` (real pixels)."""
    swaps = [correction for correction in corrections if correction.kind == "swap"]
    permutation = compute_swap_permutation(keypoints.pixels, time, fps, swaps)
    index = np.arange(len(time))[:, None], permutation
    changed = permutation != np.arange(len(KEYPOINTS))
    keypoints = replace(
        keypoints,
        pixels=mapping.to_virtual_pixels(keypoints.pixels)[index],
        visible=keypoints.visible[index],
        robust_weights=keypoints.robust_weights[index],
        scores=keypoints.scores[index],
        confidence=keypoints.confidence[index],
        # As in `repair_left_right_flips`: the detector's depths are invalid for a flipped detection.
        world=np.where(changed[..., None], np.nan, keypoints.world),
    )
    _interpolate_swap_transitions(keypoints, changed, fps)
    size_px = keypoints.compute_body_size_px()

    for correction in corrections:
        if correction.kind == "disable":
            joint = KEYPOINTS.index(correction.joint)
            frames = np.flatnonzero(compute_span_mask(time, correction.span, fps))
            disabled = frames[:, None], [joint, *_get_extremities(joint)]
            keypoints.visible[disabled] = False
            keypoints.confidence[disabled] = 0
            keypoints.scores[disabled] = 0
            changed[disabled] = True
    pin_weights = np.zeros(changed.shape)
    move_groups = group_corrections([correction for correction in corrections if correction.kind == "move"])
    for group in sorted(move_groups, key=lambda group: KEYPOINTS.index(group[0].joint)):  # parents before children
        joint = KEYPOINTS.index(group[0].joint)
        move_time = np.array([move.span[0] for move in group])
        rows = find_nearest_indices(move_time, time)
        pixels = mapping.to_virtual_pixels(np.array([move.value for move in group])[:, None], rows)[:, 0]
        is_usable = (abs(move_time - time[rows]) <= 1 / fps) & np.isfinite(pixels[:, 0])
        if is_usable.any():
            lag_frames = (time[rows] - move_time)[is_usable] * fps
            moved = _move_keypoint(keypoints, joint, rows[is_usable], pixels[is_usable], lag_frames, size_px, fps)
            changed |= moved
            pin_weights[:, joint] = np.maximum(pin_weights[:, joint], _PROPAGATED_PIN_WEIGHT * moved[:, joint])
            pin_weights[rows[is_usable], joint] = 1
    if keypoints.appearance_cues is not None:  # they describe the detection that the user has rejected
        keypoints = replace(
            keypoints, appearance_cues=np.where(changed.any(1)[:, None], np.nan, keypoints.appearance_cues)
        )
    return TrajectoryEdit(keypoints, pin_weights, changed, size_px)


def _get_extremities(joint: int) -> list[int]:
    """Return the hand or foot keypoints whose parent is `joint`."""
    return [child for child, parent in _PARENTS.items() if parent == joint and child not in MAIN_JOINTS]


def _interpolate_swap_transitions(keypoints: StoredKeypoints, swapped: Mask, fps: float) -> None:
    """Replace, in place, the frames around each end of a swap by a smooth interpolation."""
    width = 2 * max(round(_SWAP_TRANSITION_S * fps), 1)
    is_transition = maximum_filter1d(np.diff(swapped, axis=0, prepend=swapped[:1]), width, axis=0)
    is_kept = ~is_transition & np.isfinite(keypoints.pixels[..., 0])
    if is_transition.any():
        trajectories = np.nan_to_num(keypoints.pixels).swapaxes(0, 1)
        interpolated = solve_penalized_least_squares(trajectories, is_kept.T + 1e-9, np.array(0.1))
        keypoints.pixels[is_transition] = interpolated.swapaxes(0, 1)[is_transition]
        keypoints.robust_weights[is_transition] = _INTERPOLATED_WEIGHT


def _move_keypoint(
    keypoints: StoredKeypoints, joint: int, rows: Indices, pixels: Array, lag_frames: Array, size_px: float, fps: float
) -> Mask:
    """Propagate `pixels` through `keypoints` in place, and return the changed entries (frames, keypoints).

    Each of `pixels` was specified `lag_frames` before its entry of `rows`.
    """
    points = keypoints.pixels / size_px
    visible = keypoints.visible
    extremities = _get_extremities(joint)
    detected = points[:, joint]
    positions = pixels / size_px
    guides = [points[:, extremity] for extremity in extremities[:1]]
    if joint in _PARENTS:
        guides.append(points[:, _PARENTS[joint]])
    is_valid = visible[:, joint] & np.isfinite(detected[:, 0])
    trajectory, replaced = propagate_positions(detected, is_valid, rows, positions, guides, fps)
    if abs(lag_frames).max() > 0.05 and len(trajectory) > 1:
        positions = positions + lag_frames[:, None] * np.nan_to_num(np.gradient(trajectory, axis=0))[rows]
        trajectory, replaced = propagate_positions(detected, is_valid, rows, positions, guides, fps)

    changed = np.zeros_like(visible)
    changed[:, joint] = replaced
    keypoints.pixels[replaced, joint] = size_px * trajectory[replaced]
    keypoints.robust_weights[replaced, joint] = _INTERPOLATED_WEIGHT
    visible[replaced, joint] = True
    # The scores of detected keypoints are kept, since the lifter infers self-occlusion from them.
    is_undetected = replaced & (keypoints.confidence[:, joint] < _MIN_DETECTED_CONFIDENCE)
    keypoints.scores[is_undetected, joint] = _REPLACEMENT_SCORE
    keypoints.confidence[is_undetected, joint] = 1
    for extremity in extremities:
        # A hand or foot that was mistracked with its parent gets the same offset.
        new_distance, old_distance = (
            compute_norms(points[replaced, extremity] - parent[replaced]).mean() for parent in (trajectory, detected)
        )
        if old_distance < new_distance or new_distance > _MAX_EXTREMITY_DISTANCE:
            keypoints.pixels[replaced, extremity] += size_px * np.nan_to_num(trajectory - detected)[replaced]
            keypoints.robust_weights[replaced, extremity] *= _INTERPOLATED_WEIGHT / 2
            visible[replaced, extremity] &= old_distance < _MAX_EXTREMITY_DISTANCE
            changed[:, extremity] = replaced
    _update_world_keypoints(keypoints, changed, size_px)
    return changed


def _update_world_keypoints(keypoints: StoredKeypoints, moved: Mask, size_px: float) -> None:
    """Update, in place, X and Y of the detector's 3D pose to match the `moved` pixels. Depths are unchanged."""
    world_xy = keypoints.world[..., :2]
    has_world = np.isfinite(keypoints.world).all((1, 2))
    if has_world.any():
        meters_per_px = np.median(np.sqrt(world_xy[has_world][:, MAIN_JOINTS].var(1).sum(1))) / size_px
        for joint, parent in _PARENTS.items():
            frames = moved[:, joint]
            offsets_px = keypoints.pixels[frames, joint] - keypoints.pixels[frames, parent]
            world_xy[frames, joint] = world_xy[frames, parent] + meters_per_px * offsets_px
