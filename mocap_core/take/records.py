"""A take: the detections from the footage, the user's input, and the result of the last solve."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..errors import FootageError
from ..geometry.camera import Camera
from ..numerics.arrays import Array, Image, Indices
from ..numerics.boosted_trees import BoostedTrees
from ..settings import Settings
from ..skeleton.humanoid import Skeleton
from ..skeleton.motion import Motion
from .face_detections import FaceDetections
from .hand_detections import HandDetections
from .solve_state import SolveState
from .solve_warnings import SolveWarning, WarningCode


@dataclass(frozen=True)
class Thumbnail:
    """A small image by which the user identifies a person."""

    image: Image  # (size, size, 3) RGB
    clarity: float  # quality score from 0 to 1


@dataclass(frozen=True)
class Track:
    """One person's detections in one view. A processed frame without a detection has zero confidence."""

    joints: tuple[str, ...]  # names; those in `keypoints.KEYPOINTS` are used
    time: Array  # (frames,) seconds since the view's first frame, increasing; unprocessed frames are omitted
    candidates: Array  # (frames, joints, k, 2) pixels of the upright image; the detector's choice first; NaN: none
    scores: Array  # (frames, joints, k) each candidate's score, 0 to 1
    confidence: Array  # (frames, joints) probability that the joint is in the image and not occluded
    # (frames, joints, 3) the detector's 3D estimate in meters from the hips. Z is along the view ray to the body, and
    # X and Y are parallel to the image's axes.
    world: Array | None = None
    movement: Array | None = None  # (frames, joints) the motion mask at the joint, 0 to 1; NaN: unknown
    descriptors: Array | None = None  # (frames, joints, k, d) appearance descriptors, if the detector outputs them
    portrait: Thumbnail | None = None
    appearance: BoostedTrees | None = None  # classifies whether two views' descriptors show the same body part
    # (frames, CUE_COUNT) float16 input of the lifter, as in `skeleton.appearance_cues`; a NaN row: unknown
    appearance_cues: Array | None = None

    @property
    def frame_arrays(self) -> dict[str, Any]:
        """The fields that have a row for each frame, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


@dataclass(frozen=True)
class BackgroundTracks:
    """Background corners tracked through a moving camera's footage. A slot is reused when its corner is lost."""

    time: Array  # (frames,) seconds since the view's first frame
    pixels: Array  # (frames, slots, 2) NaN for an empty slot
    age: Indices  # (frames, slots) number of preceding frames in which the slot had the same corner


@dataclass(frozen=True)
class LineSegments:
    """Straight edges of the background in a few frames of a single camera's footage."""

    time: Array  # (segments,) seconds since the view's first frame
    endpoints: Array  # (segments, 2, 2) pixels


@dataclass(frozen=True)
class CameraTrack:
    """A moving camera as solved by a match-moving tool, in any world frame and unit."""

    lens: Camera  # the intrinsics, as a camera at the origin
    frames: Array  # (n,) frame indices of the footage, from 0; increasing
    rotations: Array  # (n, 3, 3) camera from world, as in `Camera`
    centres: Array  # (n, 3) camera positions in the world frame


@dataclass(frozen=True)
class View:
    """The detections in one camera's footage. Times are in seconds since its first frame."""

    name: str
    source: str  # the footage's path at the time of detection
    size: tuple[int, int] | None  # upright width and height in pixels; None for imported keypoints
    rate: float  # nominal frames per second
    span: tuple[float, float]  # times of the first and the last processed frame
    tracks: tuple[Track, ...]  # the main performer first; empty if no person was detected
    heard_s: float | None = None  # start time from audio synchronization, on a time base shared by all views
    background: BackgroundTracks | None = None  # None unless camera motion was detected
    cuts: tuple[float, ...] = ()  # start time of each shot except the first
    bystanders: tuple[Thumbnail, ...] = ()  # people who were detected but not tracked
    camera_track: CameraTrack | None = None  # takes precedence over `background`
    hands: HandDetections | None = None  # None if no hand was large enough to detect
    fingerprint: str | None = None  # of the footage's content, from `footage.fingerprint`; None in formats 1 and 2
    faces: FaceDetections | None = None  # None if no face was large enough to detect
    lines: LineSegments | None = None  # None with several cameras, and before format 4
    # Left, top, right and bottom in pixels of the region inside black or blurred bars; None: the whole image.
    active_area: tuple[int, int, int, int] | None = None
    focal_length_mm: float | None = None  # 35 mm equivalent, from the file's metadata

    def shift_time(self, offset_s: float) -> "View":
        """Return the view with `offset_s` added to the times of its span, cuts and detections."""
        return replace(
            self,
            span=(self.span[0] + offset_s, self.span[1] + offset_s),
            tracks=tuple(replace(track, time=track.time + offset_s) for track in self.tracks),
            background=self.background and replace(self.background, time=self.background.time + offset_s),
            cuts=tuple(cut + offset_s for cut in self.cuts),
            hands=self.hands and replace(self.hands, time=self.hands.time + offset_s),
            faces=self.faces and replace(self.faces, time=self.faces.time + offset_s),
            lines=self.lines and replace(self.lines, time=self.lines.time + offset_s),
        )

    def trim_span(self, start: float, end: float | None) -> "View":
        """Return the view with its span limited to `start` to `end` seconds. The detections are unchanged."""
        span = max(self.span[0], start), min(self.span[1], self.span[1] if end is None else end)
        if span[0] > span[1]:
            raise FootageError(
                f"{self.source} runs from {self.span[0]:.1f} s to {self.span[1]:.1f} s. Change Start or End."
            )
        return replace(self, span=span)


