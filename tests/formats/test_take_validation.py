"""A take with inconsistent values or array shapes is reported as corrupt."""

import json
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest

from mocap_core.errors import TakeError
from mocap_core.formats.take_file import read_take

TAKE_PATH = Path(__file__).parents[1] / "data" / "version_2.take"


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("views.0.rate", 0, "View.rate is 0"),
        ("views.0.rate", "30", "View.rate"),
        ("views.0.rate", float("nan"), "View.rate"),
        ("views.0.span", [1, 0], "View.span"),
        ("views.0.span", [0], "View.span"),
        ("views.0.span", [0, 1e9], "View.span"),
        ("views.0.size", [0, 480], "View.size"),
        ("views.0.tracks", [None], "View.tracks"),
        ("views.0.tracks.0.joints", ["nose"], "Track.candidates"),
        ("views.0.tracks.0.time", np.arange(3.0), "Track.candidates"),
        ("views.0.tracks.0.time", np.array(1.0), "Track.time"),
        ("views.0.tracks.0.scores", np.array(["text"]), "Track.scores"),
        ("views.0.tracks.0.appearance_cues", np.zeros((1000, 4), "f2"), "Track.appearance_cues"),
        ("result.bases.0.plain.traces.0.appearance_cues", np.zeros(3, "f2"), "StoredKeypoints.appearance_cues"),
        ("views.0.hands.side", np.zeros(1000), "HandDetections.side"),
        ("views.0.active_area", [10, 0, 5, 100], "View.active_area"),
        ("views.0.focal_length_mm", 0, "View.focal_length_mm"),
        ("result.camera_zoom", np.ones(3), "Result.camera_zoom"),
        ("offsets", [0, 1], "Take.offsets"),
        ("corrections.0.view", "other", "Correction.view"),
        ("corrections.0.joint", "tail", "Correction.joint"),
        ("result.motions", [], "Result.motions"),
        ("result.motions.0.fps", -1, "Motion.fps"),
        ("result.motions.0.hips", np.zeros((1, 3)), "Motion.rotations"),
        ("result.cameras.0.matrix", np.zeros((3, 3)), "Camera.matrix"),
        ("result.bases.0.rate", 0, "SolveState.fps"),
        ("result.bases.0.plain.hips", np.zeros((1, 3)), "FittedFrames.hips"),
        ("result.bases.0.patches.0.first", 1000, "CorrectionPatch.start_frame"),
    ],
)
def test_inconsistent_take_is_reported_as_corrupt(tmp_path, field, value, expected):
    with np.load(TAKE_PATH) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    if isinstance(value, np.ndarray):
        arrays["replacement"] = value
        value = {"array": "replacement"}
    *parent_keys, last_key = (int(key) if key.isdigit() else key for key in field.split("."))
    reduce(getitem, parent_keys, header["content"])[last_key] = value
    np.savez(tmp_path / "a.npz", **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(TakeError, match=rf"a\.npz is corrupt: .*{expected}"):
        read_take(tmp_path / "a.npz")
