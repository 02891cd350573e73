"""The sidebar: every panel draws, times are scene frames, and the trim and the playhead follow the footage."""

import re
from dataclasses import replace

import bpy
import numpy as np
import pytest
from fixtures.blender_results import SAMPLE
from fixtures.humanoids import build_humanoid
from fixtures.panel_layouts import DrawnItems, draw_panels, list_panels
from fixtures.squat_takes import create_squats, create_take

from mocap_core.footage.source import open_footage
from mocap_core.formats.take_file import write_take
from mocap_core.pipeline.solve import solve_take
from mocap_core.retarget.settings import RETARGETING_OPTIONS
from mocap_core.settings import SETTING_SPECS


@pytest.fixture(scope="module")
def take_path(tmp_path_factory):
    take = create_take(create_squats(1.2), hands=False, fps=30.0)
    path = tmp_path_factory.mktemp("panels") / "squat.take"
    write_take(path, replace(take, result=solve_take(take)))
    return path


def test_top_level_panels_follow_the_job(scene):
    panels = [panel for panel in list_panels() if panel.bl_space_type == "VIEW_3D"]
    top_level = sorted((panel for panel in panels if not hasattr(panel, "bl_parent_id")), key=lambda p: p.bl_order)
    expected = ["Footage", "Capture", "Review and Fix", "Action", "Export", "Advanced"]
    assert [panel.bl_label for panel in top_level] == expected


def test_every_panel_draws_and_every_setting_is_reachable(addon, scene, take_path):
    state = scene.limbwise
    items = DrawnItems()
    draw_panels(list_panels(), items)
    state.target, _ = build_humanoid()
    bpy.ops.limbwise.open_take(filepath=str(take_path))
    bpy.ops.limbwise.add_hand_pose()
    bpy.ops.limbwise.add_shape_binding()
    bpy.ops.limbwise.add_footage(filepath=str(SAMPLE))
    state.target.data["rig_id"] = "rigify"
    scene.limbwise_batch.rows.add().name = "walk"
    scene.limbwise_training.files.add()
    addon.jobs.supervisor.status.notes = ["A note."]
    for tool in scene.limbwise_review.bl_rna.properties["tool"].enum_items:
        scene.limbwise_review.tool = tool.identifier
        draw_panels(list_panels(), items)
    state.use_scene_cameras = True
    scene.limbwise_training.detector_source = "LABELS"
    state.take = str(take_path.with_name("missing.take"))
    draw_panels(list_panels(), items)

    assert {panel.bl_label for panel in list_panels()} <= set(items.texts)
    frame_names = {"start": "frame_start", "end": "frame_end", "neutral_face": "neutral_face_frame"}
    expected = {("LimbwiseScene", frame_names.get(name, name)) for name in SETTING_SPECS if name != "fps"}
    expected |= {("LimbwiseRetargeting", frame_names.get(name, name)) for name in RETARGETING_OPTIONS}
    assert not expected - items.properties
    jargon = re.compile(r"lifter|up edge|doubt|many takes|plant feet", re.IGNORECASE)
    assert not set(filter(jargon.search, items.texts))
    assert {text for text in items.texts if text.endswith("(s)")} <= {"Offset (s)"}


@pytest.mark.parametrize(("fps", "fps_base"), [(24, 1), (30, 1.001), (60, 1)])
def test_trim_frames_round_trip_and_scripts_keep_seconds(scene, fps, fps_base):
    scene.render.fps, scene.render.fps_base, scene.frame_start = fps, fps_base, 101
    state = scene.limbwise
    assert (state.frame_start, state.frame_end) == (101, 0)
    for first, length in np.random.default_rng(0).integers(1, 50_000, (30, 2)).tolist():
        state.frame_start, state.frame_end = 101 + first, 101 + first + length
        assert (state.frame_start, state.frame_end) == (101 + first, 101 + first + length)
        assert state.start == pytest.approx(first * fps_base / fps)
    state.start, state.end = 2.0, 0
    assert (state.frame_start, state.frame_end) == (101 + round(2 * fps / fps_base), 0)


