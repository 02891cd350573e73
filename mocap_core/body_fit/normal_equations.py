"""The Gauss-Newton normal equations of a range of frames: banded in time, with a border for the global parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.linalg import cho_solve_banded, cholesky_banded

from ..numerics.arrays import Array, Indices
from ..numerics.parallel import map_in_threads
from ..numerics.robust_loss import RobustLoss, evaluate_robust_loss
from ..skeleton.kinematics import (
    BODY_PARAMETER_COUNT,
    GLOBAL_PARAMETER_COUNT,
    POINTS,
    POSE_PARAMETER_COUNT,
    BodyJacobians,
    PosedBody,
)

OutputSelection = slice | Sequence[int] | Indices
_BATCH_FRAME_COUNT = 24  # the Jacobians of this many frames fit in the CPU cache
_BORDER_WIDTH = GLOBAL_PARAMETER_COUNT + 1  # one column for each global parameter, then the gradient
_MAX_STENCIL_LENGTH = 3  # frames that one residual may depend on


@dataclass(frozen=True)
class _PoseResiduals:
    """The arguments of `NormalEquations.add_pose_residuals`, with the weights applied."""

    frames: Indices
    compute_jacobian: Callable[[BodyJacobians], Array]
    weight_roots: Array  # (n,) square roots of the IRLS weights
    border: Array  # (n, _BORDER_WIDTH) the Jacobian with respect to the floor and focal parameters; last, the residual

    def build_frame_rows(self, jacobians: BodyJacobians, frame_count: int) -> tuple[Array, Array]:
        """Return the weighted rows that depend on each frame, and their contribution to the global block.

        The rows are (frames, rows, columns), padded with zero rows. The columns are the border, and then the pose
        parameters of that frame and of the following ones.
        """
        jacobian = self.compute_jacobian(jacobians) * self.weight_roots[:, None, None]
        border = self.border.copy()
        border[:, :BODY_PARAMETER_COUNT] = jacobian[..., POSE_PARAMETER_COUNT:].sum(1)
        stencil_length = jacobian.shape[1]
        ranks = np.arange(len(self.frames)) - np.searchsorted(self.frames, self.frames)
        column_count = _BORDER_WIDTH + stencil_length * POSE_PARAMETER_COUNT
        rows = np.zeros((frame_count, stencil_length, ranks.max() + 1, column_count))
        for lag in range(stencil_length):
            values = np.hstack([border, jacobian[:, lag:, :POSE_PARAMETER_COUNT].reshape(len(jacobian), -1)])
            rows[self.frames + lag, lag, ranks, : values.shape[1]] = values
        return rows.reshape(frame_count, -1, column_count), border[:, :-1].T @ border


class NormalEquations:
    """Accumulates the terms' IRLS-weighted residuals.

    Gradients and Hessian blocks are summed with respect to the model outputs, so that the body's Jacobian is applied
    only once. They are half those of `cost`.
    """

    def __init__(self, body: PosedBody) -> None:
        self.body = body
        self.cost = 0.0
        frame_count, output_count = body.outputs.shape[:2]
        # The outputs' Hessian blocks with the floor and focal parameters. The last column is the outputs' gradient.
        self._output_border = np.zeros((frame_count, output_count, 3, _BORDER_WIDTH - BODY_PARAMETER_COUNT))
        self._output_gradient = self._output_border[..., -1]
        self._output_hessian = np.zeros((frame_count, output_count, 3, 3))
        # Entry [k, t] of a band array couples frame t with frame t + k.
        self._point_bands = np.zeros((_MAX_STENCIL_LENGTH, frame_count, POINTS.stop))
        self._angle_bands = np.zeros((_MAX_STENCIL_LENGTH, *body.state.angles.shape))
        self._angle_gradient = np.zeros(body.state.angles.shape)
        self._global_gradient = np.zeros(GLOBAL_PARAMETER_COUNT)
        self._global_hessian = np.zeros((GLOBAL_PARAMETER_COUNT, GLOBAL_PARAMETER_COUNT))
        self._pose_residuals: list[_PoseResiduals] = []

    def add_residuals(
        self,
        outputs: OutputSelection,
        residuals: Array,
        jacobian: Array,
        weights: Array,
        loss_scale: float,
        loss: RobustLoss = "cauchy",
        global_jacobian: tuple[slice, Array] | None = None,
    ) -> None:
        """Add `residuals` (frames, n, k), in standard deviations, on the n selected model `outputs`.

        `jacobian` (frames, n, k, 3) is with respect to those outputs, and `weights` is (frames, n). If the residuals
        depend on m floor or focal parameters, `global_jacobian` holds their slice and Jacobian (frames, n, k, m).
        """
        costs, irls_weights = evaluate_robust_loss((residuals**2).sum(-1), loss, loss_scale)
        self.cost += float((weights * costs).sum())
        total_weights = (weights * irls_weights)[..., None, None]
        weighted_transpose = (total_weights * jacobian).swapaxes(-1, -2)
        self._output_gradient[:, outputs] += (weighted_transpose @ residuals[..., None])[..., 0]
        self._output_hessian[:, outputs] += weighted_transpose @ jacobian
        if global_jacobian:
            parameters, by_global = global_jacobian
            columns = slice(parameters.start - BODY_PARAMETER_COUNT, parameters.stop - BODY_PARAMETER_COUNT)
            self._output_border[:, outputs, :, columns] += weighted_transpose @ by_global
            flat_transpose = (total_weights * by_global).reshape(-1, by_global.shape[-1]).T
            self._global_gradient[parameters] += flat_transpose @ residuals.ravel()
            self._global_hessian[parameters, parameters] += flat_transpose @ by_global.reshape(-1, by_global.shape[-1])

    def add_pose_residuals(
        self,
        frames: Indices,
        residuals: Array,
        compute_jacobian: Callable[[BodyJacobians], Array],
        weights: Array | float,
        loss_scale: float,
        loss: RobustLoss,
        global_jacobian: tuple[slice, Array] | None = None,
    ) -> None:
        """Add scalar `residuals` (n,), in standard deviations, that depend on several outputs or frames.

        Residual i depends on up to 3 consecutive frames from `frames[i]`, which is sorted. `compute_jacobian` returns
        (n, consecutive frames, pose and body parameters), and is called only to solve for a step. `global_jacobian`
        holds a slice of m floor or focal parameters, and the Jacobian (n, m) with respect to them.
        """
        if not frames.size:
            return
        costs, irls_weights = evaluate_robust_loss(residuals**2, loss, loss_scale)
        self.cost += float((weights * costs).sum())
        weight_roots = np.sqrt(weights * irls_weights)
        border = np.zeros((len(frames), _BORDER_WIDTH))
        border[:, -1] = residuals
        if global_jacobian:
            border[:, global_jacobian[0]] = global_jacobian[1]
        border *= weight_roots[:, None]
        self._pose_residuals.append(_PoseResiduals(frames, compute_jacobian, weight_roots, border))

    def add_point_differences(self, stencil: Sequence[float], std: Array, weights: Array, loss_scale: float) -> None:
        """Penalize the temporal finite difference `stencil` of every point, with the pseudo-Huber loss.

        `std`, in meters, and `weights` broadcast to (differences, POINTS). `loss_scale` is in units of `std`.
        """
        points = self.body.outputs[:, POINTS]
        gradient = self._output_gradient[:, POINTS]
        self._add_differences(points, gradient, self._point_bands, stencil, std, weights, loss_scale)

    def add_angle_differences(self, stencil: Sequence[float], std: Array, weights: Array, loss_scale: float) -> None:
        """Like `add_point_differences`, for the joint angles. `std` is in radians."""
        angles = self.body.state.angles[..., None]
        gradient = self._angle_gradient[..., None]
        self._add_differences(angles, gradient, self._angle_bands, stencil, std, weights, loss_scale)

    def add_angle_residuals(self, residuals: Array, weights: Array, loss_scale: float = 1e3) -> None:
        """Add the angles' deviations (frames, ANGLES) from a target, with a Cauchy loss. Units are radians."""
        costs, irls_weights = evaluate_robust_loss(residuals**2, "cauchy", loss_scale)
        self.cost += float((weights * costs).sum())
        self._angle_gradient += weights * irls_weights * residuals
        self._angle_bands[0] += weights * irls_weights

    def add_global_residuals(self, residuals: Array, precision: Array) -> None:
        """Add a Gaussian prior, from the global parameters' deviations from its mean and its `precision` matrix."""
        self.cost += float(residuals @ precision @ residuals)
        self._global_gradient += precision @ residuals
        self._global_hessian += precision

    def _add_differences(
        self,
        values: Array,
        gradient: Array,
        bands: Array,
        stencil: Sequence[float],
        std: Array,
        weights: Array,
        loss_scale: float,
    ) -> None:
        count = len(values) - len(stencil) + 1
        if count <= 0:
            return
        differences = np.sum([factor * values[start : start + count] for start, factor in enumerate(stencil)], axis=0)
        costs, precisions = evaluate_robust_loss((differences**2).sum(-1) / std**2, "pseudo_huber", loss_scale)
        self.cost += float((weights * costs).sum())
        precisions *= weights / std**2
        for start, factor in enumerate(stencil):
            gradient[start : start + count] += factor * precisions[..., None] * differences
            for lag, other_factor in enumerate(stencil[start:]):
                bands[lag, start : start + count] += factor * other_factor * precisions

    def compute_frame_precisions(self) -> Array:
        """Return each frame's pose precision (frames, pose, pose). Only single-frame terms may have been added."""
        jacobians = BodyJacobians(self.body)
        size = POSE_PARAMETER_COUNT

        def compute_batch_precisions(frames: slice) -> Array:
            jacobian = jacobians.compute_output_jacobian(frames)
            return _multiply_transposed(jacobian, self._output_hessian[frames] @ jacobian)[:, :size, :size]

        precisions = np.concatenate(map_in_threads(compute_batch_precisions, self._split_into_batches()))
        precisions[:, range(6, size), range(6, size)] += self._angle_bands[0]
        return precisions

    def eliminate_poses(self, damping: Array | float, free_indices: Indices) -> tuple[Array, Array, Array]:
        """Eliminate the pose parameters, leaving the Schur complement in the global parameters `free_indices`.

        Returns `(solutions, matrix, rhs)`. The global step x solves `matrix @ x = rhs`, and the pose step is
        `solutions @ [1, *x]`, where `solutions` is (frames, POSE_PARAMETER_COUNT, 1 + len(free_indices)).
        """
        frame_count = len(self._output_gradient)
        size = POSE_PARAMETER_COUNT
        batches = self._split_into_batches()
        bands = np.empty((frame_count, size, _MAX_STENCIL_LENGTH * size))
        border = np.zeros((frame_count + _MAX_STENCIL_LENGTH, size + GLOBAL_PARAMETER_COUNT, _BORDER_WIDTH))
        jacobians = BodyJacobians(self.body)
        global_block = np.column_stack([self._global_hessian, self._global_gradient])
        frame_rows = []
        for pose_residuals in self._pose_residuals:
            rows, block = pose_residuals.build_frame_rows(jacobians, frame_count)
            frame_rows.append(rows)
            global_block += block
        batch_borders = map_in_threads(partial(self._assemble_batch, jacobians, frame_rows, bands), batches)
        for frames, batch_border in zip(batches, batch_borders):
            border[frames.start : frames.start + len(batch_border)] += batch_border
        bands[:, 6:, ::size] += self._angle_bands.transpose(1, 2, 0)
        bands[..., 0] += damping
        border[:frame_count, 6:size, -1] += self._angle_gradient

        columns = np.append(-1, free_indices)  # the gradient first
        pose_border = border[:frame_count, :size].reshape(frame_count * size, _BORDER_WIDTH)[:, columns]
        global_block += border[:, size:].sum(0)
        factor = cholesky_banded(
            bands.reshape(frame_count * size, -1).T, lower=True, overwrite_ab=True, check_finite=False
        )
        solutions = -cho_solve_banded((factor, True), pose_border, check_finite=False)
        reduced = global_block[free_indices][:, columns] + pose_border[:, 1:].T @ solutions
        return solutions.reshape(frame_count, size, -1), reduced[:, 1:], -reduced[:, 0]

    def _split_into_batches(self) -> list[slice]:
        frame_count = len(self._output_gradient)
        starts = range(0, frame_count, _BATCH_FRAME_COUNT)
        return [slice(start, min(start + _BATCH_FRAME_COUNT, frame_count)) for start in starts]

    def _assemble_batch(self, jacobians: BodyJacobians, frame_rows: list[Array], bands: Array, frames: slice) -> Array:
        """Write the contribution of the outputs and `frame_rows` to `bands[frames]`, and return that to the border.

        The border has a row for every parameter, and extends into the following frames. Its pose rows couple poses
        with global parameters; its other rows, summed over frames, are the global block.
        """
        count = frames.stop - frames.start
        size = POSE_PARAMETER_COUNT
        body = slice(size, size + BODY_PARAMETER_COUNT)
        extended = jacobians.compute_output_jacobian(slice(frames.start, frames.stop + _MAX_STENCIL_LENGTH - 1))
        jacobian = extended[:count]
        hessian = self._output_hessian[frames].copy()
        hessian[:, POINTS] += self._point_bands[0, frames, :, None, None] * np.eye(3)
        blocks = _multiply_transposed(jacobian, hessian @ jacobian)
        # Row j of strip t holds column j of the blocks (t, t), (t + 1, t) and (t + 2, t), followed by zeros.
        strips = np.zeros((count, size, (_MAX_STENCIL_LENGTH + 1) * size))
        strips[..., :size] = blocks[:, :size, :size]
        border = np.zeros((len(extended), size + GLOBAL_PARAMETER_COUNT, _BORDER_WIDTH))
        body_columns = border[..., :BODY_PARAMETER_COUNT]
        body_columns[:count, : body.stop] = blocks[..., body]
        border[:count, : body.stop, BODY_PARAMETER_COUNT:] = _multiply_transposed(jacobian, self._output_border[frames])
        body_columns[:count, body.stop :] = border[:count, body, BODY_PARAMETER_COUNT:-1].swapaxes(1, 2)
        for lag in range(1, min(_MAX_STENCIL_LENGTH, len(extended))):
            lagged = extended[lag : lag + count, POINTS]
            pair_count = len(lagged)
            coupling = self._point_bands[lag, frames.start : frames.start + pair_count, :, None, None]
            blocks = _multiply_transposed(extended[:pair_count, POINTS], coupling * lagged)
            strips[:pair_count, :, lag * size : (lag + 1) * size] = blocks[:, :size, :size]
            body_columns[:pair_count, : body.stop] += blocks[..., body]
            body_columns[lag : lag + pair_count, : body.stop] += blocks[:, body].swapaxes(1, 2)
        for rows in frame_rows:
            batch_rows = rows[frames][:, rows[frames].any((0, 2))]
            products = batch_rows[..., _BORDER_WIDTH : _BORDER_WIDTH + size].swapaxes(1, 2) @ batch_rows
            border[:count, :size] += products[..., :_BORDER_WIDTH]
            strips[..., : products.shape[2] - _BORDER_WIDTH] += products[..., _BORDER_WIDTH:]
        # LAPACK's lower band storage starts each column at the diagonal.
        frame_stride, row_stride, column_stride = strips.strides
        strides = frame_stride, row_stride + column_stride, column_stride
        bands[frames] = as_strided(strips, bands[frames].shape, strides)
        return border


def _multiply_transposed(left: Array, right: Array) -> Array:
    """Return each frame's `left.T @ right`, for arrays (frames, outputs, 3, columns)."""
    return left.reshape(len(left), -1, left.shape[-1]).swapaxes(1, 2) @ right.reshape(len(right), -1, right.shape[-1])
