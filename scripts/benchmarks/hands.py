"""Print docs/development/hands.md's figures: finger accuracy on close-up renders, and the time that hands add.

    python scripts/benchmark.py hands SHARED DIRECTORY

DIRECTORY caches the renders and the body takes: empty it to regenerate them. Times are CPU times.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from synthetic.corpus import get_motion_directory, read_corpus
from synthetic.gestures import add_wrist_rotations, generate_gestures, load_finger_character
from synthetic.performance import retarget_clip
from synthetic.render_case import render_video
from synthetic.renderer import CharacterRenderer, create_random_environment

from mocap_core import capture
from mocap_core.footage.source import open_footage
from mocap_core.formats.calibration import read_calibration, write_calibration
from mocap_core.formats.take_file import read_take, write_take
from mocap_core.geometry.camera import Camera, build_pinhole_camera
from mocap_core.geometry.distortion import project_points
from mocap_core.geometry.rotations import Z_AXIS
from mocap_core.hands.detection import detect_hands
from mocap_core.hands.solve import solve_hands
from mocap_core.numerics.arrays import Array
from mocap_core.numerics.parallel import limit_blas_threads
from mocap_core.pipeline.solve import solve_take
from mocap_core.skeleton.humanoid import BONES, HANDS
from mocap_core.take import Take
from mocap_core.training.viewpoints import compute_look_at_rotation, crop_camera

from .finger_errors import compute_finger_errors_deg

# Character, corpus clip, start in seconds, and seed. Training and tuning used only the other characters.
CASES = (("White_F", "27_03", 2, 11), ("Asian_M", "27_06", 0, 12), ("MENA_F", "31_02", 2, 13))
TIMED_FOOTAGE = ("footage/clips/upper_body.mp4", "footage/four_cameras/cam01.mp4", "bench/studio/walking/cam1.mp4")
_MIN_VISIBLE_FRACTION = 0.8  # of a hand's silhouette
_FPS = 30
_IMAGE_SIZE = (1280, 720)
_FOCAL_PX = 1100


def position_close_camera(name: str, azimuth: float, height: float, points: Array) -> Camera:
    """Return a camera at `azimuth` radians and `height` meters, as near as keeps the world `points` in frame."""
    camera = build_pinhole_camera(name, _IMAGE_SIZE, _FOCAL_PX)
    target = (points.min(0) + points.max(0)) / 2
    for distance in np.arange(1.2, 5, 0.05):
        center = np.append(target[:2] + distance * np.array([np.cos(azimuth), np.sin(azimuth)]), height)
        rotation = compute_look_at_rotation(center, target, 0)
        camera = replace(camera, rotation=rotation, translation=-rotation @ center)
        if (abs(project_points(camera, points) / _IMAGE_SIZE - 0.5) < 0.47).all():
            break
    return camera


def compute_hand_visibility(
    renderer: CharacterRenderer, camera: Camera, rotations: Array, joint_positions: Array
) -> list[bool]:
    """Return whether each hand is unoccluded, by comparing a render of it alone with one of the whole body."""
    small_camera = crop_camera(camera, np.zeros(2), 0.25, (_IMAGE_SIZE[0] // 4, _IMAGE_SIZE[1] // 4))
    body_image, *hands = (
        renderer.render_character(small_camera, Z_AXIS, character_index, rotations, joint_positions)
        for character_index in range(3)
    )
    return [bool((hand == body_image).all(-1)[hand[..., 3] == 255].mean() > _MIN_VISIBLE_FRACTION) for hand in hands]


def render_hand_case(
    shared_directory: Path, case: Path, character: str, clip: str, clip_start_s: float, seed: int, span_s: float = 5
) -> None:
    """Render the upper body from the front and the side into `case`, with the true keypoints of both hands."""
    rng = np.random.default_rng(seed)
    finger_character = load_finger_character(shared_directory, character, 0.5)
    times = np.arange(span_s * _FPS) / _FPS
    rotations, joint_positions = retarget_clip(
        finger_character.character.skeleton, read_corpus(get_motion_directory(), only=clip)[0], clip_start_s + times
    )
    add_wrist_rotations(rng, rotations, times)
    rotations, joint_positions, points = finger_character.pose_fingers(
        rotations, joint_positions, generate_gestures(rng, finger_character.rest_points, times)
    )
    environment = create_random_environment(rng)
    renderer = CharacterRenderer(
        [finger_character.character, finger_character.extract_hand(0), finger_character.extract_hand(1)]
    )
    (x, y, _) = -rotations[:, 0, :, 1].mean(0)
    framed_points = np.vstack(
        [points.reshape(-1, 3), joint_positions[:, 0], joint_positions[:, BONES.index("Head")] + [0, 0, 0.2]]
    )
    cameras = [
        position_close_camera(
            f"cam{number}", np.arctan2(y, x) + rng.uniform(*azimuth_range), rng.uniform(1.1, 1.6), framed_points
        )
        for number, azimuth_range in enumerate([(-0.4, 0.1), (0.7, 1.0)], 1)
    ]
    case.mkdir(parents=True, exist_ok=True)
    for camera in cameras:
        if not (path := case / f"{camera.name}.mp4").exists():
            render_video(path, camera, _FPS, environment, renderer, rotations, joint_positions)
    np.save(
        case / "in_view",
        [
            [compute_hand_visibility(renderer, camera, *pose) for pose in zip(rotations, joint_positions)]
            for camera in cameras
        ],
    )
    write_calibration(case / "calibration.toml", cameras)
    keypoints = np.concatenate([joint_positions[:, HANDS, None], points.reshape(len(points), 2, -1, 3)], axis=2)
    np.save(case / "truth", keypoints.astype("f4"))


def load_body_takes(case: Path) -> list[Take]:
    """Return takes solved without hands: each camera alone and uncalibrated, and then both with their calibration."""
    paths = [case / f"{name}.take" for name in ("1", "2", "12")]
    if not paths[-1].exists():
        stereo_take = capture(sorted(case.glob("cam*.mp4")), calibration=case / "calibration.toml", hands=False)
        for path, monocular_take in zip(paths, (Take((view,), stereo_take.settings) for view in stereo_take.views)):
            write_take(path, replace(monocular_take, result=solve_take(monocular_take)))
        write_take(paths[-1], stereo_take)
    return [replace(take, settings=replace(take.settings, hands=True)) for take in map(read_take, paths)]


def measure_accuracy(case: Path) -> Array:
    """Return the printed metrics (3, 9) for the front camera, the side camera and both."""
    takes = load_body_takes(case)
    cameras = read_calibration(case / "calibration.toml")
    truth = np.load(case / "truth.npy")
    views = tuple(detect_hands(open_footage(Path(view.source)), view) for view in takes[-1].views)
    rows = []
    (front, side) = np.load(case / "in_view.npy")
    for take, used_views, camera, is_visible in zip(
        takes, (views[:1], views[1:], views), (*cameras, cameras[0]), (front, side, front | side)
    ):
        assert take.result is not None
        results = solve_hands(replace(take, views=used_views), take.result), solve_hands(take, take.result)
        metrics = [
            metric
            for result in results
            for metric in (
                *compute_finger_errors_deg(result, camera, truth, is_visible),
                compute_finger_errors_deg(result, camera, truth)[0],
            )
        ]
        rows.append([*metrics, 100 * is_visible.mean()])
    return np.array(rows)


def measure_added_time(path: Path) -> str:
    """Return a line with the CPU time of body capture, hand detection and hand fitting."""
    start_s = time.process_time()
    take = capture(path, hands=False)
    assert take.result is not None
    body_end_s = time.process_time()
    with limit_blas_threads():
        view = detect_hands(open_footage(path), take.views[0])
        detection_end_s = time.process_time()
        solve_hands(replace(take, views=(view,), settings=replace(take.settings, hands=True)), take.result)
    body_s, detection_s, fitting_s = np.diff([start_s, body_end_s, detection_end_s, time.process_time()])
    overhead = (detection_s + fitting_s) / body_s
    return f"body {body_s:.2f} s, hand detection {detection_s:.2f} s, fitting {fitting_s:.2f} s: +{overhead:.1%}"


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Print the selected results, or render the tests' clip."""
    parser.add_argument("shared", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", choices=["accuracy", "time"])
    parser.add_argument("--test-clip", action="store_true", help="only render the tests' clip, into DIRECTORY")
    arguments = parser.parse_args(argv)
    if arguments.test_clip:
        render_hand_case(arguments.shared, arguments.directory, "White_F", "27_03", 4, 21, span_s=1.2)
        return
    for name in TIMED_FOOTAGE if arguments.only != "accuracy" else ():  # first, to include loading the network
        print(f"= {name}: {measure_added_time(arguments.shared / name)}", flush=True)
    if arguments.only != "time":
        for case in CASES:
            if not (arguments.directory / case[0] / "in_view.npy").exists():
                render_hand_case(arguments.shared, arguments.directory / case[0], *case)
        table = {name: measure_accuracy(arguments.directory / name) for name, *_ in CASES}
        print("= Degrees, for hands in view: fingers, fingers against the palm, palm. Fingers in all frames.")
        print("= Then those four for a fixed relaxed hand, and the percentage of hands in view.")
        for name, rows in (table | {"mean": np.mean(list(table.values()), axis=0)}).items():
            for cameras, row in zip(("front", "side", "both"), rows):
                print(f"= {name:10} {cameras:6}", *(f"{metric:5.1f}" for metric in row), flush=True)
