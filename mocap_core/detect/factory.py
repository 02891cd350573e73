"""Creating the detector that the settings select."""

from pathlib import Path

from ..errors import SettingsError
from ..settings import Settings
from .appearance_encoder import ENCODER_PATH
from .blazepose import LANDMARK_NETWORKS, PERSON_NETWORK, BlazePose
from .boosted import model as boosted_model
from .boosted.detector import BoostedDetector
from .inference.runtime import FEATURE_MAPS, get_network_path
from .parts import model as parts_model
from .parts.detector import PartsDetector
from .protocol import Detector

_DEFAULT_MODEL_PATHS = {"boosted": boosted_model.DEFAULT_MODEL_PATH, "parts": parts_model.DEFAULT_MODEL_PATH}


def create_detector(settings: Settings) -> Detector:
    """Create `settings.detector`, with the model file `settings.detector_model` or else the bundled one."""
    model_path = Path(settings.detector_model) if settings.detector_model else None
    if settings.detector == "boosted":
        return BoostedDetector(model_path)
    if settings.detector == "parts":
        return PartsDetector(model_path)
    if model_path:
        raise SettingsError(
            f"{model_path.name} cannot be used with BlazePose. Set Detector to the kind that was trained."
        )
    return BlazePose(settings.model)


def get_model_paths(settings: Settings) -> dict[str, Path]:
    """Return the weight files that `create_detector(settings)` loads, by model name. They may not exist."""
    if settings.detector in _DEFAULT_MODEL_PATHS:
        return {settings.detector: Path(settings.detector_model or _DEFAULT_MODEL_PATHS[settings.detector])}
    landmark_network = LANDMARK_NETWORKS[settings.model]
    paths = {name: get_network_path(name) for name in (PERSON_NETWORK, landmark_network)}
    if landmark_network in FEATURE_MAPS:
        paths["appearance_encoder"] = ENCODER_PATH
    return paths
