"""Validating, adding and listing the corrections of a take. Needs NumPy alone.

| kind | joint | value |
| --- | --- | --- |
| move | a keypoint | its pixel coordinates, at the span's single time |
| disable | a keypoint | |
| swap | one of `SWAP_GROUPS` | the right-to-left image vectors after the swap; set by `add_corrections` |
| toward, away | one of `LIMBS` | |
| planted, free | one of `FEET` | |
| drag | one of `BODY_PARTS` | its world position, at the span's single time |
| nudge | one of `BODY_PARTS` | its displacement; stored as a drag |
| pin | one of `END_EFFECTORS` | a world position, or several that are evenly spaced over the span |
| attach | one of `END_EFFECTORS` | its offset from the body part `target`, along that part's rest axes |
| seated | body | optionally the seat's height |
| posture | one of `POSTURE_LIMITS` | the amount |
| upright | body | a time at which the performer stands upright; stored as postures |
| smooth | one of `SMOOTHING_PARTS` | the filter's radius in seconds |

A span is in seconds on the view's own time base, so it stays valid when the offsets change. Lengths are in meters, in
the world of `Result.motions`. The value of a pin or an attachment may instead be the time at which to measure it, or
empty for the middle of the span.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..errors import LimbwiseError
from ..keypoints import ARMS, KEYPOINTS, LEGS, OPPOSITE
from ..numerics.arrays import Array, Indices, Mask, compute_norms
from .body_parts import BODY_PARTS, END_EFFECTORS, SMOOTHING_PARTS, compute_part_positions
from .pose_corrections import (
    POSITION_KINDS,
    POSTURE_LIMITS,
    compute_upright_posture,
    move_pin,
    resolve_position,
    sample_pose,
)
from .records import Correction, Result, Take
from .solve_state import concatenate_fits

SWAP_GROUPS = {"body": list(range(len(KEYPOINTS))), "arms": ARMS, "legs": LEGS}
LIMBS = tuple(f"{side}_{name}" for name in ("upper_arm", "forearm", "thigh", "shin") for side in ("left", "right"))
FEET = ("left_foot", "right_foot")
JOINTS_BY_KIND: dict[str, Sequence[str]] = {
    "move": KEYPOINTS,
    "disable": KEYPOINTS,
    "swap": tuple(SWAP_GROUPS),
    "toward": LIMBS,
    "away": LIMBS,
    "planted": FEET,
    "free": FEET,
    "drag": BODY_PARTS,
    "nudge": BODY_PARTS,
    "pin": END_EFFECTORS,
    "attach": END_EFFECTORS,
    "seated": ("body",),
    "posture": tuple(POSTURE_LIMITS),
    "upright": ("body",),
    "smooth": SMOOTHING_PARTS,
}
VIEW_KINDS = ("move", "disable", "swap", "toward", "away")  # these apply to one view's keypoints
ADJUSTMENT_KINDS = ("smooth", "posture", "seated")
MAX_SMOOTHING_RADIUS_S = 1.0
SEAT_HEIGHT_RANGE_M = (0.0, 1.5)
MAX_CORRECTIONS = 20_000  # a tracked marker adds one for each frame
INFLUENCE_RADIUS_S = 0.9  # a correction other than a drag changes no frame further from its span than this
TIME_TOLERANCE_S = 1e-3
_SWAP_SAMPLE_COUNT = 8  # frames of a swap's span at which its `value` is sampled
_MAX_IMAGE_SIZE_PX = 5e4  # assumed for imported keypoints, whose image size is unknown
_MAX_DISPLACEMENT_M = 3.0  # of a drag or a pin; a larger one indicates other units or another world frame
_MAX_UPRIGHT_TILT_DEG = 45.0  # of the trunk, for a frame to count as upright
_MAX_STORED_MAGNITUDE = 1e6
_CANCELED_KINDS = {"disable": "move", "pin": "drag", "attach": "drag"}
# For the kinds with a value of fixed form: its valid lengths, and its description for error messages.
_VALUE_FORMS = {
    "drag": ((3,), "one time, and a position's x, y and z"),
    "nudge": ((3,), "one time, and a displacement's x, y and z"),
    "attach": ((0, 1, 3), "no value, a time, or an offset's x, y and z"),
    "seated": ((0, 1), "no value, or the seat's height"),
    "posture": ((1,), "one amount"),
    "upright": ((1,), "the time at which the performer stands upright"),
    "smooth": ((1,), "a radius in seconds"),
}
_DESCRIPTIONS = {
    "move": "{} moved",
    "disable": "{} disabled",
    "swap": "sides of the {} swapped",
    "toward": "{} toward the camera",
    "away": "{} away from the camera",
    "planted": "{} planted",
    "free": "{} free",
    "drag": "{} dragged",
    "pin": "{} pinned",
    "attach": "{} pinned",
    "seated": "seated",
    "posture": "{}",
    "smooth": "{} smoothed",
}


class CorrectionError(LimbwiseError):
    """A correction is invalid for its take."""


def get_view_names(take: Take) -> list[str]:
    """Return each view's name for `Correction.view`. Duplicate names get the suffix `#N`, the view's number."""
    names = [view.name for view in take.views]
    return [name if names.count(name) == 1 else f"{name}#{index + 1}" for index, name in enumerate(names)]


def get_view_offset(take: Take, view: int) -> float:
    """Return the start time, in seconds on the first view's time base, of the view with index `view`."""
    return take.result.offsets[view] if take.result and take.result.offsets else 0.0


