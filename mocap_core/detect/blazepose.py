"""Google's BlazePose networks: the person detector, and the landmark network with heatmap refinement."""

import cv2
import numpy as np

from ..keypoints import OPPOSITE
from ..numerics.arrays import Array, Image
from ..skeleton.appearance_cues import CUE_COUNT, mirror_cues, rotate_cues
from ..skeleton.detector_profile import BLAZEPOSE_PROFILE
from .appearance_encoder import (
    OFFSET_UNIT,
    POINT_OFFSETS,
    EncoderInputs,
    compute_segment_features,
    load_encoder,
    run_encoder,
    sample_encoder_inputs,
)
from .crop import Crop, build_body_crop, correct_body_crop, find_keypoints_in_image
from .inference.runtime import FEATURE_MAPS, load_network_async
from .protocol import Detection

CANDIDATE_COUNT = 3
PERSON_NETWORK = "person"
LANDMARK_NETWORKS = {"accurate": "heavy", "fast": "full"}  # by `Settings.model`
# The network's indices of each left and right landmark.
_LANDMARK_PAIRS = {
    "eye": (2, 5),
    "ear": (7, 8),
    "shoulder": (11, 12),
    "elbow": (13, 14),
    "wrist": (15, 16),
    "pinky": (17, 18),
    "index": (19, 20),
    "hip": (23, 24),
    "knee": (25, 26),
    "ankle": (27, 28),
    "heel": (29, 30),
    "toe": (31, 32),
}
_LANDMARKS_BY_NAME = {"nose": 0} | {
    f"{side}_{name}": index for name, pair in _LANDMARK_PAIRS.items() for side, index in zip(("left", "right"), pair)
}
_KEYPOINT_LANDMARKS = np.array([_LANDMARKS_BY_NAME[name] for name in BLAZEPOSE_PROFILE.keypoints])
_CROP_CENTER_LANDMARK = 33
_CROP_TOP_LANDMARK = 34
# The person detector's anchor centers, from 0 to 1: 2, 2 and 6 anchors per cell on its three grids.
_ANCHORS = np.concatenate(
    [
        (np.indices((grid_size, grid_size))[::-1].reshape(2, -1).T.repeat(anchors_per_cell, axis=0) + 0.5) / grid_size
        for grid_size, anchors_per_cell in ((28, 2), (14, 2), (7, 6))
    ]
)
# The thresholds are empirical.
_MIN_PROPOSAL_SCORE = 0.3  # low, because the landmark network verifies each proposal
_MIN_PEAK_SCORE = 0.05
_REFINEMENT_OFFSETS = np.arange(-3, 4)  # the heatmap cells around a point that are averaged to refine it
_MIN_LOGIT = -30


class BlazePose:
    """A `Detector` of all keypoints, with a 3D pose. `model` is a key of `LANDMARK_NETWORKS`.

    `use_appearance` runs the appearance encoder, if the model has one. Its training turns that off.
    """

    def __init__(self, model: str = "accurate", *, use_appearance: bool = True) -> None:
        self._encoder = load_encoder() if use_appearance and LANDMARK_NETWORKS[model] in FEATURE_MAPS else None
        self._person_network = load_network_async(PERSON_NETWORK)
        self._landmark_network = load_network_async(LANDMARK_NETWORKS[model])

    def propose_crops(self, image: Image, window: Crop) -> list[Crop]:
        """Run the person detector on `window`, with weighted non-maximum suppression on the face boxes."""
        network = self._person_network.result()
        boxes, logits = network(window.extract_image(image, network.input_size_px))
        scores = _compute_sigmoid(logits[:, 0])
        remaining = np.flatnonzero(scores > _MIN_PROPOSAL_SCORE)
        remaining = remaining[np.argsort(-scores[remaining])]
        # The first four (x, y) pairs: face center, face size, hip center, and the top of the enclosing circle.
        pairs = boxes.reshape(-1, 6, 2) / network.input_size_px
        faces = pairs[:, 0] + _ANCHORS
        crops = []
        while remaining.size:
            overlaps = (np.abs(faces[remaining] - faces[remaining[0]]) <= np.abs(pairs[remaining[0], 1]) / 2).all(1)
            group = remaining[overlaps]
            remaining = remaining[~overlaps]
            center, top = np.average(pairs[group, 2:4] + _ANCHORS[group, None], axis=0, weights=scores[group])
            crops.append(build_body_crop(window.to_image(center), window.to_image(top)))
        return crops

    def detect_pose(self, image: Image, crop: Crop, mirrored: bool = False) -> Detection:
        """Run the landmark network on `crop`. See `Detector.detect_pose`."""
        return self.detect_pose_and_features(image, crop, mirrored)[0]

    def detect_pose_and_features(
        self, image: Image, crop: Crop, mirrored: bool = False
    ) -> tuple[Detection, EncoderInputs | None]:
        """Like `detect_pose`, and also return the appearance encoder's inputs if the network provides them."""
        network = self._landmark_network.result()
        patch = crop.extract_image(image, network.input_size_px, replicate_border=True)
        patch = np.ascontiguousarray(patch[:, ::-1]) if mirrored else patch
        landmarks, presence, heatmaps, world, *feature_maps = network(patch)
        landmarks = landmarks.reshape(-1, 5)  # x, y, z, visibility logit, presence logit
        world = world.reshape(-1, 3)[_KEYPOINT_LANDMARKS].astype(float)
        confidence = _compute_sigmoid(landmarks[_KEYPOINT_LANDMARKS, 3:]).min(1)
        regressed = landmarks[:, :2].astype(float) / network.input_size_px
        candidates, scores = find_heatmap_candidates(heatmaps[..., _KEYPOINT_LANDMARKS], regressed[_KEYPOINT_LANDMARKS])
        inputs = sample_encoder_inputs(feature_maps, candidates[:, 0], scores[:, 0], world) if feature_maps else None
        cues = None
        if inputs and self._encoder:
            body_features = inputs.body_features[None]
            segments = compute_segment_features(body_features)
            outputs = run_encoder(self._encoder, inputs.site_features[None], body_features, segments)
            candidates[:, 0] += OFFSET_UNIT * outputs[0, POINT_OFFSETS].reshape(-1, 2)
            cues = mirror_cues(outputs[:, :CUE_COUNT]) if mirrored else outputs[:, :CUE_COUNT]
        if mirrored:
            candidates, scores, confidence, world = (
                array[OPPOSITE] for array in (candidates, scores, confidence, world)
            )
            candidates[..., 0] = 1 - candidates[..., 0]
            regressed[:, 0] = 1 - regressed[:, 0]
            world[:, 0] = -world[:, 0]
        candidates = crop.to_image(candidates)
        image_from_crop = np.eye(3)
        image_from_crop[:2, :2] = crop.rotation
        in_image = find_keypoints_in_image(candidates[:, 0], (image.shape[1], image.shape[0]))
        regressed_crop = build_body_crop(*crop.to_image(regressed[[_CROP_CENTER_LANDMARK, _CROP_TOP_LANDMARK]]))
        detection = Detection(
            presence=float(presence[0]),
            crop=correct_body_crop(crop, regressed_crop, candidates[:, 0]),
            candidates=candidates,
            scores=scores,
            confidence=confidence * in_image,
            world=world @ image_from_crop.T,
            appearance_cues=None if cues is None else rotate_cues(cues, image_from_crop.T)[0].astype("f2"),
        )
        return detection, inputs