def test_trim_ends_cannot_cross(scene):
    state = scene.limbwise
    state.frame_start, state.frame_end = 20, 10
    assert (state.frame_start, state.frame_end) == (9, 10)
    state.frame_start = 40
    assert (state.frame_start, state.frame_end) == (40, 41)
    state.frame_end = 1
    assert (state.frame_start, state.frame_end) == (1, 2)


def test_trim_selects_the_frames_under_the_playhead(scene):
    for field, frame in (("frame_start", 11), ("frame_end", 15)):
        scene.frame_set(frame)
        bpy.ops.limbwise.set_frame(field=field)
    frames = open_footage(SAMPLE).read_frames(scene.limbwise.start, scene.limbwise.end)
    assert [round(30 * frame.time) + 1 for frame in frames] == [11, 12, 13, 14, 15]


def test_from_and_to_are_the_keyframed_frames_and_the_playhead_moves_there(scene, take_path):
    scene.frame_start = 101
    bpy.ops.limbwise.open_take(filepath=str(take_path))
    settings = scene.limbwise.retargeting
    whole_range = tuple(scene.limbwise.target.animation_data.action.frame_range)
    assert (settings.frame_start, settings.frame_end) == whole_range
    settings.frame_start, settings.frame_end = 111, 125
    scene.frame_set(130)
    bpy.ops.limbwise.apply_take()
    # The range moves to the take's first frame, and the take's frame numbers move with it.
    assert tuple(scene.limbwise.target.animation_data.action.frame_range) == (101, 115)
    assert (settings.frame_start, settings.frame_end, settings.start) == (101, 115, pytest.approx(10 / 30))
    assert (scene.frame_current, scene.frame_start, scene.use_preview_range) == (101, 101, False)
    scene.frame_set(120)
    settings.frame_start, settings.frame_end = 0, 10_000
    assert (settings.start, settings.end) == (0, 0)
    bpy.ops.limbwise.apply_take()
    assert scene.frame_current == 120


def test_notes_give_scene_frames(addon, scene, take_path):
    scene.frame_start = 101
    bpy.ops.limbwise.open_take(filepath=str(take_path))
    result = addon.state.take_store.load_take(scene).result
    time_s = next(dict(w.parameters)["time_s"] for w in result.warnings if w.code == "end_effector_error")
    notes = addon.ui.main_panels.convert_notes_to_frames(scene, [*result.notes, "clip at 1.0 s.mp4"])
    assert any(f"at frame {101 + round(30 * time_s)}," in note for note in notes)
    assert notes[-1] == "clip at 1.0 s.mp4"


def test_shown_footage_plays_in_real_time_and_leaves_nothing_behind(addon, scene, take_path):
    scene.render.fps = 60
    scene.use_preview_range, scene.frame_preview_start, scene.frame_preview_end = True, 5, 9
    objects = set(bpy.data.objects)
    bpy.ops.limbwise.add_footage(filepath=str(SAMPLE))
    bpy.ops.limbwise.show_footage()
    (clip,) = bpy.data.movieclips
    assert scene.frame_preview_end == 1 + 2 * (clip.frame_duration - 1)
    scene.frame_set(41)
    assert scene.frame_current - clip.frame_start + clip.frame_offset == 20
    bpy.ops.limbwise.hide_footage()
    assert (set(bpy.data.objects), len(bpy.data.movieclips), len(bpy.data.cameras)) == (objects, 0, 1)
    assert (scene.use_preview_range, scene.frame_preview_start, scene.frame_preview_end) == (True, 5, 9)

    addon.cameras.footage_preview.show_footage(scene, SAMPLE, None)
    bpy.ops.limbwise.open_take(filepath=str(take_path))
    assert addon.cameras.footage_preview.find_preview_camera(scene) is None


def test_showing_a_file_without_images_names_it(scene, tmp_path):
    (path := tmp_path / "keypoints.csv").write_text("scorer")
    bpy.ops.limbwise.add_footage(filepath=str(path))
    with pytest.raises(RuntimeError, match=r"cannot play keypoints\.csv"):
        bpy.ops.limbwise.show_footage()
    assert "Limbwise Footage" not in scene.objects
