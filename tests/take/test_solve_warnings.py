"""Warning records: their stored codes and parameters, their messages, and the migration of earlier takes."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mocap_core.api.review import update_result
from mocap_core.errors import TakeError
from mocap_core.formats.take_file import read_take, write_take
from mocap_core.pipeline.solve import solve_take
from mocap_core.take import SolveWarning, WarningCode, create_warning
from mocap_core.take.warning_messages import format_warning, format_warnings

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
HANDS_NOTE = "The hands are too small, blurred or hidden for 37% of the time. The fingers are relaxed there."
CORRECTIONS_NOTE = "3 corrections have no effect: the performer or the camera is not solved there."
# Takes store these codes, parameter names and enumerated values. Changing one requires a migration.
EXAMPLES = [
    ("upside_down", {}, "upside down throughout"),
    ("sideways", {}, "set Up Direction."),
    ("camera_on_side", {"edge": "left"}, "its left edge was taken to face up."),
    ("camera_zoom", {"ratio": 1.5}, "by a factor of 1.50."),
    ("lens_distortion", {}, "barrel distortion was corrected."),
    ("camera_stabilized", {"has_translation": False, "untracked_fraction": None}, "tracked on the background."),
    ("camera_stabilized", {"has_translation": True, "untracked_fraction": 0.2}, "feet. The background could"),
    ("face_not_visible", {"fraction": 0.25}, "occluded for 25% of the time."),
    ("face_only", {}, "Only a face is in view."),
    ("camera_track_used", {}, "from your camera track."),
    ("camera_track_inconsistent", {}, "disagrees with the performer's feet"),
    ("calibration_unit", {"unit": "inches"}, "The calibration is in inches."),
    ("scale_from_height", {"height_m": 1.8}, "1.8 m tall, so Height sets the scale."),
    ("unknown_unit", {"height_m": 1.7}, "no usual unit, so the performer was taken to be 1.7 m tall."),
    ("default_height", {"height_m": 1.7}, "The performer was taken to be 1.7 m tall."),
    ("up_from_stance", {}, "the performer's stance."),
    ("up_axis", {"axis": "-Y", "is_floor_estimated": True}, "-Y axis points up. The floor was taken"),
    ("camera_name_missing", {"view": "a", "camera": "b"}, "a has no namesake in the calibration, and fits camera b."),
    ("camera_reassigned", {"view": "a", "camera": "b"}, "a fits camera b, not"),
    ("calibrated_camera_moves", {"view": "a"}, "The camera of a moves"),
    ("view_reframed", {"view": "a", "change": "scaled"}, "a was scaled since calibration"),
    ("view_not_validated", {"view": "a"}, "could not be checked."),
    *(
        (
            "view_agreement",
            {"view": "a", "grade": grade, "error_px": 2.0, "error_m": 0.012, "coverage": 0.9},
            f"a agrees {adverb} with the other cameras, to 2.0 px or 1.2 cm, and shows the performer 90% of the time.",
        )
        for grade, adverb in [("good", "well"), ("fair", "fairly"), ("poor", "poorly")]
    ),
    *(
        ("view_rejected", {"view": "a", "reason": reason}, "a was left out: ")
        for reason in ("no_person", "mirrored", "no_camera", "inconsistent")
    ),
    ("noisy_keypoints", {"views": ("a", "b")}, "The keypoints of a, b are noisy."),
    ("high_calibration_error", {"outlier_views": ()}, "agree only loosely. Check"),
    ("high_calibration_error", {"outlier_views": ("a", "b")}, "loosely, because of a or b. Check"),
    *(
        (
            "view_offset",
            {"view": "b", "reference_view": "a", "offset_s": -0.25, "source": source, "std_s": std_s},
            f"b starts 0.250 s before a, {ending}",
        )
        for source, std_s, ending in [
            ("user", None, "as typed."),
            ("motion", 0.004, "by the motion, to about 4 ms."),
            ("audio", None, "by the sound."),
            ("audio_and_motion", None, "by the sound, and the motion agrees."),
        ]
    ),
    ("offset_ambiguous", {"view": "a", "competing_offset_s": -1.1}, "an offset 1.10 s away"),
    ("offset_poor_fit", {"view": "a"}, "The offset of a is unsure: the views"),
    ("offset_slow_motion", {"view": "a"}, "too slowly."),
    *(
        ("view_not_aligned", {"view": "b", "reference_view": "a", "reason": reason}, "b was left out: ")
        for reason in ("no_person", "moving_camera", "too_little_motion", "mirrored", "no_match", "wrong_offset")
    ),
    ("self_calibrated", {"rotation_std_deg": 1.0, "focal_relative_std": 0.03}, "focal lengths to about 3%."),
    ("self_calibration_uncertain", {"view": "a", "rotation_std_deg": 4.0, "focal_relative_std": 0.2}, "a most of all"),
    ("shot_selected", {"view": "a", "cuts_s": (2.0,), "start_s": 0.0, "end_s": 2.0}, "at 2.0 s. Only its part from"),
    ("shots_spliced", {"view": "a", "cuts_s": (1, 2, 3, 4, 5, 6, 7)}, "4.0 s, 5.0 s and 2 more times. Each shot"),
    ("performer_not_in_shot", {}, "The performer is absent"),
    ("too_few_people", {"captured_count": 1, "requested_count": 2}, "Only 1 of the 2 people"),
    ("other_people", {"captured_count": 2}, "most central were captured."),
    (
        "person_found",
        {"number": 2, "start_s": 0, "end_s": 1, "location": ""},
        "not captured: seen from 0.0 s to 1.0 s.",
    ),
    ("performer_not_visible", {"fraction": 0.5}, "not seen in 50% of the clip."),
    ("limb_not_visible", {"limb": "left_arm", "fraction": 1.0}, "the left arm for 100% of the time."),
    ("hands_not_visible", {"fraction": 0.37}, HANDS_NOTE),
    ("end_effector_error", {"median_m": 0.05, "max_m": 0.1, "joint": "left_wrist", "time_s": 2}, "left wrist at 2.0 s"),
    ("ineffective_corrections", {"count": 1}, "One correction has no effect"),
    ("ineffective_corrections", {"count": 3}, CORRECTIONS_NOTE),
    ("detector_trained_on_renders", {"detector": "parts"}, "The shipped parts detector"),
    ("legacy_note", {"text": "Any {text}."}, "Any {text}."),
]


def edit_header(path, edit):
    """Apply `edit` to the JSON header of the take file at `path`."""
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    edit(header)
    with path.open("wb") as file:
        np.savez(file, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


def write_version_2_take(path, take, notes):
    def convert_header(header):
        header["version"] = 2
        del header["content"]["result"]["warnings"]

    write_take(path, replace(take, result=replace(take.result, notes=notes)))
    edit_header(path, convert_header)


@pytest.fixture(scope="module")
def take():
    stored = read_take(DATA_DIRECTORY / "version_2.take")
    return replace(stored, result=solve_take(stored))


def test_every_code_has_an_example():
    assert {code for code, _, _ in EXAMPLES} == set(WarningCode)


@pytest.mark.parametrize(("code", "parameters", "expected"), EXAMPLES)
def test_message_contains_the_parameters(code, parameters, expected):
    assert expected in format_warning(create_warning(WarningCode(code), **parameters))


@pytest.mark.parametrize(
    ("code", "parameters"),
    [
        (WarningCode.PERFORMER_NOT_VISIBLE, {"fraction": 0.996}),
        (WarningCode.PERFORMER_NOT_VISIBLE, {"fraction": 1.0}),
        (WarningCode.LIMB_NOT_VISIBLE, {"limb": "legs", "fraction": 0.996}),
        (WarningCode.HANDS_NOT_VISIBLE, {"fraction": 0.996}),
    ],
)
def test_partial_visibility_is_not_rounded_to_100_percent(code, parameters):
    assert " 99% " in format_warning(create_warning(code, **parameters))


def test_shots_with_identical_messages_share_a_line():
    def create_shot_warning(shot, fraction):
        warning = create_warning(WarningCode.PERFORMER_NOT_VISIBLE, performer=1, fraction=fraction)
        return replace(warning, shot=shot, shot_span=(shot, shot + 0.9))

    warnings = [create_shot_warning(0, 0.501), create_shot_warning(1, 0.2), create_shot_warning(2, 0.502)]
    first, second = format_warnings(warnings)
    assert first.startswith(
        "Shots 1 (0.0 s to 0.9 s), 3 (2.0 s to 2.9 s): Performer 2: The performer is not seen in 50%"
    )
    assert second.startswith("Shot 2 (1.0 s to 1.9 s): Performer 2: ")


def test_numpy_scalars_are_converted():
    warning = create_warning(WarningCode.UP_AXIS, axis="Y", is_floor_estimated=np.True_)
    assert dict(warning.parameters)["is_floor_estimated"] is True


def test_warnings_survive_a_round_trip(take, tmp_path):
    warnings = [create_warning(WarningCode(code), **parameters) for code, parameters, _ in EXAMPLES]
    warnings.append(SolveWarning(WarningCode.PERFORMER_NOT_IN_SHOT, performer=0, shot=1, shot_span=(1.0, 2.0)))
    write_take(tmp_path / "a.take", replace(take, result=replace(take.result, warnings=tuple(warnings))))
    actual = read_take(tmp_path / "a.take").result.warnings
    assert actual == tuple(warnings)
    assert all(isinstance(warning.code, WarningCode) for warning in actual)


@pytest.mark.parametrize(
    "changes",
    [
        {"code": "unknown"},
        {"parameters": []},
        {"parameters": [["fraction", "half"]]},
        {"parameters": 3},
        {"performer": "first"},
        {"shot": 0},
        {"shot": 0, "shot_span": [1.0]},
    ],
)
def test_take_with_an_invalid_warning_is_rejected(take, tmp_path, changes):
    warnings = (create_warning(WarningCode.HANDS_NOT_VISIBLE, fraction=0.5),)
    write_take(path := tmp_path / "a.take", replace(take, result=replace(take.result, warnings=warnings)))
    edit_header(path, lambda header: header["content"]["result"]["warnings"][0].update(changes))
    with pytest.raises(TakeError, match="corrupt"):
        read_take(path)


def test_solve_formats_its_notes_from_its_warnings(take):
    assert [warning.code for warning in take.result.warnings] == ["limb_not_visible", "end_effector_error"]
    assert take.result.notes == format_warnings(take.result.warnings)


@pytest.mark.parametrize("name", ["version_1.take", "version_2.take", "released/calibrated.take"])
def test_released_take_gets_a_warning_for_each_stored_note(name):
    with np.load(DATA_DIRECTORY / name) as archive:
        expected = tuple(json.loads(archive["header"].tobytes())["content"]["result"]["notes"])
    result = read_take(DATA_DIRECTORY / name).result
    assert result.notes == expected
    assert format_warnings(result.warnings) == expected


def test_migration_recognizes_the_warnings_that_corrections_recompute(take, tmp_path):
    notes = (
        "Another note.",
        CORRECTIONS_NOTE,
        CORRECTIONS_NOTE.replace("3 corrections have", "One correction has"),
        HANDS_NOTE,
    )
    write_version_2_take(tmp_path / "old.take", take, notes)
    migrated = read_take(tmp_path / "old.take")
    assert migrated.result.notes == notes
    assert migrated.result.warnings == (
        create_warning(WarningCode.LEGACY_NOTE, text="Another note."),
        create_warning(WarningCode.INEFFECTIVE_CORRECTIONS, count=3),
        create_warning(WarningCode.INEFFECTIVE_CORRECTIONS, count=1),
        create_warning(WarningCode.HANDS_NOT_VISIBLE, fraction=0.37),
    )
    note, _error_summary = update_result(replace(migrated, corrections=())).result.notes
    assert note == "Another note."


def test_estimated_error_stays_plausible_when_the_legs_are_never_detected(take):
    summary = dict(update_result(replace(take, corrections=())).result.warnings[-1].parameters)
    assert summary["median_m"] < 0.2
    assert summary["max_m"] < 0.6


def test_correction_replaces_the_error_summary_of_an_old_take(take, tmp_path):
    legacy_note = "Performer 1: Wrists and ankles are typically good to 99 cm. The least certain is the left wrist."
    write_version_2_take(tmp_path / "old.take", take, (legacy_note,))
    result = update_result(replace(read_take(tmp_path / "old.take"), corrections=())).result
    assert [warning.code for warning in result.warnings] == ["end_effector_error"]