def find_heatmap_candidates(logits: Array, regressed: Array) -> tuple[Array, Array]:
    """Return points (joints, CANDIDATE_COUNT, 2), from 0 to 1 across the crop, and scores (joints, CANDIDATE_COUNT).

    The first candidate blends `regressed` (joints, 2) with the local centroid of the heatmap `logits`
    (cells, cells, joints), by the heatmap's score. The others are the highest remaining peaks; NaN if there is none.
    """
    grid_size = len(logits)
    joints = np.arange(len(regressed))
    margin = len(_REFINEMENT_OFFSETS) // 2
    padded_size = grid_size + 2 * margin
    heatmaps = np.full((len(joints), padded_size, padded_size), _MIN_LOGIT, "f4")
    heatmaps[:, margin:-margin, margin:-margin] = logits.transpose(2, 0, 1)
    local_maxima = cv2.dilate(heatmaps.reshape(-1, padded_size), np.ones((5, 5), np.uint8)).reshape(heatmaps.shape)
    peaks = np.where(heatmaps >= local_maxima, heatmaps, np.float32(_MIN_LOGIT))
    points = np.empty((len(joints), CANDIDATE_COUNT, 2))
    scores = np.empty((len(joints), CANDIDATE_COUNT))
    cell = np.rint(regressed * grid_size).astype(int).clip(0, grid_size - 1) + margin
    for rank in range(CANDIDATE_COUNT):
        x = cell[:, 0, None, None] + _REFINEMENT_OFFSETS
        y = cell[:, 1, None, None] + _REFINEMENT_OFFSETS[:, None]
        patch = _compute_sigmoid(heatmaps[joints[:, None, None], y, x])
        total = patch.sum((1, 2)) + 1e-9
        points[:, rank] = np.stack([(patch * (axis - margin)).sum((1, 2)) / total for axis in (x, y)], 1) / grid_size
        scores[:, rank] = _compute_sigmoid(peaks[joints, cell[:, 1], cell[:, 0]]) if rank else patch.max((1, 2))
        peaks[joints[:, None, None], y, x] = _MIN_LOGIT
        cell = np.stack(np.divmod(peaks.reshape(len(joints), -1).argmax(1), padded_size)[::-1], 1).clip(
            margin, padded_size - 1 - margin
        )
    # A blend keeps the position continuous as the heatmap's score falls, which a threshold would not.
    heatmap_weight = np.clip((scores[:, :1] - 0.2) / 0.3, 0, 1)
    points[:, 0] = heatmap_weight * points[:, 0] + (1 - heatmap_weight) * regressed
    scores[:, 1:] *= scores[:, 1:] > _MIN_PEAK_SCORE
    points[:, 1:][scores[:, 1:] == 0] = np.nan
    return points, scores


def _compute_sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits.clip(_MIN_LOGIT, -_MIN_LOGIT)))
