import numpy as np
import pytest
from fixtures.motions import compute_stance_masks, create_walk
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial.transform import Rotation

from mocap_core.errors import SettingsError
from mocap_core.formats.motion_files import write_csv, write_trc
from mocap_core.geometry.rotations import (
    compute_continuous_eulers,
    convert_matrices_to_rotvecs,
    convert_rotvecs_to_matrices,
)
from mocap_core.retarget.bezier import fit_bezier_curve
from mocap_core.retarget.contacts import detect_foot_contacts
from mocap_core.retarget.editing import loop_motion, trim_motion


@pytest.mark.parametrize("order", ["XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"])
def test_eulers_are_exact_and_continuous_through_gimbal_lock(order):
    angles = np.linspace((0.3, 0, 0.2), (7, np.pi, -5), 200)
    rotations = Rotation.from_euler(order.lower(), angles).as_matrix()
    actual = compute_continuous_eulers(rotations, order)[:, ["XYZ".index(axis) for axis in order]]
    np.testing.assert_allclose(actual, angles, atol=1e-6)


def test_rotation_vector_conversions_match_scipy():
    rotations = Rotation.random(50, rng=0)
    np.testing.assert_allclose(convert_matrices_to_rotvecs(rotations.as_matrix()), rotations.as_rotvec(), atol=1e-9)
    np.testing.assert_allclose(convert_rotvecs_to_matrices(rotations.as_rotvec()), rotations.as_matrix(), atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_bezier_fit_stays_within_per_frame_tolerances(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(200, seed + 1)).cumsum(0).cumsum(0) / 2000
    values[120:] += seed % 2  # a cut
    tolerances = np.where(np.arange(200) % 50 < 10, 0.002, 0.008)
    curve = fit_bezier_curve(values, tolerances)
    interpolated = CubicHermiteSpline(curve.frame_indices, curve.values, curve.slopes)(np.arange(200))
    assert len(curve.frame_indices) < 35
    assert (np.linalg.norm(interpolated - values, axis=1) <= tolerances + 1e-12).all()


@pytest.mark.parametrize("frame_count", [1, 2, 3, 40])
def test_bezier_fit_of_noise_keeps_ends_and_cyclic_slope(frame_count):
    values = np.random.default_rng(0).normal(size=(frame_count, 2))
    curve = fit_bezier_curve(values, 1e-3, cyclic=True)
    np.testing.assert_allclose(curve.values, values, atol=1e-3)
    np.testing.assert_array_equal(curve.values[[0, -1]], values[[0, -1]])
    np.testing.assert_allclose(curve.slopes[0], curve.slopes[-1])


def test_foot_contacts_match_stance_phases():
    for side, stance_mask in compute_stance_masks(40).items():
        assert (detect_foot_contacts(create_walk(), side) == stance_mask[:, None]).all()


def test_out_of_range_trim_and_short_loop_are_rejected():
    with pytest.raises(SettingsError, match=r"0\.0 s to 1\.3 s"):
        trim_motion(create_walk(), 5, None)
    with pytest.raises(SettingsError, match="A loop needs"):
        loop_motion(create_walk(3), 3)


def test_trc_and_csv_contain_joint_positions(tmp_path):
    motion = create_walk()
    positions = create_walk().posed()[1]
    write_trc(tmp_path / "a.trc", motion)
    write_csv(tmp_path / "a.csv", motion)
    trc = np.loadtxt(tmp_path / "a.trc", skiprows=6)
    assert (tmp_path / "a.trc").read_text().splitlines()[2].split()[:5] == ["30", "30", "40", "22", "mm"]
    np.testing.assert_allclose(
        trc[:, 2:].reshape(positions.shape)[..., [0, 2, 1]] * [1, -1, 1], 1000 * positions, atol=1e-2
    )
    csv = np.genfromtxt(tmp_path / "a.csv", delimiter=",", names=True)
    np.testing.assert_allclose([csv["time"], csv["LeftHand_z"]], [motion.time, positions[:, 9, 2]], atol=1e-5)
