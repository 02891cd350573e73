"""From one performer's aligned landmarks in one view to blendshape weights: neutral face, filtering and contacts."""

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from ..numerics.arrays import Array, Indices, Mask
from ..numerics.time_series import apply_smoothstep, find_runs
from ..skeleton.face import BLENDSHAPES, FULL_GAZE_RAD, get_blendshape_indices
from .landmarks import EYELID_PAIRS, INNER_LIP_PAIRS
from .model import AlignedFaces, FaceModel

# The values are empirical, from traces of real footage.
_MAX_CANDIDATE_COUNT = 2000  # frames among which the neutral face is sought
_NEUTRAL_FRACTION = 0.12  # of them, which are averaged
# The cost of differing from the clip's median. Eyelids and brows usually rest, whereas a speaking mouth does not.
_TYPICALITY_WEIGHTS = {"mouth": 0.3, "eyes": 1.0, "brows": 1.0}
# In a clip without a resting frame, the part of an absolute weight above these limits is expression, not identity.
_MAX_RESTING_WEIGHTS = {"jawOpen": 0.2, "eyeBlink": 0.5, "mouthSmile": 0.7}
_MIN_RESTING_EYELID_GAP = 0.015  # in the units of `_LIP_GAP_RANGE`
_MIN_OPEN_FRACTION = 0.6  # of the gap between wide eyelids, for a resting eye
_SMILE_GAIN = 0.7  # a broad real smile measures about twice the training heads' full one
_DEAD_ZONE = 0.03
_LINEAR_LIMIT = 0.6  # weights above this saturate smoothly toward 1
_SMOOTHING_S = {"mouth": 0.04, "eyes": 0.05, "brows": 0.07}  # standard deviation of the Gaussian filter
_BLINK_RANGE = (0.08, 0.8)  # raw weights that map to 0 and 1
_MAX_BLINK_PER_CLOSURE = 1.4  # weight per closed fraction of the eyelid gap
_MIN_BLINK_PEAK = 0.5  # a brief closure that reaches this is a blink, and closes fully
_MAX_BLINK_S = 0.5
_WINK_DIFFERENCE = (0.3, 0.55)  # the eyelids move together below the first difference, and independently above the last
_LIP_GAP_RANGE = (0.006, 0.016)  # in units of the mean face, in which 0.004 is about 1 mm: sealed, and parted
_MIN_JAW_GAP = 0.012  # lips that are further apart open the jaw by at least `_MIN_JAW_SLOPE` times the excess
_MIN_JAW_SLOPE = 7
_MAX_SEALED_JAW = 0.3  # with sealed lips, this much of `jawOpen` is removed, and `mouthClose` cancels the remainder

_BLINKS = get_blendshape_indices("eyeBlink")
_JAW_OPEN = BLENDSHAPES.index("jawOpen")
_LIP_PARTING = get_blendshape_indices("mouthLowerDown", "mouthUpperUp", "mouthFunnel")


def filter_noise(values: Array, time: Array, sigma_s: float) -> Array:
    """Return `values` (n, channels) smoothed where they vary by no more than their noise, and unchanged at steps."""
    if len(values) < 3:
        return values
    step_s = float(np.median(np.diff(time)))
    noise = np.median(abs(np.diff(values, 2, axis=0)), axis=0) / 1.65  # the standard deviation, if it is white
    filtered = values.copy()
    for rows in np.split(np.arange(len(time)), np.flatnonzero(np.diff(time) > 4.5 * step_s) + 1):
        smooth = gaussian_filter1d(values[rows], sigma_s / step_s, axis=0, mode="nearest")
        residuals = values[rows] - smooth
        filtered[rows] = smooth + residuals * apply_smoothstep((abs(residuals) / (noise + 1e-9) - 1) / 4)
    return filtered


def measure_lip_gaps(faces: AlignedFaces) -> Array:
    """Return the vertical distance (n,) between the lips' inner contours."""
    return np.diff(faces.features[:, INNER_LIP_PAIRS, 1]).mean((1, 2))


