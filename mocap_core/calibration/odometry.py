"""The rotation and the translation of a camera that travels over a floor, from background features.

Every feature constrains the rotation and the direction of travel through its epipolar line. Those on the floor also
give the distance, in units of the camera's height, and the floor's normal. A feature's inverse depth is therefore the
floor's along its ray, plus an offset with a heavy-tailed prior.
"""

from dataclasses import dataclass

import numpy as np

from ..geometry.camera import Camera
from ..geometry.rotations import convert_rotvecs_to_matrices, invert_rotations
from ..numerics.arrays import Array, Indices, compute_norms, normalize_vectors, transform_vectors
from ..numerics.robust_loss import compute_cauchy_costs, compute_cauchy_weights, compute_geman_mcclure_weights
from ..take import BackgroundTracks
from .background_motion import RayPairs, chain_rotations, find_interval_ends, iterate_ray_pairs

# Tuned on the following shots of `synthetic.camera_cases`. Inverse depths are in units of 1 / camera height.
_ITERATION_COUNT = 16
_RELATIVE_RESIDUAL_SCALES = np.geomspace(0.03, 0.001, _ITERATION_COUNT)  # annealed, in radians per unit of baseline
_MIN_RESIDUAL_SCALE_RAD = 0.001
_OFFSET_SCALES = np.geomspace(0.05, 0.005, _ITERATION_COUNT)
_MIN_OFFSET_PRECISION = 1.0  # keeps the depth of a feature at the epipole finite
# A pan mimics a tilt of the floor, so the search for its normal starts at each of these pitches, at first fixed.
_START_PITCHES_RAD = np.radians([-9, 0, 7, 14, 22, 33, 50])
_SEARCH_NORMAL_STDS_RAD = np.where(np.arange(_ITERATION_COUNT) < 8, 1e-3, 0.2)
_FIXED_NORMAL_STDS_RAD = np.full(_ITERATION_COUNT, 1e-5)
_FLOOR_PARALLAX_SCALE_RAD = 0.002
_OFF_FLOOR_COST = 1.5  # of a feature above the floor; twice that below it
_TRANSLATION_STD = 1.0
_MIN_FLOOR_INVERSE_DEPTH = 0.08  # a feature nearer to the horizon cannot be told from a distant one
_FULL_FLOOR_FEATURE_COUNT = 12  # with half as many, the floor has no weight
_MIN_BASELINE = 0.05  # of an interval that measures the floor's normal
_NORMAL_LOSS_SCALE_RAD = 0.03
_NORMAL_WINDOW_S = 6.0  # the chained rotations drift slowly against the floor


@dataclass(frozen=True)
class Odometry:
    """A camera's translation."""

    steps: Array  # (frames, 3) displacement since the previous frame, over the camera's height
    floor_weights: Array  # (frames,) from 0 to 1: whether enough of the floor is seen to determine the step's length
    up: Array | None  # (3,) the floor's normal; None if the camera moves too little, or sees too little of the floor

    def rotate_axes(self, rotation: Array) -> "Odometry":
        """Return the odometry in other axes, given the new-from-old `rotation` (3, 3)."""
        return Odometry(self.steps @ rotation.T, self.floor_weights, None if self.up is None else rotation @ self.up)


@dataclass(frozen=True)
class _RelativePoses:
    rotations: Array  # (n, 3, 3) frame from reference frame
    translations: Array  # (n, 3) in the reference frame's axes
    normals: Array  # (n, 3) the floor's, pointing down, in the reference frame's axes
    floor_weights: Array  # (n,)
    costs: Array  # (n,) comparable between fits of the same frame


