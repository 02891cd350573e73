"""Decoding video files with PyAV."""

import logging
import math
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.format import Flags

from ..errors import FootageError
from ..numerics.arrays import Image
from .color import convert_to_rgb
from .frames import DEFAULT_FPS, Footage, Frame
from .metadata import read_sony_capture_fps
from .timestamps import FrameTiming, has_format_flag, measure_duration, probe_frame_timing
from .tone_mapping import convert_to_sdr

_logger = logging.getLogger(__name__)

# These decoders render text files as video.
_TEXT_CODECS = {"ansi", "bintext", "xbin", "idf"}
_ROTATE_CODES = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}
# Durations in headers are rounded, and may include a held last frame.
_END_TOLERANCE_S = 0.5
_MAX_FPS_RATIO = 1.4  # FFmpeg's guessed rate is rejected from this multiple of the measured rate
_PROBE_PACKET_COUNT = 120
_CAPTURE_FPS_TAG = "com.android.capture.fps"
# Android tags real-time recordings too, and in low light their rate can be half of the tag's.
_MIN_SLOW_MOTION_FPS = 100
_MIN_SLOW_MOTION_FACTOR = 3
_MIN_EXACT_SLOW_MOTION_FACTOR = 1.2  # Sony's rate is the sensor's, so any clear excess is slow motion
_MAX_CAPTURE_FPS = 1000
_SEEK_MARGINS_S = (0, 1, 16)  # tried in order, before decoding from the start of the file


def open_video(path: Path, fps: float | None, *, require_fps: bool = True) -> Footage:
    """Open a video file, with the parameters of `open_footage`."""
    with open_container(path) as container:
        stream = container.streams.video[0]
        try:
            first_frame = next(container.decode(stream))
        except (av.FFmpegError, StopIteration) as error:
            raise FootageError(f"No frame in {path} can be decoded. It may be corrupt or truncated.") from error
        nominal_fps = _estimate_nominal_fps(container)
        fps = fps or get_slow_motion_fps(container)
        has_frame_rate = bool(stream.cctx.framerate) or not has_format_flag(container, Flags.no_timestamps)
        pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
    with open_container(path) as container:
        timing = probe_frame_timing(container, nominal_fps)
    with open_container(path) as container:
        duration_s = measure_duration(container, timing)
    if require_fps and not (has_frame_rate or fps) and round(duration_s * nominal_fps) > 1:
        raise FootageError(
            f"The frame rate of {path} is ambiguous: it is a raw stream with no timestamps and no rate in its header. "
            "Set Footage Rate (--footage-fps) to the rate of shooting."
        )
    width = round(first_frame.width * pixel_aspect_ratio)
    quarter_turns = round(first_frame.rotation / 90) % 4
    origin_s = timing.get_timestamp(first_frame) or 0.0
    is_flipped = _is_flipped(first_frame)
    time_scale = nominal_fps / fps if fps else 1.0
    _logger.debug("%s: nominal_fps=%g, time_scale=%g, %s", path, nominal_fps, time_scale, timing)

    def convert_frame(frame: av.VideoFrame) -> Image:
        image: Any = convert_to_rgb(frame, (width, first_frame.height), str(path))
        if frame.interlaced_frame:
            image = _deinterlace_image(image)
        image = convert_to_sdr(image, frame.color_trc, frame.color_primaries)
        if is_flipped:
            image = cv2.flip(image, 0)
        return cv2.rotate(image, _ROTATE_CODES[quarter_turns]) if quarter_turns else image

    def decode_from(start_s: float) -> Iterator[Frame]:
        frames = _seek_and_decode_frames(path, timing, origin_s, origin_s + start_s / time_scale)
        for time, frame in timing.assign_times(frames):
            yield Frame((time - origin_s) * time_scale, partial(convert_frame, frame))

    # Reject an unsupported color matrix before detection starts.
    convert_to_rgb(first_frame, (width, first_frame.height), str(path))
    size = (first_frame.height, width) if quarter_turns % 2 else (width, first_frame.height)
    return Footage(path, size, nominal_fps / time_scale, duration_s * time_scale, decode_from)


def get_slow_motion_fps(container: InputContainer) -> float | None:
    """Return the tagged capture rate of a video that is stored as slow motion, or None for any other video."""
    playback_fps = float(container.streams.video[0].average_rate or DEFAULT_FPS)
    sony_fps = read_sony_capture_fps(Path(container.name.removeprefix("file:")))
    if sony_fps and _MIN_EXACT_SLOW_MOTION_FACTOR * playback_fps <= sony_fps <= _MAX_CAPTURE_FPS:
        return sony_fps
    try:
        capture_fps = float(container.metadata.get(_CAPTURE_FPS_TAG, 0))
    except ValueError:
        return None
    is_slow_motion = max(_MIN_SLOW_MOTION_FPS, _MIN_SLOW_MOTION_FACTOR * playback_fps) <= capture_fps < math.inf
    return capture_fps if is_slow_motion else None


