"""Reads the skinned meshes of a meshopt-compressed binary glTF file, which Blender 4.5 cannot import."""

import json
import struct
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import meshoptimizer
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from mocap_core.numerics.arrays import Array, Image

_COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "i2", 5123: "u2", 5125: "u4", 5126: "f4"}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_FILTERS = {
    "OCTAHEDRAL": meshoptimizer.decode_filter_oct,
    "QUATERNION": meshoptimizer.decode_filter_quat,
    "EXPONENTIAL": meshoptimizer.decode_filter_exp,
}


class GltfFile:
    """The JSON `document` of a .glb file, with its decoded buffers."""

    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        (json_size,) = struct.unpack_from("<I", data, 12)
        self.document: dict[str, Any] = json.loads(data[20 : 20 + json_size])
        self._binary = data[28 + json_size :]
        self._read_view = cache(self._decode_view)

    def read_accessor(self, index: int) -> NDArray[Any]:
        """Return an accessor's values (count, components). Normalized integers are converted to floats."""
        accessor = self.document["accessors"][index]
        dtype = np.dtype(_COMPONENT_TYPES[accessor["componentType"]])
        component_count = _COMPONENT_COUNTS[accessor["type"]]
        view = self.document["bufferViews"][accessor["bufferView"]]
        values = np.ndarray(
            (accessor["count"], component_count),
            dtype,
            self._read_view(accessor["bufferView"]),
            accessor.get("byteOffset", 0),
            (view.get("byteStride", dtype.itemsize * component_count), dtype.itemsize),
        )
        return values / np.iinfo(dtype).max if accessor.get("normalized") else values

    def read_base_color(self, material_index: int) -> Image | None:
        """Return a material's WebP base color texture as RGBA, or None if it has none."""
        reference = self.document["materials"][material_index]["pbrMetallicRoughness"].get("baseColorTexture")
        if reference is None:
            return None
        source = self.document["textures"][reference["index"]]["extensions"]["EXT_texture_webp"]["source"]
        encoded = np.frombuffer(self._read_view(self.document["images"][source]["bufferView"]), "u1")
        return np.asarray(cv2.cvtColor(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)), cv2.COLOR_BGRA2RGBA))

    def find_node_parents(self) -> dict[int, int]:
        """Map the index of each node that has a parent to the parent's."""
        nodes = self.document["nodes"]
        return {child: index for index, node in enumerate(nodes) for child in node.get("children", [])}

    def compute_node_matrices(self) -> Array:
        """Return the world matrices (nodes, 4, 4) of the default pose."""
        parents = self.find_node_parents()

        @cache
        def compute_matrix(index: int) -> Array:
            node = self.document["nodes"][index]
            local = np.eye(4)
            local[:3, :3] = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix() * node.get("scale", 1)
            local[:3, 3] = node.get("translation", 0)
            return compute_matrix(parents[index]) @ local if index in parents else local

        return np.array([compute_matrix(index) for index in range(len(self.document["nodes"]))])

    def _decode_view(self, index: int) -> bytes:
        view = self.document["bufferViews"][index]
        view = view.get("extensions", {}).get("EXT_meshopt_compression", view)
        data = self._binary[view.get("byteOffset", 0) :][: view["byteLength"]]
        if "mode" not in view:
            return data
        if view["mode"] == "TRIANGLES":
            indices = meshoptimizer.decode_index_buffer(view["count"], 4, data)
            return bytes(indices.astype(f"u{view['byteStride']}"))
        values = meshoptimizer.decode_vertex_buffer(view["count"], view["byteStride"], data)
        if "filter" in view:
            values = _FILTERS[view["filter"]](values, view["count"], view["byteStride"])
        return bytes(values.tobytes())