def estimate_odometry(
    background: BackgroundTracks, camera: Camera, references: Indices, image_up: Array
) -> tuple[Array, Odometry]:
    """Return each frame's rotation (frames, 3, 3) from the first frame, and the translation in that frame's axes.

    Each frame is fitted relative to its entry in `references`.
    `image_up` (3,) is the approximate up vector in the camera's axes. A first pass, over whole intervals, finds the
    floor's normal. A second pass fits every frame with that normal.
    """
    frames = np.arange(len(references))
    ends = find_interval_ends(references)

    def fit_frames(rows: Indices, normals: Array, normal_stds_rad: Array) -> _RelativePoses:
        chunks = [
            vars(_fit_relative_poses(pairs, normals[references[chunk]], normal_stds_rad)).values()
            for chunk, pairs in iterate_ray_pairs(background, camera, references, rows)
        ]
        return _RelativePoses(*map(np.concatenate, zip(*chunks)))

    starts = np.outer(np.sin(_START_PITCHES_RAD), (0, 0, 1)) - np.outer(np.cos(_START_PITCHES_RAD), image_up)
    trials = [fit_frames(ends, np.tile(start, (len(frames), 1)), _SEARCH_NORMAL_STDS_RAD) for start in starts]
    best = np.argmin([trial.costs for trial in trials], 0), np.arange(len(ends))
    intervals = _RelativePoses(*(np.array(values)[best] for values in zip(*(vars(trial).values() for trial in trials))))
    relative_rotations = np.tile(np.eye(3), (len(frames), 1, 1))
    relative_rotations[ends] = intervals.rotations
    start_rotations = chain_rotations(relative_rotations, references)[references[ends]]
    baselines = compute_norms(intervals.translations)
    weights = intervals.floor_weights * np.minimum(baselines, 0.5) * (baselines > _MIN_BASELINE)
    normals = np.tile(-image_up, (len(frames), 1))
    if weights.any():
        first_normals = transform_vectors(invert_rotations(start_rotations), intervals.normals)
        smoothed = _smooth_normals(background.time[ends], first_normals, weights)
        normals[references[ends]] = transform_vectors(start_rotations, smoothed)

    poses = fit_frames(frames, normals, _FIXED_NORMAL_STDS_RAD)
    rotations = chain_rotations(poses.rotations, references)
    to_first = invert_rotations(rotations[references])
    continues_interval = np.diff(references, prepend=-1) == 0
    steps = poses.translations - continues_interval[:, None] * np.roll(poses.translations, 1, 0)
    floor_weights = poses.floor_weights[ends[np.searchsorted(ends, frames)]]
    has_up = weights.any() and floor_weights.mean() > 0.5
    up = -normalize_vectors(floor_weights @ transform_vectors(to_first, poses.normals)) if has_up else None
    return rotations, Odometry(transform_vectors(to_first, steps), floor_weights, up)


def _smooth_normals(time: Array, normals: Array, weights: Array) -> Array:
    """Return a robust local mean (n, 3) of the unit `normals` (n, 3), at each of `time` (n,)."""
    measured = np.flatnonzero(weights)
    # The same number of measurements on either side, however far away they are.
    radius = max(round(_NORMAL_WINDOW_S * len(time) / max(float(np.ptp(time)), _NORMAL_WINDOW_S)), 1)
    offsets = np.searchsorted(time[measured], time)[:, None] + np.arange(-radius, radius + 1)
    neighbors = measured[offsets.clip(0, len(measured) - 1)]
    neighbor_weights = weights[neighbors] * (offsets >= 0) * (offsets < len(measured))
    robust_weights = neighbor_weights
    for scale in _NORMAL_LOSS_SCALE_RAD * np.array([8, 4, 2, 1, 1, 1]):
        means = normalize_vectors((robust_weights[..., None] * normals[neighbors]).sum(1))
        angles = compute_norms(normals[neighbors] - means[:, None])
        robust_weights = neighbor_weights * compute_geman_mcclure_weights((angles / scale) ** 2)
    return means


