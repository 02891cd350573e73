"""3D corrections: drags, pins, seating, posture and smoothing, on a synthetic squat."""

from dataclasses import replace

import numpy as np
import pytest
from fixtures.squat_takes import FPS, create_squats, create_take
from scipy.spatial.transform import Rotation

from mocap_core.api.review import update_result
from mocap_core.cli import main
from mocap_core.formats.take_file import read_take, write_take
from mocap_core.geometry.distortion import project_points
from mocap_core.keypoints import LEGS
from mocap_core.numerics.arrays import compute_norms, normalize_vectors
from mocap_core.pipeline.solve import solve_take
from mocap_core.reconstruction.corrections.body_edits import ANKLES, compute_pose, solve_leg_ik
from mocap_core.reconstruction.corrections.target_paths import build_drag_path
from mocap_core.skeleton.humanoid import BONES
from mocap_core.skeleton.joint_angles import ANGLES
from mocap_core.take import Correction
from mocap_core.take.body_parts import BODY_PARTS, PART_BONES, compute_part_positions
from mocap_core.take.corrections import CorrectionError, add_corrections, has_valid_value

BODY = create_squats(2.5)
WHOLE_TAKE = (-np.inf, np.inf)
KEY_FRAME = 30
KEY_SPAN = (KEY_FRAME / FPS,) * 2


def solve(take):
    return replace(take, result=solve_take(take))


def correct(take, *arguments):
    """Each of `arguments` has a correction's kind, joint, span and further fields."""
    return update_result(add_corrections(take, [Correction(kind, "", 0, *rest) for kind, *rest in arguments]))


def get_joints(take):
    return take.result.motions[0].posed()[1]


def get_part(take, part):
    return compute_part_positions(get_joints(take), part)


def compute_angles_deg(first, second):
    return np.degrees(np.arccos((normalize_vectors(first) * normalize_vectors(second)).sum(-1).clip(-1, 1)))


def compute_knee_angles_deg(take):
    hip, knee, ankle = (get_joints(take)[:, BONES.index("Left" + bone)] for bone in ("UpperLeg", "LowerLeg", "Foot"))
    return compute_angles_deg(knee - hip, ankle - knee)


def replace_fit(take, **fields):
    """Return `take` as if its solve had given these arrays. The motion is rebuilt through an empty posture patch."""
    (state,) = take.result.bases
    state = replace(state, uncorrected=replace(state.uncorrected, **fields))
    take = correct(replace(take, result=replace(take.result, bases=(state,))), ("posture", "neck", WHOLE_TAKE, (1,)))
    return update_result(replace(take, corrections=()))


@pytest.fixture(scope="module")
def take():
    return solve(create_take(BODY, hands=False))


@pytest.mark.parametrize("seed", range(3))
def test_leg_ik_reaches_random_targets(seed):
    state = BODY.state[::15]
    rng = np.random.default_rng(seed)
    targets = compute_pose(state)[1][:, ANKLES] + rng.uniform((-0.1, -0.1, 0.05), (0.1, 0.1, 0.3), (5, 2, 3))
    foot_rotations = Rotation.from_rotvec(rng.normal(0, 0.2, (10, 3))).as_matrix().reshape(5, 2, 3, 3)
    rotations, positions = compute_pose(solve_leg_ik(state, targets, foot_rotations))
    np.testing.assert_allclose(positions[:, ANKLES], targets, atol=1e-9)
    np.testing.assert_allclose(rotations[:, ANKLES], foot_rotations, atol=1e-9)


@pytest.mark.parametrize(
    ("part", "offset"),
    [
        ("left_hand", (0.1, 0.1, 0.15)),
        ("right_foot", (0, -0.05, 0.15)),
        ("right_elbow", (-0.1, 0, 0.03)),
        ("left_knee", (0.08, 0, 0)),
        ("hips", (0.03, 0, -0.1)),
        ("chest", (0.1, 0, 0)),
        ("head", (-0.08, 0, 0)),
    ],
)
def test_dragged_part_reaches_its_target_and_the_other_foot_stays(take, part, offset):
    dragged = correct(take, ("nudge", part, KEY_SPAN, offset))
    displacements = get_part(dragged, part) - get_part(take, part)
    assert compute_norms(displacements[KEY_FRAME] - offset) < (0.005 if part[-4:] in ("hand", "foot") else 0.03)
    assert compute_norms(displacements[KEY_FRAME + 2]) > 0.5 * compute_norms(np.array(offset))
    assert compute_norms(np.diff(get_joints(dragged) - get_joints(take), 2, axis=0)).max() < 0.03
    assert compute_norms(get_part(dragged, "left_foot") - get_part(take, "left_foot")).max() < 0.005


