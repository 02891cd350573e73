"""`--blendshapes` and `--face` on a stored take that has no face."""

import csv
import shutil
from pathlib import Path

import pytest
from fixtures.batch_inputs import write_keypoints

from mocap_core import capture_folder
from mocap_core.cli import main

RELEASED_TAKE = Path(__file__).parents[1] / "data" / "released" / "boosted.take"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copy(RELEASED_TAKE, tmp_path / "a.take")
    monkeypatch.chdir(tmp_path)


def test_take_without_a_face_gives_neutral_blendshapes_and_a_note(capsys):
    assert main(["solve", "a.take", "--blendshapes", "face.csv"]) == 0
    rows = list(csv.DictReader(Path("face.csv").read_text().splitlines()))
    assert [float(row["JawOpen"]) for row in rows] == [0] * 7
    assert "face.csv holds a neutral face" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--blendshapes", "face.csv", "--no-face"], "while Face is off"),
        (["--blendshapes", "face.txt"], "must end in .csv"),
        (["--blendshapes", "face.csv", "-o", "face.csv"], "another use"),
        (["--blendshapes", "budget.csv"], "budget.csv"),
    ],
)
def test_invalid_blendshapes_output_is_rejected_before_any_file_is_written(options, expected, capsys):
    Path("budget.csv").write_text("item,cost\n")
    assert main(["solve", "a.take", *options]) == 1
    assert expected in capsys.readouterr().err
    assert sorted(path.name for path in Path().iterdir()) == ["a.take", "budget.csv"]
    assert Path("budget.csv").read_text() == "item,cost\n"


def test_batch_adds_blendshapes_to_an_up_to_date_take_without_detecting():
    write_keypoints(Path("shoot/walk.csv"))
    statuses = [
        capture_folder("shoot", "results", blendshapes=blendshapes).rows[0].status
        for blendshapes in (False, True, True)
    ]
    assert statuses == ["captured", "re-solved", "skipped"]
    assert Path("results/walk_blendshapes.csv").read_text().startswith("Timecode,BlendShapeCount,EyeBlinkLeft")


def test_solve_requires_a_motion_or_a_blendshapes_output(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["solve", "a.take"])
    assert "-o/--output --blendshapes is required" in capsys.readouterr().err


def test_face_can_be_turned_off_but_not_on_without_detections(capsys):
    assert main(["solve", "a.take", "-o", "a.bvh", "--no-face", "--save-as", "a.take"]) == 0
    assert main(["solve", "a.take", "-o", "a.bvh", "--face"]) == 1
    assert "Face cannot change without detecting again" in capsys.readouterr().err
