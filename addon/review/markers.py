"""A take's keypoints as tracking markers on movie clips.

Each clip stores a snapshot of the markers as they were written. Any difference from it is a user correction.
"""

from typing import Any

import numpy as np
from bpy.types import MovieClip, Scene

from ...mocap_core.numerics.arrays import Mask
from ...mocap_core.review.markers import (
    MARKER_KEYPOINTS,
    MarkerTrack,
    build_marker_tracks,
    convert_edits_to_corrections,
    find_edited_markers,
)
from ...mocap_core.take import Correction, Take
from ...mocap_core.take.corrections import get_view_names, get_view_offset
from ..blender.scene import get_scene_fps
from ..state.clip_mapping import ClipMapping, read_clip_mapping
from ..state.review import convert_frame_to_time
from ..state.take_store import find_current_entry, load_take
from .drawing import get_side_color

_SNAPSHOT_PROPERTY = "limbwise_markers"  # custom property of a clip: float32 rows of (x, y, enabled) for each track
# Half the search area's size, relative to the longer image side. Empirical: hands move faster than the background.
_SEARCH_RADIUS_FRACTION = 0.06


def format_track_name(performer: int, keypoint: str) -> str:
    """Return the track name for a 0-based `performer` and a keypoint name, such as "left wrist 2"."""
    return keypoint.replace("_", " ") + (f" {performer + 1}" if performer else "")


def parse_track_name(name: str) -> tuple[int, str] | None:
    """Invert `format_track_name`. Return None for a track that is not the add-on's."""
    prefix, _, number = name.rpartition(" ")
    performer, label = (int(number) - 1, prefix) if number.isdecimal() else (0, name)
    keypoint = label.replace(" ", "_")
    return (performer, keypoint) if keypoint in MARKER_KEYPOINTS and performer >= 0 else None


def reset_markers(clip: MovieClip, mapping: ClipMapping) -> None:
    """Discard the snapshot of `clip`, and give the add-on's tracks the frame range of `mapping`."""
    clip.pop(_SNAPSHOT_PROPERTY, None)
    for track in clip.tracking.tracks:
        if parse_track_name(track.name):
            _allocate_markers(track, mapping)


def find_marker_clips(scene: Scene) -> list[tuple[int, MovieClip, ClipMapping]]:
    """Return the view index, clip and mapping of each opened view. It is empty if the take has no solve state."""
    entry = find_current_entry(scene)
    return [
        (view_index, source.clip, mapping)
        for view_index, source in enumerate(entry.sources if entry else ())
        if (mapping := read_clip_mapping(source.clip)) and (result := load_take(scene).result) and result.bases
    ]


def show_markers(scene: Scene, *, keep_edits: bool = True) -> None:
    """Write the markers of the scene's take on its opened clips, and align those clips with the keyframes."""
    for view_index, clip, mapping in find_marker_clips(scene):
        take = load_take(scene)
        start_s = mapping.start_s + get_view_offset(take, view_index)
        clip.frame_start = find_current_entry(scene).zero_frame + round(start_s * get_scene_fps(scene))
        _write_tracks(clip, mapping, take, view_index, keep_edits)


def collect_marker_edits(scene: Scene) -> list[Correction]:
    """Return the user's marker edits since the markers were written, as corrections."""
    entry = find_current_entry(scene)
    corrections = []
    for view_index, source in enumerate(entry.sources if entry else ()):
        if mapping := read_clip_mapping(source.clip):
            for track in source.clip.tracking.tracks:
                if (snapshot := _read_snapshot(source.clip, track.name)) and (subject := parse_track_name(track.name)):
                    take = load_take(scene)
                    view_name = get_view_names(take)[view_index]
                    first_frame = source.clip.frame_start + mapping.first_frame - 1
                    start_s = convert_frame_to_time(scene, take, first_frame) - get_view_offset(take, view_index)
                    frame_times = start_s + np.arange(len(mapping.times_s)) / get_scene_fps(scene)
                    current = _read_markers(track, mapping, snapshot)
                    corrections += convert_edits_to_corrections(
                        snapshot, current, mapping.times_s, view_name, *subject, frame_times=frame_times
                    )
    return corrections


