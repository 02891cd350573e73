"""The command line and the Python API, from footage to BVH."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
import score
from fixtures.batch_inputs import write_keypoints
from fixtures.videos import SAMPLE, SAMPLES_DIRECTORY, read_sample_images, write_video

import mocap_core
from mocap_core.cli import main
from mocap_core.footage.source import open_footage
from mocap_core.formats.take_file import read_take
from mocap_core.pipeline.preview import draw_skeleton, project_bones

# Runs the command as `limbwise` does, and fails it if it opens a socket or loads Blender or the telemetry package.
AUDITED_COMMAND_SCRIPT = """
import os, sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and os._exit(9))
from mocap_core.cli import main
status = main(sys.argv[1:])
sys.exit(status or 8 * any(name.startswith(("bpy", "openvino_telemetry")) for name in sys.modules))
"""


def score_bvh(path):
    return score.score_motion(score.read_bvh(path), score.read_npz(SAMPLES_DIRECTORY / "truth.npz"))


@pytest.fixture(scope="module")
def capture_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prise n°1")
    arguments = ["capture", SAMPLE, "-o", "a.bvh", "--take", "a.take", "--preview", "a.mp4"]
    process = subprocess.run(
        [sys.executable, "-c", AUDITED_COMMAND_SCRIPT, *arguments], cwd=directory, capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")
    return directory


def test_monocular_capture_is_accurate_and_opens_no_socket(capture_directory):
    result = score_bvh(capture_directory / "a.bvh")
    assert result["pa_mm"] < 55
    assert result["tilt_deg"] < 6
    assert sorted(path.name for path in capture_directory.iterdir()) == ["a.bvh", "a.mp4", "a.take"]


def test_preview_has_every_frame_and_draws_the_left_side_in_blue(capture_directory):
    frames = [frame.load_image().astype(int) for frame in open_footage(capture_directory / "a.mp4").read_frames()]
    assert len(frames) == len(read_sample_images())
    blue_minus_red = (frames[0] - read_sample_images()[0]) @ [-1, 0, 1]
    # The performer faces the camera, so the left side is on the image's right.
    assert np.nonzero(blue_minus_red > 70)[1].mean() > np.nonzero(blue_minus_red < -70)[1].mean() + 30


def test_preview_draws_only_visible_fingers():
    result = read_take(Path(__file__).parents[1] / "data" / "version_2.take").result
    (motion,) = result.motions
    (camera,) = result.cameras
    bone_pixels = project_bones(motion, camera)[0]
    is_visible = motion.seen_with_fingers[0]
    distal_index = motion.bones.index("LeftMiddleDistal")
    x, y = np.rint(bone_pixels[distal_index, 2]).astype(int)
    for is_finger_visible in (True, False):
        is_visible[motion.bones.index("LeftThumbProximal") :] = is_finger_visible
        draw_skeleton(image := np.zeros((*camera.size[::-1], 3), np.uint8), bone_pixels, is_visible)
        assert image[y, x].any() == is_finger_visible


def test_closed_stdout_pipe_is_not_an_error(capture_directory):
    command = [sys.executable, "-m", "mocap_core", "review", capture_directory / "a.take"]
    buffered_environment = {"PYTHONUNBUFFERED": ""}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=os.environ | buffered_environment
    ) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_model_setting_accepts_a_path_object(tmp_path):
    lifter = Path(mocap_core.__file__).parent / "lifting" / "general.npz"
    mocap_core.capture(write_keypoints(tmp_path / "a.csv"), take=tmp_path / "a.take", lifter=lifter)
    assert read_take(tmp_path / "a.take").settings.lifter == str(lifter)


def test_solve_reproduces_the_capture_without_modifying_the_take(capture_directory, tmp_path):
    take = str(capture_directory / "a.take")
    original_content = (capture_directory / "a.take").read_bytes()
    assert main(["solve", take, "-o", str(tmp_path / "b.bvh")]) == 0
    np.testing.assert_allclose(
        score.read_bvh(tmp_path / "b.bvh").joints, score.read_bvh(capture_directory / "a.bvh").joints, atol=1e-3
    )
    options = ["--fps", "60", "--preview", str(capture_directory / "a.mp4"), "--save-as", str(tmp_path / "b.take")]
    assert main(["solve", take, "-o", str(tmp_path / "b.bvh"), *options]) == 0
    assert read_take(tmp_path / "b.take").result.motions[0].fps == 60
    assert (capture_directory / "a.take").read_bytes() == original_content
    with pytest.raises(mocap_core.LimbwiseError, match="Quality cannot change"):
        mocap_core.solve(take, model="fast")


def test_two_calibrated_cameras_give_metric_motion(tmp_path):
    fractions = []
    take = mocap_core.capture(
        [SAMPLES_DIRECTORY / "cam2.mp4", SAMPLE],
        tmp_path / "a.bvh",
        calibration=SAMPLES_DIRECTORY / "calibration.toml",
        progress=lambda _, fraction: fractions.append(fraction),
    )
    result = score_bvh(tmp_path / "a.bvh")
    assert result["world_mm"] < 40
    assert result["size_pct"] < 3
    assert [camera.name for camera in take.result.cameras] == ["cam2", "cam1"]
    assert fractions == sorted(fractions)
    assert 0.95 < fractions[-1] <= 1


def test_capture_accepts_a_time_range_and_a_single_image(tmp_path):
    motion = mocap_core.capture(SAMPLE, start=1, end=1.3, model="fast").result.motions[0]
    assert motion.time == pytest.approx(1 + np.arange(10) / 30)
    cv2.imwrite(str(tmp_path / "pose.png"), read_sample_images()[0][..., ::-1])
    assert len(mocap_core.capture(tmp_path / "pose.png", model="fast").result.motions[0].hips) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("capture gone.mp4 -o a.bvh", "gone.mp4 does not exist"),
        ("capture empty_room.mp4 --model fast -o a.bvh", "Nobody was found"),
        ("capture cam1.mp4 -o nowhere/a.bvh", "does not exist"),
        ("capture cam1.mp4 -o a.fbx", "must end in .bvh"),
        ("capture cam1.mp4 -o a.bvh --preview cam1.mp4", "another use"),
        ("capture cam1.mp4 -o a.bvh --take cam1.mp4", "another use"),
        ("capture --preview cam1.mp4 empty_room.mp4 -o a.bvh", "another kind"),
        ("capture --take cam1.mp4 empty_room.mp4 -o a.bvh", "another kind"),
        ("capture cam1.mp4 -o a.bvh --height 180", "Height must be from 0.5 to 2.6 metres"),
        ("capture cam1.mp4 -o a.bvh --start 2 --end 1", "must come after"),
        ("capture cam1.mp4 cam1.mp4 -o a.bvh --offsets 0 auto -1.5", "Give 2 offsets"),
        ("capture cam1.mp4 -o a.bvh --take footage.zip", "another kind"),
        ("capture -o cam_1.csv cam1.mp4", "another kind"),
        ("capture cam_1.csv -o cam.csv --people 2", "another use"),
        ("capture cam_1.csv -o a.bvh --preview a.mp4", "only keypoints"),
        pytest.param(f"capture {'n' * 300}.mp4 -o a.bvh", "too long", id="long input"),
        pytest.param(f"capture cam1.mp4 -o {'n' * 300}.bvh", "too long", id="long output"),
        ("solve cam1.mp4 -o a.bvh", "not a Limbwise take"),
    ],
)
def test_invalid_input_prints_one_error_line_and_modifies_no_files(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE, tmp_path)
    write_video(tmp_path / "empty_room.mp4", [read_sample_images()[0][:, :160]] * 3)
    (tmp_path / "a.bvh").write_text("HIERARCHY\nROOT Earlier\n")
    write_keypoints(tmp_path / "cam_1.csv", frame_count=1)
    with zipfile.ZipFile(tmp_path / "footage.zip", "w") as archive:
        archive.writestr("cam1.mp4", "precious")
    original_content = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_content
