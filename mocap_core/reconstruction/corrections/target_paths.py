"""Converts drags and pins to a target position on each frame that they affect."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...numerics.arrays import Array, compute_norms, normalize_vectors, transform_vectors
from ...numerics.time_series import apply_smoothstep, find_nearest_indices, interpolate_linearly
from ...skeleton.humanoid import BONES
from ...take import Correction
from ...take.body_parts import END_EFFECTORS, SIDES, compute_part_positions, get_part_rotations
from ...take.pose_corrections import sample_root_offset
from ...take.solve_state import SolveState
from .body_edits import compute_range_weights

# The values below were tuned on synthetic walks and squats with an injected lean.
MAX_DRAG_RADIUS_S = 3.0  # a drag changes no frame further away than this
TRUNK_PARTS = ("hips", "chest", "head")
# Depth errors of the trunk last for seconds, and those of a limb for about one gesture.
_MAX_TRUNK_GAP_S = 4.0  # between two drags that are interpolated
_MAX_LIMB_GAP_S = 1.8
_MAX_TRUNK_HOLD_S = 2.0  # before the outermost drag starts to fade out
_MAX_LIMB_HOLD_S = 0.3
_FADE_DURATIONS_S = np.array([0.1, 0.25, 0.5, 0.8])
_HOLD_STEP_S = 1 / 30
_HOLD_COST_PER_S2 = 0.3  # times the squared displacement; the cost of an unmatched fade is 1.2 / its duration
_KEY_SIGMA_S = 0.15  # of the weight that marks the dragged frames
_MIN_CONTACT_RATE = 0.01  # of a displacement's change in a planted foot, relative to a foot in the air
_MIN_RELATIVE_LEVER = 0.5  # bounds the amplification of a drag along the trunk
_PARENT_BONES = {"elbow": "UpperArm", "hand": "UpperArm", "knee": "UpperLeg", "foot": "UpperLeg"}


@dataclass(frozen=True)
class TargetPath:
    """The positions that the user requires of one body part."""

    part: str
    displacements: Array  # (frames, 3) world meters, from the part's current position
    weights: Array  # (frames,) from 0 to 1: the frame is affected
    key_weights: Array  # (frames,) 1 where the user specified the position, and 0 where it was propagated
    is_seat: bool = False  # the hips are held, and the upper body keeps its position in the image

    def scale(self, factors: Array) -> "TargetPath":
        """Return the path with its displacements and weights multiplied by `factors` (frames,)."""
        return replace(self, displacements=factors[:, None] * self.displacements, weights=factors * self.weights)

    def shift_window(self, source: slice, destination: slice) -> "TargetPath":
        """Convert a path over the frames `source` to the frames `destination`. Other frames are unaffected."""
        rows = np.arange(destination.start, destination.stop) - source.start
        clipped = rows.clip(0, len(self.weights) - 1)
        path = TargetPath(self.part, self.displacements[clipped], self.weights[clipped], self.key_weights[clipped])
        return path.scale((rows == clipped).astype(float))


def group_drags(drags: Sequence[Correction]) -> list[list[Correction]]:
    """Return the groups of drags of one part that are interpolated, each in temporal order."""
    groups: list[list[Correction]] = []
    last_groups: dict[str, list[Correction]] = {}
    for drag in sorted(drags, key=lambda drag: drag.span[0]):
        max_gap_s = _MAX_TRUNK_GAP_S if drag.joint in TRUNK_PARTS else _MAX_LIMB_GAP_S
        group = last_groups.get(drag.joint)
        if group and drag.span[0] - group[-1].span[0] <= max_gap_s:
            group.append(drag)
        else:
            groups.append([drag])
            last_groups[drag.joint] = groups[-1]
    return groups


def compute_parent_positions(joint_positions: Array, part: str) -> Array:
    """Return the pivot (frames, 3) about which `part` rotates. For the hips it is the midpoint of the feet."""
    side, _, name = part.partition("_")
    if name:
        return joint_positions[:, BONES.index(side.title() + _PARENT_BONES[name])]
    if part == "hips":
        return np.mean([compute_part_positions(joint_positions, f"{side}_foot") for side in SIDES], axis=0)
    return compute_part_positions(joint_positions, "hips")


def build_drag_path(
    drags: Sequence[Correction], time: Array, joint_positions: Array, root_offset: Array, foot_contact: Array
) -> TargetPath:
    """Interpolate the displacements of one of `group_drags`, and fade them out before the first and after the last.

    `joint_positions` (frames, bones, 3) are the current ones, at `time`. `root_offset` (frames, 3) is as in
    `SolveState`, and `foot_contact` (frames, 2) is from 0 to 1.
    """
    part = drags[0].joint
    current = compute_part_positions(joint_positions, part)
    parents = compute_parent_positions(joint_positions, part)
    drag_time = np.array([drag.span[0] for drag in drags])
    keys = np.array([drag.value for drag in drags]) - interpolate_linearly(drag_time, time, current + root_offset)
    rows = find_nearest_indices(drag_time, time)
    rates = np.ones(len(time))
    if part.endswith("foot") and (abs(keys[:, 2]) < compute_norms(keys[:, :2])).all():
        # A footprint moves as a whole: the displacement changes only while the foot is in the air.
        rates = np.maximum(1 - foot_contact[:, SIDES.index(part.partition("_")[0])], _MIN_CONTACT_RATE)
    progress = np.cumsum(rates * np.diff(time, prepend=time[0]))
    weights = np.ones(len(time))
    max_hold_s = _MAX_TRUNK_HOLD_S if part in TRUNK_PARTS else _MAX_LIMB_HOLD_S
    for outward, key in ((np.arange(rows[0], -1, -1), keys[0]), (np.arange(rows[-1], len(time)), keys[-1])):
        distances_s = abs(progress[outward] - progress[outward[0]])
        weights[outward] = _fit_fade_weights((current - parents)[outward], key, distances_s, max_hold_s)
    weights *= apply_smoothstep((MAX_DRAG_RADIUS_S - np.maximum(drag_time[0] - time, time - drag_time[-1])) / 0.2)
    displacements = interpolate_linearly(progress, progress[rows], keys)
    if part in ("chest", "head"):  # these rotate about the hips, so the angle is propagated, not the distance
        levers = _compute_relative_levers(current - parents, displacements)
        displacements *= levers / interpolate_linearly(progress, progress[rows], levers[rows])
    positions = current + weights[:, None] * displacements
    if part in END_EFFECTORS:
        # A propagated position is kept within the limb's reach, or it would pull the trunk.
        distances = compute_norms(positions - parents)
        side, _, name = part.partition("_")
        middle = compute_part_positions(joint_positions[:1], f"{side}_{'elbow' if name == 'hand' else 'knee'}")[0]
        limb_length = compute_norms(middle - parents[0]) + compute_norms(current[0] - middle)
        reach = np.maximum(np.maximum(0.995 * limb_length, distances[rows].max()), compute_norms(current - parents))
        positions = parents + (positions - parents) * np.minimum(reach / distances.clip(1e-6), 1)[:, None]
    key_distances_s = time - drag_time[find_nearest_indices(time, drag_time)]
    return TargetPath(part, positions - current, weights, np.exp(-0.5 * (key_distances_s / _KEY_SIGMA_S) ** 2))


def build_pin_path(
    pin: Correction, state: SolveState, time: Array, world_rotations: Array, joint_positions: Array
) -> TargetPath:
    """Return the path of a pin or an attachment at `time` (frames,), for the current pose of the shot `state`."""
    values = np.reshape(pin.value, (-1, 3))
    if pin.kind == "attach":
        offsets = transform_vectors(get_part_rotations(world_rotations, pin.target), values[0])
        positions = compute_part_positions(joint_positions, pin.target) + offsets
    elif len(values) == 1:  # stationary on the floor, also when the motion is in place
        positions = np.tile(values - sample_root_offset(state, sum(pin.span) / 2), (len(time), 1))
    else:
        positions = interpolate_linearly(time, np.linspace(*pin.span, len(values)), values) - sample_root_offset(
            state, time
        )
    return build_range_path(pin.joint, pin.span, time, compute_part_positions(joint_positions, pin.joint), positions)


def build_range_path(part: str, span: tuple[float, float], time: Array, current: Array, positions: Array) -> TargetPath:
    """Return a path that has `positions` (frames, 3) within `span`, and returns to `current` outside it."""
    weights = compute_range_weights(time, span)
    first, last = find_nearest_indices(np.array(span), time)
    rows = np.arange(len(time)).clip(first, last)
    weights[first : last + 1] = 1
    return TargetPath(part, weights[:, None] * (positions - current)[rows], weights, weights**4)


def _compute_relative_levers(offsets: Array, displacements: Array) -> Array:
    """Return (frames, 1) the movement along `displacements` per radian of rotation, divided by the radius.

    `offsets` (frames, 3) are from the pivot to the part. The result is evaluated halfway through the displacement.
    """
    sines = ((offsets + displacements / 2) * normalize_vectors(displacements)).sum(1) / compute_norms(offsets)
    return np.sqrt((1 - sines**2).clip(_MIN_RELATIVE_LEVER**2))[:, None]


def _fit_fade_weights(positions: Array, displacement: Array, distances_s: Array, max_hold_s: float) -> Array:
    """Return the fraction (frames,) of `displacement` to add to `positions` (frames, 3), which start at the drag.

    An error that begins or ends moves the part, and the fade that cancels that movement gives the trajectory with the
    least squared velocity. Without such a movement, the longest fade that starts at once is selected.
    """
    weights = np.zeros(len(positions))
    count = min(int(np.searchsorted(distances_s, max_hold_s + _FADE_DURATIONS_S[-1])) + 1, len(positions))
    holds_s = np.arange(0, max_hold_s + 1e-6, _HOLD_STEP_S)[:, None]
    fades = 1 - apply_smoothstep((distances_s[:count] - holds_s[..., None]) / _FADE_DURATIONS_S[:, None])
    steps = np.diff(fades, axis=-1)
    # The squared velocity, without the term that is the same for all fades.
    squared_norm = displacement @ displacement
    costs = steps * (steps * squared_norm + 2 * np.diff(positions[:count] @ displacement))
    costs = (costs / np.diff(distances_s[:count]).clip(1e-6)).sum(-1) + _HOLD_COST_PER_S2 * squared_norm * holds_s
    weights[:count] = fades.reshape(-1, count)[costs.argmin()]
    return weights
