"""The prepared motion corpus: storage, conversion, synthesis, retargeting, and the held-pose metrics."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import score
from benchmarks.postures import score_held_poses
from model_training.prepare_motion import convert_performer
from scipy.spatial.transform import Rotation
from synthetic.corpus import CorpusClip, Poses, encode_poses, read_corpus, write_corpus
from synthetic.floor_contact import compute_support_points
from synthetic.performance import retarget_clip
from synthetic.pose_channels import CHANNELS, get_channel_indices
from synthetic.preparation.anatomy import PerformerConverter
from synthetic.preparation.selection import assign_weights
from synthetic.preparation.sources import SOURCE_JOINTS, SourceClip
from synthetic.preparation.synthesis import synthesize_exercise

from mocap_core.numerics.arrays import Array
from mocap_core.skeleton.humanoid import AVERAGE_SKELETON, BONES
from mocap_core.skeleton.motion import accumulate_joint_positions
from mocap_core.training.body_shapes import sample_body_scales, scale_skeleton


def create_clip(poses: Poses, name: str = "take") -> CorpusClip:
    return CorpusClip(name, "cmu/1", "ordinary", False, 1, len(poses.hips), encode_poses(poses))


def compute_positions(poses: Poses) -> Array:
    return accumulate_joint_positions(AVERAGE_SKELETON.offsets, poses.hips, poses.compute_rotations())


def create_random_poses(seed: int, frame_count: int = 40) -> Poses:
    rng = np.random.default_rng(seed)
    root_rotations = Rotation.from_rotvec(rng.normal(0, 2, (frame_count, 3))).as_matrix()
    return Poses(rng.normal(0, 5, (frame_count, 3)), root_rotations, rng.normal(0, 1, (frame_count, len(CHANNELS))))


def create_standing_then_bending_poses(knee_bias_deg: float) -> Poses:
    """Return 4 s of quiet standing with that much extra knee flexion, then 2 s in which knees and elbows flex."""
    bend = np.linspace(-2, 1, 180).clip(0)[:, None] ** 2
    angles = np.zeros((len(bend), len(CHANNELS)))
    knee = 4 + knee_bias_deg + (126 - knee_bias_deg) * bend
    values = {"knee": knee, "thigh_raise": knee / 2 - 3, "foot_point": 35 * bend - knee / 2 - 3}
    for name, degrees in (values | {"arm_lower": 85, "elbow": 16 + 114 * bend}).items():
        angles[:, get_channel_indices(name)] = np.radians(degrees)
    poses = Poses(np.zeros((len(bend), 3)), np.tile(np.eye(3), (len(bend), 1, 1)), angles)
    return replace(poses, hips=[0.09, 0, 0.08] - compute_positions(poses)[:, BONES.index("LeftFoot")])


def create_source_clip(poses: Poses, seed: int) -> SourceClip:
    """Return `poses` in centimeters, with random bone axes."""
    indices = [BONES.index(joint.replace("Thorax", "UpperChest")) for joint in SOURCE_JOINTS]
    axes = Rotation.from_rotvec(np.random.default_rng(seed).normal(0, 2, (len(indices), 3))).as_matrix()
    return SourceClip("take", 100 * compute_positions(poses)[:, indices], poses.compute_rotations()[:, indices] @ axes)


@pytest.mark.parametrize("seed", range(3))
def test_round_trip_error_is_within_quantization(tmp_path: Path, seed: int) -> None:
    poses = create_random_poses(seed)
    write_corpus(tmp_path, [create_clip(poses[:7], "other"), create_clip(poses)])
    clip = read_corpus(tmp_path)[1]
    np.testing.assert_allclose(clip.hips, poses.hips, atol=3e-4)
    np.testing.assert_allclose(clip.rotations, poses.compute_rotations(), atol=0.012)
    np.testing.assert_allclose(clip.interpolate_pose(np.array([0.5, 9]))[0], clip.rotations[[15, -1]], atol=1e-5)


def test_named_take_joins_segments_up_to_first_gap(tmp_path: Path) -> None:
    poses = create_random_poses(0)
    segments = {"take": poses[:10], "take+10": poses[10:25], "take+30": poses[30:]}
    write_corpus(tmp_path, [create_clip(segment, name) for name, segment in segments.items()])
    (clip,) = read_corpus(tmp_path, only="take")
    np.testing.assert_allclose(clip.rotations, poses[:25].compute_rotations(), atol=0.02)
    with pytest.raises(ValueError, match="no clip named 'missing'"):
        read_corpus(tmp_path, only="missing")


def test_mirror_reflects_joint_positions() -> None:
    poses = create_random_poses(1)
    opposite = [
        BONES.index(bone.replace("Left", "Right") if "Left" in bone else bone.replace("Right", "Left"))
        for bone in BONES
    ]
    expected = compute_positions(poses)[:, opposite] * [-1, 1, 1]
    np.testing.assert_allclose(compute_positions(poses.mirror()), expected, atol=1e-9)


@pytest.mark.parametrize("knee_bias_deg", [0, 18])
def test_conversion_removes_bone_axes_and_knee_bias(knee_bias_deg: int) -> None:
    source = create_source_clip(create_standing_then_bending_poses(knee_bias_deg), knee_bias_deg)
    (actual,) = PerformerConverter([source], has_clavicles=False).convert_clips()
    expected = create_standing_then_bending_poses(0)
    for name in ("knee", "thigh_raise", "foot_point"):
        columns = get_channel_indices(name)
        np.testing.assert_allclose(actual.angles[:, columns], expected.angles[:, columns], atol=np.radians(3))
    np.testing.assert_allclose(actual.root_rotations, expected.root_rotations, atol=0.01)


def test_glitched_frame_splits_the_take() -> None:
    source = create_source_clip(create_standing_then_bending_poses(0), 0)
    source.positions[70] += 50
    segments = dict(convert_performer(lambda: [source], has_clavicles=False))
    assert {name: len(poses.hips) for name, poses in segments.items()} == {"take": 67, "take+74": 106}
    assert compute_positions(segments["take"])[:, BONES.index("LeftFoot"), 2] == pytest.approx(0.08, abs=0.01)


@pytest.mark.parametrize("exercise", ["push_up", "sit_up", "handstand"])
def test_retargeted_floor_work_rests_on_the_floor(exercise: str) -> None:
    clip = create_clip(next(synthesize_exercise(exercise))[1])
    time = np.arange(90) / 30
    for seed in range(4):
        skeleton = scale_skeleton(AVERAGE_SKELETON, sample_body_scales(np.random.default_rng(seed)))
        rotations, positions = retarget_clip(skeleton, clip, time)
        assert abs(compute_support_points(skeleton, positions[:, 0], rotations)[..., 2].min(1)).max() < 0.02
        assert 0 < positions[..., 2].min() < 0.07


def test_weights_give_rare_categories_their_share() -> None:
    walk = create_clip(create_random_poses(0))
    clips = assign_weights([walk] * 99 + [replace(walk, category="floor")], {"cmu": 1})
    assert clips[-1].weight / sum(clip.weight for clip in clips[:-1]) == pytest.approx(0.12 / 0.32)


def test_held_pose_metrics_measure_constant_lean_and_knee_flexion() -> None:
    expected, bent = (
        compute_positions(create_standing_then_bending_poses(bias)[:60])[:, [BONES.index(j) for j in score.JOINTS]]
        for bias in (0, 12)
    )
    actual = bent @ Rotation.from_euler("xz", [9, 70], degrees=True).as_matrix().T
    assert score_held_poses(actual, expected, 30) == pytest.approx({"held_trunk_deg": 9, "held_knee_deg": 12}, abs=0.1)
    moving = expected + np.arange(60)[:, None, None] * [0.03, 0, 0]
    assert np.isnan(score_held_poses(actual, moving, 30)["held_trunk_deg"])
