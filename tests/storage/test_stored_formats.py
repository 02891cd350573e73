"""Files that released versions wrote open whole, and the names that files store do not change unnoticed."""

import importlib
import json
import pkgutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import score

import mocap_core
from mocap_core.formats.bvh import write_bvh
from mocap_core.formats.take_file import read_take
from mocap_core.skeleton.appearance_cues import CUE_COUNT
from mocap_core.skeleton.joint_angles import ANGLES
from mocap_core.storage.record_archive import RecordFormat
from mocap_core.storage.stored_names import STORED_NAMES, get_stored_field_names, get_stored_record_name
from mocap_core.take.face_detections import FACE_LANDMARK_COUNT

DATA = Path(__file__).parents[1] / "data"
RELEASED = DATA / "released"
FIXTURES = sorted(
    path
    for path in (*DATA.glob("*.take"), *RELEASED.rglob("*"))
    if path.suffix in (".take", ".lifter", ".detector", ".report", ".npz")
)
SAMPLES = DATA.parents[1] / "samples"
SAMPLE_TAKES = [
    "../version_1.take",
    "panning.take",
    "tracked.take",
    "calibrated.take",
    "boosted.take",
    "project/limbwise_takes/cam1_002.npz",
    "0.3.0/project/limbwise_takes/cam1_002.npz",
]
TEMPORARY_FORMATS = ("checkpoint", "delivery")  # never read by another release


