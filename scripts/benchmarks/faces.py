"""Facial capture on rendered performances of heads that the model was not trained on."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d
from synthetic.head_renderer import HeadLighting, HeadRenderer, pose_head
from synthetic.heads import HELD_OUT_HEADS, load_head, read_textures

from mocap_core.detect.details import detect_details
from mocap_core.face.detection import FaceDetector
from mocap_core.face.model import CAMERA_FROM_HEAD
from mocap_core.face.solve import solve_faces
from mocap_core.footage.encoding import create_bt709_frame, tag_stream_bt709
from mocap_core.footage.frames import Footage, Frame
from mocap_core.formats.take_file import read_take, write_take
from mocap_core.geometry.rotations import convert_matrices_to_rotvecs, convert_rotvecs_to_matrices, invert_rotations
from mocap_core.numerics.arrays import Array, Image
from mocap_core.numerics.time_series import apply_smoothstep, find_runs
from mocap_core.reconstruction.close_up import solve_close_up
from mocap_core.skeleton.face import BLENDSHAPES, get_blendshape_indices
from mocap_core.skeleton.humanoid import BONES
from mocap_core.skeleton.motion import Motion
from mocap_core.take import Take, View

_FPS = 30
_SIZE_PX = 288
_DISTANCE_M = 0.9
_FOCAL_PX = 720.0  # the pupils are 50 px apart
_EXPRESSIONS = ("mouthSmile", "mouthPucker", "mouthFunnel", "browDown", "browInnerUp", "browOuterUp")
_DISTRACTORS = ("mouthFrown", "mouthStretch", "mouthUpperUp", "eyeSquint", "eyeWide")
_BLINKS = get_blendshape_indices("eyeBlink")


@dataclass(frozen=True)
class FacePerformance:
    """The true animation of a rendered clip."""

    weights: Array  # (frames, BLENDSHAPES)
    gaze: Array  # (frames, eyes, 2)
    rotations: Array  # (frames, 3, 3) of the head in the world


def create_performance(rng: np.random.Generator, frame_count: int) -> FacePerformance:
    """Return random speech, blinks, saccades and head motion, with independent and overlapping expressions."""
    time = np.arange(frame_count) / _FPS

    def sample_pulses(interval_s: tuple[float, float], hold_s: tuple[float, float], ramp_s: float, low: float) -> Array:
        values = np.zeros(frame_count)
        start_s = rng.uniform(0, interval_s[1])
        while start_s < time[-1]:
            end_s = start_s + 2 * ramp_s + rng.uniform(*hold_s)
            values += rng.uniform(low, 1) * apply_smoothstep(np.minimum(time - start_s, end_s - time) / ramp_s)
            start_s = end_s + rng.uniform(*interval_s)
        return values

    weights = np.zeros((frame_count, len(BLENDSHAPES)))
    for prefix in _EXPRESSIONS:
        weights[:, get_blendshape_indices(prefix)] = sample_pulses((1, 5), (0.1, 0.8), 0.25, 0.4)[:, None]
    for prefix in _DISTRACTORS:
        weights[:, get_blendshape_indices(prefix)] = 0.5 * sample_pulses((3, 9), (0.1, 0.8), 0.25, 0.4)[:, None]
    phrases = sample_pulses((0.5, 1.5), (1, 3), 0.1, 1)
    weights[:, BLENDSHAPES.index("jawOpen")] = phrases * sample_pulses((0, 0.08), (0, 0.1), 0.11, 0.15)
    weights[:, _BLINKS] = sample_pulses((0.6, 2), (0.034, 0.12), 0.075, 1)[:, None]
    weights[:, get_blendshape_indices("eyeWide")] *= 1 - weights[:, _BLINKS]
    fixations = np.cumsum(rng.random(frame_count) < 1.5 / _FPS)
    gaze = gaussian_filter1d(rng.uniform([-22, -14], [22, 12], (frame_count + 1, 2))[fixations], 0.7, axis=0)
    rotvecs = gaussian_filter1d(rng.standard_normal((frame_count, 3)), 0.5 * _FPS, axis=0)
    rotvecs *= np.radians([8, 5, 15]) / rotvecs.std(0)
    return FacePerformance(weights, np.radians(gaze)[:, None].repeat(2, 1), convert_rotvecs_to_matrices(rotvecs))


def render_frames(directory: Path, name: str, performance: FacePerformance) -> Iterator[Image]:
    """Yield the images of the head `name` in `directory`, before a level camera."""
    head = load_head(directory / f"{name}_facial.fbx")
    renderer = HeadRenderer(head, read_textures(directory / f"{name}.glb"), (_SIZE_PX, _SIZE_PX))
    background = np.full((_SIZE_PX, _SIZE_PX, 3), 120, np.uint8)
    for weights, gaze, rotation in zip(performance.weights, performance.gaze, performance.rotations):
        vertices = pose_head(head, weights, gaze, rotation) @ CAMERA_FROM_HEAD.T + [0, -0.02, _DISTANCE_M]
        image: Any = cv2.GaussianBlur(
            renderer.render_head(vertices, _FOCAL_PX, HeadLighting(), background), (3, 3), 0.6
        )
        # Compression adds the noise of real footage.
        yield cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1], cv2.IMREAD_COLOR)  # type: ignore[misc]


def detect_performance(directory: Path, name: str, performance: FacePerformance) -> Take:
    """Render `performance`, and return a take with the face's detections."""

    def decode_from(_start_s: float) -> Iterator[Frame]:
        for index, image in enumerate(render_frames(directory, name, performance)):
            yield Frame(index / _FPS, image.view)

    span = 0.0, (len(performance.weights) - 1) / _FPS
    footage = Footage(Path(name), (_SIZE_PX, _SIZE_PX), _FPS, span[1], decode_from)
    view = View(name, name, footage.size, _FPS, span, ())
    return Take((detect_details(footage, view, [FaceDetector(footage, 1, True)], 1, span),))