def measure_eyelid_gaps(faces: AlignedFaces) -> Array:
    """Return the vertical distance (n, eyes) between the eyelids, left eye first."""
    return np.diff(faces.features[:, EYELID_PAIRS, 1]).mean((2, 3))


def find_neutral_rows(model: FaceModel, region: str, faces: AlignedFaces) -> Indices:
    """Return the rows of `faces` in which `region` is most likely at rest: calm, typical, and seen from the front."""
    rows = np.unique(np.linspace(0, len(faces.features) - 1, _MAX_CANDIDATE_COUNT).astype(int))
    candidates = faces.select_rows(rows)
    if region == "eyes":  # they may be lowered or closed for most of a clip
        gaps = measure_eyelid_gaps(candidates).mean(1)
        is_open = gaps >= min(_MIN_OPEN_FRACTION * float(np.quantile(gaps, 0.9)), float(gaps.max()))
        rows, candidates = rows[is_open], candidates.select_rows(is_open)
    weights = model.predict_weights(region, candidates, None)
    costs = weights.clip(0).sum(1) + _TYPICALITY_WEIGHTS[region] * abs(weights - np.median(weights, axis=0)).sum(1)
    costs += 2 * (1 - candidates.rotations[:, 2, 2])
    if region == "mouth":
        costs += 30 * measure_lip_gaps(candidates).clip(0)
    return rows[np.argsort(costs)[: max(1, round(_NEUTRAL_FRACTION * len(rows)))]]


def estimate_region_weights(
    model: FaceModel, region: str, faces: AlignedFaces, time: Array, neutral_rows: Indices | None, smoothness: float
) -> Array:
    """Return the weights (n, BLENDSHAPES) of `region` for `faces` at `time` (n,), in seconds. The others are 0.

    `neutral_rows` are user-specified rows at which the face is at rest; None: they are estimated.
    """
    neutral = faces.select_rows(find_neutral_rows(model, region, faces) if neutral_rows is None else neutral_rows)
    weights = model.predict_weights(region, faces, neutral)
    weights -= np.median(model.predict_weights(region, neutral, neutral), axis=0)
    if neutral_rows is None:
        absolute = np.median(model.predict_weights(region, neutral, None), axis=0)
        for prefix, limit in _MAX_RESTING_WEIGHTS.items():
            columns = get_blendshape_indices(prefix)
            weights[:, columns] += (absolute[columns] - limit).clip(0)
    weights = filter_noise(weights, time, smoothness * _SMOOTHING_S[region])
    blinks = weights[:, _BLINKS]
    weights[:, get_blendshape_indices("mouthSmile")] *= _SMILE_GAIN
    weights = ((weights - _DEAD_ZONE) / (1 - _DEAD_ZONE)).clip(0)
    excess = (weights - _LINEAR_LIMIT).clip(0)
    weights += (1 - _LINEAR_LIMIT) * np.tanh(excess / (1 - _LINEAR_LIMIT)) - excess
    if region == "eyes":
        resting_gaps = np.median(measure_eyelid_gaps(neutral), axis=0)
        closures = 1 - measure_eyelid_gaps(faces) / resting_gaps.clip(_MIN_RESTING_EYELID_GAP)
        # A squint must not close the eye. The eyelid gap, or the face without its neutral, has to confirm a closure.
        evidence = np.maximum(_MAX_BLINK_PER_CLOSURE * closures, model.predict_weights(region, faces, None)[:, _BLINKS])
        blinks = np.minimum(blinks, evidence)
        weights[:, _BLINKS] = blinks = shape_blinks(blinks, time, faces.rotations[:, 2, 0])
        for prefix in ("eyeWide", "eyeSquint"):  # added to a full blink, they would open or overlap the eyelids
            weights[:, get_blendshape_indices(prefix)] *= 1 - blinks
    elif region == "mouth":
        resting_gap = min(float(np.median(measure_lip_gaps(neutral))), _LIP_GAP_RANGE[0])
        weights = seal_lips(weights, measure_lip_gaps(faces) - resting_gap)
    return weights