def _fit_relative_poses(pairs: RayPairs, prior_normals: Array, normal_stds_rad: Array) -> _RelativePoses:
    """Run Gauss-Newton on each frame's rotation, translation and floor normal, with the depth offsets eliminated.

    The residuals are in the reference frame's axes. All frames of `pairs` are solved at once, and independently.
    """
    source = pairs.source
    rotations = np.tile(np.eye(3), (len(source), 1, 1))
    translations = np.zeros((len(source), 3))
    baselines = np.ones(len(source))
    normals = prior_normals
    offsets = np.zeros(pairs.is_shared.shape)
    first_tangents = normalize_vectors(np.cross((0, 1, 0), pairs.target))
    target_tangents = np.stack([first_tangents, np.cross(pairs.target, first_tangents)], 2)  # (n, slots, 2, 3)
    for relative_scale, offset_scale, normal_std_rad in zip(_RELATIVE_RESIDUAL_SCALES, _OFFSET_SCALES, normal_stds_rad):
        precision = np.diag(np.repeat([1.0, _TRANSLATION_STD**-2, normal_std_rad**-2], 3))
        residual_scales = np.maximum(relative_scale * baselines, _MIN_RESIDUAL_SCALE_RAD)[:, None]
        floor_depths = (source @ normals[..., None])[..., 0]
        inverse_depths = floor_depths.clip(0) + offsets
        predicted = source - inverse_depths[..., None] * translations[:, None]
        tangents = (target_tangents.reshape(len(source), -1, 3) @ rotations).reshape(target_tangents.shape)
        tangents /= (residual_scales * compute_norms(predicted).clip(0.1))[..., None, None]
        residuals = np.einsum("nsij,nsj->nsi", tangents, predicted)
        depth_jacobian = -np.einsum("nsij,nj->nsi", tangents, translations)
        # Only the part of a ray that is perpendicular to the normal tilts it.
        normal_gradient = (source - floor_depths[..., None] * normals[:, None]) * (floor_depths > 0)[..., None]
        jacobian = np.concatenate(
            [
                np.cross(predicted[:, :, None], tangents),
                -inverse_depths[..., None, None] * tangents,
                depth_jacobian[..., None] * normal_gradient[:, :, None],
            ],
            -1,
        )
        weights = pairs.is_shared * compute_cauchy_weights((residuals**2).sum(-1))
        floor_memberships = compute_geman_mcclure_weights((offsets / offset_scale) ** 2)
        offset_precisions = floor_memberships / offset_scale**2 + _MIN_OFFSET_PRECISION

        # The Schur complement of each feature's offset.
        couplings = np.einsum("nsi,nsij->nsj", weights[..., None] * depth_jacobian, jacobian)
        offset_hessians = weights * (depth_jacobian**2).sum(-1) + offset_precisions
        offset_gradients = weights * (depth_jacobian * residuals).sum(-1) + offset_precisions * offsets
        gains = (couplings / offset_hessians[..., None]).swapaxes(1, 2)
        weighted = (weights[..., None, None] * jacobian).reshape(len(source), -1, 9).swapaxes(1, 2)
        hessians = weighted @ jacobian.reshape(len(source), -1, 9) - gains @ couplings + precision
        gradients = weighted @ residuals.reshape(len(source), -1, 1) - gains @ offset_gradients[..., None]
        gradients[:, 3:6, 0] += translations / _TRANSLATION_STD**2
        gradients[:, 6:, 0] += (normals - prior_normals) / normal_std_rad**2
        steps = -np.linalg.solve(hessians, gradients)

        offsets -= (offset_gradients + (couplings @ steps)[..., 0]) / offset_hessians
        rotations = rotations @ convert_rotvecs_to_matrices(steps[:, :3, 0])
        translations = translations + steps[:, 3:6, 0]
        baselines = compute_norms(translations).clip(max=1)
        normals = normalize_vectors(normals + steps[:, 6:, 0])
    is_floor = (floor_memberships > 0.25) & (weights > 0.25) & (floor_depths > _MIN_FLOOR_INVERSE_DEPTH)
    floor_weights = (2 * is_floor.sum(1) / _FULL_FLOOR_FEATURE_COUNT - 1).clip(0, 1)
    # Both terms are angles, since a fit could otherwise shrink every offset by overestimating the translation.
    squared_errors = (residuals**2).sum(-1) * (residual_scales / _MIN_RESIDUAL_SCALE_RAD) ** 2
    parallaxes = offsets * compute_norms(translations)[:, None] / _FLOOR_PARALLAX_SCALE_RAD
    off_floor_weights = (1 - compute_geman_mcclure_weights(parallaxes**2)) * (1 + (offsets < 0))
    costs = compute_cauchy_costs(squared_errors) + _OFF_FLOOR_COST * off_floor_weights
    return _RelativePoses(rotations, translations, normals, floor_weights, (pairs.is_shared * costs).sum(1))
