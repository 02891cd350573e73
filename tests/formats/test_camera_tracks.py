"""Reading camera tracks from Nuke .chan files and COLMAP text models."""

from dataclasses import replace

import numpy as np
import pytest

from mocap_core.errors import CalibrationError
from mocap_core.formats.camera_tracks import read_camera_track
from mocap_core.geometry.distortion import project_points

IMAGE_SIZE = (1280, 720)
CHAN_LINE = " 0 0 0 0 0 0 40\n"


def project_point(track, row, point):
    rotation = track.rotations[row]
    camera = replace(track.lens, rotation=rotation, translation=-rotation @ track.centres[row])
    return project_points(camera, np.array([point], float))[0]


def test_chan_camera_looks_along_negative_z_and_rotates_in_zxy_order(tmp_path):
    path = tmp_path / "shot.chan"
    path.write_text("1001\t0 1 5 0 0 0 90\n1003 2 1 5 -45 90 90 90\n")
    track = read_camera_track(path, IMAGE_SIZE)
    assert track.frames.tolist() == [0, 1, 2]
    assert track.centres[1].tolist() == [1, 1, 5]
    assert project_point(track, 0, (1, 2, 0)) == pytest.approx((639.5 + 72, 359.5 - 72))
    # Panned toward -X and tilted down by 45 degrees, then rolled so that the image's right edge faces up.
    assert project_point(track, 2, (1, 0, 5)) == pytest.approx((639.5, 359.5))
    assert project_point(track, 2, (1, 1, 5)) == pytest.approx((639.5 + 360, 359.5))


def test_colmap_images_are_ordered_by_their_frame_numbers(tmp_path):
    (tmp_path / "cameras.txt").write_text("# comment\n1 SIMPLE_RADIAL 1280 720 1000 640 360 -0.1\n")
    (tmp_path / "images.txt").write_text(
        f"# comment\n7 {0.5**0.5} 0 {0.5**0.5} 0 0 0 2 1 2/f_0002.png\n\n3 1 0 0 0 0 0 4 1 f_0001.png\n1.5 2.5 -1\n"
    )
    track = read_camera_track(tmp_path, None)
    assert track.frames.tolist() == [0, 1]
    np.testing.assert_allclose(track.centres, [(0, 0, -4), (2, 0, 0)], atol=1e-9)
    assert project_point(track, 1, (0, 0, 1)) == pytest.approx((639.5 + 500 * (1 - 0.1 * 0.25), 359.5))
    np.testing.assert_array_equal(read_camera_track(tmp_path / "images.txt", None).rotations, track.rotations)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.chan", "", "each line needs"),
        ("a.chan", "1 0 0 0 0 0 0\n", "field of view"),
        ("a.chan", f"1{CHAN_LINE}2 nan 0 0 0 0 0 40\n", "not finite"),
        ("a.chan", f"1{CHAN_LINE}two{CHAN_LINE}", "is invalid"),
        ("a.chan", f"1{CHAN_LINE}1{CHAN_LINE}", "distinct numbers"),
        ("a.chan", f"1{CHAN_LINE}1e12{CHAN_LINE}", "fewer than one pose"),
        ("a.chan", f"1{CHAN_LINE}2 0 0 0 0 0 0 30\n", "focal length changes"),
        ("a.fbx", "", "not a camera track"),
        ("cameras.txt", "1 FOV 10 10 1 1 1 1 1\n", "camera model must be"),
        ("cameras.txt", "1 PINHOLE 10 10 1 1\n", "incomplete"),
        ("images.txt", "", "Cannot read .*cameras.txt"),
    ],
)
def test_invalid_track_is_rejected_with_its_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(CalibrationError, match=message):
        read_camera_track(tmp_path / name, IMAGE_SIZE)
