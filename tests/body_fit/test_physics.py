"""The physics terms, against finite differences and on scenes whose lifted depth is deliberately wrong."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mocap_core.body_fit.balance import build_balance_term
from mocap_core.body_fit.collisions import FloorCollisionTerm, SelfContactTerm, Touches, detect_touches
from mocap_core.body_fit.contacts import MASS_FRACTIONS, detect_contacts
from mocap_core.body_fit.fit import BodyFitProblem, fit_body
from mocap_core.body_fit.gauss_newton import minimize_cost
from mocap_core.body_fit.normal_equations import NormalEquations
from mocap_core.body_fit.objective import FitObjective
from mocap_core.body_fit.terms import ViewObservation, compute_smoothness_weights
from mocap_core.body_fit.volumes import PairDistances
from mocap_core.geometry.camera import Camera
from mocap_core.keypoints import KEYPOINTS, get_keypoint_indices
from mocap_core.progress import ignore_progress
from mocap_core.skeleton.clavicles import compute_clavicle_angles
from mocap_core.skeleton.direction_cosines import DIRECTIONS
from mocap_core.skeleton.humanoid import BONES
from mocap_core.skeleton.joint_angles import ANGLES, MAX_ANGLES, MIN_ANGLES, NEUTRAL_ANGLES, get_angle_indices
from mocap_core.skeleton.kinematics import (
    BODY_PARAMETER_COUNT,
    COSINES,
    FLOOR,
    GLOBAL_PARAMETER_COUNT,
    POINTS,
    POSE_PARAMETER_COUNT,
    SOLES,
    BodyJacobians,
    BodyState,
    PosedBody,
)

FPS = 15
FRAME_COUNT = 12
MARKER_OFFSETS = np.zeros((len(KEYPOINTS), 3))
MARKER_OFFSETS[get_keypoint_indices("toe")] = 0, -0.17, -0.07
MARKER_OFFSETS[get_keypoint_indices("index", "pinky"), 0] = 0.08, -0.08, 0.07, -0.07
CAMERA_ROTATION = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])  # the view direction is +Y, toward the body's front
CAMERA = Camera("", None, np.eye(3), rotation=CAMERA_ROTATION, translation=-CAMERA_ROTATION @ (0, -5, 1))
CONTIGUOUS = np.ones(FRAME_COUNT - 1, bool)
HIPS = get_keypoint_indices("hip")


def create_held_pose(root_rotvec_deg=(0, 0, 0), **angles_deg):
    """Return a constant pose whose lowest sole is at z = 0. A keyword is an angle's name or suffix."""
    angles = np.tile(NEUTRAL_ANGLES, (FRAME_COUNT, 1))
    for name, value in angles_deg.items():
        angles[:, get_angle_indices(name)] = np.radians(value)
    root_rotation = np.tile(Rotation.from_rotvec(root_rotvec_deg, degrees=True).as_matrix(), (FRAME_COUNT, 1, 1))
    state = BodyState(np.zeros((FRAME_COUNT, 3)), root_rotation, angles, np.zeros(GLOBAL_PARAMETER_COUNT))
    return replace(state, hips=state.hips - (0, 0, compute_points(state)[:, SOLES, 2].min()))


def compute_points(state):
    return PosedBody(state, MARKER_OFFSETS).outputs[:, POINTS]


def observe_state(state, lifted_state=None):
    """Return the exact projection of `state`, with the directions of `lifted_state`, which are uncertain in depth."""
    frame_count = len(state.hips)
    camera_points = (compute_points(state)[:, : len(KEYPOINTS)] - CAMERA.center) @ CAMERA.rotation.T
    return ViewObservation(
        camera=CAMERA,
        normalized_points=camera_points[..., :2] / camera_points[..., 2:],
        point_std=np.full(camera_points.shape[:2], 0.005),
        point_weights=np.ones(camera_points.shape[:2]),
        view_directions=np.tile([0.0, 1, 0], (frame_count, 1)),
        cosines=PosedBody(lifted_state or state, MARKER_OFFSETS).outputs[:, COSINES],
        whitening=np.tile(np.diag([10.0, 3, 10]), (frame_count, len(DIRECTIONS), 1, 1)),
        cosine_weights=np.ones((frame_count, len(DIRECTIONS))),
    )


