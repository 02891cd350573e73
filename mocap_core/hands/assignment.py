"""Assignment of hand detections to performers and sides, and their conversion to world-space bone directions."""

from dataclasses import dataclass, replace

import numpy as np

from ..geometry.distortion import undistort_pixels
from ..geometry.rotations import Z_AXIS, compute_dot_products, compute_shortest_arcs, invert_rotations
from ..numerics.arrays import Array, Indices, Mask, compute_norms, normalize_vectors, transform_vectors
from ..numerics.time_series import find_nearest_indices, interpolate_linearly
from ..skeleton.humanoid import HANDS
from ..skeleton.motion import Motion
from ..take import Result, Take, Track
from ..take.camera_rotations import sample_camera_rotations
from ..take.hand_detections import HandDetections
from .crop_placement import get_keypoint_pixels
from .keypoints import compute_projected_directions, resample_hand_keypoints
from .refiner import load_bundled_refiner

# Empirical thresholds for assigning a detection to a performer.
_MAX_WRIST_DISTANCE = 0.6  # in hand extents, from the performer's wrist to the detection's anchor
_MAX_TRACK_GAP_S = 0.25  # to the nearest sample of the performer's track; exceeded after a cut
_MIN_HANDEDNESS_PROBABILITY = 0.03  # below this, the network classified it as the opposite hand


@dataclass(frozen=True)
class AssignedHands:
    """The assigned hand detections of all views, sorted by time."""

    performer: Indices  # (n,)
    side: Indices  # (n,) 0: left, 1: right
    time: Array  # (n,) seconds, in the motions' time base
    directions: Array  # (n, 17, 3) in world space
    standard_deviations: Array  # (n, 17) radians
    view_directions: Array  # (n, 3) in world space
    has_depth: Mask  # (n,) False where `directions` are projections along the view direction


def assign_hand_detections(take: Take, result: Result) -> AssignedHands | None:
    """Assign each hand detection in `take` to the nearest wrist in `result`. Return None if none is accepted."""
    view_columns = []
    wrists = None
    offsets = result.offsets or [0.0] * len(take.views)
    for view_index, (view, camera, offset) in enumerate(zip(take.views, result.cameras, offsets)):
        if view.hands is None or camera is None or not result.cast:
            continue
        wrists = wrists or [motion.posed()[1][:, HANDS] for motion in result.motions]
        hands = replace(view.hands, time=view.hands.time + offset)
        camera_rotations = sample_camera_rotations(camera, result, hands.time)
        matches = [
            _match_wrists(hands, tracks[view_index], motion, wrist_positions, camera_rotations)
            for tracks, motion, wrist_positions in zip(result.cast, result.motions, wrists)
        ]
        distances, sides = map(np.array, zip(*matches))
        performer = distances.argmin(0)
        side = sides[performer, np.arange(len(performer))]
        hands = replace(hands, side=side, agreement=np.where(side == hands.side, hands.agreement, 1 - hands.agreement))
        rays = np.pad(
            undistort_pixels(camera, np.nanmean(hands.points[..., :2], 1)), ((0, 0), (0, 1)), constant_values=1
        )
        is_accepted = (
            (distances.min(0) < _MAX_WRIST_DISTANCE)
            & (hands.agreement > _MIN_HANDEDNESS_PROBABILITY)
            & np.isfinite(rays).all(1)
        )
        if is_accepted.any():
            rows = np.flatnonzero(is_accepted)
            hands = hands.select_rows(rows)
            camera_from_virtual = compute_shortest_arcs(Z_AXIS, normalize_vectors(rays[rows]))
            if hands.has_depth:
                time = hands.time
                directions, standard_deviations = load_bundled_refiner()(hands)
            else:
                hand_ids = 2 * performer[rows] + hands.side
                directions, standard_deviations = compute_projected_directions(
                    hands, hand_ids, camera, camera_from_virtual
                )
                samples, time = resample_hand_keypoints(hands.time, hand_ids, np.isfinite(standard_deviations).any(1))
                rows = rows[samples]
                camera_from_virtual = camera_from_virtual[samples]
                directions = directions[samples]
                standard_deviations = standard_deviations[samples]
            world_from_virtual = invert_rotations(camera_rotations[rows]) @ camera_from_virtual
            has_depth = np.full(len(rows), hands.has_depth)
            directions = directions @ invert_rotations(world_from_virtual)
            view_columns.append(
                (
                    performer[rows],
                    side[rows],
                    time,
                    directions,
                    standard_deviations,
                    world_from_virtual[..., 2],
                    has_depth,
                )
            )
    if not view_columns:
        return None
    columns = [np.concatenate(column) for column in zip(*view_columns)]
    order = np.argsort(columns[2], kind="stable")
    return AssignedHands(*(column[order] for column in columns))


def _match_wrists(
    hands: HandDetections, track: Track | None, motion: Motion, wrists: Array, camera_rotations: Array
) -> tuple[Array, Indices]:
    """Return each detection's distance to the performer's nearer wrist, in hand extents, and that wrist's side.

    Distances use the track's 2D keypoints, because a motion without root motion does not reproject onto the image.
    """
    tracked_px = np.full((len(hands.time), 2, 2), np.inf)
    for side, name in enumerate(("left_wrist", "right_wrist")):
        if track and (is_valid := np.isfinite((pixels := get_keypoint_pixels(track, name))[:, 0])).any():
            is_tracked = abs(track.time[find_nearest_indices(hands.time, track.time)] - hands.time) <= _MAX_TRACK_GAP_S
            tracked_px[is_tracked, side] = interpolate_linearly(
                hands.time[is_tracked], track.time[is_valid], pixels[is_valid]
            )
    extent = hands.extent_px.clip(1)
    distances = compute_norms(tracked_px - hands.anchor[:, None]) / extent[:, None]
    sides = (distances - 0.1 * (hands.side[:, None] == [0, 1])).argmin(1)
    # If the solver corrected a left-right flip, the solved wrist offset is opposite to the tracked one.
    frames = find_nearest_indices(hands.time, motion.time)
    solved_offset = transform_vectors(camera_rotations, wrists[frames, 1] - wrists[frames, 0])[:, :2]
    has_both_wrists = np.isfinite(tracked_px).all((1, 2))
    tracked_offset = np.diff(np.where(has_both_wrists[:, None, None], tracked_px, 0), axis=1)[:, 0]
    is_flipped = (
        (compute_dot_products(normalize_vectors(solved_offset), normalize_vectors(tracked_offset)) < -0.5)
        & (compute_norms(solved_offset) > 0.15)
        & (compute_norms(tracked_offset) > extent)
    )
    is_in_motion = (abs(motion.time[frames] - hands.time) <= 1 / motion.fps) & motion.seen[frames, 0]
    return np.where(is_in_motion, distances.min(1), np.inf), sides ^ is_flipped