@pytest.fixture(scope="module")
def formats():
    """Every `RecordFormat` of the package that has record types, by name."""
    names = [module.name for module in pkgutil.walk_packages(mocap_core.__path__, "mocap_core.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    values = [value for module in modules for value in vars(module).values() if isinstance(value, RecordFormat)]
    return {value.name: value for value in values if value.record_types and value.name not in TEMPORARY_FORMATS}


def read_archive(path):
    """Return the header and the members of an archive, without the product's reader."""
    with np.load(path) as archive:
        return json.loads(archive["header"].tobytes()), dict(archive)


def iterate_values(value, arrays, location=()):
    """Yield the location and the value of every scalar and array under a header's content."""
    if isinstance(value, dict) and "array" in value:
        yield location, arrays[value["array"]]
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iterate_values(item, arrays, (*location, key))
    else:
        yield location, value


def read_values(path):
    header, arrays = read_archive(path)
    return dict(iterate_values(header["content"], arrays))


def get_format_name(path):
    return read_archive(path)[0]["format"].removeprefix("limbwise ")


def test_stored_schema_matches_the_snapshot(formats):
    """After a rename, add it to `STORED_NAMES`. After adding a field, raise the version and update the snapshot."""
    schema = {
        name: {
            "version": record_format.version,
            "records": {
                get_stored_record_name(record_type): " ".join(get_stored_field_names(record_type).values())
                for record_type in record_format.record_types
            },
        }
        for name, record_format in formats.items()
    }
    assert schema == json.loads((DATA / "stored_schema.json").read_text())


def test_column_counts_of_arrays_that_are_stored_by_position_are_unchanged():
    """A change needs a new format version, and a migration of the stored arrays."""
    assert (CUE_COUNT, FACE_LANDMARK_COUNT, len(ANGLES)) == (151, 160, 39)


def test_stored_names_list_exactly_the_stored_classes_and_their_own_fields(formats):
    record_types = {record_type for record_format in formats.values() for record_type in record_format.record_types}
    assert sorted(record_type.__name__ for record_type in record_types) == sorted(STORED_NAMES)
    for record_type in record_types:
        assert STORED_NAMES[record_type.__name__].fields.keys() <= {field.name for field in fields(record_type)}


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.relative_to(DATA).as_posix())
def test_released_file_keeps_every_value_when_read_and_written_again(formats, path, tmp_path):
    record_format = formats[get_format_name(path)]
    record_format.write_record(tmp_path / "copy", record_format.read_record(path))
    actual = read_values(tmp_path / "copy")
    for location, expected in read_values(path).items():
        np.testing.assert_array_equal(actual[location], expected, str(location))


def test_fixtures_cover_every_released_record():
    stored = {
        (get_format_name(path), value)
        for path in FIXTURES
        for location, value in read_values(path).items()
        if location[-1] == "record"
    }
    counts = {name: sum(name == format_name for format_name, _ in stored) for name, _ in stored}
    assert counts == {"take": 25, "lifter": 4, "parts model": 4, "boosted detector": 4, "batch report": 2}


@pytest.mark.parametrize("name", [*SAMPLE_TAKES, "0.3.0/hands.take"])
def test_released_take_opens_with_its_stored_motion(name):
    stored = read_values(RELEASED / name)
    take = read_take(RELEASED / name)
    (motion,) = take.result.motions
    np.testing.assert_array_equal(motion.hips, stored["result", "motions", 0, "hips"])
    np.testing.assert_array_equal(motion.rotations, stored["result", "motions", 0, "rotations"])
    np.testing.assert_array_equal(motion.skeleton.offsets, stored["result", "motions", 0, "skeleton", "offsets"])
    assert motion.face is None and not take.has_faces


def compute_pose_error_m(motion, directory):
    """Return the mean joint error against the sample clip's ground truth, after aligning each frame."""
    write_bvh(directory / "motion.bvh", motion)
    actual = score.read_bvh(directory / "motion.bvh")
    expected = score.read_npz(SAMPLES / "truth.npz").interpolate_joints(actual.time)
    return score.compute_mean_distance(score.align_similarity(actual.joints, expected)[0], expected)


@pytest.mark.parametrize("name", SAMPLE_TAKES)
def test_released_take_solves_again_as_accurately_as_its_release_did(name, tmp_path):
    stored = read_take(RELEASED / name)
    solved = mocap_core.solve(RELEASED / name)
    assert solved.corrections == stored.corrections
    old, new = (take.result.motions[0] for take in (stored, solved))
    np.testing.assert_allclose(new.time, old.time)
    assert new.face is None
    # The margin covers the sampling error of a clip that is at most half a second long.
    assert compute_pose_error_m(new, tmp_path) < compute_pose_error_m(old, tmp_path) + 0.01


def test_released_take_with_fingers_solves_again_near_its_stored_joints():
    stored = read_take(RELEASED / "0.3.0" / "hands.take")
    solved = mocap_core.solve(RELEASED / "0.3.0" / "hands.take")
    assert solved.corrections == stored.corrections
    old, new = (take.result.motions[0] for take in (stored, solved))
    assert new.fingers.seen.mean() >= old.fingers.seen.mean() > 0
    # Two calibrated cameras determine the visible joints, whichever lifter is used.
    assert np.linalg.norm(new.posed()[1] - old.posed()[1], axis=-1)[old.seen].mean() < 0.04


@pytest.mark.parametrize("name", ["panning.take", "calibrated.take", SAMPLE_TAKES[-1]])
def test_released_solve_state_accepts_a_new_correction(name, tmp_path):
    stored = read_take(RELEASED / name)
    correction = mocap_core.Correction("disable", "", 0, "right_wrist", (0.1, 0.15))
    mocap_core.correct(RELEASED / name, [correction], save_as=tmp_path / "corrected.take")
    corrected = read_take(tmp_path / "corrected.take")
    assert corrected.corrections[:-1] == stored.corrections
    old, new = (take.result.motions[0] for take in (stored, corrected))
    assert np.abs(new.rotations - old.rotations).max() > 1e-4
    assert compute_pose_error_m(new, tmp_path) < compute_pose_error_m(old, tmp_path) + 0.02


@pytest.mark.parametrize("name", ["version_1", "style", "thesis"])
def test_released_lifter_is_used_in_a_solve(name):
    path = RELEASED / "tracked.take"
    general, own = (mocap_core.solve(path, lifter=lifter) for lifter in ("", RELEASED / f"{name}.lifter"))
    distance_m = np.linalg.norm(own.result.motions[0].posed()[1] - general.result.motions[0].posed()[1], axis=-1)
    assert 1e-4 < distance_m.mean() < 2


@pytest.mark.parametrize("detector", ["parts", "boosted"])
def test_released_detector_captures(detector):
    model_path = RELEASED / f"{detector}.detector"
    sample_path = SAMPLES / "cam1.mp4"
    take = mocap_core.capture(sample_path, detector=detector, detector_model=model_path, end=0.1, hands=False)
    assert take.result.motions[0].seen.mean() > 0.5
