"""The result for footage of a face without a body: a performer who stands still, before a level camera."""

from dataclasses import replace

import numpy as np

from ..calibration.monocular import build_monocular_camera
from ..face.assignment import select_main_face
from ..face.landmarks import FACE_CROP_SIZE_M
from ..face.model import CAMERA_FROM_HEAD
from ..geometry.distortion import undistort_pixels
from ..geometry.rotations import Y_AXIS, Z_AXIS, build_axis_rotations
from ..keypoints import KEYPOINTS, get_keypoint_indices
from ..numerics.time_series import find_nearest_indices
from ..skeleton.humanoid import AVERAGE_HEIGHT_M, AVERAGE_OFFSETS, BONES, Skeleton
from ..skeleton.motion import Motion
from ..take import Result, Take, WarningCode, create_warning

# Empirical values.
_MIN_FACE_FRACTION = 0.5  # of the image's shorter side, for the face's crop
_MAX_BODY_FRACTION = 0.1  # of the frames that show an elbow, a wrist or a hip
_ARM_DROP_RAD = np.radians(78)
_ELBOW_BEND_RAD = np.radians(12)
_FACE_OFFSET_M = np.array([0, -0.07, 0.05])  # from the Head joint to the center of the face
_MAX_FACE_GAP_S = 0.25
_BODY_KEYPOINTS = [KEYPOINTS[index] for index in get_keypoint_indices("elbow", "wrist", "hip")]


def has_solvable_face(take: Take) -> bool:
    """Return whether `solve_close_up` can solve `take`."""
    return len(take.views) == 1 and take.settings.face and take.has_faces


def is_close_up(take: Take) -> bool:
    """Return whether one face fills much of the only view, in which no arms or hips are seen."""
    if not (has_solvable_face(take) and take.settings.people == 1 and not take.casting.roles):
        return False
    (view,) = take.views
    assert view.faces and view.size
    for track in view.tracks[:1]:
        columns = [index for index, name in enumerate(track.joints) if name in _BODY_KEYPOINTS]
        if np.mean((track.confidence[:, columns] > 0.5).any(1)) > _MAX_BODY_FRACTION:
            return False
    return bool(np.median(view.faces.crops[:, 2]) > _MIN_FACE_FRACTION * min(view.size))


def solve_close_up(take: Take) -> Result:
    """Return a motionless body with its arms down, to which `solve_faces` adds the face and the head's rotation."""
    (view,) = take.views
    assert view.faces
    settings = take.settings
    faces = view.faces.select_rows(select_main_face(view.faces))
    skeleton = take.performer or Skeleton(AVERAGE_OFFSETS * (settings.height or AVERAGE_HEIGHT_M) / AVERAGE_HEIGHT_M)
    fps = settings.fps or view.rate
    time = view.span[0] + np.arange(round((view.span[1] - view.span[0]) * fps) + 1) / fps
    rotations = np.tile(np.eye(3), (len(time), len(BONES), 1, 1))
    for side, sign in (("Left", 1), ("Right", -1)):
        rotations[:, BONES.index(f"{side}UpperArm")] = build_axis_rotations(Y_AXIS, sign * _ARM_DROP_RAD)
        rotations[:, BONES.index(f"{side}LowerArm")] = build_axis_rotations(Z_AXIS, -sign * _ELBOW_BEND_RAD)
    seen = np.zeros((len(time), len(BONES)), bool)
    is_present = abs(faces.time[find_nearest_indices(time, faces.time)] - time) <= _MAX_FACE_GAP_S
    seen[:, : BONES.index("Head") + 1] = is_present[:, None]
    motion = Motion(skeleton, fps, view.span[0], np.tile(skeleton.offsets[0], (len(time), 1)), rotations, seen)

    camera = build_monocular_camera(view, take.calibration, settings.focal_length)
    x, y, size_px, _ = np.median(faces.crops, axis=0)
    ray = np.r_[np.nan_to_num(undistort_pixels(camera, np.array([[x, y]])))[0], 1]
    face_position = skeleton.joint_positions[BONES.index("Head")] + skeleton.scale * _FACE_OFFSET_M
    translation = ray * skeleton.scale * FACE_CROP_SIZE_M * camera.focal_px / size_px - CAMERA_FROM_HEAD @ face_position
    camera = replace(camera, rotation=CAMERA_FROM_HEAD, translation=translation)
    return Result((motion,), (camera,), warnings=(create_warning(WarningCode.FACE_ONLY),))
