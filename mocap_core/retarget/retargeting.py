"""The retargeting steps, from a captured motion to the world transforms of a rig's bones."""

import re
from dataclasses import dataclass, replace

import numpy as np

from ..errors import RigError
from ..geometry.rotations import build_rigid_transforms, extract_yaw_rotation, transform_points
from ..numerics.arrays import Array, Mask
from ..numerics.time_series import apply_gaussian_filter
from ..skeleton.motion import Motion
from .collision_cache import CollisionCache
from .contacts import detect_foot_contacts, preserve_contacts
from .cycles import compute_cycle_frame, compute_cycle_path, create_cycle, make_contacts_symmetric
from .editing import interpolate_motion, mask_motion, mirror_motion, repeat_cycle, trim_motion
from .pose import add_finger_rotations, apply_arm_spacing, copy_pose, distribute_twist, get_source_bone
from .rest_pose import RestPose
from .rig import SIDES
from .settings import RetargetingSettings
from .skin_proxy import SkinSample

_ROOT_PATH_SIGMA_S = 0.3  # faster hip motion is gait sway, and is excluded from the root motion; empirical


@dataclass(frozen=True)
class RetargetedMotion:
    """A motion on a rig. Each transform maps a bone's neutral pose to its animated pose, in world space."""

    rest_pose: RestPose
    start_s: float
    transforms: Array  # (frames, joints, 4, 4)
    root_transforms: Array  # (frames, 4, 4) of the root bone
    object_transforms: Array  # (frames, 4, 4) of the armature object; translation only
    visible: Mask  # (frames, joints)
    contact_masks: dict[str, Mask]  # by the role of a foot or hand: (frames,) True while it is planted
    placement: Array  # (4, 4) from the capture's coordinate frame to world space


def compute_root_path(hips: Array, fps: float) -> Array:
    """Return the smoothed projection (frames, 3) of the positions `hips` (frames, 3) onto the floor, z = 0."""
    return apply_gaussian_filter(hips, _ROOT_PATH_SIGMA_S * fps) * [1, 1, 0]


def is_object_root(rest_pose: RestPose) -> bool:
    """Return whether the armature object represents the skeleton's root bone.

    Blender's FBX importer converts the `root` of Epic's mannequins to the object, and its children to top-level bones.
    """
    rig = rest_pose.rig
    has_root_name = re.fullmatch(r"root(\.\d+)?", rig.name, re.IGNORECASE) is not None
    return rest_pose.root is None and (has_root_name or rig.parents.count(-1) > 1)


def resolve_root_motion(rest_pose: RestPose, settings: RetargetingSettings) -> RetargetingSettings:
    """Return `settings`, with `root_motion` "root" replaced by "object" if the object is the root."""
    if settings.root_motion == "root" and is_object_root(rest_pose):
        return replace(settings, root_motion="object")
    return settings


def select_motion(motion: Motion, settings: RetargetingSettings) -> Motion:
    """Return the time range and the body parts of `motion` that `settings` selects, mirrored if it says so."""
    motion = trim_motion(motion, settings.start, settings.end)
    return mask_motion(mirror_motion(motion) if settings.mirror else motion, settings.is_role_enabled)


