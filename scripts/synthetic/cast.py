"""The cast of training characters: small skinned meshes in the Limbwise rest pose, stored one to a file."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mocap_core.numerics.arrays import Array, Image, Indices
from mocap_core.skeleton.humanoid import PARENTS, Skeleton

_POSITION_STEP_M = 0.0005


@dataclass(frozen=True)
class CastMember:
    """One mesh with one texture atlas, in meters, standing on z = 0 in a T-pose."""

    joint_positions: Array  # (BONES, 3)
    vertices: Array  # (vertices, 3)
    normals: Array  # (vertices, 3)
    uv: Array  # (vertices, 2) from 0 to 1, with v = 0 at the texture's first row
    bone_indices: Indices  # (vertices, 4) into BONES
    bone_weights: Array  # (vertices, 4)
    triangles: Indices  # (triangles, 3)
    texture: Image  # RGBA

    @property
    def skeleton(self) -> Skeleton:
        """The bone offsets of `joint_positions`."""
        return Skeleton(self.joint_positions - np.vstack([np.zeros(3), self.joint_positions[list(PARENTS[1:])]]))


def write_cast_member(path: Path, member: CastMember) -> None:
    """Write `member` with quantized attributes and a lossy texture."""
    encoded = cv2.imencode(".webp", member.texture[..., [2, 1, 0, 3]], [cv2.IMWRITE_WEBP_QUALITY, 80])[1]
    np.savez_compressed(
        path,
        joint_positions=member.joint_positions,
        vertices=np.rint(member.vertices / _POSITION_STEP_M).astype("i2"),
        normals=np.rint(member.normals * 31).astype("i1"),
        uv=np.rint(member.uv * 4095).astype("u2"),
        bone_indices=member.bone_indices.astype("u1"),
        bone_weights=np.rint(member.bone_weights * 63).astype("u1"),
        triangles=member.triangles.astype("u2"),
        texture=encoded,
    )


def read_cast_member(path: Path) -> CastMember:
    """Read a file that `write_cast_member` wrote."""
    with np.load(path) as arrays:
        texture = cv2.cvtColor(np.asarray(cv2.imdecode(arrays["texture"], cv2.IMREAD_UNCHANGED)), cv2.COLOR_BGRA2RGBA)
        return CastMember(
            joint_positions=arrays["joint_positions"],
            vertices=arrays["vertices"] * _POSITION_STEP_M,
            normals=arrays["normals"] / 31,
            uv=arrays["uv"] / 4095,
            bone_indices=arrays["bone_indices"].astype(int),
            bone_weights=arrays["bone_weights"] / arrays["bone_weights"].sum(1, keepdims=True),
            triangles=arrays["triangles"].astype(int),
            texture=np.asarray(texture, "u1"),
        )
