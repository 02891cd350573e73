"""Opening a view's footage, with its markers, in a Movie Clip Editor."""

import hashlib
import itertools
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import bpy
import numpy as np
from bpy.types import MovieClip, Object, Scene

from ...mocap_core.footage.display_matrix import DisplayOrientation, read_orientation
from ...mocap_core.numerics.arrays import Array
from ...mocap_core.review.report import get_reviewable_result
from ...mocap_core.take import Take, View
from ...mocap_core.take.corrections import get_view_names, get_view_offset
from ..blender.camera_conversion import get_image_size
from ..blender.errors import SceneError
from ..blender.movie_clips import load_clip, read_footage_size
from ..blender.scene import get_scene_fps, push_undo
from ..blender.viewports import has_review_camera, is_side_view
from ..jobs import supervisor
from ..jobs.solve_requests import update_markers
from ..jobs.workers import WorkerRequest
from ..review.markers import collect_marker_edits, reset_markers
from ..state.clip_mapping import ClipMapping, read_clip_mapping, write_clip_mapping
from ..state.footage_identity import format_mismatch_warning, is_other_footage, read_fingerprint
from ..state.properties import resolve_path
from ..state.take_store import copy_atomically, ensure_take_entry, get_takes_directory, load_take

_SOURCE_DIGEST_PROPERTY = "limbwise_footage"  # custom property of a clip: a digest of its footage and frame range
_INDEX_SUFFIX = ".npz"  # beside a proxy: the source time of each frame, and the source image size
_MAX_TIMESTAMP_ERROR_FRAMES = 0.1  # footage whose timestamps are further from whole frames needs a proxy


def open_view(label: str, scene: Scene, view_index: int, on_ready: Callable[[Scene], list[str]] | None = None) -> None:
    """Show a view of the scene's take in a Movie Clip Editor. `label` names the job and the undo step.

    Footage that does not have exactly one image per scene frame is first transcoded to a proxy by the worker.
    If `on_ready` is given, it is called instead of opening the editor, and returns messages for the user.
    """

    def present_clip(undo_label: str, scene: Scene, clip: MovieClip | None) -> list[str]:
        messages = on_ready(scene) if on_ready else []
        _present_markers(undo_label, scene, None if on_ready else clip)
        return messages

    take = load_take(scene)
    fps = get_scene_fps(scene)
    view = take.views[view_index]
    camera = get_reviewable_result(take).cameras[view_index]
    if camera is None:
        raise SceneError(f"{view.name} was left out of the solve, so it has no joints to correct.")
    path = Path(view.source)
    source = ensure_take_entry(scene, take).sources[view_index]
    is_mismatched = is_other_footage(view, path)
    size = None if is_mismatched else read_footage_size(path)
    start_s, end_s = np.clip(np.subtract(take.views[0].span, get_view_offset(take, view_index)), *view.span)
    first_frame = round(start_s * fps)
    frame_count = round(end_s * fps) - first_frame + 1
    cache_key = [size and read_fingerprint(path), take.settings.footage_fps, round(fps, 3), first_frame, frame_count]
    cache_key.append(None if size else view.size or get_image_size(camera))
    digest = hashlib.sha256(repr(cache_key).encode()).hexdigest()[:8]
    if read_clip_mapping(source.clip) and source.clip.get(_SOURCE_DIGEST_PROPERTY) == digest:
        is_proxy = digest in Path(source.clip.filepath).name
        if not is_proxy and resolve_path(source.clip.filepath) != path:
            source.clip.filepath = str(path)  # the previous path may now hold other footage
        if _is_file_present(source.clip):
            supervisor.status.notes = present_clip(label, scene, source.clip)
            return
    if any(edit.view == get_view_names(take)[view_index] for edit in collect_marker_edits(scene)):
        raise SceneError("The footage or the frame rate has changed. Press Re-solve first, to keep your markers.")

    def assign_clip(scene: Scene, clip: MovieClip | None, mapping: ClipMapping) -> None:
        if clip is None:
            raise SceneError(f"Blender cannot show the footage of {view.name}.")
        clip.name = f"{view.name} joints"
        clip[_SOURCE_DIGEST_PROPERTY] = digest
        write_clip_mapping(clip, mapping)
        reset_markers(clip, mapping)
        ensure_take_entry(scene, take).sources[view_index].clip = clip

    # Blender ignores the mirroring in a display matrix, and Blender 4.3 also ignores its rotation.
    is_untagged = read_orientation(path) == DisplayOrientation()
    if size and size == view.size and is_untagged and _matches_scene_fps(take, view, fps) and (clip := load_clip(path)):
        if clip.source == "MOVIE" and np.isclose(clip.fps, fps, rtol=1e-4):
            times_s = (first_frame + np.arange(frame_count)) / fps
            assign_clip(scene, clip, ClipMapping(first_frame + 1, times_s, size, 0.0, fps))
            supervisor.status.notes = present_clip(label, scene, clip)
            return
        bpy.data.movieclips.remove(clip)
    proxy_path = _find_proxy_path(f"{view.name[:50]}_{digest}")

    def show_proxy(scene: Scene, undo_label: str) -> list[str]:
        times_s, image_size = _read_proxy_index(proxy_path)
        clip = load_clip(proxy_path)
        assign_clip(scene, clip, ClipMapping(1, times_s, image_size, first_frame / fps, fps))
        messages = present_clip(undo_label, scene, clip)
        if is_mismatched:
            return [format_mismatch_warning(view)]
        if not size:
            return [f"{view.name} has no images, so its joints are shown on grey. Relink it under Takes."]
        return messages

    def handle_result(scene: Scene, output_path: Path) -> list[str]:
        copy_atomically(output_path, proxy_path.with_suffix(_INDEX_SUFFIX))
        return show_proxy(scene, "")

    if proxy_path.exists():
        supervisor.status.notes = show_proxy(scene, label)
        return
    arguments = {
        "source": str(path) if size else None,
        "size": view.size or get_image_size(camera),
        "rate": fps,
        "video": str(proxy_path),
        "footage_fps": take.settings.footage_fps,
        "first_s": first_frame / fps,
        "count": frame_count,
    }
    supervisor.start_job(label, scene, WorkerRequest("review:write_proxy", arguments), handle_result)


