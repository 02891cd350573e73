"""The hand poses that the user has set on a take."""

from collections.abc import Sequence

from ...mocap_core.skeleton.motion import Motion
from ..state.properties import LimbwiseTake


def pose_hands(entry: LimbwiseTake, motions: Sequence[Motion]) -> list[Motion]:
    """Return each performer's motion with the hand poses of the take `entry`."""
    from ...mocap_core.hands.poses import HandPoseRange, apply_hand_poses  # deferred to keep start-up fast

    def list_ranges(performer: int) -> list[HandPoseRange]:
        return [
            HandPoseRange(side, item.pose, item.start, item.end)
            for item in entry.hand_poses
            for side, hand in enumerate(("left", "right"))
            if item.performer == performer and item.hand in (hand, "both")
        ]

    return [apply_hand_poses(motion, list_ranges(performer)) for performer, motion in enumerate(motions, 1)]