def test_drag_in_depth_keeps_the_body_on_the_video(take):
    camera = take.result.cameras[0]
    offset = 0.12 * normalize_vectors(get_part(take, "chest")[KEY_FRAME] - camera.center)
    dragged = correct(take, ("nudge", "chest", KEY_SPAN, tuple(offset)))
    assert (get_part(dragged, "chest") - get_part(take, "chest"))[KEY_FRAME] @ offset > 0.9 * offset @ offset
    before, after = (project_points(camera, get_joints(item)[KEY_FRAME]) for item in (take, dragged))
    assert compute_norms(after - before).mean() < 2.5  # 1 cm


def test_drag_extends_to_the_ends_of_an_error():
    time = np.arange(240) / FPS
    joints = np.tile(BODY.joint_positions[0], (len(time), 1, 1))
    shoulders = [BONES.index("LeftUpperArm"), BONES.index("RightUpperArm")]
    expected = compute_part_positions(joints, "chest")
    error = np.interp(time, [2, 2.25, 5.25, 5.5], [0, 0.17, 0.17, 0])
    joints[:, shoulders, 1] += error[:, None]
    drag = Correction("drag", "", 0, "chest", (3.5, 3.5), tuple(expected[105]))
    path = build_drag_path([drag], time, joints, np.zeros((len(time), 3)), np.zeros((len(time), 2)))
    assert compute_norms(compute_part_positions(joints, "chest") + path.displacements - expected).max() < 0.03


def test_pins_hold_in_the_world_on_a_body_part_and_along_a_path(take):
    span = (0.8, 1.4)
    rows = slice(24, 43)
    path = get_part(take, "left_hand")[33] + np.outer([-1, 1], [0.05, 0, 0])
    assert np.ptp(get_part(take, "right_hand")[rows], axis=0).max() > 0.015
    pinned = correct(take, ("pin", "right_hand", span), ("pin", "left_hand", span, tuple(path.ravel())))
    assert np.ptp(get_part(pinned, "right_hand")[rows], axis=0).max() < 0.003
    assert compute_norms(get_part(pinned, "left_hand")[rows] - np.linspace(*path, 19)).max() < 0.003

    moved = correct(pinned, ("nudge", "right_hand", KEY_SPAN, (0, 0, 0.05)))
    assert [correction.kind for correction in moved.corrections] == ["pin", "pin"]
    displacements = (get_part(moved, "right_hand") - get_part(pinned, "right_hand"))[rows]
    assert compute_norms(displacements - (0, 0, 0.05)).max() < 0.004

    attached = correct(take, ("attach", "left_hand", span, (0.2, -0.05, 0.05), "hips"))
    attached = correct(attached, ("nudge", "hips", KEY_SPAN, (0, 0, -0.08)))
    rotations, joints = attached.result.motions[0].posed()
    expected = joints[:, 0] + rotations[:, 0] @ (0.2, -0.05, 0.05)
    assert compute_norms(get_part(attached, "left_hand") - expected)[rows].max() < 0.005


def test_incremental_update_equals_full_solve_and_follows_a_new_height(take):
    corrected = correct(take, ("nudge", "left_hand", KEY_SPAN, (0, 0, 0.15)))
    corrected = correct(corrected, ("posture", "lean", (0.5, 1.2), (5,)), ("smooth", "arms", WHOLE_TAKE, (0.1,)))
    np.testing.assert_allclose(get_joints(solve(corrected)), get_joints(corrected), atol=1e-6)
    np.testing.assert_allclose(
        get_joints(update_result(replace(corrected, corrections=()))), get_joints(take), atol=1e-9
    )

    shorter = solve(replace(corrected, settings=replace(take.settings, height=1.3)))
    offsets = [
        (get_part(item, "left_hand") - get_part(item, "hips"))[KEY_FRAME] / item.result.motions[0].skeleton.scale
        for item in (corrected, shorter)
    ]
    assert compute_norms(offsets[0] - offsets[1]) < 0.01


