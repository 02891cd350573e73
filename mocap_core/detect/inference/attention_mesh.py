"""Reading Google's Attention Mesh face network, whose three custom TFLite operations OpenVINO does not have.

The network predicts a coarse mesh, crops its own feature map around the lips and each eye, and refines those regions.
The operations compute each crop's transform, resample the feature map, and map the refined points back. They are
rebuilt here from standard operations.
"""

from pathlib import Path
from typing import Any

import numpy as np

# The mesh indices of each refinement head's output points. The lips' head has 40 more, between these two contours.
LIP_POINTS = (
    *(61, 146, 91, 181, 84, 17, 314, 405, 321, 375, 291, 185, 40, 39, 37, 0, 267, 269, 270, 409),
    *(78, 95, 88, 178, 87, 14, 317, 402, 318, 324, 308, 191, 80, 81, 82, 13, 312, 311, 310, 415),
)
RIGHT_EYE_POINTS = (
    *(33, 7, 163, 144, 145, 153, 154, 155, 133, 246, 161, 160, 159, 158, 157, 173, 130, 25, 110, 24, 23, 22, 26, 112),
    *(243, 247, 30, 29, 27, 28, 56, 190, 226, 31, 228, 229, 230, 231, 232, 233, 244, 113, 225, 224, 223, 222, 221, 189),
    *(35, 124, 46, 53, 52, 65, 143, 111, 117, 118, 119, 120, 121, 128, 245, 156, 70, 63, 105, 66, 107, 55, 193),
)
LEFT_EYE_POINTS = (
    *(263, 249, 390, 373, 374, 380, 381, 382, 362, 466, 388, 387, 386, 385, 384, 398, 359, 255, 339, 254, 253, 252),
    *(256, 341, 463, 467, 260, 259, 257, 258, 286, 414, 446, 261, 448, 449, 450, 451, 452, 453, 464, 342, 445, 444),
    *(443, 442, 441, 413, 265, 353, 276, 283, 282, 295, 372, 340, 346, 347, 348, 349, 350, 357, 465, 383, 300, 293),
    *(334, 296, 336, 285, 417),
)
# The options of the custom operations, which OpenVINO does not expose. By the suffix of a crop's tensor names: the
# points that it encloses, and the two points that define its x axis.
_CROPS = {"": (LIP_POINTS, 61, 291), "_1": (RIGHT_EYE_POINTS, 33, 133), "_2": (LEFT_EYE_POINTS, 362, 263)}
_CROP_SCALE = 1.5
_CROP_CELL_COUNT = 16


def read_attention_mesh(path: Path, openvino: Any, opset: Any) -> Any:
    """Return the OpenVINO model of the TFLite file `path`, with standard operations only."""
    frontend = openvino.frontend.FrontEndManager().load_by_framework("tflite")
    model = frontend.convert_partially(frontend.load(str(path)))
    for node in model.get_ordered_ops():
        if "FrameworkNode" not in node.get_type_name():
            continue
        operation, _, suffix = node.output(0).get_any_name().partition("_v2")
        if operation == "landmarks_to_transform_matrix":
            replacement = _build_crop_transform(opset, node.input_value(0), *_CROPS[suffix])
        elif operation == "transform_tensor_bilinear":
            replacement = _resample_features(opset, *node.input_values())
        else:
            replacement = _transform_points(opset, *node.input_values())
        for target in node.output(0).get_target_inputs():
            target.replace_source_output(replacement.output(0))
    model.validate_nodes_and_infer_types()
    return model


def _build_crop_transform(opset: Any, mesh: Any, enclosed: tuple[int, ...], start: int, end: int) -> Any:
    """Return the affine map (1, 4, 4) from a crop's cells to the coordinates of `mesh` (1, 468, 3)."""
    points = opset.matmul(opset.squeeze(mesh, 0), np.eye(3, 2, dtype="f4"), False, False)
    direction = opset.subtract(opset.gather(points, [end], 0), opset.gather(points, [start], 0))
    x_axis = opset.normalize_l2(direction, [1], 1e-12, "add")
    axes = opset.concat([x_axis, opset.matmul(x_axis, np.array([[0, 1], [-1, 0]], "f4"), False, False)], 0)
    aligned = opset.matmul(opset.gather(points, list(enclosed), 0), axes, False, True)
    low = opset.reduce_min(aligned, [0], True)
    high = opset.reduce_max(aligned, [0], True)
    size = opset.multiply(opset.subtract(high, low), np.float32(_CROP_SCALE))
    origin = opset.multiply(opset.subtract(opset.add(low, high), size), np.float32(0.5))
    cell_steps = opset.multiply(size, np.eye(2, dtype="f4") / _CROP_CELL_COUNT)
    columns = opset.concat([cell_steps, np.zeros((1, 2), "f4"), origin], 0)
    rows = opset.matmul(axes, columns, True, True)
    return opset.unsqueeze(opset.concat([rows, np.eye(4, dtype="f4")[2:]], 0), 0)


def _transform_points(opset: Any, points: Any, transform: Any) -> Any:
    """Apply `transform` (1, 4, 4) to `points` (..., 2)."""
    rows = opset.gather(opset.squeeze(transform, 0), [0, 1], 0)
    return opset.add(opset.matmul(points, opset.gather(rows, [0, 1], 1), False, True), opset.gather(rows, 3, 1))


def _resample_features(opset: Any, features: Any, transform: Any) -> Any:
    """Return the crop (1, cells, cells, channels) of the square map `features`. It is zero outside the map."""
    cells = np.indices((_CROP_CELL_COUNT, _CROP_CELL_COUNT), "f4")[::-1].transpose(1, 2, 0)[None].copy()
    positions = _transform_points(opset, opset.constant(cells), transform)
    last_index = features.get_partial_shape()[1].get_length() - 1
    grid = opset.subtract(opset.multiply(positions, np.float32(2 / last_index)), np.float32(1))
    options = {"align_corners": True, "mode": "bilinear", "padding_mode": "zeros"}
    return opset.transpose(opset.grid_sample(opset.transpose(features, [0, 3, 1, 2]), grid, options), [0, 2, 3, 1])