def _estimate_nominal_fps(container: InputContainer) -> float:
    """Return FFmpeg's guessed rate, unless it is an interlaced field rate or a variable-rate stream's time base."""
    stream = container.streams.video[0]
    guessed_fps = float(stream.guessed_rate or stream.average_rate or DEFAULT_FPS)
    if not stream.average_rate or guessed_fps < _MAX_FPS_RATIO * stream.average_rate:
        return guessed_fps
    try:
        packets = islice(container.demux(stream), _PROBE_PACKET_COUNT)
        times = np.unique([float(packet.pts * packet.time_base) for packet in packets if packet.pts is not None])
    except av.FFmpegError:
        return guessed_fps
    median_fps = 1 / float(np.median(np.diff(times))) if len(times) > 2 else float(stream.average_rate)
    return (
        guessed_fps
        if guessed_fps < _MAX_FPS_RATIO * median_fps
        else round(max(median_fps, float(stream.average_rate)), 2)
    )


def _is_flipped(frame: av.VideoFrame) -> bool:
    """Return whether the display matrix has a reflection. Its rotation then applies after a vertical flip."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return matrix is not None and bool(np.linalg.det(np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2]) < 0)


def _deinterlace_image(image: Image) -> Image:
    """Replace the bottom field of `image` in place, by linear interpolation of the top field."""
    top_field = image[::2]
    next_rows = np.concatenate([top_field[1:], top_field[-1:]])
    image[1::2] = cv2.addWeighted(top_field, 0.5, next_rows, 0.5, 0)[: len(image) // 2]
    return image


def open_container(path: Path) -> InputContainer:
    """Open `path` for demuxing. Raises `FootageError` if it is unreadable or has no video stream."""
    try:
        # The protocol whitelist prevents network access by playlists and similar formats.
        container = av.open(f"file:{path.resolve()}", options={"protocol_whitelist": "file"})
    except OSError as error:
        raise FootageError(f"Cannot read {path}: {error.strerror}.") from error
    except av.FFmpegError as error:
        raise FootageError(f"{path} is not a video, or it is corrupt or truncated. Check that it plays.") from error
    video_streams = container.streams.video
    if not video_streams or video_streams[0].cctx is None or video_streams[0].cctx.name in _TEXT_CODECS:
        container.close()
        raise FootageError(f"{path} holds no video. Choose a video file or an image.")
    return container


def _seek_and_decode_frames(
    path: Path, timing: FrameTiming, origin_s: float, start_s: float
) -> Iterator[av.VideoFrame]:
    """Decode from a frame at or before `start_s`. It and `origin_s`, the first frame's, are stream timestamps.

    An index of decode timestamps can select a keyframe that is presented after `start_s`; the seek is then repeated.
    """
    for margin_s in _SEEK_MARGINS_S:
        if start_s - margin_s <= origin_s:
            break
        with closing(_decode_frames(path, start_s - margin_s)) as frames:
            first_frame = next(frames, None)
            timestamp_s = None if first_frame is None else timing.get_timestamp(first_frame)
            if first_frame is not None and timestamp_s is not None and timestamp_s <= start_s + 1e-6:
                yield first_frame
                yield from frames
                return
    yield from _decode_frames(path, None)


def _decode_frames(path: Path, seek_s: float | None) -> Generator[av.VideoFrame, None, None]:
    """Yield every frame from the keyframe before `seek_s`. Raises `FootageError` if the file is truncated."""
    with open_container(path) as container:
        stream = container.streams.video[0]
        stream.cctx.thread_type = "AUTO"
        start_s = (container.start_time or 0) / av.time_base
        expected_end_s = min(start_s, 0) + (container.duration or 0) / av.time_base
        if stream.duration and stream.time_base:
            expected_end_s = min(expected_end_s, float(((stream.start_time or 0) + stream.duration) * stream.time_base))
        # Transport streams have no index, and seeking in one can skip the keyframe.
        if seek_s is not None and container.duration and not has_format_flag(container, Flags.ts_discont):
            container.seek(round(seek_s / stream.time_base), stream=stream)
        decoded_end_s = start_s
        decode_error = None
        try:
            # Audio is included because it may end after the video. Data is not: one timecode packet spans the file.
            for packet in container.demux():
                if packet.pts is not None and packet.stream and packet.stream.type != "data":
                    decoded_end_s = max(decoded_end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is stream:
                    yield from stream.decode(packet)
        except av.FFmpegError as error:
            decode_error = error
        if decode_error or decoded_end_s < expected_end_s - min(_END_TOLERANCE_S, 0.25 * expected_end_s):
            raise FootageError(
                f"{path} is corrupt or truncated at about {decoded_end_s - start_s:.1f} s of "
                f"{expected_end_s - start_s:.1f} s. Copy it again, or set End to before that time."
            ) from decode_error