def convert_to_reference_time(take: Take, corrections: Iterable[Correction]) -> list[Correction]:
    """Return `corrections` with their spans on the first view's time base."""
    offsets = {name: get_view_offset(take, view) for view, name in enumerate(get_view_names(take))}
    converted = []
    for correction in corrections:
        offset_s = offsets[correction.view]
        converted.append(replace(correction, span=(correction.span[0] + offset_s, correction.span[1] + offset_s)))
    return converted


def compute_span_mask(time: Array, span: tuple[float, float], fps: float) -> Mask:
    """Return (frames,) whether each of `time` is within half a frame of `span`."""
    return (time >= span[0] - 0.501 / fps) & (time <= span[1] + 0.501 / fps)


def add_corrections(take: Take, corrections: Iterable[Correction]) -> Take:
    """Validate `corrections` and append them to the take's, without solving. An empty `view` means the first.

    Moving or disabling a joint replaces an earlier move of it at the same time, and dragging or pinning a part
    replaces an earlier drag likewise. One of `ADJUSTMENT_KINDS` replaces that of the same subject and span, and a
    posture or a smoothing of 0 removes it. Dragging a pinned part moves its pin.
    """
    corrections = list(corrections)
    names = get_view_names(take)
    if len(take.corrections) + len(corrections) > MAX_CORRECTIONS:
        raise CorrectionError(f"A take holds at most {MAX_CORRECTIONS} corrections. Clear some, or split the take.")
    by_key = {_get_key(correction, index): correction for index, correction in enumerate(take.corrections)}
    for index, correction in enumerate(corrections, len(take.corrections)):
        correction = _validate_correction(take, replace(correction, view=correction.view or names[0]))
        if correction.kind == "swap" and not correction.value:
            earlier_swaps = [earlier for earlier in by_key.values() if earlier.kind == "swap"]
            correction = _set_swap_value(take, correction, earlier_swaps)
        if correction.kind in _CANCELED_KINDS:
            by_key = {key: earlier for key, earlier in by_key.items() if not _cancels_correction(correction, earlier)}
        for stored in _resolve_correction(take, correction):
            pin_keys = [key for key, pin in by_key.items() if _is_pinned(stored, pin)] if stored.kind == "drag" else []
            if pin_keys and take.result:
                offset_s = get_view_offset(take, names.index(stored.view))
                by_key[pin_keys[-1]] = move_pin(take.result, by_key[pin_keys[-1]], stored, offset_s)
            elif stored.kind in ("posture", "smooth") and not stored.value[0]:
                by_key.pop(_get_key(stored, index), None)
            else:
                by_key[_get_key(stored, index)] = stored
    for stored in set(by_key.values()).difference(take.corrections):
        if not has_valid_value(stored):  # the take could not be read again
            raise CorrectionError(f"The value or the anchor of {stored.kind!r} for {stored.joint} is out of range.")
    return replace(take, corrections=tuple(by_key.values()))


def has_valid_value(correction: Correction) -> bool:
    """Return whether the `value`, `target` and `anchor` of a correction from a file can be solved."""
    kind = correction.kind
    value = correction.value
    numbers = (*value, *correction.anchor, correction.display_offset_s)
    limit = np.inf if kind in VIEW_KINDS else _MAX_STORED_MAGNITUDE
    if not all(abs(number) < limit for number in numbers):
        return False
    if correction.anchor and not (kind in ("drag", "pin") and len(correction.anchor) == 4 and correction.anchor[3] > 0):
        return False
    if kind == "pin":
        return len(value) >= 3 and len(value) % 3 == 0
    if kind == "attach":
        return len(value) == 3 and correction.target in BODY_PARTS
    if kind in _VALUE_FORMS:
        return kind in _DESCRIPTIONS and len(value) in _VALUE_FORMS[kind][0] and not _find_range_error(correction)
    return kind != "move" or len(value) == 2