def write_test_clip(directory: Path, output_directory: Path) -> None:
    """Write a short video of a held-out head, and its true animation."""
    truth = create_performance(np.random.default_rng(0), 3 * _FPS)
    np.savez_compressed(
        output_directory / "truth.npz", **{name: rows.astype("f2") for name, rows in vars(truth).items()}
    )
    with av.open(output_directory / "close_up.mp4", "w") as container:
        stream = container.add_stream("libx264", _FPS, {"crf": "22"}, width=_SIZE_PX, height=_SIZE_PX)
        tag_stream_bt709(stream)
        for image in render_frames(directory, "Male_Adult_06", truth):
            container.mux(stream.encode(create_bt709_frame(image)))
        container.mux(stream.encode())


def measure_errors(motion: Motion, truth: FacePerformance) -> dict[str, float]:
    """Return correlations by shape, mean angular errors in degrees, and the counts of blinks."""
    assert motion.face
    weights = motion.face.weights
    figures = {}
    for prefix in ("jawOpen", "eyeBlink", *_EXPRESSIONS):
        pairs = [(weights[:, index], truth.weights[:, index]) for index in get_blendshape_indices(prefix)]
        figures[prefix] = float(np.mean([np.corrcoef(*pair)[0, 1] for pair in pairs]))
    figures["expressions"] = float(np.mean([figures[prefix] for prefix in _EXPRESSIONS]))
    is_open = truth.weights[:, _BLINKS[0]] < 0.5
    figures["gaze_deg"] = float(np.degrees(np.linalg.norm(motion.face.gaze - truth.gaze, axis=-1)[is_open].mean()))
    differences = invert_rotations(truth.rotations) @ motion.posed()[0][:, BONES.index("Head")]
    figures["head_deg"] = float(np.degrees(np.linalg.norm(convert_matrices_to_rotvecs(differences), axis=1).mean()))
    true_blinks = truth.weights[:, _BLINKS[0]]
    blinks = [run for run in find_runs(true_blinks > 0) if true_blinks[run].max() > 0.95]
    figures["blinks"] = len(blinks)
    figures["reached"] = sum(bool(weights[run, _BLINKS].min(1).max() >= 0.8) for run in blinks)
    figures["false_blinks"] = sum(not true_blinks[run].any() for run in find_runs(weights[:, _BLINKS].max(1) > 0.5))
    figures["blink_length"] = float((weights[:, _BLINKS[0]] > 0.5).sum() / (~is_open).sum())
    return figures


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Print the table of docs/development/faces.md."""
    parser.add_argument("heads", type=Path, help="as for model_training.render_faces")
    parser.add_argument("cache", type=Path, help="a directory for the detections")
    parser.add_argument("--names", nargs="+", default=HELD_OUT_HEADS)
    parser.add_argument("--seconds", type=int, default=12)
    parser.add_argument("--test-clip", action="store_true", help="write the files of tests/data/face into CACHE")
    arguments = parser.parse_args(argv)
    arguments.cache.mkdir(parents=True, exist_ok=True)
    if arguments.test_clip:
        write_test_clip(arguments.heads, arguments.cache)
        return
    rows = {}
    for name in arguments.names:
        truth = create_performance(np.random.default_rng(list(name.encode())), arguments.seconds * _FPS)
        if not (path := arguments.cache / f"{name}_{arguments.seconds}.take").is_file():
            write_take(path, detect_performance(arguments.heads, name, truth))
        take = read_take(path)
        focal_mm = _FOCAL_PX * np.hypot(36, 24) / np.hypot(_SIZE_PX, _SIZE_PX)
        take = replace(take, settings=replace(take.settings, focal_length=float(focal_mm)))
        rows[name] = measure_errors(solve_faces(take, solve_close_up(take)).motions[0], truth)
    print(f"{'':14}", *(f"{name[-9:]:>9}" for name in rows), f"{'mean':>9}")
    for figure in next(iter(rows.values())):
        values = [row[figure] for row in rows.values()]
        print(f"{figure:14}", *(f"{value:9.2f}" for value in (*values, np.mean(values))))