def test_chest_drag_is_propagated_as_a_rotation_about_the_hips():
    time = np.arange(91) / FPS
    pitches = np.radians(55) * np.sin(np.pi * time / 3) ** 2

    def compute_chest_positions(angles):
        return 0.5 * np.stack([0 * angles, np.sin(angles), np.cos(angles)], -1)

    joint_positions = np.zeros((len(time), len(BONES), 3))
    for bone in PART_BONES["chest"]:
        joint_positions[:, BONES.index(bone)] = compute_chest_positions(pitches + np.radians(10))
    expected = compute_chest_positions(pitches - np.radians(10))
    drags = [Correction("drag", "", 0, "chest", (time[row],) * 2, tuple(expected[row])) for row in (0, -1)]
    path = build_drag_path(drags, time, joint_positions, np.zeros((len(time), 3)), np.zeros((len(time), 2)))
    actual = compute_part_positions(joint_positions, "chest") + path.displacements
    np.testing.assert_allclose(actual[:, 1], expected[:, 1], atol=0.025)  # a constant displacement errs by 0.07


def test_posture_controls_change_their_own_measure_and_keep_the_feet(take):
    def apply_posture(control, amount):
        adjusted = correct(take, ("posture", control, WHOLE_TAKE, (amount,)))
        if control != "stance_width":
            assert compute_norms(get_joints(adjusted) - get_joints(take))[:, ANKLES].max() < 0.005
        return adjusted

    def get_trunk(item):
        return get_part(item, "chest") - get_joints(item)[
            :, [BONES.index("LeftUpperLeg"), BONES.index("RightUpperLeg")]
        ].mean(1)

    def compute_rotation_deg(item, bone):
        before, after = (each.result.motions[0].posed()[0][:, BONES.index(bone)] for each in (take, item))
        return np.degrees(Rotation.from_matrix(after @ before.swapaxes(1, 2)).magnitude())

    pelvis = take.result.motions[0].rotations[:, 0]
    for control, direction in (("lean", -pelvis[..., 1]), ("side_lean", pelvis[..., 0])):
        trunk = get_trunk(apply_posture(control, 10))
        np.testing.assert_allclose(compute_angles_deg(trunk, get_trunk(take)), 10, atol=0.3)
        assert (((trunk - get_trunk(take)) * direction).sum(1) > 0.05).all()
    curved = apply_posture("spine_curve", 20)
    assert compute_angles_deg(get_trunk(curved), get_trunk(take)).max() < 2
    np.testing.assert_allclose(
        compute_rotation_deg(curved, "Hips") + compute_rotation_deg(curved, "UpperChest"), 20, atol=1
    )
    np.testing.assert_allclose(compute_rotation_deg(apply_posture("neck", 10), "Head"), 10, atol=0.3)
    shrugged = apply_posture("shoulder_height", 10)
    np.testing.assert_allclose((get_part(shrugged, "chest") - get_part(take, "chest"))[:, 2], 0.025, atol=0.006)
    assert compute_rotation_deg(shrugged, "LeftUpperArm").max() < 0.01
    straightened = compute_knee_angles_deg(take) - compute_knee_angles_deg(apply_posture("knee_straightness", 8))
    assert straightened[12] == pytest.approx(8, abs=2)
    widths = [
        compute_norms(get_part(item, "left_foot") - get_part(item, "right_foot"))
        for item in (take, apply_posture("stance_width", 0.2))
    ]
    np.testing.assert_allclose(widths[1] - widths[0], 0.2, atol=0.01)


def test_upright_frame_replaces_a_wrong_posture(take):
    slouched = correct(take, ("posture", "lean", WHOLE_TAKE, (15,)), ("posture", "spine_curve", WHOLE_TAKE, (10,)))
    slouched = correct(slouched, ("posture", "knee_straightness", WHOLE_TAKE, (-15,)))
    dragged = correct(slouched, ("nudge", "chest", (2.0, 2.0), (0.1, 0, 0)))
    upright = correct(dragged, ("upright", "body", WHOLE_TAKE, (2.0,)))
    upright = update_result(
        replace(upright, corrections=tuple(item for item in upright.corrections if item.kind != "drag"))
    )
    assert {correction.kind for correction in upright.corrections} == {"posture"}
    assert compute_angles_deg((get_part(upright, "chest") - get_part(upright, "hips"))[60], np.array([0, 0, 1])) < 2
    head = upright.result.motions[0].posed()[0][60, BONES.index("Head")]
    assert abs(head[2, 1]) < np.sin(np.radians(2))
    assert compute_knee_angles_deg(upright)[60] < compute_knee_angles_deg(slouched)[60] - 10


