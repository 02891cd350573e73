"""Scene-frame accessors for the properties that are stored in seconds. The panel shows these, and they store nothing.

The trim counts from the scene's start frame, as Show Footage plays it. The others count as the take was keyframed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bpy.props import IntProperty

from ...mocap_core.errors import LimbwiseError
from ..blender.scene import get_scene_fps
from .face_properties import LimbwiseHandPose
from .properties import LimbwiseRetargeting, LimbwiseScene
from .review import convert_frame_to_time, convert_time_to_frame
from .take_store import load_take


@dataclass(frozen=True)
class _TimeBase:
    """A conversion between seconds of footage and scene frames."""

    convert_to_frame: Callable[[float], int]
    convert_to_time: Callable[[int], float]
    frame_range: tuple[int, int] | None = None  # the take's first and last frames, if there is a take


def _get_footage_time_base(scene: Any) -> _TimeBase:
    fps = get_scene_fps(scene)
    return _TimeBase(
        lambda time_s: scene.frame_start + round(time_s * fps), lambda frame: (frame - scene.frame_start) / fps
    )


def _get_take_time_base(scene: Any) -> _TimeBase:
    try:
        take = load_take(scene)
    except LimbwiseError:
        return _get_footage_time_base(scene)
    start_s, end_s = take.views[0].span
    return _TimeBase(
        lambda time_s: convert_time_to_frame(scene, take, time_s),
        lambda frame: convert_frame_to_time(scene, take, frame),
        (convert_time_to_frame(scene, take, start_s), convert_time_to_frame(scene, take, end_s)),
    )


def _declare_frame(
    label: str, description: str, get_frame: Callable[[Any], int], set_frame: Callable[[Any, int], None]
) -> Any:
    return IntProperty(name=label, description=description, get=get_frame, set=set_frame, options=set())


def _add_frame_range(
    group: type,
    get_time_base: Callable[[Any], _TimeBase],
    start_text: tuple[str, str],
    end_text: tuple[str, str],
    *,
    is_end_optional: bool = True,
) -> None:
    """Add `frame_start` and `frame_end` for the `start` and `end` of `group`. Each text is a label and a description.

    Setting one end past the other moves that too. If `is_end_optional`, an `end` of 0 selects the last frame; it reads
    as the take's last frame, or as 0 without a take.
    """

    def get_start(self: Any) -> int:
        time_base = get_time_base(self.id_data)
        frame = time_base.convert_to_frame(self.start)
        return max(frame, time_base.frame_range[0]) if time_base.frame_range else frame

    def get_end(self: Any) -> int:
        time_base = get_time_base(self.id_data)
        if is_end_optional and not self.end:
            return time_base.frame_range[1] if time_base.frame_range else 0
        return time_base.convert_to_frame(self.end)

    def set_start(self: Any, frame: int) -> None:
        time_base = get_time_base(self.id_data)
        if time_base.frame_range:
            frame = min(frame, time_base.frame_range[1] - 1)
        is_first = time_base.frame_range and frame <= time_base.frame_range[0]
        self.start = 0 if is_first else max(0, time_base.convert_to_time(frame))
        if (self.end or not is_end_optional) and get_end(self) <= get_start(self):
            set_end(self, get_start(self) + 1)

    def set_end(self: Any, frame: int) -> None:
        time_base = get_time_base(self.id_data)
        is_last = frame >= time_base.frame_range[1] if time_base.frame_range else frame == 0
        if is_end_optional and is_last:
            self.end = 0
            return
        frame = max(frame, (time_base.frame_range or [time_base.convert_to_frame(0)])[0] + 1)
        self.end = time_base.convert_to_time(frame)
        if get_start(self) >= frame:
            set_start(self, frame - 1)

    group.__annotations__["frame_start"] = _declare_frame(*start_text, get_start, set_start)
    group.__annotations__["frame_end"] = _declare_frame(*end_text, get_end, set_end)


def _get_neutral_face_frame(self: Any) -> int:
    return _get_take_time_base(self.id_data).convert_to_frame(self.neutral_face) if self.neutral_face else 0


def _set_neutral_face_frame(self: Any, frame: int) -> None:
    # A time of 0 means automatic, so the footage's first frame is stored as 1 ms.
    self.neutral_face = max(1e-3, _get_take_time_base(self.id_data).convert_to_time(frame)) if frame else 0


_add_frame_range(
    LimbwiseScene,
    _get_footage_time_base,
    ("Start", "The first frame to capture. The footage begins on the scene's start frame"),
    ("End", "The last frame to capture. 0 captures to the end of the footage"),
)
_add_frame_range(
    LimbwiseRetargeting,
    _get_take_time_base,
    ("From", "The first frame that gets keyframes. Apply Take moves the range to the start of the take"),
    ("To", "The last frame of the take that gets keyframes"),
)
_add_frame_range(
    LimbwiseHandPose,
    _get_take_time_base,
    ("From", "The first frame of the pose"),
    ("To", "The last frame of the pose"),
    is_end_optional=False,
)
LimbwiseScene.__annotations__["neutral_face_frame"] = _declare_frame(
    "Neutral Face",
    "A frame on which the face is at rest. 0 finds one automatically",
    _get_neutral_face_frame,
    _set_neutral_face_frame,
)
