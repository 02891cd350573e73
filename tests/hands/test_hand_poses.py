"""Standard hand poses, the hanging wrist, and collisions between the hands."""

from dataclasses import replace

import numpy as np
import pytest
from fixtures.hand_motions import add_random_fingers, compute_finger_points
from fixtures.motions import create_walk
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from mocap_core.errors import SettingsError
from mocap_core.hands.collisions import compute_penetration_depths, resolve_hand_penetration
from mocap_core.hands.joint_angles import MAX_ANGLES, MIN_ANGLES, compute_local_rotations
from mocap_core.hands.poses import POSE_ANGLES, HandPoseRange, apply_hand_poses
from mocap_core.hands.solve import solve_hands
from mocap_core.settings import HAND_POSES, Settings
from mocap_core.skeleton import fingers
from mocap_core.skeleton.humanoid import HANDS
from mocap_core.take import Result, Take


def create_t_pose(frame_count=3):
    motion = create_walk(frame_count)
    return replace(motion, rotations=np.broadcast_to(np.eye(3), motion.rotations.shape).copy())


def solve_unobserved_hands(motion, **settings):
    take = Take(settings=Settings(**settings), views=())
    return solve_hands(take, Result(motions=(motion,), cameras=(None,), offsets=(0.0,))).motions[0]


def measure_fingertip_distances(motion):
    """Return the distance (frames, sides) from each wrist to its middle fingertip."""
    return np.linalg.norm(compute_finger_points(motion)[:, :, 2, 3] - motion.posed()[1][:, HANDS], axis=-1)


def test_poses_are_within_joint_limits_and_ordered_by_curl():
    assert POSE_ANGLES.keys() == HAND_POSES.keys()
    assert all(((angles >= MIN_ANGLES) & (angles <= MAX_ANGLES)).all() for angles in POSE_ANGLES.values())
    distances = [
        measure_fingertip_distances(solve_unobserved_hands(create_t_pose(), right_hand=pose))[0]
        for pose in ("fist", "grip", "relaxed", "flat")
    ]
    left, right = np.transpose(distances)
    assert (np.diff(right) > 0.015).all()
    np.testing.assert_allclose(left, right[2], atol=1e-6)


def test_range_changes_one_hand_with_smooth_transitions():
    motion = add_random_fingers(create_walk(45))
    posed = apply_hand_poses(motion, [HandPoseRange(1, "flat", 0.5, 1.0)])
    is_outside = (motion.time < 0.3) | (motion.time > 1.2)
    np.testing.assert_array_equal(posed.fingers.rotations[is_outside], motion.fingers.rotations[is_outside])
    np.testing.assert_array_equal(posed.fingers.rotations[:, 0], motion.fingers.rotations[:, 0])
    np.testing.assert_allclose(posed.fingers.rotations[15:31, 1, 1:] - np.eye(3), 0, atol=1e-6)
    assert abs(np.diff(measure_fingertip_distances(posed), axis=0)).max() < 0.04
    with pytest.raises(SettingsError, match="ends at 1 s, before it starts at 2 s"):
        apply_hand_poses(motion, [HandPoseRange(0, "fist", 2, 1)])


def test_relaxed_wrist_hangs_and_a_fist_does_not():
    motion = create_t_pose()
    solved = solve_unobserved_hands(motion, right_hand="fist")
    left_axis, right_axis = solved.posed()[0][0, HANDS, :, 0]
    assert np.degrees(np.arcsin([left_axis[2], right_axis[2]])) == pytest.approx([-22, 0], abs=0.01)
    np.testing.assert_allclose(solved.remove_fingers().rotations, motion.rotations, atol=1e-9)


def create_clasped_hands(seed, frame_count=30):
    """Return the arguments of `resolve_hand_penetration` for relaxed hands that approach palm to palm, crossed."""
    rng = np.random.default_rng(seed)
    angles = np.tile(POSE_ANGLES["relaxed"], (frame_count, 2, 1))
    eulers = rng.normal([[-90, -25, -90], [-90, 25, 90]], 5)
    rotations = np.tile(Rotation.from_euler("xyz", eulers, degrees=True).as_matrix(), (frame_count, 1, 1, 1))
    rotations[:, 1] = Rotation.from_euler("x", -40, degrees=True).as_matrix() @ rotations[:, 1]
    separations = np.linspace(0.2, 0, frame_count).clip(0.07)
    return angles, rotations, np.multiply.outer(separations, [[0.5, 0, 0], [-0.5, 0, 0]])


def measure_finger_distance(angles, rotations, wrists):
    """Return the smallest distance between points on the finger bones of the two hands, in one frame."""
    clouds = []
    for side, signs in enumerate(fingers.SIDE_MIRRORS):
        local_rotations = compute_local_rotations(angles[side, None])[0, 2:].reshape(5, 3, 3, 3) * np.outer(
            signs, signs
        )
        joints = fingers.compute_finger_points(
            fingers.accumulate_finger_rotations(local_rotations), fingers.FINGER_REST_POINTS[side]
        )
        clouds.append(wrists[side] + np.linspace(joints[:, :-1], joints[:, 1:], 20).reshape(-1, 3) @ rotations[side].T)
    return cdist(*clouds).min()


@pytest.mark.parametrize("seed", range(4))
def test_clasped_fingers_are_separated(seed):
    angles, rotations, wrists = create_clasped_hands(seed)
    corrected = resolve_hand_penetration(angles, rotations, wrists, 1, 30)
    before, after = ([*map(measure_finger_distance, values, rotations, wrists)] for values in (angles, corrected))
    assert before[-1] < 0.011
    assert min(after[-8:]) > 0.013  # while the clasp is held; the thinnest two phalanges touch at 0.014
    # Smoothing lets a finger cross another while the hands close.
    assert (compute_penetration_depths(corrected, rotations, wrists) > 0.002).sum() <= 2
    assert np.degrees(abs(np.diff(corrected, axis=0))).max() < 8
    np.testing.assert_allclose(corrected[0], angles[0], atol=0.02)
    np.testing.assert_array_equal(corrected[..., :3], angles[..., :3])
