"""Filtering and shaping of facial weights, and the blendshape file."""

from dataclasses import replace

import numpy as np
import pytest
from fixtures.motions import create_walk
from scipy.spatial.transform import Rotation

from mocap_core.errors import OutputError
from mocap_core.face.expression import convert_gaze_to_weights, filter_noise, seal_lips, shape_blinks
from mocap_core.face.landmarks import MESH_POINTS, OPPOSITE_LANDMARKS
from mocap_core.face.model import align_faces, load_face_model
from mocap_core.formats.blendshapes import write_blendshapes
from mocap_core.skeleton.face import BLENDSHAPES
from mocap_core.take.face_detections import FACE_LANDMARK_COUNT

TIME = np.arange(120) / 30


@pytest.mark.parametrize("seed", range(3))
def test_filter_halves_noise_and_keeps_single_frame_peak(seed):
    signal = np.zeros((len(TIME), 1))
    signal[60] = 1
    noisy = np.random.default_rng(seed).normal(signal, 0.02)
    filtered = filter_noise(noisy, TIME, 0.07)
    assert filtered[:50].std() < 0.7 * noisy[:50].std()
    assert filtered[60] == pytest.approx(noisy[60])


def test_partial_blink_closes_fully_but_wink_and_squint_remain():
    raw = np.zeros((len(TIME), 2))
    raw[10:15] = np.outer([0.2, 0.5, 0.6, 0.4, 0.15], [1, 0.9])
    raw[30:40, 0] = 0.9
    raw[60:110] = 0.5
    blinks = shape_blinks(raw, TIME, np.zeros(len(TIME)))
    np.testing.assert_allclose(blinks[[9, 12, 15, 35]], [[0, 0], [1, 1], [0, 0], [1, 0]], atol=1e-9)
    assert blinks[60:110].max() < 0.65


def test_touching_lips_leave_no_opening():
    weights = np.random.default_rng(0).random((20, len(BLENDSHAPES)))
    sealed = dict(zip(BLENDSHAPES, seal_lips(weights, np.zeros(20)).T))
    np.testing.assert_array_equal(sealed["jawOpen"], sealed["mouthClose"])
    assert not sealed["mouthLowerDownLeft"].any()
    parted = dict(zip(BLENDSHAPES, seal_lips(weights, np.full(20, 0.04)).T))
    assert parted["jawOpen"].min() > 0.15
    assert (parted["jawOpen"] >= weights[:, BLENDSHAPES.index("jawOpen")]).all()
    assert not parted["mouthClose"].any()


def test_gaze_to_the_left_and_down_sets_four_weights():
    (weights,) = convert_gaze_to_weights(np.radians([[[15, -30], [15, -30]]]))
    expected = {"eyeLookOutLeft": 0.5, "eyeLookInRight": 0.5, "eyeLookDownLeft": 1, "eyeLookDownRight": 1}
    assert {name: weight for name, weight in zip(BLENDSHAPES, weights) if weight} == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_alignment_recovers_similarity(seed):
    template = load_face_model().template
    assert len(template) == len(MESH_POINTS) == FACE_LANDMARK_COUNT
    np.testing.assert_allclose(template[OPPOSITE_LANDMARKS] * [-1, 1, 1], template, atol=1e-6)
    rng = np.random.default_rng(seed)
    rotation = Rotation.from_rotvec(rng.normal(0, 0.5, 3))
    points = rng.uniform(0.5, 2) * rotation.apply(template.astype(float)) + rng.normal(0, 0.1, 3)
    faces = align_faces(points[None], np.zeros((1, *points.shape), np.uint8), template)
    np.testing.assert_allclose(faces.rotations[0], rotation.as_matrix(), atol=1e-4)
    np.testing.assert_allclose(faces.features[0, :, :3], template, atol=5e-3)


def test_csv_replaces_own_file_but_not_app_recording(tmp_path):
    path = tmp_path / "face.csv"
    for start_s in (0, 3661):
        write_blendshapes(path, replace(create_walk(), start_s=start_s))
    header, row = path.read_text().splitlines()[:2]
    assert row.startswith("01:01:01:00.000,61,0.000000,")
    recording = f"{header}\n14:03:52:28.207,61,0.1173306000,0.0647702400\n"
    path.write_text(recording)
    with pytest.raises(OutputError):
        write_blendshapes(path, create_walk())
    assert path.read_text() == recording
