from dataclasses import replace

import numpy as np
import pytest
from fixtures.motions import (
    CYCLE_FRAMES,
    compute_stance_masks,
    create_euler_rotations,
    create_static_motion,
    create_walk,
)

from mocap_core.cli import main
from mocap_core.errors import SettingsError
from mocap_core.formats.take_file import write_take
from mocap_core.retarget.cycles import check_loop, find_loop
from mocap_core.retarget.editing import close_loop_values, mirror_motion, trim_motion
from mocap_core.retarget.motion_export import edit_motion
from mocap_core.retarget.settings import RetargetingSettings
from mocap_core.skeleton.fingers import FingerMotion
from mocap_core.skeleton.humanoid import BONES
from mocap_core.skeleton.toes import compute_toe_bend
from mocap_core.take import Result, Take, View


def get_opposite_indices(bones):
    return [bones.index(name.replace("Left", "?").replace("Right", "Left").replace("?", "Right")) for name in bones]


def create_curved_walk(seed):
    """Create a walk that turns, with its hips yawed from its direction of travel, and with noise."""
    rng = np.random.default_rng(seed)
    motion = create_walk(100, heading=rng.uniform(-3, 3))
    turns = create_euler_rotations("Z", np.linspace(0, 0.15, 100))
    steps = np.einsum("fij,fj->fi", turns[1:], np.diff(motion.hips, axis=0))
    motion.hips[1:] = motion.hips[0] + steps.cumsum(0)
    motion.rotations[:, 0] = turns @ motion.rotations[:, 0] @ create_euler_rotations("Z", 0.03)
    motion.rotations[:, 1] = create_euler_rotations("XY", *rng.normal(0, 0.005, (2, 100)).cumsum(1))
    return motion


@pytest.mark.parametrize("seed", range(3))
def test_found_loop_is_one_straight_centered_stride(seed):
    motion = create_curved_walk(seed)
    start_s, end_s = find_loop(motion)
    assert round((end_s - start_s) * 30) == CYCLE_FRAMES
    assert check_loop(trim_motion(motion, start_s, end_s)) == []
    positions = edit_motion(motion, RetargetingSettings(start=start_s, end=end_s, loop=True)).posed()[1]
    np.testing.assert_allclose(positions[-1] - positions[0], np.tile([0, -0.9, 0], (len(BONES), 1)), atol=2e-3)
    assert abs(positions[:-1, 0, 0].mean()) < 2e-3


@pytest.mark.parametrize("travel", [(1, 0), (0, 1), (0.7, -0.7), (0, 0)])
def test_loop_keeps_sideways_backward_and_diagonal_travel_and_removes_drift(travel):
    motion = create_static_motion(31)
    motion.hips[:, :2] = np.linspace((0, 0), np.add(travel, (0.04, 0.02)), 31)
    hips = edit_motion(motion, RetargetingSettings(loop=True, plant_feet=False, hand_contacts=False)).hips
    actual = hips[-1, :2] - hips[0, :2]
    np.testing.assert_allclose(
        actual, np.multiply(travel, np.linalg.norm(actual) / np.hypot(*travel).clip(1e-9)), atol=1e-6
    )


def test_symmetric_loop_has_mirrored_halves_and_planted_feet():
    motion = create_curved_walk(0)
    motion.rotations[:, BONES.index("LeftLowerArm")] = np.eye(3)
    settings = RetargetingSettings(end=CYCLE_FRAMES / 30, loop=True, symmetric=True)
    positions = edit_motion(motion, settings).posed()[1]
    expected = positions[:17, get_opposite_indices(BONES)] * [-1, 1, 1] - [0, 0.45, 0]
    np.testing.assert_allclose(positions[16:], expected, atol=2e-3)
    toes = positions[:-1, BONES.index("LeftToes")][compute_stance_masks(CYCLE_FRAMES + 1)["Left"]]
    assert np.ptp(toes, axis=0).max() < 2e-3


def test_half_stride_is_rejected_and_other_mismatch_gives_warning():
    with pytest.raises(SettingsError, match="half a stride"):
        check_loop(create_walk(CYCLE_FRAMES // 2 + 1))
    assert "differ" in check_loop(create_walk(CYCLE_FRAMES // 4 + 1))[0]


@pytest.mark.parametrize("motion", [create_walk(1), create_walk(24), create_static_motion(90)])
def test_find_loop_rejects_motion_without_a_cycle(motion):
    with pytest.raises(SettingsError, match="No motion repeats"):
        find_loop(motion)


def test_mirror_reflects_body_and_fingers():
    angles = np.random.default_rng(0).normal(0, 0.4, (3, 5 * 30))
    fingers = FingerMotion(
        create_euler_rotations("XYZ", *angles).reshape(5, 2, 5, 3, 3, 3), np.tile([True, False], (5, 1))
    )
    motion = replace(create_walk(5), fingers=fingers)
    mirrored = mirror_motion(motion)
    opposite = get_opposite_indices(motion.bones)
    np.testing.assert_allclose(mirrored.whole()[1], motion.whole()[1][:, opposite] * [-1, 1, 1], atol=1e-12)
    np.testing.assert_array_equal(mirrored.seen_with_fingers, motion.seen_with_fingers[:, opposite])


def test_scalar_loop_ends_with_its_initial_value_and_velocity():
    values = close_loop_values(np.random.default_rng(0).normal(size=(40, 3)).cumsum(0), 30)
    np.testing.assert_allclose([values[-1], values[-1] - values[-2]], [values[0], values[1] - values[0]], atol=1e-12)


def test_export_command_mirrors_and_loops(tmp_path, capsys):
    views = (View("clip", "clip.mp4", None, 30.0, (0, 1), ()),)
    write_take(tmp_path / "walk.take", Take(views, result=Result((create_walk(70),), (None,))))
    arguments = ["export", str(tmp_path / "walk.take"), "-o", str(tmp_path / "out.csv")]
    assert main([*arguments, "--mirror"]) == 0
    table = np.genfromtxt(tmp_path / "out.csv", delimiter=",", names=True)
    np.testing.assert_allclose(
        table["LeftHand_x"], -create_walk(70).posed()[1][:, BONES.index("RightHand"), 0], atol=1e-5
    )
    assert main([*arguments, "--find-loop", "--symmetric"]) == 0
    table = np.genfromtxt(tmp_path / "out.csv", delimiter=",", names=True)
    assert (len(table), table["Hips_y"][-1]) == (CYCLE_FRAMES + 1, pytest.approx(-0.9, abs=0.01))
    assert main([*arguments, "--loop", "--end", "0.533"]) == 1
    assert "half a stride" in capsys.readouterr().err


@pytest.mark.parametrize("fps", [24, 30, 60])
def test_toes_stay_level_on_the_floor_and_relax_smoothly(fps):
    time = np.arange(2 * fps) / fps
    bend = compute_toe_bend(create_euler_rotations("X", 0.9 + 0 * time), np.where(time < 1, 0.02, 0.2), 1.0, fps)
    np.testing.assert_allclose(bend[[fps // 2, -1]], [0.9, 0], atol=1e-9)
    assert np.degrees(abs(np.diff(bend)).max()) * fps <= 270 + 1e-6
