"""Convert VALID and Rocketbox characters, and HDRI panoramas, to the small files that `render_training` uses.

PYTHONPATH=scripts python -m model_training.prepare_cast CAST_DIRECTORY SOURCE_DIRECTORY...

The source directories are searched for .glb and .hdr files. Existing outputs are skipped.
"""

import argparse
import re
import zlib
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import meshoptimizer
import numpy as np
from scipy.spatial.transform import Rotation
from synthetic.cast import CastMember, write_cast_member
from synthetic.gltf_reader import GltfFile

from mocap_core.formats.bvh import Y_UP_FROM_Z_UP
from mocap_core.geometry.rotations import compute_shortest_arcs
from mocap_core.numerics.arrays import Array, Image, Indices, normalize_vectors, transform_vectors
from mocap_core.skeleton.humanoid import BONES

# The people that the benchmarks show, in any outfit.
_RESERVED_PEOPLE = "White_[MF]_1|Black_M_1|Black_F_2|Asian_M_2|Asian_F_1|MENA_M_1|MENA_F_2|Hispanic_M_1|Hispanic_F_3"
# For each bone, its name without the side in VALID and in Rocketbox.
_SOURCE_NAMES = {
    "Hips": ("Hips", "Pelvis"),
    "Chest": ("Spine1",),
    "UpperChest": ("Spine2",),
    "Shoulder": ("Shoulder", "Clavicle"),
    "UpperArm": ("Arm", "UpperArm"),
    "LowerArm": ("ForeArm", "Forearm"),
    "UpperLeg": ("UpLeg", "Thigh"),
    "LowerLeg": ("Leg", "Calf"),
    "Toes": ("ToeBase", "Toe0"),
}
_FINGER_JOINT = re.compile(r"(Left|Right)(Hand(Index|Middle|Ring|Pinky)[123]|Finger[1-4][12]?)$")
_MIDDLE_KNUCKLE_NAMES = ("HandMiddle1", "Finger2")
_MAX_TRIANGLE_COUNT = 7000  # of one primitive
_TILE_PX = 512


def convert_character(path: Path) -> CastMember:
    """Read the character in `path`, simplify it, and pose it in the Limbwise T-pose with randomly curled fingers."""
    file = GltfFile(path)
    names = [_normalize_name(node.get("name", "")) for node in file.document["nodes"]]
    bone_nodes = [_find_bone_node(names, bone) for bone in BONES]
    parents = file.find_node_parents()
    z_up = np.eye(4)
    z_up[:3, :3] = Y_UP_FROM_Z_UP.T
    finger_curl = np.random.default_rng(zlib.crc32(path.name.encode())).uniform(0.1, 1.2)
    matrices = _apply_t_pose(z_up @ file.compute_node_matrices(), names, parents, bone_nodes, finger_curl)

    def find_owner_bone(node: int) -> int:
        return (
            bone_nodes.index(node) if node in bone_nodes else find_owner_bone(parents[node]) if node in parents else 0
        )

    parts: list[tuple[Any, ...]] = []
    tiles: dict[int, Image] = {}
    for node in file.document["nodes"]:
        if "skin" not in node or re.search("Teeth|gland", node.get("name", "")):
            continue
        skin = file.document["skins"][node["skin"]]
        inverse_bind = file.read_accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4).swapaxes(1, 2)
        owner_bones = np.array([find_owner_bone(joint) for joint in skin["joints"]])
        for primitive in file.document["meshes"][node["mesh"]]["primitives"]:
            material = primitive["material"]
            if material not in tiles:
                if (image := file.read_base_color(material)) is None:
                    continue
                tiles[material] = np.asarray(cv2.resize(image, (_TILE_PX, _TILE_PX), interpolation=cv2.INTER_AREA))
            positions, normals, uv, joints, weights = (
                file.read_accessor(primitive["attributes"][name])
                for name in ("POSITION", "NORMAL", "TEXCOORD_0", "JOINTS_0", "WEIGHTS_0")
            )
            triangles = _simplify_mesh(file.read_accessor(primitive["indices"]).ravel(), positions)
            used, triangles = np.unique(triangles, return_inverse=True)
            skinning = np.einsum("vk,vkij->vij", weights[used], (matrices[skin["joints"]] @ inverse_bind)[joints[used]])
            parts.append(
                (
                    transform_vectors(skinning[:, :3, :3], positions[used]) + skinning[:, :3, 3],
                    normalize_vectors(transform_vectors(skinning[:, :3, :3], normals[used])),
                    uv[used].clip(0, 1) + np.array([list(tiles).index(material), 0]),
                    owner_bones[joints[used]],
                    weights[used],
                    triangles.reshape(-1, 3) + sum(len(part[0]) for part in parts),
                )
            )
    vertices, normals, uv, bone_indices, weights, triangles = map(np.vstack, zip(*parts))
    joint_positions = matrices[bone_nodes, :3, 3]
    origin = np.append(joint_positions[0, :2], vertices[:, 2].min())
    return CastMember(
        joint_positions=joint_positions - origin,
        vertices=vertices - origin,
        normals=normals,
        uv=uv / (len(tiles), 1),
        bone_indices=bone_indices.astype(int),
        bone_weights=weights,
        triangles=triangles.astype(int),
        texture=np.hstack(list(tiles.values())),
    )