def remove_correction_groups(take: Take, numbers: Iterable[int]) -> Take:
    """Remove the groups of `group_corrections` that have `numbers`, which start at 1."""
    groups = group_corrections(take.corrections)
    removed_ids = set()
    for number in numbers:
        if not 1 <= number <= len(groups):
            raise CorrectionError(f"There is no correction {number}: the take has {len(groups)}.")
        removed_ids |= {id(correction) for correction in groups[number - 1]}
    remaining = tuple(correction for correction in take.corrections if id(correction) not in removed_ids)
    return replace(take, corrections=remaining)


def group_corrections(corrections: Sequence[Correction]) -> list[list[Correction]]:
    """Return the list entries in temporal order. Only moves of one joint with overlapping influence share an entry."""
    groups: list[list[Correction]] = []
    last_move_groups: dict[tuple[str, int, str], list[Correction]] = {}
    # A negative `person` is no longer captured.
    active = (correction for correction in corrections if correction.person >= 0)
    for correction in sorted(active, key=lambda correction: correction.span[0]):
        key = (correction.view, correction.person, correction.joint)
        group = last_move_groups.get(key)
        if correction.kind == "move" and group and correction.span[0] - group[-1].span[0] <= 2 * INFLUENCE_RADIUS_S:
            group.append(correction)
        else:
            groups.append([correction])
            if correction.kind == "move":
                last_move_groups[key] = groups[-1]
    return groups


def describe_group(take: Take, group: Sequence[Correction]) -> str:
    """Return the text for one entry of `group_corrections`, without its times."""
    first = group[0]
    description = _DESCRIPTIONS[first.kind].format(first.joint.replace("_", " "))
    if len(group) > 1:
        description += f" on {len(group)} frames"
    if first.kind == "posture":
        amount = first.value[0]
        description += f" {100 * amount:+.0f} cm" if first.joint == "stance_width" else f" {amount:+.0f} degrees"
    if first.target:
        description += f" to {first.target.replace('_', ' ') if first.kind == 'attach' else first.target}"
    if len(take.views) > 1 and first.kind in VIEW_KINDS:
        description += f" in {first.view}"
    if take.settings.people > 1:
        description += f" (performer {first.person + 1})"
    return description


def compute_swap_permutation(pixels: Array, time: Array, fps: float, swaps: Iterable[Correction]) -> Indices:
    """Return (frames, keypoints) each keypoint's source index in `pixels` (frames, keypoints, 2) after `swaps`.

    The spans are on the time base of `time` (frames,). A swap is skipped if the detections already agree with its
    `value`, as they may after a new detection.
    """
    permutation = np.tile(np.arange(len(KEYPOINTS)), (len(time), 1))
    for swap in swaps:
        rows = np.flatnonzero(compute_span_mask(time, swap.span, fps))
        group = SWAP_GROUPS[swap.joint]
        if rows.size and not (swap.value and _sample_side_vectors(pixels, permutation, rows, group) @ swap.value > 0):
            permutation[rows[:, None], group] = permutation[rows[:, None], OPPOSITE[group]]
    return permutation


def _sample_side_vectors(pixels: Array, permutation: Indices, rows: Indices, group: Sequence[int]) -> Array:
    """(2 * _SWAP_SAMPLE_COUNT,) the mean image vector from the right keypoints of `group` to the left ones."""
    rows = rows[np.linspace(0, len(rows) - 1, _SWAP_SAMPLE_COUNT + 2)[1:-1].round().astype(int)]
    left = [index for index in group if KEYPOINTS[index].startswith("left")]
    points = pixels[rows[:, None], permutation[rows]].astype(float)
    return np.nan_to_num(points[:, left] - points[:, OPPOSITE[left]]).mean(1).ravel()


def _set_swap_value(take: Take, swap: Correction, earlier_swaps: Sequence[Correction]) -> Correction:
    """`swap` is returned unchanged if the result has no keypoints in its span."""
    states = take.result.bases if take.result else ()
    view = get_view_names(take).index(swap.view)
    if not (frame_rates := [state.fps for state in states if state.person == swap.person]):
        return swap
    fit = concatenate_fits(states, swap.person, corrected=False)
    time = fit.time - get_view_offset(take, view)
    keypoints = next((keypoints for keypoints in fit.keypoints if keypoints.view == view), None)
    if keypoints is None or not (rows := np.flatnonzero(compute_span_mask(time, swap.span, frame_rates[0]))).size:
        return swap
    related = [earlier for earlier in earlier_swaps if (earlier.view, earlier.person) == (swap.view, swap.person)]
    permutation = compute_swap_permutation(keypoints.pixels, time, frame_rates[0], related)
    side_vectors = _sample_side_vectors(keypoints.pixels, permutation, rows, SWAP_GROUPS[swap.joint])
    return replace(swap, value=tuple((-side_vectors).tolist()))


