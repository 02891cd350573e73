"""The appearance encoder on the sample footage, whose character is not in its training set."""

import numpy as np
import pytest
from fixtures.videos import SAMPLES_DIRECTORY, SCORED_KEYPOINTS, project_sample_joints, read_sample_images
from scipy.ndimage import map_coordinates
from score import LIMBS

from mocap_core.detect.appearance_encoder import sample_encoder_inputs
from mocap_core.detect.blazepose import BlazePose
from mocap_core.detect.crop import estimate_body_crop
from mocap_core.formats.calibration import read_calibration
from mocap_core.geometry.distortion import undistort_pixels
from mocap_core.geometry.view_frames import compute_view_frames
from mocap_core.keypoints import KEYPOINTS, TORSO
from mocap_core.numerics.arrays import normalize_vectors
from mocap_core.skeleton.appearance_cues import CUE_COSINES, CUE_COUNT

FRAMES = [5, 25, 45]


def detect_sample_frame(detector, frame, mirrored=False, quarter_turns=0):
    image = read_sample_images()[frame]
    pixels = np.full((len(KEYPOINTS), 2), np.nan)
    pixels[SCORED_KEYPOINTS] = project_sample_joints()[frame]
    for _ in range(quarter_turns):
        pixels = np.column_stack([pixels[:, 1], image.shape[1] - 1 - pixels[:, 0]])
        image = np.ascontiguousarray(np.rot90(image))
    return detector.detect_pose(image, estimate_body_crop(pixels), mirrored)


@pytest.mark.parametrize(("mirrored", "quarter_turns"), [(False, 0), (True, 0), (True, 1)])
def test_cues_give_the_true_limb_directions(mirrored, quarter_turns):
    camera = read_calibration(SAMPLES_DIRECTORY / "calibration.toml")[0]
    joints = np.load(SAMPLES_DIRECTORY / "truth.npz")["joints"][::2][FRAMES] @ camera.rotation.T
    torso = undistort_pixels(camera, project_sample_joints()[FRAMES])[:, np.isin(SCORED_KEYPOINTS, TORSO)].mean(1)
    expected = normalize_vectors(joints[:, LIMBS[:, 1]] - joints[:, LIMBS[:, 0]]) @ compute_view_frames(torso)
    expected = expected @ np.linalg.matrix_power(np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]), quarter_turns)
    detections = [detect_sample_frame(BlazePose(), frame, mirrored, quarter_turns) for frame in FRAMES]
    cues = np.array([detection.appearance_cues for detection in detections], float)
    assert cues.shape == (len(FRAMES), CUE_COUNT)
    limbs = normalize_vectors(cues[:, CUE_COSINES].reshape(len(FRAMES), -1, 3)[:, 3:11])
    assert np.degrees(np.arccos((limbs * expected).sum(-1).clip(-1, 1))).mean() < 17


def test_fast_model_has_no_cues():
    assert detect_sample_frame(BlazePose("fast"), FRAMES[0]).appearance_cues is None


def test_sites_are_interpolated_bilinearly():
    rng = np.random.default_rng(0)
    feature_map = rng.normal(size=(16, 16, 3)).astype("f4")
    points = rng.uniform(-0.1, 1.1, (len(KEYPOINTS), 2))
    inputs = sample_encoder_inputs([feature_map, np.zeros(4)], points, points[:, 0], np.zeros((len(KEYPOINTS), 3)))
    x, y = 16 * inputs.site_features[:, 3:5].T - 0.5
    expected = [map_coordinates(channel, [y, x], order=1, mode="nearest") for channel in feature_map.transpose(2, 0, 1)]
    np.testing.assert_allclose(inputs.site_features[:, :3], np.transpose(expected), atol=1e-4)
