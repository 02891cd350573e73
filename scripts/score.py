"""Score captured motion against the ground truth of a benchmark suite.

    score.py SUITE RESULTS     RESULTS holds <case>.bvh for every case in SUITE
                               (<case>_1.bvh and <case>_2.bvh for two performers)

Prints one row for each case, the mean, and the mean of each stored baseline.
docs/development/benchmarks.md defines the columns.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.interpolate import interp1d
from scipy.spatial.transform import Rotation

from mocap_core.numerics.arrays import Array, normalize_vectors

Scores = dict[str, float]

# A joint is the head of the bone that has its name.
JOINTS = [
    side + bone
    for side in ("Left", "Right")
    for bone in ("UpperArm", "LowerArm", "Hand", "UpperLeg", "LowerLeg", "Foot")
]
LIMBS = np.array([(start + offset, start + offset + 1) for start in (0, 3, 6, 9) for offset in (0, 1)])
SHOULDERS = [0, 6]
WRISTS = [2, 8]
HIPS = [3, 9]
ANKLES = [5, 11]
RATE_HZ = 30.0  # motions are resampled at this rate for scoring
PLANTED_M_S = 0.10  # a true ankle speed below this is a stationary contact
MIN_COVERAGE = 0.9  # fraction of the ground truth's duration


@dataclass(frozen=True)
class JointTrajectories:
    """World positions of `JOINTS` over time."""

    time: Array  # (frames,) seconds
    joints: Array  # (frames, JOINTS, 3) meters, Z up; NaN where unknown

    def interpolate_joints(self, time: Array) -> Array:
        """Return the joints (times, JOINTS, 3) at `time` in seconds, which is clamped to the stored range."""
        clamped_time = np.clip(time, self.time[0], self.time[-1])
        return interp1d(self.time, self.joints, axis=0)(clamped_time)


def read_npz(path: Path) -> JointTrajectories:
    """Read ground truth or a stored baseline."""
    with np.load(path) as data:
        return JointTrajectories(data["time"].astype(float), data["joints"].astype(float))


def read_bvh(path: Path) -> JointTrajectories:
    """Read a Y-up BVH file in meters, and return its joints by forward kinematics, with Z up."""
    header, body = path.read_text().split("MOTION")
    motion_tokens = body.split()
    frame_count = int(motion_tokens[1])
    frame_time_s = float(motion_tokens[4])
    columns = iter(np.array(motion_tokens[5:], float).reshape(frame_count, -1).T)

    joint_positions: dict[str, Array] = {}
    chain: list[tuple[Array, Rotation]] = [(np.zeros((frame_count, 3)), Rotation.identity(frame_count))]
    tokens = iter(header.split())
    for token in tokens:
        if token in ("ROOT", "JOINT", "End"):
            name = next(tokens)
            chain.append(chain[-1])
        elif token == "OFFSET":
            offset = np.tile([float(next(tokens)) for _ in range(3)], (frame_count, 1))
        elif token == "CHANNELS":
            parent_position, parent_rotation = chain[-1]
            local_rotation = Rotation.identity(frame_count)
            for channel in [next(tokens) for _ in range(int(next(tokens)))]:
                axis = "XYZ".index(channel[0])
                if channel.endswith("position"):
                    offset[:, axis] = next(columns)
                else:
                    angles = np.outer(np.radians(next(columns)), np.eye(3)[axis])
                    local_rotation = local_rotation * Rotation.from_rotvec(angles)
            if name not in ("Root", "Hips") and np.ptp(offset, axis=0).max() > 1e-3:
                raise ValueError(f"{name} translates relative to its parent: bone lengths must be constant")
            joint_positions[name] = parent_position + parent_rotation.apply(offset)
            chain[-1] = (joint_positions[name], parent_rotation * local_rotation)
        elif token == "}":
            chain.pop()
    y_up = np.stack([joint_positions[name] for name in JOINTS], axis=1)
    return JointTrajectories(np.arange(frame_count) * frame_time_s, y_up[..., [0, 2, 1]] * [1, -1, 1])


def align_similarity(source: Array, target: Array) -> tuple[Array, Array, Array]:
    """Procrustes alignment of (..., points, 3) clouds. Return the aligned `source`, the rotation and the scale.

    The rotation multiplies row vectors from the right.
    """
    center = target.mean(-2, keepdims=True)
    source = source - source.mean(-2, keepdims=True)
    u, singular_values, vt = np.linalg.svd(source.swapaxes(-1, -2) @ (target - center))
    handedness = np.sign(np.linalg.det(u @ vt))
    u[..., -1] *= handedness[..., None]
    singular_values[..., -1] *= handedness
    scale = singular_values.sum(-1) / (source**2).sum((-1, -2))
    return scale[..., None, None] * source @ u @ vt + center, u @ vt, scale


def compute_mean_distance(actual: Array, expected: Array) -> float:
    """Return the mean Euclidean distance between two (..., 3) arrays."""
    return float(np.linalg.norm(actual - expected, axis=-1).mean())


def compute_limb_directions(joints: Array) -> Array:
    """Return unit vectors (frames, LIMBS, 3) for `joints` (frames, JOINTS, 3)."""
    limbs = joints[:, LIMBS[:, 1]] - joints[:, LIMBS[:, 0]]
    return limbs / np.linalg.norm(limbs, axis=-1, keepdims=True)


def compute_ankle_speeds(joints: Array) -> Array:
    """Return the speeds (frames - 1, 2) in m/s for `joints` sampled at `RATE_HZ`."""
    return np.linalg.norm(np.diff(joints[:, ANKLES], axis=0), axis=-1) * RATE_HZ


def compute_trunk_error_deg(actual: Array, expected: Array) -> float:
    """Return the mean angle between the lines from mid-hip to mid-shoulder, for joints (frames, JOINTS, 3)."""
    actual_trunk, expected_trunk = (
        normalize_vectors(joints[:, SHOULDERS].mean(1) - joints[:, HIPS].mean(1)) for joints in (actual, expected)
    )
    return float(np.degrees(np.arccos((actual_trunk * expected_trunk).sum(-1).clip(-1, 1))).mean())


def compute_peak_speed_loss_pct(actual: Array, expected: Array) -> float:
    """Return the percentage of the true velocity that is lost over the fastest 5% of wrist and ankle samples."""
    actual_steps, expected_steps = (
        np.diff(joints[:, WRISTS + ANKLES], axis=0).reshape(-1, 3) for joints in (actual, expected)
    )
    speeds = np.linalg.norm(expected_steps, axis=-1)
    is_fast = speeds >= np.nanpercentile(speeds, 95)
    return float(100 * (1 - (actual_steps * expected_steps)[is_fast].sum() / (speeds[is_fast] ** 2).sum()))


def score_motion(result: JointTrajectories, truth: JointTrajectories) -> Scores:
    """Return the metrics of one performer. Frames with NaN in `truth` are ignored."""
    if result.time[-1] < MIN_COVERAGE * truth.time[-1] or np.isnan(result.joints).any():
        raise ValueError("the result does not cover the clip")
    time = np.arange(truth.time[0], truth.time[-1], 1 / RATE_HZ)
    actual = result.interpolate_joints(time)
    expected = truth.interpolate_joints(time)
    has_truth = ~np.isnan(expected).any((1, 2))

    actual_pose = (actual - actual[:, HIPS].mean(1, keepdims=True))[has_truth]
    expected_pose = (expected - expected[:, HIPS].mean(1, keepdims=True))[has_truth]
    _, rotation, scale = align_similarity(actual_pose.reshape(-1, 3), expected_pose.reshape(-1, 3))
    pose = scale * actual_pose @ rotation
    world, _, _ = align_similarity(actual[has_truth].reshape(-1, 3), expected[has_truth].reshape(-1, 3))
    cosines = (compute_limb_directions(pose) * compute_limb_directions(expected_pose)).sum(-1)
    acceleration = np.diff(scale * actual @ rotation - expected, 2, axis=0) * RATE_HZ**2
    sliding_speeds = compute_ankle_speeds(scale * actual)[compute_ankle_speeds(expected) < PLANTED_M_S]
    return {
        "pa_mm": 1e3 * compute_mean_distance(align_similarity(actual_pose, expected_pose)[0], expected_pose),
        "pose_mm": 1e3 * compute_mean_distance(pose, expected_pose),
        "world_mm": 1e3 * compute_mean_distance(world, expected[has_truth].reshape(-1, 3)),
        "limb_deg": float(np.degrees(np.arccos(cosines.clip(-1, 1))).mean()),
        "trunk_deg": compute_trunk_error_deg(pose, expected_pose),
        "peak_pct": compute_peak_speed_loss_pct(scale * actual @ rotation, expected),
        "accel": float(np.nanmean(np.linalg.norm(acceleration, axis=-1))),
        "slide_cm_s": 1e2 * float(sliding_speeds.mean()) if sliding_speeds.size else np.nan,
        "tilt_deg": float(np.degrees(np.arccos(rotation[2, 2].clip(-1, 1)))),
        "size_pct": 1e2 * abs(1 / float(scale) - 1),
    }


def score_pair(results: list[JointTrajectories], truths: list[JointTrajectories]) -> Scores:
    """Return the metrics of two performers in one world frame, using the assignment with the lower error."""
    time = truths[0].time
    expected = np.stack([truth.interpolate_joints(time) for truth in truths])
    orders = [results, results[::-1]]
    clouds = [np.stack([result.interpolate_joints(time) for result in order]) for order in orders]
    aligned_clouds = [
        align_similarity(cloud.reshape(-1, 3), expected.reshape(-1, 3))[0].reshape(expected.shape) for cloud in clouds
    ]
    best_index = int(np.argmin([compute_mean_distance(aligned, expected) for aligned in aligned_clouds]))
    matched_errors, swapped_errors = (
        np.linalg.norm(aligned_clouds[best_index] - target, axis=-1).mean(-1) for target in (expected, expected[::-1])
    )
    return average_scores(list(map(score_motion, orders[best_index], truths))) | {
        "world_mm": 1e3 * float(matched_errors.mean()),
        "mixed_pct": 1e2 * float((swapped_errors < matched_errors).mean()),
    }


def score_case(case: Path, result: Path) -> Scores:
    """Score the BVH file `result` against the ground truth in the directory `case`."""
    truths = [read_npz(path) for path in sorted(case.glob("truth*.npz"))]
    if len(truths) == 1:
        return score_motion(read_bvh(result), truths[0])
    return score_pair([read_bvh(result.with_stem(f"{result.stem}_{number}")) for number in (1, 2)], truths)


def average_scores(rows: list[Scores]) -> Scores:
    """Return the mean of each metric over `rows`, ignoring NaN."""
    return {column: float(np.nanmean([row[column] for row in rows])) for column in rows[0]}


def score_suite(suite: Path, results: Path | None) -> dict[str, Scores]:
    """Return the metrics of each case in `results`, their mean, and the mean of each stored baseline."""
    truths = {path.parent: read_npz(path) for path in sorted(suite.glob("*/truth.npz"))}
    table: dict[str, Scores] = {}
    if results:
        for case in truths:
            table[case.name] = score_case(case, results / f"{case.name}.bvh")
        table["mean"] = average_scores(list(table.values()))
    for baseline in sorted(next(iter(truths)).glob("baseline_*.npz")):
        rows = [score_motion(read_npz(case / baseline.name), truth) for case, truth in truths.items()]
        table[baseline.stem] = average_scores(rows)
    return table


def main() -> None:
    """Print the scores as a table or as JSON."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", type=Path)
    parser.add_argument("results", type=Path, nargs="?", help="omit to see the baselines alone")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    table = score_suite(arguments.suite, arguments.results)
    if arguments.json:
        print(json.dumps(table))
        return
    print(f"{'':32}" + "".join(f"{column:>11}" for column in next(iter(table.values()), ())))
    for name, row in table.items():
        print(f"{name:32}" + "".join(f"{value:11.1f}" for value in row.values()))


if __name__ == "__main__":
    main()
