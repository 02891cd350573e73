"""Every record that a take stores. Needs NumPy alone."""

from .records import (
    BackgroundTracks,
    CameraTrack,
    Correction,
    LineSegments,
    ModelDigest,
    PerformerAssignment,
    PersonSummary,
    Provenance,
    Result,
    Take,
    Thumbnail,
    Track,
    View,
)
from .solve_warnings import SolveWarning, WarningCode, create_warning

__all__ = [
    "BackgroundTracks",
    "CameraTrack",
    "Correction",
    "LineSegments",
    "ModelDigest",
    "PerformerAssignment",
    "PersonSummary",
    "Provenance",
    "Result",
    "SolveWarning",
    "Take",
    "Thumbnail",
    "Track",
    "View",
    "WarningCode",
    "create_warning",
]
