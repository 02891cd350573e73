"""Facial animation on bones: the jaw, the eyes, and Rigify's face controls.

Rotations and offsets are in the head's frame at rest: X to the character's left, -Y forward, Z up.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from ..geometry.rotations import X_AXIS, Z_AXIS, build_axis_rotations
from ..numerics.arrays import Array, compute_norms, normalize_vectors
from .channels import Channel, create_bone_rotation_channel
from .face_mapping import FaceMapping, has_rigify_face
from .face_sources import SOURCE_REGIONS
from .rest_pose import RestPose
from .rig import SIDES, Rig

_JAW_OPEN_RAD = np.radians(20)  # at a weight of 1; empirical, as are the offsets below
_JAW_SIDEWAYS_RAD = np.radians(6)
# Key Reduction treats a control's offset as a rotation at this radius, in distances between the eyes.
_CONTROL_LEVER_ARM = 0.5
_Offsets = dict[str, tuple[float, float, float]]
# Offsets at a weight of 1, by control and source, in hundredths of the distance between the eyes. `*` is the side: X is
# negated on the right. `|` separates a control's names in the original and the upgraded face. The rig moves the
# neighboring controls.
_CONTROL_OFFSETS: dict[str, _Offsets] = {
    "lips.*|lip_end.*.001": {
        "mouthSmile*": (11, 9, 11),
        "mouthFrown*": (1, 1, -9),
        "mouthDimple*": (5, 6, 1),
        "mouthStretch*": (9, 5, -5),
        "mouthPress*": (2, 1, 0),
        "mouthPucker": (-15, -12, 0),
        "mouthFunnel": (-9, -8, 0),
        "mouth*": (12, 6, 0),
    },
    "lip.T": {
        "mouthPucker": (0, -9, 0),
        "mouthFunnel": (0, -8, 5),
        "mouthUpperUp": (0, -1, 6),
        "mouthShrugUpper": (0, -2, 4),
        "mouthRollUpper": (0, 6, -2),
        "mouthLeft": (12, 0, 0),
        "mouthRight": (-12, 0, 0),
    },
    "lip.B": {
        "mouthPucker": (0, -9, 0),
        "mouthFunnel": (0, -8, -5),
        "mouthLowerDown": (0, -1, -7),
        "mouthShrugLower": (0, -3, 4),
        "mouthRollLower": (0, 6, 2),
        "mouthLeft": (12, 0, 0),
        "mouthRight": (-12, 0, 0),
    },
    "lip.T.*.001": {"mouthUpperUp*": (0, 0, 4)},
    "lip.B.*.001": {"mouthLowerDown*": (0, 0, -4)},
    "cheek.B.*.001": {"cheekPuff": (9, -5, 0)},
    "nose.*.001": {"noseSneer*": (0, 0, 5)},
    "cheek.T.*.001": {"cheekSquint*": (0, -1, 5)},
    "brow.T.*.001": {"browOuterUp*": (0, 0, 13), "browDown*": (-1, 0, -4)},
    "brow.T.*.003": {"browInnerUp": (0, 0, 13), "browDown*": (-4, -1, -9)},
}
# The travel of each eyelid's middle control toward the other, as a fraction of their distance at rest.
_EYELID_TRAVEL = {
    ("lid.T.*.002", "lid.B.*.002"): {"eyeBlink": 0.85, "eyeSquint": 0.1, "eyeWide": -0.25},
    ("lid.B.*.002", "lid.T.*.002"): {"eyeBlink": 0.15, "eyeSquint": 0.25, "eyeWide": -0.05},
}


def create_face_bone_channels(
    rest_pose: RestPose, mapping: FaceMapping, sources: Mapping[str, Array], gaze: Array, regions: Collection[str]
) -> Iterator[Channel]:
    """Yield the channels of the bones of `mapping` in `regions`, which are keys of `FACE_REGIONS`.

    `sources` is from `compute_face_sources`, and `gaze` (frames, 2, 2) is as in `FaceMotion`.
    """
    rig = rest_pose.rig
    head = rest_pose.joint_indices["Head"]
    world_from_head = rest_pose.world_from_canonical[:3, :3] @ rest_pose.joints[head].alignment.T
    bones = {role: rig.bone_indices[name] for role, name in mapping.bones.items() if name in rig.bone_indices}
    bound_sources = {binding.source for binding in mapping.bindings}

    def create_rotation(bone: int, yaw: Array, downward_pitch: Array) -> Channel:
        head_from_bone = world_from_head.T @ normalize_vectors(rig.neutral[bone, :3, :3].T).T
        rotations = build_axis_rotations(Z_AXIS, yaw) @ build_axis_rotations(X_AXIS, downward_pitch)
        return create_bone_rotation_channel(rig, bone, head_from_bone.T @ rotations @ head_from_bone, head)

    if "Jaw" in bones and "mouth" in regions:
        opening = sources["jawOpen" if "mouthClose" in bound_sources else "lipsOpen"]
        yaw = _JAW_SIDEWAYS_RAD * (sources["jawLeft"] - sources["jawRight"])
        yield create_rotation(bones["Jaw"], yaw, _JAW_OPEN_RAD * opening)
    for side, (yaw, pitch) in zip(SIDES, mapping.gaze_scale * gaze.transpose(1, 2, 0)):
        if (eye := bones.get(side + "Eye")) is None or "eyes" not in regions:
            continue
        if has_rigify_face(rig) and rig.names[eye] == f"eye.{side[0]}":  # a target that the eye tracks
            offset = rig.heads[eye] - rig.heads[rig.bone_indices[f"ORG-eye.{side[0]}"]]
            rotations = build_axis_rotations(Z_AXIS, yaw) @ build_axis_rotations(X_AXIS, -pitch)
            offsets = world_from_head @ rotations @ world_from_head.T @ offset - offset
            yield _create_location_channel(rig, eye, offsets, float(compute_norms(offset)))
        else:
            yield create_rotation(eye, yaw, -pitch)
    if mapping.use_rigify_controls and has_rigify_face(rig):
        bound_regions = {SOURCE_REGIONS[source] for source in bound_sources if "Look" not in source}
        free_sources = {
            name: values for name, values in sources.items() if SOURCE_REGIONS[name] in set(regions) - bound_regions
        }
        yield from _create_control_channels(rig, world_from_head, free_sources)


def _create_control_channels(rig: Rig, world_from_head: Array, sources: Mapping[str, Array]) -> Iterator[Channel]:
    left_eye, right_eye = rig.heads[[rig.bone_indices["ORG-eye.L"], rig.bone_indices["ORG-eye.R"]]]
    eye_distance = float(compute_norms(left_eye - right_eye))
    terms: dict[int, list[Array]] = defaultdict(list)  # world offsets (frames, 3) by bone

    def find_control(pattern: str, side: str) -> int | None:
        names = pattern.replace("*", side[0]).split("|")
        return next((rig.bone_indices[name] for name in names if name in rig.bone_indices), None)

    for pattern, offsets in _CONTROL_OFFSETS.items():
        for side, sign in zip(SIDES if "*" in pattern else SIDES[:1], (1, -1)):
            for source, offset in offsets.items():
                bone = find_control(pattern, side)
                if bone is not None and (values := sources.get(source.replace("*", side))) is not None:
                    world_offset = world_from_head @ np.multiply(offset, (sign, 1, 1)) * eye_distance / 100
                    terms[bone].append(np.outer(values, world_offset))
    for side in SIDES if "eyeBlinkLeft" in sources else ():
        for patterns, travel in _EYELID_TRAVEL.items():
            eyelid, opposite = (find_control(pattern, side) for pattern in patterns)
            if eyelid is not None and opposite is not None:
                blink = sources["eyeBlink" + side]
                open_travel = sum(travel[name] * sources[name + side] for name in ("eyeSquint", "eyeWide"))
                fractions = blink * travel["eyeBlink"] + (1 - blink) * open_travel
                terms[eyelid].append(np.outer(fractions, rig.heads[opposite] - rig.heads[eyelid]))
    for bone, bone_terms in terms.items():
        yield _create_location_channel(rig, bone, np.sum(bone_terms, axis=0), _CONTROL_LEVER_ARM * eye_distance)


def _create_location_channel(rig: Rig, bone: int, offsets: Array, lever_arm: float) -> Channel:
    """Convert the world `offsets` (frames, 3) of `bone` in the neutral pose. `lever_arm` is in world units."""
    axes = rig.location_axes[bone]
    radians_per_unit = float(compute_norms(axes[:, 0])) / lever_arm
    return Channel(rig.names[bone], "location", offsets @ np.linalg.inv(axes).T, radians_per_unit)