@dataclass(frozen=True)
class Correction:
    """A user-specified constraint over a time interval. `take.corrections` documents each `kind`."""

    kind: str
    view: str  # one of `get_view_names`
    person: int  # index into `Result.motions`; the negated number of a person who is no longer captured
    joint: str
    span: tuple[float, float]  # seconds on the view's own time base
    value: tuple[float, ...] = ()
    target: str = ""  # the body part that "attach" follows, or the name of the object that a "pin" follows
    # For world positions in `value`: the uncorrected root position (x, y, z) and the body scale when they were given.
    anchor: tuple[float, ...] = ()
    # From the image's timestamp in `span` to the scene frame on which a move was made. Only for listing it.
    display_offset_s: float = field(default=0.0, compare=False)


@dataclass(frozen=True)
class PerformerAssignment:
    """The user's mapping of people to performers. People are numbered from 1, in the order of `Result.found`."""

    roles: tuple[tuple[int, ...], ...] = ()  # for each performer, the people to merge; empty: the most prominent
    swaps: tuple[tuple[int, int, float], ...] = ()  # two people, and the time from which their identities are swapped


@dataclass(frozen=True)
class PersonSummary:
    """A person who was tracked in the footage."""

    portrait: Thumbnail | None
    span: tuple[float, float]  # times of their first and last detection
    share: float  # fraction of the clip in which they are detected
    place: str  # image region of their first detection, as English text
    performer: int | None  # index into `Result.motions`; None: not captured


@dataclass(frozen=True)
class ModelDigest:
    """The identity of a trained model."""

    name: str  # its role, such as "heavy" or "lifter"
    sha256: str | None  # hex digest of its file; None if it was passed in memory or the file was unreadable


@dataclass(frozen=True)
class Provenance:
    """The software that ran a stage."""

    release: str  # `mocap_core.__version__`
    models: tuple[ModelDigest, ...] = ()


@dataclass(frozen=True)
class Result:
    """The output of a solve, in a world frame in meters with Z up."""

    motions: tuple[Motion, ...]  # one for each performer
    cameras: tuple[Camera | None, ...]  # one for each view; None: the view was rejected
    notes: tuple[str, ...] = ()  # `warnings` as English text; the API appends its messages about files
    offsets: tuple[float, ...] = ()  # with several views: each one's start time on the first view's time base
    # (frames, 3, 4) for a single moving camera: its [rotation | translation] in each frame of the motion.
    camera_path: Array | None = None
    # For each performer, the track that was used in each view: that view's pixels, on the first view's time base.
    cast: tuple[tuple[Track | None, ...], ...] = ()
    bases: tuple[SolveState, ...] = ()  # one for each performer in each shot
    found: tuple[PersonSummary, ...] = ()
    warnings: tuple[SolveWarning, ...] = ()  # what was assumed, omitted or uncertain
    provenance: Provenance | None = None  # of the last full solve, not of later corrections; None in formats 1 and 2
    # (frames,) the focal length in each frame of `camera_path`, divided by that of `cameras[0]`; None: constant.
    camera_zoom: Array | None = None

    @property
    def is_face_only(self) -> bool:
        """Whether this is a close-up of a face. Its body was not fitted, so it has no `bases`, `cast` or `found`."""
        return any(warning.code == WarningCode.FACE_ONLY for warning in self.warnings)


@dataclass(frozen=True)
class Take:
    """Everything that is needed to solve again without the footage, and the last result."""

    views: tuple[View, ...]
    settings: Settings = field(default_factory=Settings)
    calibration: tuple[Camera, ...] = ()  # user-specified: any order, unit and up direction
    performer: Skeleton | None = None  # fixed bone lengths, so that several takes share one skeleton
    corrections: tuple[Correction, ...] = ()
    result: Result | None = None
    offsets: tuple[float | None, ...] = ()  # user-specified, as in `Result.offsets`; None: estimate it
    casting: PerformerAssignment = field(default_factory=PerformerAssignment)
    provenance: Provenance | None = None  # of the detection; None if that was stored in format 1 or 2

    @property
    def has_faces(self) -> bool:
        """Whether any view stores face detections."""
        return any(view.faces for view in self.views)

    def append_notes(self, notes: Sequence[str]) -> "Take":
        """Return the take with `notes` appended to those of its result, if it has one."""
        return replace(self, result=self.result and replace(self.result, notes=(*self.result.notes, *notes)))
