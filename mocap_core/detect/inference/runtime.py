"""Loading, compiling and running the bundled networks on OpenVINO."""

import functools
import json
import logging
import os
import platform
import queue
import sys
import zlib
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import LimbwiseError
from ...numerics.arrays import Array, Image
from ...storage import cache
from .attention_mesh import read_attention_mesh
from .pruning import prune_channels
from .quantization import quantize_layers

_logger = logging.getLogger(__name__)

_LANDMARK_NETWORK = ["Identity", "Identity_1", "Identity_3", "Identity_4"], 0.0
_FACE_OUTPUTS = ("mesh_identity", "lips", "left_eye", "right_eye", "left_iris", "right_iris")
NETWORKS = {  # the names of the outputs that are computed, and the input value of a black pixel
    "person": (["Identity", "Identity_1"], -1.0),
    "full": _LANDMARK_NETWORK,
    "heavy": _LANDMARK_NETWORK,
    "hand": (["Identity", "Identity_1", "Identity_2", "Identity_3"], 0.0),
    "face": ([*(f"output_{name}" for name in _FACE_OUTPUTS), "conv_faceflag"], 0.0),
}
UNPROFILED_NETWORKS = ("face",)  # these run without pruning or quantization
# Hidden layers that a network also outputs, after those of `NETWORKS`: the last layer of each (channels, map size).
FEATURE_MAPS = {"heavy": ((56, 32), (160, 16), (192, 16), (272, 8), (288, 8), (288, 2))}
DEAD_CHANNELS_PATH = Path(__file__).with_name("dead_channels.json")
ACTIVATION_RANGES_PATH = Path(__file__).with_name("levels.npz")
_USE_INT8 = platform.machine().lower() in ("x86_64", "amd64")  # OpenVINO has fast 8-bit convolutions on these
_WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
_LOADER = ThreadPoolExecutor(1)
_CONVERTER_MODULE = "openvino.tools.ovc"


def get_core_count() -> int:
    """Return the number of logical CPUs that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def get_stream_count() -> int:
    """Return the number of concurrent inference requests.

    Each crop is predicted from a detection this many frames old, so the count is bounded and more cores share a stream.
    """
    return 2 if get_core_count() < 8 else 4


def _import_openvino() -> Any:
    """Import OpenVINO without its model converter, which sends a telemetry event on import."""
    if "openvino" in sys.modules:
        return sys.modules["openvino"]
    sys.modules[_CONVERTER_MODULE] = None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    finally:
        del sys.modules[_CONVERTER_MODULE]


openvino = _import_openvino()


def get_opset() -> Any:
    """Return the OpenVINO operation set for graph edits."""
    return import_module("openvino.opset13")


def read_network(name: str) -> Any:
    """Read the published network `name`, with only the outputs that `NETWORKS` lists."""
    path = _require_network_file(name)
    model = read_attention_mesh(path, openvino, get_opset()) if name == "face" else openvino.Core().read_model(path)
    return openvino.Model([model.output(output).get_node() for output in NETWORKS[name][0]], model.get_parameters())


def read_pruned_network(name: str) -> Any:
    """Read the network `name`, and remove its dead channels."""
    prune_channels(model := read_network(name), json.loads(DEAD_CHANNELS_PATH.read_bytes())[name], get_opset())
    return model


class CompiledNetwork:
    """One of `NETWORKS`, compiled for 8-bit RGB input. Calls are thread-safe."""

    def __init__(self, name: str) -> None:
        compiled = _compile_network(name)
        self.input_size_px: int = compiled.input().shape[1]
        self._idle_requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(get_stream_count()):
            self._idle_requests.put(compiled.create_infer_request())
        # The binding releases the GIL while it initializes on first use, and deadlocks if a second thread calls it.
        self(np.zeros(list(compiled.input().shape)[1:], np.uint8))

    def __call__(self, image: Image) -> list[Array]:
        """Return the outputs, without the batch axis, for `image` (input_size_px, input_size_px, 3)."""
        request = self._idle_requests.get()
        try:
            request.start_async([image[None]])
            request.wait()
            return [tensor.data[0].copy() for tensor in request.output_tensors]
        finally:
            self._idle_requests.put(request)


@functools.cache
def load_network_async(name: str) -> Future[CompiledNetwork]:
    """Load the network `name` on a background thread, once per process."""
    return _LOADER.submit(CompiledNetwork, name)


def get_network_path(name: str) -> Path:
    """Return the path of the weight file of the network `name`, which may not exist."""
    return _WEIGHTS_DIRECTORY / f"{name}.tflite"


def _require_network_file(name: str) -> Path:
    path = get_network_path(name)
    if not path.is_file():
        raise LimbwiseError(f"The network {path} is missing. Install Limbwise again.")
    return path


def _add_feature_outputs(model: Any, shapes: Sequence[tuple[int, int]]) -> None:
    """Make the last sum of each (channels, map size) in `shapes` an output of `model`, with the channels last."""
    opset = get_opset()
    sums = {
        tuple(node.output(0).get_shape())[1:3]: node
        for node in model.get_ordered_ops()
        if node.get_type_name() == "Add"
    }
    model.add_results([opset.result(opset.transpose(sums[shape], np.array([0, 2, 3, 1]))) for shape in shapes])


def _compile_network(name: str) -> Any:
    """Compile the network `name`, or import a cached build for this processor, which takes a fifth of the time."""
    core = openvino.Core()
    black_level = NETWORKS[name][1]
    # Pinned threads would contend for cores with the video decoder and with Blender.
    options: dict[str, object] = {
        "NUM_STREAMS": get_stream_count(),
        "INFERENCE_NUM_THREADS": get_core_count(),
        "ENABLE_CPU_PINNING": False,
    }
    if _USE_INT8:  # without bf16 in the other layers, all x86 processors give the same results
        options["INFERENCE_PRECISION_HINT"] = "f32"
    processor = [str(core.get_property("CPU", key)) for key in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    checksums = [zlib.crc32(path.read_bytes()) for path in (DEAD_CHANNELS_PATH, ACTIVATION_RANGES_PATH)]
    file_size = _require_network_file(name).stat().st_size
    cache_key = [openvino.__version__, processor, options, file_size, NETWORKS[name], FEATURE_MAPS.get(name), checksums]
    if blob := cache.load_bytes(name, cache_key):
        return core.import_model(blob, "CPU", options)
    _logger.debug("Network %s is not cached: compiling it, int8=%s", name, _USE_INT8)
    model = read_network(name) if name in UNPROFILED_NETWORKS else read_pruned_network(name)
    _add_feature_outputs(model, FEATURE_MAPS.get(name, ()))
    if _USE_INT8 and name not in UNPROFILED_NETWORKS:
        with np.load(ACTIVATION_RANGES_PATH) as ranges:
            quantize_layers(model, ranges[name], get_opset())
    preprocessor = openvino.preprocess.PrePostProcessor(model)
    preprocessor.input().tensor().set_element_type(openvino.Type.u8)
    scale = 255 / (1 - black_level)
    preprocessor.input().preprocess().convert_element_type(openvino.Type.f32).mean(-black_level * scale).scale(scale)
    compiled = core.compile_model(preprocessor.build(), "CPU", options)
    cache.store_bytes(name, cache_key, compiled.export_model().getvalue())
    return compiled
