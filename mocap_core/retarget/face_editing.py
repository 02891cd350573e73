"""Frame selection, resampling, mirroring, looping and scaling of facial animation."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..numerics.arrays import Array, Indices
from ..numerics.time_series import apply_smoothstep, find_nearest_indices, interpolate_linearly
from ..skeleton.face import BLENDSHAPES, FACE_REGIONS, OPPOSITE_BLENDSHAPES, FaceMotion, get_blendshape_indices

_LOOP_BLEND_S = 0.25  # a difference between a loop's ends is removed within this time of them; empirical
_MIN_BLINK_WEIGHT = 0.5
_MAX_CLOSED_LIP_OPENING = 0.05


def select_face_frames(face: FaceMotion, frames: Indices) -> FaceMotion:
    """Return `face` at the indices `frames`, without its head corrections."""
    return replace(face, head_corrections=None).select_frames(frames)


def compute_lip_opening(weights: Array) -> Array:
    """Return the separation of the lips (frames,), in units of `jawOpen`, from `weights` (frames, BLENDSHAPES)."""
    return (weights[:, BLENDSHAPES.index("jawOpen")] - weights[:, BLENDSHAPES.index("mouthClose")]).clip(0)


def interpolate_face(face: FaceMotion, source_frames: Array) -> FaceMotion:
    """Return `face` at the ascending fractional frame indices `source_frames`.

    The sample nearest to a blink or a lip closure is moved onto it, so the eyelids and lips close at any frame rate.
    """
    frames = np.arange(len(face.weights), dtype=float)
    weights = interpolate_linearly(source_frames, frames, face.weights)
    blinks = face.weights[:, get_blendshape_indices("eyeBlink")].max(1)
    for region, closure, threshold in (
        ("eyes", blinks, _MIN_BLINK_WEIGHT),
        ("mouth", -compute_lip_opening(face.weights), -_MAX_CLOSED_LIP_OPENING),
    ):
        steps = np.diff(closure)
        peaks = 1 + np.flatnonzero((steps[:-1] > 0) & (steps[1:] <= 0) & (closure[1:-1] > threshold))
        peaks = peaks[(peaks > source_frames[0]) & (peaks < source_frames[-1])]
        peaks = peaks[closure[peaks].argsort()]  # the highest peak of a sample is assigned last
        samples = find_nearest_indices(frames[peaks], source_frames)
        weights[samples[:, None], FACE_REGIONS[region]] = face.weights[peaks[:, None], FACE_REGIONS[region]]
    gaze = interpolate_linearly(source_frames, frames, face.gaze.reshape(-1, 4)).reshape(-1, 2, 2)
    return FaceMotion(weights, gaze, face.seen[source_frames.round().astype(int)])


def mirror_face(face: FaceMotion) -> FaceMotion:
    """Return `face` with left and right exchanged."""
    return FaceMotion(face.weights[:, OPPOSITE_BLENDSHAPES], face.gaze[:, ::-1] * [-1, 1], face.seen)


def close_face_loop(face: FaceMotion, fps: float) -> FaceMotion:
    """Return `face`, cross-faded near both ends to the mean of its first and last frames."""
    frames = np.arange(len(face.weights))
    blend_frame_count = max(min(_LOOP_BLEND_S * fps, frames[-1] / 2), 1)
    fractions = apply_smoothstep(np.minimum(frames, frames[::-1]) / blend_frame_count)

    def close_values(values: Array) -> Array:
        seam = (values[0] + values[-1]) / 2
        return seam + np.einsum("f,f...->f...", fractions, values - seam)

    return FaceMotion(close_values(face.weights), close_values(face.gaze), face.seen)


def scale_face(face: FaceMotion, strengths: Mapping[str, float]) -> FaceMotion:
    """Return `face` multiplied by the factor in `strengths` for each of `FACE_REGIONS`. Weights are clamped to 1."""
    weights = face.weights.astype(float)
    for region, columns in FACE_REGIONS.items():
        weights[:, columns] *= strengths[region]
    return FaceMotion(weights.clip(0, 1), strengths["eyes"] * face.gaze, face.seen)