def _find_proxy_path(stem: str) -> Path:
    """Return the path of a complete proxy named after `stem`, or else an unused path.

    A proxy is never overwritten: Blender may have it open, and Windows then denies the write.
    """
    for number in itertools.count(1):
        path = get_takes_directory() / f"{stem}_{number}.mp4"
        if not path.exists() and not path.with_suffix(_INDEX_SUFFIX).exists():
            break
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile):
            if _read_proxy_index(path) and read_footage_size(path):
                break
    return path


def _read_proxy_index(proxy_path: Path) -> tuple[Array, tuple[int, int]]:
    """Return the source time in seconds of each frame (frames,), and the source's width and height in pixels."""
    with np.load(proxy_path.with_suffix(_INDEX_SUFFIX)) as index:
        width, height = index["size"].tolist()
        return index["times"], (width, height)


def _is_file_present(clip: MovieClip) -> bool:
    return Path(bpy.path.abspath(clip.filepath)).exists()


def _matches_scene_fps(take: Take, view: View, fps: float) -> bool:
    """Return whether every timestamp of `view` falls on a whole frame at `fps`, with no frame rate override."""
    frames = np.concatenate([view.span, *(track.time for track in view.tracks)]) * fps
    return not take.settings.footage_fps and bool(abs(frames - frames.round()).max() < _MAX_TIMESTAMP_ERROR_FRAMES)


def _present_markers(undo_label: str, scene: Scene, clip: MovieClip | None) -> None:
    update_markers(scene)
    if undo_label:
        push_undo(undo_label)
    if clip and not bpy.app.background:
        # A timer is needed because an area must not change while one of its buttons is being handled.
        open_editor = partial(_open_editor, bpy.context.window.as_pointer(), clip.name)
        bpy.app.timers.register(open_editor, first_interval=0.05)


