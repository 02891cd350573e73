"""Detecting whether the user has modified an action that the add-on wrote."""

import hashlib
from functools import cache
from typing import Any

import bpy
import numpy as np
from bpy.types import Action

from .compat import get_fcurves
from .fcurves import read_control_points

_DIGEST_PROPERTY = "limbwise_action_digest"  # custom property: the digest of the action as the add-on wrote it
# Selection, editor layout and runtime state, which change when an action is only viewed or saved.
_TRANSIENT_PROPERTIES = frozenset(
    {"select", "active", "hide", "show_expanded", "show_expanded_graph", "color", "is_valid"}
    | {"tag", "use_extra_user", "is_runtime_data"}
)
_CHILD_COLLECTIONS = ("pose_markers", "slots", "layers", "strips", "channelbags", "groups", "modifiers")
# The storage type of each scalar keyframe attribute. `foreach_get` is fast only with the storage type.
_KEYFRAME_ATTRIBUTES: dict[str, Any] = {
    **dict.fromkeys(("amplitude", "back", "period"), np.float32),
    **dict.fromkeys(("interpolation", "easing", "type", "handle_left_type", "handle_right_type"), np.uint8),
}


def mark_unmodified(action: Action) -> None:
    """Store the digest of `action`, against which `is_unmodified` compares."""
    action[_DIGEST_PROPERTY] = _compute_digest(action)


def has_recorded_state(action: Action) -> bool:
    """Return False for the user's actions, and for those of release 0.2.1, whose digest covers only positions."""
    return action.get(_DIGEST_PROPERTY) is not None


def is_unmodified(action: Action) -> bool:
    """Return whether `action` has a stored digest that matches its current state."""
    return has_recorded_state(action) and action[_DIGEST_PROPERTY] == _compute_digest(action)


def has_users(action: Action) -> bool:
    """Return whether any data-block references `action`. A fake user does not count."""
    return bool(bpy.data.user_map(subset=[action])[action])


def release_action(action: Action) -> None:
    """Delete an action that has been unassigned if it is unmodified and unused, or else keep it in the file."""
    if action.library:
        return
    if is_unmodified(action) and not has_users(action):
        bpy.data.actions.remove(action)
    else:
        action.use_fake_user = True


def _compute_digest(action: Action) -> str:
    """Return a SHA-256 digest of `action`. It may differ between Blender versions, and the action is then kept."""
    custom_keys = sorted(set(action.keys()) - {_DIGEST_PROPERTY})
    digest = hashlib.sha256(repr((custom_keys, action.asset_data is None, _get_settings(action))).encode())
    for curve in get_fcurves(action):
        color = (curve.color.r, curve.color.g, curve.color.b) if curve.color_mode == "CUSTOM" else None
        digest.update(repr((_get_settings(curve), curve.group and curve.group.name, color)).encode())
        left_handles, positions, right_handles = read_control_points(curve)
        for coordinates in (positions, left_handles, right_handles):
            digest.update(coordinates.view(np.uint64).tobytes())  # one element per point is faster to gather
        points = curve.keyframe_points
        for name, dtype in _KEYFRAME_ATTRIBUTES.items():
            values = np.empty(len(positions), dtype)
            points.foreach_get(name, values)
            digest.update(values.tobytes())
    return digest.hexdigest()


def _get_settings(struct: Any) -> list[Any]:
    """Return the editable RNA property values of `struct` and, recursively, of its `_CHILD_COLLECTIONS`."""
    settings: list[Any] = []
    struct_type: Any = type(struct)
    for name, is_array in _list_properties(struct_type):
        value = getattr(struct, name)
        if name in _CHILD_COLLECTIONS:
            settings.append([_get_settings(child) for child in value])
        else:
            settings.append(tuple(value) if is_array else value)
    return settings


@cache
def _list_properties(struct_type: Any) -> list[tuple[str, bool]]:
    """Return the name of each property that `_get_settings` reads, and whether it is an array."""
    return [
        (definition.identifier, getattr(definition, "is_array", False))
        for definition in struct_type.bl_rna.properties
        if definition.identifier in _CHILD_COLLECTIONS
        or not (
            definition.is_readonly or definition.type == "POINTER" or definition.identifier in _TRANSIENT_PROPERTIES
        )
    ]
