"""Registration of the draw handlers of all review overlays."""

from typing import Any

import bpy

from . import handles, marker_overlay, timeline

_OVERLAYS: tuple[tuple[Any, Any], ...] = (
    (bpy.types.SpaceDopeSheetEditor, timeline.draw_overlay),
    (bpy.types.SpaceClipEditor, marker_overlay.draw_overlay),
    (bpy.types.SpaceView3D, handles.draw_overlay),
)
_draw_handlers: list[tuple[Any, Any]] = []


def add_draw_handlers() -> None:
    """Start drawing the overlays."""
    for space_type, draw in _OVERLAYS:
        _draw_handlers.append((space_type, space_type.draw_handler_add(draw, (), "WINDOW", "POST_PIXEL")))


def remove_draw_handlers() -> None:
    """Stop drawing the overlays."""
    while _draw_handlers:
        space_type, handler = _draw_handlers.pop()
        space_type.draw_handler_remove(handler, "WINDOW")