def retarget_motion(
    rest_pose: RestPose,
    motion: Motion,
    settings: RetargetingSettings,
    start: Array | None,
    *,
    anchor: Motion | None = None,
    skin: SkinSample | None = None,
    collision_cache: CollisionCache | None = None,
) -> RetargetedMotion:
    """Retarget `motion` to the rig of `rest_pose`.

    `start` (4, 4) is a world transform: the motion begins at its origin and faces its -Y. If it is None, the motion
    stays in the capture's coordinate frame. `anchor` is a motion, at any frame rate, whose hips determine that
    placement in place of those of `motion`, except for a loop. `skin` is kept out of the floor and the body.
    `collision_cache` holds the rig's previous result, and is updated.
    """
    settings = resolve_root_motion(rest_pose, settings)
    if settings.root_motion == "root" and rest_pose.root is None:
        raise RigError(f'"{rest_pose.rig.name}" has no root bone. Put Root Motion on the hips or the object.')
    motion = select_motion(motion, settings)
    start_s = motion.start_s
    frame_count = len(motion.hips)
    has_foot_contacts = settings.plant_feet and settings.hips and (settings.left_leg or settings.right_leg)
    source_pose = motion.posed()
    # Detected before looping, which adds drift to stationary feet.
    foot_contacts = {side: detect_foot_contacts(motion, side, source_pose) for side in SIDES if has_foot_contacts}
    output_frames = slice(0, frame_count)
    if settings.loop:  # the middle of three cycles has continuous contacts and root motion at both ends
        motion = repeat_cycle(create_cycle(motion, symmetric=settings.symmetric), 3)
        source_pose = motion.posed()
        output_frames = slice(frame_count - 1, 2 * frame_count - 1)
        if settings.symmetric and foot_contacts:
            foot_contacts = make_contacts_symmetric(foot_contacts)
        foot_contacts = {side: np.tile(contacts, (3, 1)) for side, contacts in foot_contacts.items()}

    pose = copy_pose(rest_pose.remove_fingers(), motion, source_pose)
    if settings.loop:
        root_path = compute_cycle_path(pose.hips)
        initial_transform = build_rigid_transforms(compute_cycle_frame(motion)[:3, :3], root_path[output_frames.start])
    else:
        first_frame = motion.slice_frames(0, 1)
        if anchor:
            first_frame = interpolate_motion(anchor, np.array([(start_s - anchor.start_s) * anchor.fps]))
            first_frame = select_motion(first_frame, replace(settings, start=0.0, end=None))
        first_pose = copy_pose(pose.rest_pose, first_frame, first_frame.posed())
        initial_transform = build_rigid_transforms(
            extract_yaw_rotation(first_pose.rotations[0, 0]), first_pose.hips[0] * [1, 1, 0]
        )
    if settings.arm_spacing:
        apply_arm_spacing(pose, settings.arm_spacing)
    has_hand_contacts = settings.hand_contacts and settings.left_arm and settings.right_arm
    contact_masks = preserve_contacts(pose, motion, source_pose, foot_contacts, hands=has_hand_contacts)
    pose = add_finger_rotations(pose, rest_pose, motion)
    if skin:
        (collision_cache or CollisionCache()).resolve_collisions(pose, skin, contact_masks, settings, motion.fps)
    distribute_twist(pose)
    if not settings.loop:
        root_path = compute_root_path(pose.hips, motion.fps)
    if settings.root_motion == "none":
        pose.hips = pose.hips + initial_transform[:3, 3] - root_path

    if not settings.hips:  # the body stays at the rig's position
        placement = rest_pose.world_from_canonical
    elif start is None:
        placement = np.eye(4)
    else:
        start_transform = build_rigid_transforms(extract_yaw_rotation(start[:3, :3]), start[:3, 3])
        placement = start_transform @ np.linalg.inv(initial_transform)
    root_path = transform_points(placement, root_path)
    pose.hips = transform_points(placement, pose.hips)
    pose.rotations = placement[:3, :3] @ pose.rotations

    identity = np.broadcast_to(np.eye(4), (frame_count, 4, 4))
    root_motion = build_rigid_transforms(np.eye(3), root_path[output_frames] - rest_pose.world_from_canonical[:3, 3])
    root_transforms = root_motion if settings.root_motion in ("root", "object") else identity
    object_transforms = root_motion if settings.root_motion == "object" else identity
    visible = motion.seen_with_fingers[output_frames][
        :, [get_source_bone(joint.role) for joint in pose.rest_pose.joints]
    ]
    return RetargetedMotion(
        pose.rest_pose,
        start_s,
        pose.compute_transforms()[output_frames],
        root_transforms,
        object_transforms,
        visible,
        {role: mask[output_frames] for role, mask in contact_masks.items()},
        placement,
    )