def _write_tracks(clip: MovieClip, mapping: ClipMapping, take: Take, view_index: int, keep_edits: bool) -> None:
    snapshots = {}
    tracks = clip.tracking.tracks
    for performer in range(len(take.result.motions)):
        for keypoint, (markers, is_keyed) in build_marker_tracks(take, view_index, performer, mapping.times_s).items():
            name = format_track_name(performer, keypoint)
            snapshots[name] = np.column_stack([markers.pixels, markers.enabled]).astype("f4").tobytes()
            if (track := tracks.get(name)) is None:
                track = tracks.new(name=name, frame=mapping.first_frame)
                track.use_custom_color = True
                track.color = get_side_color(keypoint)
                track.pattern_match = "PREV_FRAME"  # a limb's appearance changes from frame to frame
            elif keep_edits and (snapshot := _read_snapshot(clip, name)):
                # These edits were either made while the worker ran, or are already part of `take`.
                current = _read_markers(track, mapping, snapshot)
                is_edited = find_edited_markers(snapshot, current, mapping.times_s)
                markers.enabled[is_edited] = current.enabled[is_edited]
                is_keyed[is_edited] = current.enabled[is_edited]
                markers.pixels[is_edited & current.enabled] = current.pixels[is_edited & current.enabled]
            _write_markers(track, mapping, markers, is_keyed)
    for track in tracks:
        if parse_track_name(track.name):
            track.hide = track.name not in snapshots  # hides performers who are no longer captured
    clip[_SNAPSHOT_PROPERTY] = snapshots


def _read_snapshot(clip: MovieClip, track_name: str) -> MarkerTrack | None:
    if (stored := clip.get(_SNAPSHOT_PROPERTY, {}).get(track_name)) is None:
        return None
    table = np.frombuffer(stored, "f4").reshape(-1, 3)
    return MarkerTrack(table[:, :2].astype(float), table[:, 2] > 0)


def _read_attribute(markers: Any, name: str, dtype: Any, component_count: int = 1) -> Any:
    values = np.empty(component_count * len(markers), dtype)
    markers.foreach_get(name, values)
    return values


def _read_markers(track: Any, mapping: ClipMapping, snapshot: MarkerTrack) -> MarkerTrack:
    """Return the markers of `track` in the view's pixels. A deleted marker keeps its value from `snapshot`."""
    rows = _read_attribute(track.markers, "frame", np.int32) - mapping.first_frame
    is_in_range = (rows >= 0) & (rows < len(mapping.times_s))
    pixels = snapshot.pixels.copy()
    enabled = snapshot.enabled.copy()
    coordinates = _read_attribute(track.markers, "co", np.float32, 2).reshape(-1, 2)
    pixels[rows[is_in_range]] = (coordinates[is_in_range] * [1, -1] + [0, 1]) * mapping.size - 0.5
    enabled[rows[is_in_range]] = ~_read_attribute(track.markers, "mute", bool)[is_in_range]
    return MarkerTrack(pixels, enabled)


def _allocate_markers(track: Any, mapping: ClipMapping) -> None:
    """Give `track` a marker on each frame of `mapping`, and on no other frame."""
    expected_frames = mapping.first_frame + np.arange(len(mapping.times_s))
    actual_frames = _read_attribute(track.markers, "frame", np.int32)
    for frame in np.setdiff1d(expected_frames, actual_frames).tolist():
        track.markers.insert_frame(frame)
    for frame in np.setdiff1d(actual_frames, expected_frames)[::-1].tolist():
        track.markers.delete_frame(frame)
    # An inserted marker has an empty search area, on which Blender's tracker fails.
    is_empty = _read_attribute(track.markers, "search_max", np.float32, 2) == 0
    for name, sign in (("search_min", -1), ("search_max", 1)):
        corner = sign * _SEARCH_RADIUS_FRACTION * max(mapping.size) / np.array(mapping.size)
        current_corners = _read_attribute(track.markers, name, np.float32, 2)
        corners = np.where(is_empty, np.tile(corner, len(expected_frames)), current_corners)
        track.markers.foreach_set(name, corners.astype("f4"))


def _write_markers(track: Any, mapping: ClipMapping, markers: MarkerTrack, is_keyed: Mask) -> None:
    _allocate_markers(track, mapping)
    # Blender's marker coordinates are normalized, with the origin at the bottom left corner of the image.
    coordinates = ((markers.pixels + 0.5) / mapping.size - [0, 1]) * [1, -1]
    track.markers.foreach_set("co", coordinates.astype(np.float32).ravel())
    track.markers.foreach_set("mute", ~markers.enabled)
    track.markers.foreach_set("is_keyed", is_keyed)
