"""Each performer keeps their own motion, skeleton and corrections across shots, and every shot's warnings are kept."""

from dataclasses import replace

import numpy as np
import pytest
from fixtures.synthetic_scenes import (
    create_camera_ring,
    create_track,
    create_view,
    create_walk_keypoints,
    replace_frames,
)

from mocap_core.keypoints import LEGS, get_keypoint_indices
from mocap_core.lifting.model_file import read_lifter
from mocap_core.numerics.arrays import compute_norms
from mocap_core.pipeline.solve import solve_take
from mocap_core.reconstruction.corrections.patching import apply_corrections
from mocap_core.settings import Settings
from mocap_core.take import Correction, Take

CAMERA = create_camera_ring(1)[0]
FIRST_SHOT = slice(0, 20)
SECOND_SHOT = slice(20, 36)
ADULT = create_track(create_walk_keypoints(36, position=(0, -0.9)), CAMERA)
CHILD = create_track(0.75 * create_walk_keypoints(36, 1.7, (0, 1.2), heading=2.5), CAMERA)


def create_take(*tracks, **settings):
    view = replace(create_view("cam", *tracks), cuts=(20 / 30,))
    return Take((view,), Settings(**settings), (CAMERA,))


@pytest.fixture(scope="module")
def take():
    """The adult is absent from the second shot, in which the child's legs are occluded."""
    confidence = CHILD.confidence.copy()
    confidence[SECOND_SHOT, LEGS] = 0
    take = create_take(replace_frames(ADULT, SECOND_SHOT), replace(CHILD, confidence=confidence), people=2, height=1.8)
    return replace(take, result=solve_take(take))


def test_absent_performer_holds_pose_and_other_keeps_motion(take):
    adult, child = take.result.motions
    assert adult.seen[:, 0].tolist() == [True] * 20 + [False] * 16
    assert (adult.hips[SECOND_SHOT] == adult.hips[19]).all()
    assert child.seen[:, 0].all()
    assert compute_norms(child.hips[35] - child.hips[20]) > 0.1


def test_solve_states_tracks_and_skeletons_keep_performer_indices(take):
    result = take.result
    assert [(state.person, round(30 * state.span[0])) for state in result.bases] == [(0, 0), (1, 0), (1, 20)]
    np.testing.assert_array_equal(result.cast[0][0].candidates, ADULT.candidates[FIRST_SHOT])
    np.testing.assert_array_equal(result.cast[1][0].candidates, CHILD.candidates)
    adult, child = result.motions
    assert child.skeleton.scale < 0.92 * adult.skeleton.scale
    # The child is not solved at the adult's height where the adult is absent.
    assert child.hips[SECOND_SHOT, 2].mean() == pytest.approx(child.hips[FIRST_SHOT, 2].mean(), abs=0.08)


def test_correction_changes_only_its_performer(take):
    x, y = CHILD.candidates[28, get_keypoint_indices("wrist")[0], 0]
    correction = Correction("move", "cam", 1, "left_wrist", (28 / 30,) * 2, (x + 40, y - 40))
    result = apply_corrections(replace(take, corrections=(correction,)), take.result, read_lifter(take.settings.lifter))
    differences = [abs(new.rotations - old.rotations).max() for new, old in zip(result.motions, take.result.motions)]
    assert differences[0] == 0
    assert differences[1] > 0.1
    assert result.warnings == take.result.warnings


def test_warnings_of_every_shot_name_shot_and_performer(take):
    notes = "\n".join(take.result.notes)
    assert "\nPerformer 1: Wrists and ankles" in notes  # the error summary covers all shots, as the review does
    assert "Shot 2 (0.7 s to 1.2 s): Performer 2: No camera shows the legs" in notes
    assert "Shot 2 (0.7 s to 1.2 s): Performer 1 is absent" in notes


@pytest.mark.parametrize("is_concurrent", [True, False])
def test_single_performer_is_not_replaced_by_a_concurrently_visible_person(is_concurrent):
    other = CHILD if is_concurrent else replace_frames(CHILD, FIRST_SHOT)
    (motion,) = solve_take(create_take(replace_frames(ADULT, SECOND_SHOT), other)).motions
    assert motion.seen[SECOND_SHOT, 0].tolist() == [not is_concurrent] * 16