def _get_key(correction: Correction, index: int) -> object:
    """Corrections that replace each other have equal keys. Every other correction has its unique `index`."""
    if correction.kind not in ("move", "drag", *ADJUSTMENT_KINDS):
        return index
    span = tuple(round(time_s / TIME_TOLERANCE_S) for time_s in correction.span)
    return correction.kind, correction.view, correction.person, correction.joint, span


def _contains_time(span: tuple[float, float], time_s: float) -> bool:
    return span[0] - TIME_TOLERANCE_S <= time_s <= span[1] + TIME_TOLERANCE_S


def _cancels_correction(correction: Correction, earlier: Correction) -> bool:
    """A disable cancels the moves of its joint within its span, and a pin or an attachment cancels the drags."""
    expected = (_CANCELED_KINDS[correction.kind], correction.view, correction.person, correction.joint)
    is_same_joint = (earlier.kind, earlier.view, earlier.person, earlier.joint) == expected
    return is_same_joint and _contains_time(correction.span, earlier.span[0])


def _is_pinned(drag: Correction, correction: Correction) -> bool:
    return correction.kind in ("pin", "attach") and _cancels_correction(correction, drag)


def _resolve_correction(take: Take, correction: Correction) -> list[Correction]:
    """Return the corrections to store for a validated `correction`, or raise `CorrectionError`."""
    if correction.kind not in ("nudge", "upright", *POSITION_KINDS):
        return [correction]
    if not (take.result and take.result.bases):
        raise CorrectionError(f"{correction.kind!r} needs a solved take. Re-solve it first.")
    offset_s = get_view_offset(take, get_view_names(take).index(correction.view))
    if len(correction.value) == 1 and not _contains_time(take.views[0].span, correction.value[0] + offset_s):
        raise CorrectionError(f"The time of {correction.kind!r}, {correction.value[0]:.2f} s, is outside the take.")
    if correction.kind == "upright":
        return _convert_upright_to_postures(take, take.result, correction, offset_s)
    resolved = resolve_position(take.result, correction, offset_s)
    positions = np.reshape(resolved.value, (-1, 3))
    offset = positions[len(positions) // 2]
    if resolved.kind != "attach":
        _, joint_positions = sample_pose(take.result.motions[resolved.person], sum(resolved.span) / 2 + offset_s)
        offset = offset - compute_part_positions(joint_positions, resolved.joint)
    if (distance_m := float(compute_norms(offset))) > _MAX_DISPLACEMENT_M or not has_valid_value(resolved):
        raise CorrectionError(
            f"The {resolved.kind} at {resolved.span[0]:.2f} s would move {resolved.joint} by {distance_m:.3g} m. "
            f"Give a position in meters, within {_MAX_DISPLACEMENT_M:g} m of it."
        )
    return [resolved]


def _convert_upright_to_postures(take: Take, result: Result, upright: Correction, offset_s: float) -> list[Correction]:
    """The result includes the postures that the new ones replace, so their amounts are added."""
    (time_s,) = upright.value
    amounts = compute_upright_posture(result, upright.person, time_s + offset_s)
    if (tilt_deg := max(abs(amounts["lean"]), abs(amounts["side_lean"]))) > _MAX_UPRIGHT_TILT_DEG:
        raise CorrectionError(
            f"The trunk is {tilt_deg:.0f} degrees from vertical at that time. Choose a frame where the performer "
            "stands upright."
        )
    postures = []
    for control, amount in amounts.items():
        posture = replace(upright, kind="posture", joint=control)
        if _contains_time(upright.span, time_s):
            key = _get_key(posture, -1)
            amount += sum(earlier.value[0] for earlier in take.corrections if _get_key(earlier, -2) == key)
        limit = POSTURE_LIMITS[control]
        postures.append(replace(posture, value=(float(np.clip(round(amount, 1), -limit, limit)),)))
    return postures


def _find_range_error(correction: Correction) -> str:
    """Return the error message if the value of one of `ADJUSTMENT_KINDS` is out of range, or else an empty string."""
    if correction.kind not in ADJUSTMENT_KINDS or not correction.value:
        return ""
    if correction.kind == "posture":
        limit = POSTURE_LIMITS[correction.joint]
        name, low, high = correction.joint, -limit, limit
        unit = "m" if name == "stance_width" else "degrees"
    elif correction.kind == "smooth":
        name, low, high, unit = "The smoothing radius", 0, MAX_SMOOTHING_RADIUS_S, "s"
    else:
        name, (low, high), unit = "The seat's height", SEAT_HEIGHT_RANGE_M, "m"
    if low - 1e-6 <= correction.value[0] <= high + 1e-6:  # Blender's properties are float32
        return ""
    return f"{name} must be from {low:g} to {high:g} {unit}, not {correction.value[0]:g}."


def _validate_pose_correction(correction: Correction) -> None:
    """Raise `CorrectionError` if the value or the target does not suit a 3D correction's kind."""
    kind = correction.kind
    length = len(correction.value)
    if kind in _VALUE_FORMS:
        lengths, description = _VALUE_FORMS[kind]
        if length not in lengths or (kind in ("drag", "nudge") and correction.span[0] != correction.span[1]):
            raise CorrectionError(f"{kind!r} takes {description}.")
    if kind == "pin" and length > 1 and length % 3:
        raise CorrectionError("'pin' takes no value, a time, or the x, y and z of each position.")
    if kind == "attach":
        side, _, name = correction.joint.partition("_")
        own_limb = correction.joint, f"{side}_{'elbow' if name == 'hand' else 'knee'}"
        if correction.target not in (targets := [part for part in BODY_PARTS if part not in own_limb]):
            raise CorrectionError(
                f"{correction.joint} can be pinned to one of {', '.join(targets)}, not {correction.target!r}."
            )
    if message := _find_range_error(correction):
        raise CorrectionError(message)


def _validate_correction(take: Take, correction: Correction) -> Correction:
    """Return `correction` with Python floats, or raise `CorrectionError`."""
    names = get_view_names(take)
    performer_count = len(take.result.motions) if take.result else take.settings.people
    if correction.kind not in JOINTS_BY_KIND:
        raise CorrectionError(f"A correction is one of {', '.join(JOINTS_BY_KIND)}, not {correction.kind!r}.")
    if correction.joint not in (joints := JOINTS_BY_KIND[correction.kind]):
        raise CorrectionError(f"{correction.kind!r} takes one of {', '.join(joints)}, not {correction.joint!r}.")
    if correction.view not in names:
        raise CorrectionError(f"The take has no view called {correction.view!r}. Choose from {', '.join(names)}.")
    if not 0 <= correction.person < performer_count:
        raise CorrectionError(f"There is no performer {correction.person + 1}: the take has {performer_count}.")
    view = names.index(correction.view)
    first_s, last_s = np.subtract(take.views[0].span, get_view_offset(take, view)).tolist()
    start, end = map(float, correction.span)
    if correction.kind in ("upright", "pin", "attach", *ADJUSTMENT_KINDS):  # an infinite span is the whole take
        start = first_s if start == -np.inf else start
        end = last_s if end == np.inf else end
    value = tuple(map(float, correction.value))
    if not np.isfinite([start, end, *value]).all() or end < start:
        raise CorrectionError(f"A correction needs finite numbers, and cannot end ({end:g} s) before it starts.")
    if correction.kind == "move":
        if start != end or len(value) != 2:
            raise CorrectionError("A move needs one time, and a pixel's x and y.")
        size = np.array(take.views[view].size or _MAX_IMAGE_SIZE_PX)
        if (abs(value - size / 2) > 1.5 * size).any():  # allows one image size beyond each edge
            raise CorrectionError(
                f"The move of {correction.joint} at {start:.2f} s, to pixel {value[0]:g}, {value[1]:g}, is far outside "
                f"{correction.view}. Put it in or near the image."
            )
    if correction.kind == "swap" and len(value) not in (0, 2 * _SWAP_SAMPLE_COUNT):
        raise CorrectionError("A swap takes no value.")
    tolerance_s = 1 / take.views[0].rate
    if end < first_s - tolerance_s or start > last_s + tolerance_s:
        raise CorrectionError(
            f"A correction at {start:.2f} s is outside the take, which runs from {first_s:.2f} s to {last_s:.2f} s."
        )
    if len(correction.anchor) not in (0, 4):
        raise CorrectionError(f"A correction's anchor has 4 numbers or none, not {len(correction.anchor)}.")
    correction = replace(correction, span=(start, end), value=value, anchor=tuple(map(float, correction.anchor)))
    _validate_pose_correction(correction)
    return correction
