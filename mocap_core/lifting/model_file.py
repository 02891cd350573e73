"""Loads trained lifter files."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from ..keypoints import KEYPOINTS
from ..storage.model_files import LIFTER_FILE_FORMAT, load_model
from .deep_kernel import DeepKernelModel
from .gaussian_process import GaussianProcess
from .lifter import Lifter, lift_poses
from .style import StyleModel
from .two_stage import LifterStage

GENERAL_LIFTER_PATH = Path(__file__).with_name("general.npz")
LIFTER_FORMAT = replace(
    LIFTER_FILE_FORMAT, record_types=(Lifter, DeepKernelModel, LifterStage, StyleModel, GaussianProcess)
)


@cache
def load_general_lifter() -> Lifter:
    """Load the bundled model for all actions and viewpoints, trained by `scripts/model_training/train_lifter.py`."""
    return LIFTER_FORMAT.read_record(GENERAL_LIFTER_PATH)


def read_lifter(path: Path | str) -> Lifter:
    """Read and validate the lifter file at `path`. An empty `path` selects the general lifter."""
    return load_model(LIFTER_FORMAT, Path(path), _is_valid_lifter) if path else load_general_lifter()


def _is_valid_lifter(lifter: Lifter) -> bool:
    """Lift one random pose, to check that the arrays have consistent shapes and finite values."""
    points = np.random.default_rng(0).normal(0, 0.1, (1, len(KEYPOINTS), 3))
    confidence = np.ones((1, len(KEYPOINTS)))
    lifted = lift_poses(lifter, np.zeros(1), points[..., :2], points, confidence, confidence, np.array([0, -1, 0]))
    return all(
        np.isfinite(values).all() for values in (lifted.cosines, lifted.cosine_std, points + lifter.marker_offsets)
    )