def fit_state(initial, observation, physics):
    body = PosedBody(initial, MARKER_OFFSETS)
    objective = FitObjective(
        observations=[observation],
        angle_occlusion=np.zeros(initial.angles.shape),
        contiguous=CONTIGUOUS,
        fps=FPS,
        smoothness=1,
        foot_locking=1,
        physics=physics,
    )
    contacts = detect_contacts(body.outputs[:, POINTS], CONTIGUOUS, FPS, CAMERA.center)
    terms = objective.build_terms(contacts, reference=body, penalize_penetration=True)
    return minimize_cost(initial, MARKER_OFFSETS, terms, np.arange(0), 4)[0]


def measure_balance_offset_m(state):
    """Return the distance in depth between the center of mass and the center of the soles."""
    depths = compute_points(state)[FRAME_COUNT // 2, :, 1]
    return abs(MASS_FRACTIONS @ depths - depths[SOLES].mean())


def create_random_body(seed, frame_count):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(MIN_ANGLES, MAX_ANGLES, (frame_count, len(ANGLES)))
    root_rotation = Rotation.random(frame_count, rng=rng).as_matrix()
    global_parameters = rng.normal(0, 0.05, GLOBAL_PARAMETER_COUNT)
    state = BodyState(rng.normal(0, 0.1, (frame_count, 3)), root_rotation, angles, global_parameters)
    return PosedBody(state, MARKER_OFFSETS)


@pytest.mark.parametrize("term_name", ["self_contact", "floor", "balance"])
def test_gradient_matches_finite_differences_of_cost(term_name):
    rng = np.random.default_rng(1)
    body = create_random_body(2, FRAME_COUNT)
    if term_name == "self_contact":
        term = SelfContactTerm(Touches(rng.integers(0, 100, (FRAME_COUNT, 4)), rng.random((FRAME_COUNT, 4))), 1)
    elif term_name == "floor":
        term = FloorCollisionTerm(1, is_floor_fixed=False)
    else:
        view_directions = observe_state(body.state).view_directions
        contacts = rng.random((2, FRAME_COUNT, POINTS.stop))
        term = build_balance_term(body, contacts, view_directions, np.ones(FRAME_COUNT), CONTIGUOUS, FPS, 1)
        term = replace(term, precisions=rng.random((FRAME_COUNT, 3)))

    def build_equations(state):
        equations = NormalEquations(PosedBody(state, MARKER_OFFSETS))
        term(equations, slice(0, FRAME_COUNT))
        return equations

    damping = 1e15  # so large that the step is proportional to the gradient
    solutions, _, rhs = build_equations(body.state).eliminate_poses(damping, np.arange(GLOBAL_PARAMETER_COUNT))
    pose_step = rng.normal(0, 1e-7, (FRAME_COUNT, POSE_PARAMETER_COUNT))
    global_step = np.zeros(GLOBAL_PARAMETER_COUNT)
    global_step[FLOOR] = rng.normal(0, 1e-6, 3)
    if term_name == "balance":  # the volumes' Jacobians neglect the change of their own dimensions
        global_step[:BODY_PARAMETER_COUNT] = rng.normal(0, 1e-6, BODY_PARAMETER_COUNT)
    plus, minus = (build_equations(body.state.apply_step(sign * pose_step, sign * global_step)) for sign in (1, -1))
    expected = -damping * (solutions[..., 0] * pose_step).sum() - rhs @ global_step
    assert expected != 0
    assert (plus.cost - minus.cost) / 4 == pytest.approx(expected, rel=1e-4)


def test_pose_residual_step_equals_dense_least_squares():
    rng = np.random.default_rng(3)
    frame_count = 26  # more than one batch
    frames = np.sort(rng.integers(0, frame_count - 2, 60))
    residuals = rng.normal(size=len(frames))
    jacobian = rng.normal(size=(len(frames), 3, POSE_PARAMETER_COUNT))
    global_jacobian = rng.normal(size=(len(frames), 3))
    equations = NormalEquations(create_random_body(4, frame_count))
    padded = np.pad(jacobian, ((0, 0), (0, 0), (0, BODY_PARAMETER_COUNT)))
    equations.add_pose_residuals(frames, residuals, lambda _: padded, 1, 1e9, "cauchy", (FLOOR, global_jacobian))
    solutions, matrix, rhs = equations.eliminate_poses(1.0, np.arange(GLOBAL_PARAMETER_COUNT)[FLOOR])
    global_step = np.linalg.solve(matrix + np.eye(3), rhs)

    dense = np.zeros((len(frames), frame_count, POSE_PARAMETER_COUNT))
    dense[np.arange(len(frames))[:, None], frames[:, None] + np.arange(3)] = jacobian
    dense = np.hstack([dense.reshape(len(frames), -1), global_jacobian])
    expected = -dense.T @ np.linalg.solve(dense @ dense.T + np.eye(len(frames)), residuals)
    np.testing.assert_allclose(np.append(solutions @ np.append(1, global_step), global_step), expected, atol=1e-9)


def test_projected_jacobian_of_joints_equals_joint_jacobian():
    body = create_random_body(5, 3)
    jacobians = BodyJacobians(body)
    directions = np.random.default_rng(6).normal(size=body.joint_positions.shape)
    actual = jacobians.compute_projected_jacobian(np.arange(3), np.arange(len(BONES)), body.joint_positions, directions)
    actual = actual[:, :POSE_PARAMETER_COUNT]
    np.testing.assert_allclose(
        actual, np.einsum("tbi,tbip->tp", directions, jacobians.compute_joint_jacobian()), atol=1e-9
    )


@pytest.mark.parametrize("lean_deg", [-15, 17])
def test_center_of_mass_is_over_the_feet_despite_lifted_lean(lean_deg):
    lifted = create_held_pose((lean_deg, 0, 0), foot_point=-lean_deg)
    observation = observe_state(create_held_pose(), lifted)
    observation = replace(observation, point_std=8 * observation.point_std)  # foreshortening does not reveal the lean
    assert measure_balance_offset_m(fit_state(lifted, observation, physics=False)) > 0.1
    assert measure_balance_offset_m(fit_state(lifted, observation, physics=True)) < 0.085


def test_balance_preserves_visible_lean_against_wall():
    expected = create_held_pose((0, 15, 0), left_foot_roll=-15, right_foot_roll=15)
    with_physics, without_physics = (fit_state(expected, observe_state(expected), physics) for physics in (True, False))
    np.testing.assert_allclose(compute_points(with_physics), compute_points(without_physics), atol=0.02)


def test_seat_is_detected_and_preserves_sitting_pose():
    expected = create_held_pose(thigh_raise=88, knee=80, foot_point=8, arm_lower=60)
    assert detect_contacts(compute_points(expected), CONTIGUOUS, FPS, None)[0][:, HIPS].min() > 0.4
    with_physics, without_physics = (fit_state(expected, observe_state(expected), physics) for physics in (True, False))
    np.testing.assert_allclose(compute_points(with_physics), compute_points(without_physics), atol=0.02)


def test_held_squat_has_no_seat():
    squat = create_held_pose((40, 0, 0), thigh_raise=120, knee=115, foot_point=-35)
    assert not detect_contacts(compute_points(squat), CONTIGUOUS, FPS, None)[0][:, HIPS].any()


def test_flight_is_ballistic_in_depth():
    time = (np.arange(FRAME_COUNT) - (FRAME_COUNT - 1) / 2) / FPS
    pose = create_held_pose()
    expected = replace(pose, hips=pose.hips + np.outer(0.8 - 4.9 * time**2, (0, 0, 1)))
    drifting = replace(expected, hips=expected.hips + np.outer(0.2 * np.cos(8 * time), (0, 1, 0)))
    depth_errors = []
    for physics in (False, True):
        depths = (
            compute_points(fit_state(drifting, observe_state(drifting, expected), physics))[..., 1] @ MASS_FRACTIONS
        )
        depth_errors.append(np.std(depths[2:-2]))
    assert depth_errors[1] < 0.5 * depth_errors[0]


def test_hand_is_moved_out_of_the_trunk():
    inside = create_held_pose(left_arm_lower=70, left_arm_twist=75, left_arm_forward=45, left_elbow=100)
    hand = PosedBody(inside, MARKER_OFFSETS).joint_positions[0, BONES.index("LeftHand")]
    assert abs(hand[0]) < 0.12
    assert abs(hand[1]) < 0.09
    min_gaps = [
        PairDistances(PosedBody(fit_state(inside, observe_state(inside), physics), MARKER_OFFSETS)).gaps.min()
        for physics in (False, True)
    ]
    assert min_gaps[0] < -0.03
    assert min_gaps[1] > -0.015


def test_foot_that_overlaps_the_other_leg_touches_it():
    floating = create_held_pose(left_thigh_out=30, left_thigh_twist=45, left_thigh_raise=15, left_knee=125)
    observation = observe_state(floating)
    touches = detect_touches(PosedBody(floating, MARKER_OFFSETS), [observation], FPS)
    np.testing.assert_allclose(touches.weights[0], (0, 0, 1, 0), atol=1e-9)
    gaps = [
        PairDistances(PosedBody(fit_state(floating, observation, physics), MARKER_OFFSETS)).gaps[0, touches.pairs[0, 2]]
        for physics in (False, True)
    ]
    assert gaps[0] > 0.05
    assert gaps[1] < 0.03


def test_contact_probabilities_decide_ambiguous_speeds():
    pose = create_held_pose()

    def detect_sole_contact(speed_m_s, probability):
        points = compute_points(pose) + np.outer(np.arange(FRAME_COUNT) * speed_m_s / FPS, (1, 0, 0))[:, None]
        probabilities = None if probability is None else np.full((FRAME_COUNT, 6), probability)
        return detect_contacts(points, CONTIGUOUS, FPS, None, probabilities)[0, FRAME_COUNT // 2, SOLES].mean()

    assert [detect_sole_contact(0.3, probability) for probability in (None, np.nan, 0.05)] == pytest.approx([1, 1, 0])
    assert [detect_sole_contact(0.6, probability) for probability in (None, np.nan, 0.95)] == pytest.approx([0, 0, 1])
    assert detect_sole_contact(3, 1.0) == 0


def test_smoothness_is_relaxed_for_sustained_acceleration_but_not_for_jitter():
    time = np.arange(60) / 30
    points = np.zeros((len(time), POINTS.stop, 3))
    swinging, jittering = get_keypoint_indices("wrist")
    points[:, swinging, 0] = 0.4 * np.sin(10 * time)  # 40 m/s^2 at the peaks
    points[:, jittering, 0] = 0.011 * (-1) ** np.arange(len(time))  # the same
    weights = compute_smoothness_weights(points, np.ones(len(time) - 1, bool), 30)
    assert np.median(weights[:, swinging]) < 0.5
    assert np.median(weights[:, jittering]) > 0.99


@pytest.mark.parametrize("contiguous", [[], [True], [False, True], [True, True, False, True, True]])
def test_fit_keeps_straight_elbows_in_short_intervals(contiguous):
    expected = create_held_pose(elbow=0, arm_lower=0, collar_lift=0)[: len(contiguous) + 1]
    observation = observe_state(expected)
    problem = BodyFitProblem(
        observations=[
            replace(observation, contact_probabilities=np.tile([1.0, 1, 1, 1, 0, 0], (len(expected.hips), 1)))
        ],
        cosines=observation.cosines,
        angle_occlusion=np.zeros(expected.angles.shape),
        contiguous=np.array(contiguous, bool),
        fps=FPS,
        marker_offsets=MARKER_OFFSETS,
        height_m=None,
        performer=None,
        focal_known=True,
        smoothness=1,
        foot_locking=1,
    )
    state = fit_body(problem, ignore_progress).state
    assert np.degrees(state.angles[:, get_angle_indices("elbow")]).max() < 3


def test_clavicles_drop_with_hanging_arms():
    lift, protraction = compute_clavicle_angles(np.array([(1.0, 0, 0), (0, 0, -1), (0, 0, 1)]))
    np.testing.assert_allclose(np.degrees([lift, protraction]), [(0, -7, 28), (0, 0, 0)], atol=1e-9)
    pose = create_held_pose()
    fitted = fit_state(pose, observe_state(create_held_pose(collar_lift=-7)), physics=True)
    assert np.degrees(fitted.angles[:, get_angle_indices("collar_lift")]).max() < -5