def test_smoothing_changes_only_its_part_and_range(take):
    angles = take.result.bases[0].uncorrected.angles.copy()
    noise = np.random.default_rng(0).normal(0, 0.05, len(angles))
    angles[:, [ANGLES.index("left_elbow"), ANGLES.index("right_elbow")]] += noise[:, None]
    noisy = replace_fit(take, angles=angles)
    smoothed = correct(noisy, ("smooth", "left_arm", (1.0, 2.0), (0.15,)))
    before, after = (
        compute_norms(np.diff(get_part(item, "left_hand"), 2, axis=0))[30:58].mean() for item in (noisy, smoothed)
    )
    assert after < 0.2 * before
    np.testing.assert_allclose(get_part(smoothed, "left_hand")[:15], get_part(noisy, "left_hand")[:15], atol=1e-4)
    np.testing.assert_allclose(get_part(smoothed, "right_hand"), get_part(noisy, "right_hand"), atol=1e-9)
    smoothed = correct(take, ("smooth", "body", WHOLE_TAKE, (0.2,)))
    assert compute_norms(get_joints(smoothed) - get_joints(take))[:, ANKLES].max() < 0.005


def test_seated_hips_rest_at_the_seat_height(take):
    seated = correct(take, ("seated", "body", (0.8, 1.2), (0.6,)))
    hips = get_part(seated, "hips")[24:37]
    assert np.ptp(hips, axis=0).max() < 0.01
    assert hips[0, 2] == pytest.approx(0.73, abs=0.01)
    assert compute_norms(get_joints(seated) - get_joints(take))[:, ANKLES].max() < 0.01


def test_speaker_without_visible_legs_sits_and_stays_on_the_video():
    body = create_squats(1.2)
    body.outputs[:] = body.outputs[0]
    take = solve(create_take(body, occluded=np.s_[:, LEGS], hands=False))
    seated = correct(take, ("seated", "body", WHOLE_TAKE))
    np.testing.assert_allclose(compute_knee_angles_deg(seated), 90, atol=5)
    np.testing.assert_allclose(get_part(seated, "left_foot")[:, 2], 0.08, atol=0.01)
    before, after = (project_points(item.result.cameras[0], get_part(item, "head")) for item in (take, seated))
    assert compute_norms(after - before).max() < 2
    restored = update_result(replace(seated, corrections=()))
    np.testing.assert_allclose(restored.result.cameras[0].center, take.result.cameras[0].center, atol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("drag", "left_wrist", KEY_SPAN, (0, 0, 1)), "takes one of hips"),
        (("drag", "head", (1.0, 1.5), (0, 0, 1)), "one time"),
        (("drag", "head", KEY_SPAN, (0, 0, 170)), "in meters"),
        (("nudge", "head", KEY_SPAN, (0, np.nan, 0)), "finite"),
        (("pin", "left_hand", (0.0, 1.0), (1, 2)), "x, y and z"),
        (("attach", "left_hand", (0.0, 1.0), (), "left_elbow"), "not 'left_elbow'"),
        (("posture", "lean", WHOLE_TAKE, (100,)), "from -60 to 60 degrees"),
        (("smooth", "body", WHOLE_TAKE, (-1,)), "radius"),
        (("seated", "body", WHOLE_TAKE, (45,)), "height"),
        (("upright", "body", WHOLE_TAKE, (9,)), "outside the take"),
        (("planted", "left_foot", (0.0, 1.0), (1e7,)), "out of range"),
    ],
)
def test_invalid_correction_is_rejected_with_its_cause(take, arguments, message):
    with pytest.raises(CorrectionError, match=message):
        correct(take, arguments)


def test_command_line_stores_and_lists_every_kind(take, tmp_path, capsys):
    path = tmp_path / "squat.take"
    write_take(path, take)
    options = (
        "--nudge head 0.1 0.02 0 0 --pin left_hand 0 0.1 --attach right_hand hips 0 0.1 --seated 0 0.1 "
        "--posture lean -5 --posture stance_width 0.1 1 2 --smooth legs 0.1"
    )
    assert not main(["correct", str(path), *options.split()])
    output = capsys.readouterr().out
    for text in ("head dragged", "right hand pinned to hips", "seated", "lean -5 degrees", "stance width +10 cm"):
        assert text in output
    stored = read_take(path).corrections
    assert len(stored) == 7
    assert all(map(has_valid_value, stored))
    assert not has_valid_value(Correction("attach", "", 0, BODY_PARTS[-1], KEY_SPAN, (0, 0, 0), "tail"))