def shape_blinks(raw: Array, time: Array, left_eye_depth: Array) -> Array:
    """Return the `eyeBlink` weights (n, 2) for the network's `raw` (n, 2), left eye first.

    Blinks are synchronized and scaled to close fully, which leaves their duration unchanged. `left_eye_depth` (n,) is
    the sine of the angle by which the head has turned the left eye away from the camera.
    """
    low, high = _BLINK_RANGE
    blinks = ((raw - low) / (high - low)).clip(0, 1)
    left_weight = (0.5 - 0.8 * left_eye_depth).clip(0, 1)
    common = left_weight * blinks[:, 0] + (1 - left_weight) * blinks[:, 1]
    difference = maximum_filter1d(abs(blinks[:, 0] - blinks[:, 1]), 3)
    independence = apply_smoothstep((difference - _WINK_DIFFERENCE[0]) / np.ptp(_WINK_DIFFERENCE))
    independence *= apply_smoothstep((0.65 - abs(left_eye_depth)) / 0.2)  # the far eye is hidden by the nose
    blinks = common[:, None] + independence[:, None] * (blinks - common[:, None])
    closure = blinks.min(1)
    for run in find_runs(closure > 0.4 * _MIN_BLINK_PEAK):
        if (peak := closure[run].max()) >= _MIN_BLINK_PEAK and np.ptp(time[run]) <= _MAX_BLINK_S:
            blinks[run] = (blinks[run] / peak).clip(0, 1)
    return blinks


def seal_lips(weights: Array, lip_gaps: Array) -> Array:
    """Return `weights` (n, BLENDSHAPES) with the lips closed where `lip_gaps` (n,) is 0, and open where it is wide."""
    weights = weights.copy()
    opening = apply_smoothstep((lip_gaps - _LIP_GAP_RANGE[0]) / np.ptp(_LIP_GAP_RANGE))
    weights[:, _JAW_OPEN] = np.maximum(
        weights[:, _JAW_OPEN], (_MIN_JAW_SLOPE * (lip_gaps - _MIN_JAW_GAP)).clip(max=0.5)
    )
    weights[:, _LIP_PARTING] *= opening[:, None]
    weights[:, _JAW_OPEN] -= (1 - opening) * weights[:, _JAW_OPEN].clip(max=_MAX_SEALED_JAW)
    weights[:, BLENDSHAPES.index("mouthClose")] = (1 - opening) * weights[:, _JAW_OPEN]
    return weights


def hold_gaze_during_blinks(gaze: Array, time: Array, is_closed: Mask) -> Array:
    """Return `gaze` (n, eyes, 2), interpolated across the rows in which an eyelid hides the iris."""
    is_closed = maximum_filter1d(is_closed, 3)
    if is_closed.all():
        return np.zeros_like(gaze)
    columns = [np.interp(time, time[~is_closed], column[~is_closed]) for column in gaze.reshape(len(gaze), -1).T]
    return np.column_stack(columns).reshape(gaze.shape)


def convert_gaze_to_weights(gaze: Array) -> Array:
    """Return weights (n, BLENDSHAPES) that are 0 except for the `eyeLook` shapes of `gaze` (n, eyes, 2)."""
    weights = np.zeros((len(gaze), len(BLENDSHAPES)))
    for side, (yaw, pitch), outward in zip(("Left", "Right"), gaze.transpose(1, 2, 0) / FULL_GAZE_RAD, (1, -1)):
        for name, values in (("Up", pitch), ("Down", -pitch), ("Out", outward * yaw), ("In", -outward * yaw)):
            weights[:, BLENDSHAPES.index(f"eyeLook{name}{side}")] = values.clip(0, 1)
    return weights