def _open_editor(window_pointer: int, clip_name: str) -> None:
    for window in bpy.context.window_manager.windows:
        if window.as_pointer() == window_pointer and (area := _ensure_editor_area(window)):
            with bpy.context.temp_override(window=window, area=area):
                space: Any = area.spaces.active
                space.mode = "TRACKING"
                space.view = "CLIP"
                space.clip = bpy.data.movieclips.get(clip_name)
                space.show_disabled = space.show_region_ui = space.show_names = True
                space.show_track_path = space.show_region_toolbar = False
            bpy.app.timers.register(partial(_initialize_editor_view, area.as_pointer()), first_interval=0.3)


def restore_viewports(camera: Object | None) -> None:
    """Return a Movie Clip Editor that replaced the only camera view to the 3D Viewport, and look through `camera`."""
    window = bpy.context.window
    if window is None or bpy.app.background:
        return
    areas: list[Any] = list(window.screen.areas)
    viewports = [area.spaces.active for area in areas if area.type == "VIEW_3D"]
    editors = [area for area in areas if area.type == "CLIP_EDITOR" and any(map(has_review_camera, area.spaces))]
    if editors and all(map(is_side_view, viewports)):
        for space in filter(has_review_camera, editors[0].spaces) if camera else ():
            space.camera = camera
        bpy.app.timers.register(partial(_show_viewport, editors[0].as_pointer()), first_interval=0.01)


def _show_viewport(area_pointer: int) -> None:
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            if area.as_pointer() == area_pointer:
                area.type = "VIEW_3D"


def _ensure_editor_area(window: Any) -> Any:
    """Return the window's Movie Clip Editor area, splitting the widest 3D Viewport to create one if necessary."""
    areas = list(window.screen.areas)
    editors = [area for area in areas if area.type == "CLIP_EDITOR" and area.spaces.active.view == "CLIP"]
    viewports = [area for area in areas if area.type == "VIEW_3D" and not is_side_view(area.spaces.active)]
    camera_views = [area for area in viewports if has_review_camera(area.spaces.active)]
    if not editors and camera_views and any(is_side_view(area.spaces.active) for area in areas):
        editors = [max(camera_views, key=lambda area: area.width)]  # a third column would be too narrow
        editors[0].type = "CLIP_EDITOR"
    elif not editors and viewports:
        viewport = max(viewports, key=lambda area: area.width)
        with bpy.context.temp_override(window=window, area=viewport):
            bpy.ops.screen.area_split(direction="VERTICAL", factor=0.65)
        # There is no new area if the viewport is too small to split.
        for new_area in [area for area in window.screen.areas if area not in areas]:
            viewport.type = "CLIP_EDITOR"  # the original area is the larger one
            editors = [viewport]
            with bpy.context.temp_override(window=window, area=new_area):
                # The sidebar would cover the character, and the clip editor has the same buttons.
                new_area.spaces.active.show_region_ui = False
    return editors[0] if editors else None


def _initialize_editor_view(area_pointer: int) -> None:
    """Frame the markers and activate the Limbwise tab. Both require that the editor has been drawn once."""
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            if area.as_pointer() == area_pointer and area.type == "CLIP_EDITOR" and area.spaces.active.clip:
                regions: Any = {region.type: region for region in area.regions}
                with suppress(TypeError, AttributeError):  # raised while the tab does not exist yet
                    regions["UI"].active_panel_category = "Limbwise"
                with bpy.context.temp_override(window=window, area=area, region=regions["WINDOW"]):
                    _frame_markers(area.spaces.active.clip)
                area.tag_redraw()


def _frame_markers(clip: Any) -> None:
    bpy.ops.clip.view_all(fit_view=True)
    selection = {track: track.select for track in clip.tracking.tracks}
    for track in selection:
        track.select = True
    bpy.ops.clip.view_selected()
    bpy.ops.clip.view_zoom_out()
    for track, was_selected in selection.items():
        track.select = was_selected
