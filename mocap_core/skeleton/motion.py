"""An animated skeleton: the result of a capture. Meters, seconds, Z up. Imports only NumPy, for Blender's process."""

from dataclasses import dataclass, replace

import numpy as np

from ..numerics.arrays import Array, Mask, transform_vectors
from .face import FaceMotion
from .fingers import FINGER_BONES, FINGER_REST_POINTS, FingerMotion, accumulate_finger_rotations, compute_finger_points
from .humanoid import BONES, BONES_WITH_FINGERS, FOREARMS, HANDS, PARENTS, Skeleton

CHUNK_FRAME_COUNT = 128  # forward kinematics on this many frames takes about 1.5 MB


@dataclass(frozen=True)
class Motion:
    """One performer's animation. Frame i is at `start_s + i / fps` in the first video's time base."""

    skeleton: Skeleton
    fps: float
    start_s: float
    hips: Array  # (frames, 3) world position of the root joint
    # (frames, bones, 3, 3) rotation relative to the parent. Every bone's rest axes are the world's, as in BVH.
    rotations: Array
    seen: Mask  # (frames, bones) False where the bone is occluded in every view and its pose is inferred
    # (frames, bones) expected joint position error relative to the root, in meters. None if the motion is not a solve.
    error: Array | None = None
    fingers: FingerMotion | None = None  # None: hands were not captured
    face: FaceMotion | None = None  # None: the face was not captured

    @property
    def time(self) -> Array:
        """The time (frames,) of each frame in seconds."""
        return self.start_s + np.arange(len(self.hips)) / self.fps

    def posed(self) -> tuple[Array, Array]:
        """Return the body's world rotations (frames, bones, 3, 3) and joint positions (frames, bones, 3)."""
        return compute_forward_kinematics(self.skeleton.offsets, self.hips, self.rotations)

    @property
    def bones(self) -> tuple[str, ...]:
        """The body's bone names, followed by the fingers' if they were captured."""
        return BONES_WITH_FINGERS if self.fingers else BONES

    @property
    def seen_with_fingers(self) -> Mask:
        """`seen`, extended to all of `bones`."""
        return (
            np.hstack([self.seen, self.fingers.seen.repeat(len(FINGER_BONES) // 2, 1)]) if self.fingers else self.seen
        )

    def whole(self) -> tuple[Array, Array]:
        """Return the result of `posed`, extended to all of `bones`."""
        rotations, positions = self.posed()
        if not self.fingers:
            return rotations, positions
        frame_count = len(rotations)
        hand_rotations = rotations[:, HANDS, None, None]
        finger_rotations = accumulate_finger_rotations(self.fingers.rotations)
        local_points = compute_finger_points(finger_rotations, self.skeleton.scale * FINGER_REST_POINTS)
        finger_offsets = transform_vectors(hand_rotations, local_points[..., :-1, :])
        return (
            np.hstack([rotations, (hand_rotations @ finger_rotations).reshape(frame_count, -1, 3, 3)]),
            np.hstack([positions, (positions[:, HANDS, None, None] + finger_offsets).reshape(frame_count, -1, 3)]),
        )

    def slice_frames(self, start: int, stop: int) -> "Motion":
        """Return the frames from index `start` to just before `stop`, as views of the same arrays."""
        frames = slice(start, stop)
        fingers = self.fingers
        if fingers:
            wrists = None if fingers.wrist_corrections is None else fingers.wrist_corrections[frames]
            fingers = replace(
                fingers, rotations=fingers.rotations[frames], seen=fingers.seen[frames], wrist_corrections=wrists
            )
        return replace(
            self,
            start_s=self.start_s + start / self.fps,
            hips=self.hips[frames],
            rotations=self.rotations[frames],
            seen=self.seen[frames],
            error=None if self.error is None else self.error[frames],
            fingers=fingers,
            face=self.face and self.face.select_frames(frames),
        )

    def compute_joint_positions(self) -> Array:
        """Return the world positions (frames, bones, 3) in meters of the heads of `bones`.

        Equal to `whole()[1]`, but holds world rotations for only `CHUNK_FRAME_COUNT` frames at a time.
        """
        positions = np.empty((len(self.hips), len(self.bones), 3))
        for start in range(0, len(positions), CHUNK_FRAME_COUNT):
            stop = start + CHUNK_FRAME_COUNT
            positions[start:stop] = self.slice_frames(start, stop).whole()[1]
        return positions

    def get_local_rotations(self) -> list[Array]:
        """Return, for each of `bones`, a view of its rotations (frames, 3, 3) relative to its parent."""
        rotations = list(self.rotations.swapaxes(0, 1))
        if self.fingers:
            rotations.extend(self.fingers.rotations.reshape(len(self.hips), -1, 3, 3).swapaxes(0, 1))
        return rotations

    def remove_fingers(self) -> "Motion":
        """Return the body fit's motion: without fingers, and with the palm fit's wrist corrections undone."""
        rotations = self.rotations
        if self.fingers and self.fingers.wrist_corrections is not None:
            rotations = rotations.copy()
            bones = np.column_stack([FOREARMS, HANDS])
            rotations[:, bones] = rotations[:, bones] @ self.fingers.wrist_corrections.swapaxes(-1, -2)
        return replace(self, rotations=rotations, fingers=None)

    def remove_face(self) -> "Motion":
        """Return the motion without a face, and with the face fit's corrections of the neck and head undone."""
        rotations = self.rotations
        if self.face and self.face.head_corrections is not None:
            rotations = rotations.copy()
            bones = [BONES.index("Neck"), BONES.index("Head")]
            rotations[:, bones] = rotations[:, bones] @ self.face.head_corrections.swapaxes(-1, -2)
        return replace(self, rotations=rotations, face=None)


def compute_forward_kinematics(offsets: Array, hips: Array, rotations: Array) -> tuple[Array, Array]:
    """Return world rotations (frames, bones, 3, 3) and joint positions (frames, bones, 3) from local `rotations`."""
    world_rotations = rotations.copy()
    for bone, parent in enumerate(PARENTS[1:], 1):
        world_rotations[:, bone] = world_rotations[:, parent] @ rotations[:, bone]
    return world_rotations, accumulate_joint_positions(offsets, hips, world_rotations)


def accumulate_joint_positions(offsets: Array, hips: Array, world_rotations: Array) -> Array:
    """Return world joint positions (frames, bones, 3). `offsets` is (bones, 3) or (frames, bones, 3), in meters."""
    positions = transform_vectors(world_rotations[:, list(PARENTS)], offsets)
    positions[:, 0] = hips
    for bone, parent in enumerate(PARENTS[1:], 1):
        positions[:, bone] += positions[:, parent]
    return positions
