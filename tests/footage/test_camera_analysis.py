"""The active area inside bars, the detection of straight edges, and the metadata of phones and cameras."""

import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest
from fixtures.synthetic_scenes import create_track, create_view, create_walk_keypoints
from fixtures.videos import write_video

from mocap_core.calibration.monocular import build_monocular_camera
from mocap_core.footage.active_area import find_active_area
from mocap_core.footage.camera_analysis import analyze_frames
from mocap_core.footage.metadata import read_focal_length_mm
from mocap_core.footage.source import open_footage
from mocap_core.geometry.camera import build_pinhole_camera

FOCAL_KEY = b"com.apple.quicktime.camera.focal_length.35mm_equivalent"


def create_texture(rng, width, height):
    coarse = cv2.resize(rng.uniform(60, 200, (9, 12)), (width, height))
    return (
        (coarse + cv2.resize(rng.normal(0, 25, (height // 3, width // 3)), (width, height))).clip(0, 255).astype("u1")
    )


def compress_image(gray):
    return cv2.imdecode(cv2.imencode(".jpg", gray, [cv2.IMWRITE_JPEG_QUALITY, 85])[1], cv2.IMREAD_GRAYSCALE)


@pytest.mark.parametrize("padding", ["black", "white", "blurred", "captioned"])
@pytest.mark.parametrize("seed", range(4))
def test_active_area_is_found_between_bars(padding, seed):
    rng = np.random.default_rng(seed)
    top = int(rng.integers(50, 200))
    content = create_texture(rng, 320, 560 - 2 * top)
    image = np.full((560, 320), 255 if padding == "white" else 0, "u1")
    if padding == "blurred":
        image = cv2.GaussianBlur(cv2.resize(content, (320, 560)), (0, 0), 8)
    if padding == "captioned":
        cv2.putText(image, "CAPTION", (60, 30), cv2.FONT_HERSHEY_SIMPLEX, 1, 255, 2)
    image[top:-top] = content
    assert find_active_area(compress_image(image)) == pytest.approx((0, top, 320, 560 - top), abs=4)
    assert find_active_area(compress_image(image.T.copy())) == pytest.approx((top, 0, 560 - top, 320), abs=4)


def test_plain_and_dark_backgrounds_are_not_bars():
    texture = create_texture(np.random.default_rng(0), 320, 240)
    plain_sky = texture.copy()
    plain_sky[:100] = 230
    spotlight = np.where(np.hypot(*np.ogrid[-120:120, -160:160]) < 90, texture, 0).astype("u1")
    for image in (texture, plain_sky, spotlight, 0 * texture, texture[:8, :8]):
        assert find_active_area(image) == (0, 0, *image.shape[::-1])


def test_lines_and_default_intrinsics_are_those_of_the_active_area(tmp_path):
    image = np.zeros((480, 320, 3), "u1")
    image[100:280] = 170
    cv2.fillConvexPoly(image, np.array([(20, 130), (110, 120), (110, 260), (20, 250)]), (70, 70, 70))
    track = create_track(create_walk_keypoints(3), build_pinhole_camera("", (320, 480), 300))
    track.candidates[:] = (250, 200)
    track = replace(track, confidence=np.ones_like(track.confidence))
    footage = open_footage(write_video(tmp_path / "padded.mp4", [image] * 3))
    view = analyze_frames(footage, create_view("padded", track, size=(320, 480)))
    assert view.active_area == pytest.approx((0, 100, 320, 280), abs=2)
    midpoints = sorted(view.lines.endpoints.mean(1).tolist(), key=sum)  # without the bars' edges
    np.testing.assert_allclose(midpoints, [(65, 125), (20, 190), (110, 190), (65, 255)], atol=2.5)
    camera = build_monocular_camera(view, (), None)
    np.testing.assert_allclose(camera.matrix[:2], [[256, 0, 159.5], [0, 256, 189.5]], atol=1.5)
    assert camera.size == (320, 480)


def create_box(box_type, *payloads):
    return struct.pack(">I4s", 8 + sum(map(len, payloads)), box_type) + b"".join(payloads)


def create_quicktime_file(data_type, value):
    keys = create_box(b"keys", struct.pack(">2I", 0, 2), create_box(b"mdta", b"other"), create_box(b"mdta", FOCAL_KEY))
    items = [
        create_box(index.to_bytes(4), create_box(b"data", struct.pack(">2I", data_type, 0), item))
        for index, item in enumerate((b"99", value), 1)
    ]
    meta = create_box(b"meta", create_box(b"hdlr", bytes(24)), keys, create_box(b"ilst", *items))
    return create_box(b"ftyp", b"qt  ") + create_box(b"moov", create_box(b"trak", meta))


@pytest.mark.parametrize(
    ("data_type", "value", "expected"),
    [(1, b"27", 27), (21, b"\0\x0e", 14), (23, struct.pack(">f", 48.5), 48.5), (1, b"0", None), (1, b"wide", None)],
)
def test_quicktime_focal_length_is_read(tmp_path, data_type, value, expected):
    (tmp_path / "phone.mov").write_bytes(create_quicktime_file(data_type, value))
    assert read_focal_length_mm(tmp_path / "phone.mov") == expected


def create_exif_jpeg(order):
    tiff = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(order + "IHHHIII", 8, 1, 0x8769, 4, 1, 26, 0)
    tiff += struct.pack(order + "HHHIHHI", 1, 0xA405, 3, 1, 52, 0, 0)
    return b"\xff\xd8\xff\xe1" + struct.pack(">H", len(tiff) + 8) + b"Exif\0\0" + tiff


@pytest.mark.parametrize("byte_order", "<>")
def test_exif_focal_length_is_read_from_an_image_or_its_directory(tmp_path, byte_order):
    (tmp_path / "0001.jpg").write_bytes(create_exif_jpeg(byte_order))
    assert read_focal_length_mm(tmp_path / "0001.jpg") == read_focal_length_mm(tmp_path) == 52


def test_corrupt_metadata_raises_no_error(tmp_path):
    rng = np.random.default_rng(0)
    for name, data in (("clip.mov", create_quicktime_file(1, b"27")), ("still.jpg", create_exif_jpeg("<"))):
        for _ in range(100):
            corrupt = np.frombuffer(data, "u1").copy()
            corrupt[rng.integers(len(data), size=2)] = rng.integers(256, size=2)
            (tmp_path / name).write_bytes(corrupt[: rng.integers(len(data) // 2, 2 * len(data))].tobytes())
            focal_length_mm = read_focal_length_mm(tmp_path / name)
            assert focal_length_mm is None or 10 <= focal_length_mm <= 600


@pytest.mark.parametrize(("capture_rate", "expected_fps"), [("119.88p", 119.88), ("29.97p", 30), ("59.94i", 30)])
def test_sony_capture_rate_sets_the_time_scale(tmp_path, capture_rate, expected_fps):
    path = write_video(tmp_path / "C0001.mp4", [np.zeros((48, 64, 3), "u1")] * 4)
    xml = f'<VideoFrame captureFps="{capture_rate}" formatFps="29.97p"/>'.encode()
    path.write_bytes(path.read_bytes() + create_box(b"meta", bytes(4), create_box(b"xml ", bytes(4), xml)))
    assert open_footage(path).fps == pytest.approx(expected_fps)
