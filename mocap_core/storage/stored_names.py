"""The names under which records are stored in files. They never change, whatever a class or a field is renamed to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class StoredName:
    """The stored name of a class, and of each field whose stored name differs from its attribute name."""

    record: str
    fields: Mapping[str, str] = field(default_factory=dict)


# By class name. A class that is not listed occurs only in temporary files, which use its current names.
STORED_NAMES = {
    # Batch report
    "BatchReport": StoredName("Report", {"output_directory": "folder"}),
    "BatchRow": StoredName("Row"),
    # Boosted detector
    "BoostedModel": StoredName(
        "Model",
        {
            "person_classifier": "finder",
            "candidate_classifier": "judge",
            "presence_coefficients": "presence",
            "appearance_classifier": "appearance",
        },
    ),
    "PictorialStructures": StoredName(
        "Structures",
        {
            "upright_detectors": "screens",
            "oriented_detectors": "detectors",
            "flip_classifiers": "sides",
            "component_classifiers": "components",
            "pairwise_modes": "links",
        },
    ),
    "BoostedTrees": StoredName("Forest"),
    "PairwiseModes": StoredName("Links", {"angle_parameters": "bends"}),
    # Parts model
    "PartsModel": StoredName("Model", {"flip_network": "sides"}),
    "PartTree": StoredName(
        "Tree", {"type_counts": "types", "radii": "reach", "deformation": "springs", "cooccurrence": "pairs"}
    ),
    "FlipNetwork": StoredName("SideNetwork", {"hidden_weights": "hidden", "output_weights": "output"}),
    "ScoreCalibration": StoredName(
        "Calibration", {"reference_scores": "usual_scores", "confidence_weights": "sureness", "min_logit": "doubtful"}
    ),
    # Take
    "Take": StoredName("Take"),
    "Provenance": StoredName("Provenance"),
    "ModelDigest": StoredName("ModelDigest"),
    "SolveWarning": StoredName("SolveWarning"),
    "View": StoredName("View"),
    "Track": StoredName("Track"),
    "Thumbnail": StoredName("Portrait"),
    "BackgroundTracks": StoredName("Background"),
    "LineSegments": StoredName("LineSegments"),
    "Settings": StoredName("Settings"),
    "Camera": StoredName("Camera"),
    "Correction": StoredName("Correction"),
    "CameraTrack": StoredName("CameraTrack"),
    "PerformerAssignment": StoredName("Casting"),
    "PersonSummary": StoredName("Found"),
    "Result": StoredName("Result"),
    "Motion": StoredName("Motion"),
    "Skeleton": StoredName("Skeleton"),
    "FingerMotion": StoredName("Fingers", {"wrist_corrections": "wrists"}),
    "HandDetections": StoredName("HandReadings"),
    "FaceMotion": StoredName("FaceMotion"),
    "FaceDetections": StoredName("FaceDetections"),
    "StoredKeypoints": StoredName("Trace", {"robust_weights": "trust"}),
    "FittedFrames": StoredName(
        "Fit",
        {
            "root_rotation": "facing",
            "error_features": "signs",
            "stationary_contact": "planted",
            "ground_contact": "grounded",
            "keypoints": "traces",
        },
    ),
    "CorrectionPatch": StoredName("Patch", {"start_frame": "first"}),
    "CameraMotion": StoredName(
        "Moving", {"intrinsics": "lens", "rotations": "turns", "translations": "travel", "virtual_rotations": "pans"}
    ),
    "SolveState": StoredName(
        "Basis",
        {
            "uncorrected": "plain",
            "contiguous": "linked",
            "fps": "rate",
            "global_parameters": "clip",
            "root_offset": "shift",
            "monocular_up": "lone_up",
            "camera_motion": "moving",
        },
    ),
    # Face model
    "FaceModel": StoredName("FaceModel"),
    "FacePerceptron": StoredName("FacePerceptron"),
    # Hand refiner
    "HandRefiner": StoredName("Refiner"),
    # Lifter
    "Lifter": StoredName("Lifter", {"marker_offsets": "markers", "second_moments": "moments", "stages": "steps"}),
    "DeepKernelModel": StoredName("DeepKernelModel"),
    "LifterStage": StoredName("Step", {"processes": "parts", "error_coefficients": "errors"}),
    "StyleModel": StoredName("Style", {"pose_descriptors": "postures", "typical_distance": "reach"}),
    "GaussianProcess": StoredName("GaussianProcess", {"input_mean": "centre", "kernel_type": "shape"}),
    # Pose model
    "EverydayPoseModel": StoredName("PoseModel", {"weights": "shares"}),
}


def get_stored_record_name(record_type: type) -> str:
    """Return the name that files give to the dataclass `record_type`."""
    return _get_stored_name(record_type).record


def get_stored_field_names(record_type: Any) -> dict[str, str]:
    """Return the stored name of every field of the dataclass `record_type`, by attribute name."""
    renamed_fields = _get_stored_name(record_type).fields
    return {entry.name: renamed_fields.get(entry.name, entry.name) for entry in fields(record_type)}


def _get_stored_name(record_type: type) -> StoredName:
    return STORED_NAMES.get(record_type.__name__) or StoredName(record_type.__name__)
