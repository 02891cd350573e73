"""Sampling everything that an export animates, in one pass over the frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from bpy.types import Object, Scene

from ...mocap_core.numerics.arrays import Array
from ..blender.face_reader import get_shape_keys
from ..blender.scene import sample_bone_matrices


@dataclass(frozen=True)
class AnimationSamples:
    """The evaluated transforms and shape key values on each exported frame."""

    bone_matrices: Array  # (frames, bones, 4, 4) in the world
    object_matrices: dict[Object, Array]  # (frames, 4, 4) in the world, of the armature and the attached objects
    shape_values: dict[Object, dict[str, Array]]  # (frames,) for each shape key; 0 where it is muted


def sample_animation(
    scene: Scene,
    armature: Object,
    bone_names: Sequence[str],
    skins: Sequence[Object],
    attached_objects: Sequence[Object],
    frames: Sequence[int],
) -> AnimationSamples:
    """Evaluate keyframes, NLA strips, constraints and drivers at each of `frames`."""
    matrices: dict[Object, Array] = {
        scene_object: np.empty((len(frames), 4, 4)) for scene_object in (armature, *attached_objects)
    }
    shape_keys = {scene_object: get_shape_keys(scene_object) for scene_object in (*skins, *attached_objects)}
    values = {scene_object: np.empty((len(frames), len(keys))) for scene_object, keys in shape_keys.items()}

    def record_frame(frame_index: int) -> None:
        for scene_object, object_matrices in matrices.items():
            object_matrices[frame_index] = np.array(scene_object.matrix_world)
        for scene_object, keys in shape_keys.items():
            values[scene_object][frame_index] = [0 if key.mute else key.value for key in keys]

    # Deforming a skin is most of a frame's cost, so only skins with animated shape keys are evaluated.
    animated_skins = [skin for skin in skins if shape_keys[skin] and skin.data.shape_keys.animation_data]
    bone_matrices = sample_bone_matrices(
        scene, armature, bone_names, frames, [*animated_skins, *attached_objects], record_frame
    )
    shape_values: dict[Object, dict[str, Array]] = {
        scene_object: {key.name: column for key, column in zip(keys, values[scene_object].T)}
        for scene_object, keys in shape_keys.items()
    }
    return AnimationSamples(bone_matrices, matrices, shape_values)
