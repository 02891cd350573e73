"""Reading the public corpora into one set of joints, in each corpus's own bone axes and length unit."""

from dataclasses import dataclass, replace
from pathlib import Path

from mocap_core.formats.bvh import Y_UP_FROM_Z_UP
from mocap_core.formats.bvh_reader import BvhAnimation, parse_bvh
from mocap_core.numerics.arrays import Array, transform_vectors

from ..corpus import RATE_HZ, get_mixamo_name
from ..pose_channels import SIDES

LIMB_JOINTS = ("Shoulder", "UpperArm", "LowerArm", "Hand", "UpperLeg", "LowerLeg", "Foot", "Toes")
# "Thorax" has the rib cage's rotation, and the position of the base of the neck.
SOURCE_JOINTS = ("Hips", "Thorax", "Head", *(side + joint for side in SIDES for joint in LIMB_JOINTS))


@dataclass(frozen=True)
class SourceClip:
    """A clip's `SOURCE_JOINTS` in the world, Z up, at `RATE_HZ`."""

    name: str
    positions: Array  # (frames, SOURCE_JOINTS, 3)
    rotations: Array  # (frames, SOURCE_JOINTS, 3, 3) from arbitrary, constant bone axes

    def get_positions(self, joint: str) -> Array:
        """Return the trajectory (frames, 3) of `joint`."""
        return self.positions[:, SOURCE_JOINTS.index(joint)]

    def get_rotations(self, joint: str) -> Array:
        """Return the world rotations (frames, 3, 3) of `joint`."""
        return self.rotations[:, SOURCE_JOINTS.index(joint)]


def read_cmu_clip(path: Path, capture_rate_hz: int) -> SourceClip:
    """Read a CMU file that was captured at `capture_rate_hz`, whatever its header says."""
    header, _, motion = path.read_text().partition("MOTION")
    rows = motion.strip().splitlines()[3 :: capture_rate_hz // RATE_HZ]  # after two header lines and the T-pose
    bvh = parse_bvh(f"{header}MOTION\nFrames: {len(rows)}\nFrame Time: {1 / RATE_HZ}\n" + "\n".join(rows))
    # The Hand joint holds the forearm's twist, and FingerBase, at the same position, the wrist's bend.
    names = {"Thorax": "Spine1"} | {side + "Hand": side + "FingerBase" for side in SIDES}
    positions, rotations = _select_joints(bvh, names)
    # The files omit the length of the thorax, which is about that of the segment below it.
    spine, thorax = (bvh.rest_matrices[bvh.names.index(name), :3, 3] for name in ("Spine", "Spine1"))
    positions[:, 1] += transform_vectors(rotations[:, 1], thorax - spine)
    return SourceClip(path.stem, positions, rotations)


def read_accad_clip(path: Path) -> SourceClip:
    """Read an ACCAD file."""
    bvh = parse_bvh(path.read_text())
    bvh = replace(bvh, pose_matrices=bvh.pose_matrices[:: round(bvh.fps / RATE_HZ)])
    positions, rotations = _select_joints(bvh, {"Thorax": "Spine1"})
    positions[:, 1] = bvh.pose_matrices[:, bvh.names.index("Neck"), :3, 3] @ Y_UP_FROM_Z_UP
    return SourceClip(path.stem, positions, rotations)


def _select_joints(bvh: BvhAnimation, names: dict[str, str]) -> tuple[Array, Array]:
    """Return the Z-up positions and rotations of `SOURCE_JOINTS`, which have Mixamo's names unless in `names`."""
    indices = [bvh.names.index(names.get(joint, get_mixamo_name(joint))) for joint in SOURCE_JOINTS]
    matrices = (Y_UP_FROM_Z_UP.T @ bvh.pose_matrices[:, indices, :3]).astype("f4")
    return matrices[..., 3].copy(), matrices[..., :3].copy()
