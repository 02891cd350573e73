"""An overlay in the Movie Clip Editor that makes the markers visible, and joins them by bone lines."""

from typing import Any

import bpy
import numpy as np
from bpy.types import MovieClip

from ...mocap_core.numerics.arrays import Array
from ..state.clip_mapping import read_clip_mapping
from .drawing import CENTER_COLOR, draw_discs, draw_hint, draw_lines, get_side_color
from .markers import parse_track_name

_LIMB_BONES = (
    ("shoulder", "elbow"),
    ("elbow", "wrist"),
    ("shoulder", "hip"),
    ("hip", "knee"),
    ("knee", "ankle"),
    ("ankle", "heel"),
    ("heel", "toe"),
)
_BONE_LINES = (
    *((f"{side}_{start}", f"{side}_{end}") for side in ("left", "right") for start, end in _LIMB_BONES),
    ("left_shoulder", "right_shoulder"),
    ("left_hip", "right_hip"),
)
_DISABLED_COLOR = (0.45, 0.45, 0.45)
_MARKER_RADIUS_PX = 3.5
_SELECTED_RADIUS_PX = 5.5
_HINT = "Drag a marker onto its joint, then press Re-solve"


def read_frame_markers(clip: MovieClip, scene_frame: int) -> dict[tuple[int, str], tuple[Any, Any]]:
    """Return the track and the marker of each performer's keypoints on a scene frame."""
    clip_frame = scene_frame - clip.frame_start + 1
    return {
        subject: (track, marker)
        for track in clip.tracking.tracks
        if not track.hide
        and (subject := parse_track_name(track.name))
        and (marker := track.markers.find_frame(clip_frame))
    }


def find_bone_lines(markers: dict[tuple[int, str], tuple[Any, Any]]) -> list[tuple[tuple[int, str], tuple[int, str]]]:
    """Return the pairs of keys of `markers` that a bone joins, if both are enabled."""
    enabled = {subject for subject, (_, marker) in markers.items() if not marker.mute}
    pairs = [
        ((performer, start), (performer, end))
        for performer in sorted({performer for performer, _ in enabled})
        for start, end in _BONE_LINES
    ]
    return [pair for pair in pairs if enabled.issuperset(pair)]


def draw_overlay() -> None:
    """Draw handler of the Movie Clip Editor."""
    space: Any = bpy.context.space_data
    if space.view != "CLIP" or space.mode != "TRACKING" or not read_clip_mapping(space.clip):
        return
    markers = read_frame_markers(space.clip, space.clip_user.frame_current)
    view: Any = bpy.context.region.view2d
    pixels: dict[tuple[int, str], Array] = {
        subject: np.array(view.view_to_region(*(marker.co + track.offset), clip=False), float)
        for subject, (track, marker) in markers.items()
    }
    lines = find_bone_lines(markers)
    colors = [
        color if (color := get_side_color(start)) == get_side_color(end) else CENTER_COLOR
        for (_, start), (_, end) in lines
    ]
    draw_lines(np.reshape([(pixels[start], pixels[end]) for start, end in lines], (-1, 2, 2)), colors)
    for is_selected, radius_px in ((False, _MARKER_RADIUS_PX), (True, _SELECTED_RADIUS_PX)):
        subjects = [subject for subject, (track, _) in markers.items() if track.select == is_selected]
        colors = [_DISABLED_COLOR if markers[subject][1].mute else get_side_color(subject[1]) for subject in subjects]
        draw_discs(np.reshape([pixels[subject] for subject in subjects], (-1, 2)), radius_px, colors)
    draw_hint(_HINT)
