"""Moving the playhead and scrolling the animation editors to a frame range."""

from typing import Any

import bpy
from bpy.types import Scene

PreviewRange = tuple[bool, int, int]  # whether the preview range is enabled, and its first and last frames


def get_preview_range(scene: Scene) -> PreviewRange:
    """Return the scene's preview range, for `set_preview_range`."""
    return scene.use_preview_range, scene.frame_preview_start, scene.frame_preview_end


def set_preview_range(scene: Scene, is_enabled: bool, first: int, last: int) -> None:
    """Set the scene's preview range."""
    scene.use_preview_range = True  # Blender overwrites the frames of a disabled preview range
    scene.frame_preview_start = first
    scene.frame_preview_end = last
    scene.use_preview_range = bool(is_enabled)


def show_frame_range(scene: Scene, first: int, last: int, *, always_fit: bool = False) -> None:
    """Move the playhead to `first` unless it is in the range, and fit the range in each Timeline that does not show it.

    A Timeline or Dope Sheet keeps its view if the playhead is visible there and did not move, unless `always_fit`.
    """
    is_playhead_moved = not first <= scene.frame_current <= last
    if is_playhead_moved:
        scene.frame_set(first)
    for window in () if bpy.app.background else bpy.context.window_manager.windows:
        for area in window.screen.areas if window.scene == scene else ():
            if area.type == "DOPESHEET_EDITOR":
                region: Any = next(region for region in area.regions if region.type == "WINDOW")
                left, right = (region.view2d.region_to_view(x, 0)[0] for x in (0, region.width))
                if always_fit or is_playhead_moved or not left <= scene.frame_current <= right:
                    with bpy.context.temp_override(window=window, area=area, region=region):
                        _fit_frame_range(scene, first, last)


def _fit_frame_range(scene: Any, first: int, last: int) -> None:
    """Fit the range in the context's editor. A region's view is read-only, so this frames a temporary preview range."""
    previous_range = get_preview_range(scene)
    try:
        set_preview_range(scene, True, first, last)
        bpy.ops.anim.scene_range_frame()
    finally:
        set_preview_range(scene, *previous_range)