def _normalize_name(name: str) -> str:
    return re.sub("^Bip0.[ _]", "", name).replace("_", " ").replace("L ", "Left").replace("R ", "Right")


def _find_bone_node(names: list[str], bone: str) -> int:
    part = bone.removeprefix("Left").removeprefix("Right")
    candidates = [bone.removesuffix(part) + name for name in _SOURCE_NAMES.get(part, (part,))]
    return next(index for index, name in enumerate(names) if name in candidates)


def _apply_t_pose(
    bind_matrices: Array, names: list[str], parents: dict[int, int], bone_nodes: list[int], finger_curl: float
) -> Array:
    """Return the nodes' world matrices with straight limbs, and each finger joint flexed by `finger_curl` radians."""
    matrices = bind_matrices.copy()

    def is_descendant(node: int, ancestor: int) -> bool:
        return node == ancestor or (node in parents and is_descendant(parents[node], ancestor))

    def rotate_subtree(root: int, rotation: Array) -> None:
        transform = np.eye(4)
        transform[:3, :3] = rotation
        transform[:3, 3] = matrices[root, :3, 3] - rotation @ matrices[root, :3, 3]
        subtree = [node for node in range(len(names)) if is_descendant(node, root)]
        matrices[subtree] = transform @ matrices[subtree]

    def align_chain(nodes: list[int], direction: tuple[int, int, int]) -> None:
        for start, end in pairwise(nodes):
            rotation = compute_shortest_arcs(matrices[end, :3, 3] - matrices[start, :3, 3], np.array(direction, float))
            rotate_subtree(start, rotation)

    # These rigs are bound leaning back by up to 8 degrees. People in quiet standing lean back by about half of that.
    trunk = np.diff(
        matrices[[bone_nodes[BONES.index("Left" + bone)] for bone in ("UpperLeg", "UpperArm")], :3, 3], axis=0
    )
    rotate_subtree(bone_nodes[0], Rotation.from_rotvec([0.5 * np.arctan2(*trunk[0, 1:]), 0, 0]).as_matrix())
    for side, sign in (("Left", 1), ("Right", -1)):
        arm, leg = (
            [bone_nodes[BONES.index(side + bone)] for bone in chain]
            for chain in (("UpperArm", "LowerArm", "Hand"), ("UpperLeg", "LowerLeg", "Foot"))
        )
        knuckle = next(names.index(side + name) for name in _MIDDLE_KNUCKLE_NAMES if side + name in names)
        align_chain([*arm, knuckle], (sign, 0, 0))
        align_chain(leg, (0, 0, -1))
        rotate_subtree(leg[-1], bind_matrices[leg[-1], :3, :3] @ np.linalg.inv(matrices[leg[-1], :3, :3]))  # level sole
        for node, name in enumerate(names):
            if name.startswith(side) and _FINGER_JOINT.match(name):
                rotate_subtree(node, Rotation.from_rotvec([0, sign * finger_curl, 0]).as_matrix())
    return matrices


def _simplify_mesh(indices: Array, positions: Array) -> Indices:
    result = np.zeros(len(indices), "u4")
    count = meshoptimizer.simplify(
        result,
        indices.astype("u4"),
        np.ascontiguousarray(positions, "f4"),
        target_index_count=min(len(indices), 3 * _MAX_TRIANGLE_COUNT),
    )
    return result[:count].astype(int)


def convert_panorama(source: Path, destination: Path) -> None:
    """Tone-map the HDR panorama in `source`, and write it as a JPEG file."""
    radiance = np.asarray(cv2.imread(str(source), cv2.IMREAD_UNCHANGED), "f4")
    cv2.imwrite(str(destination), (255 * (radiance / (radiance + 3 * np.median(radiance))) ** (1 / 2.2)).astype("u1"))


def main() -> None:
    """Convert the files that have no output yet."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cast_directory", type=Path)
    parser.add_argument("source_directories", type=Path, nargs="+")
    arguments = parser.parse_args()
    arguments.cast_directory.mkdir(parents=True, exist_ok=True)
    for directory in arguments.source_directories:
        for path in sorted(directory.rglob("*.hdr")):
            convert_panorama(path, arguments.cast_directory / f"{path.stem}.jpg")
        for path in sorted(directory.rglob("*.glb")):
            destination = arguments.cast_directory / f"{path.stem}.npz"
            if not re.search(_RESERVED_PEOPLE, path.stem) and not destination.exists():
                write_cast_member(destination, convert_character(path))


if __name__ == "__main__":
    main()
