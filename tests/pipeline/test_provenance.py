"""A take records the release and the models of its detection and of its last solve."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from fixtures.batch_inputs import write_keypoints
from fixtures.videos import SAMPLE

import mocap_core
from mocap_core.detect.factory import get_model_paths
from mocap_core.detect.inference.runtime import get_network_path
from mocap_core.formats.take_file import read_take, write_take
from mocap_core.lifting.model_file import GENERAL_LIFTER_PATH, load_general_lifter
from mocap_core.pipeline import provenance
from mocap_core.pipeline.solve import solve_take
from mocap_core.take import ModelDigest, Provenance

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


def compute_model_digest(name, path):
    return ModelDigest(name, hashlib.sha256(path.read_bytes()).hexdigest())


def test_capture_records_the_networks_and_the_lifter(tmp_path):
    mocap_core.capture(SAMPLE, take=tmp_path / "a.take", model="fast", end=0.2, hands=False)
    take = read_take(tmp_path / "a.take")
    networks = tuple(compute_model_digest(name, get_network_path(name)) for name in ("person", "full"))
    assert take.provenance == Provenance(mocap_core.__version__, networks)
    lifter = compute_model_digest("lifter", GENERAL_LIFTER_PATH)
    assert take.result.provenance == Provenance(mocap_core.__version__, (lifter,))


def test_accurate_model_lists_the_appearance_encoder():
    assert list(get_model_paths(mocap_core.Settings())) == ["person", "heavy", "appearance_encoder"]


def test_solve_replaces_only_the_provenance_of_the_result(tmp_path):
    take = mocap_core.capture(write_keypoints(tmp_path / "walk.csv"))
    assert take.provenance.models == ()
    earlier = Provenance("0.0.1")
    write_take(tmp_path / "a.take", replace(take, provenance=earlier, result=replace(take.result, provenance=earlier)))
    lifter_path = DATA_DIRECTORY / "released" / "style.lifter"
    solved = mocap_core.solve(tmp_path / "a.take", lifter=lifter_path)
    assert solved.provenance == earlier
    assert solved.result.provenance == Provenance(
        mocap_core.__version__, (compute_model_digest("lifter", lifter_path),)
    )


def test_earlier_take_has_no_provenance_and_a_lifter_in_memory_has_no_digest():
    take = read_take(DATA_DIRECTORY / "version_2.take")
    assert take.provenance is None
    assert take.result.provenance is None
    lifter, refiner = solve_take(take, lifter=load_general_lifter()).provenance.models
    assert lifter == ModelDigest("lifter", None)
    assert refiner.name == "hand_refiner"


def test_large_model_is_hashed_once_until_it_is_replaced(tmp_path, monkeypatch):
    path = shutil.copyfile(get_network_path("full"), tmp_path / "model")
    expected = (compute_model_digest("model", path),)
    assert provenance.build_provenance({"model": path}).models == expected
    provenance._load_or_hash_file.cache_clear()  # as in a new process
    with monkeypatch.context() as patch:
        patch.setattr(hashlib, "file_digest", lambda *_: pytest.fail("The file was hashed again."))
        assert provenance.build_provenance({"model": path}).models == expected
    path.write_bytes(path.read_bytes() + b"changed")
    assert provenance.build_provenance({"model": path}).models == (compute_model_digest("model", path),)
    path.unlink()
    assert provenance.build_provenance({"model": path}).models == (ModelDigest("model", None),)
