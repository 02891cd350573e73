"""Train the pose mixture of multi-view inference on the corpus's training subjects.

PYTHONPATH=scripts python -m model_training.train_mixture MOTION_DIRECTORY
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from synthetic.corpus import CorpusClip, compute_sampling_probabilities, read_corpus

from mocap_core.keypoints import OPPOSITE
from mocap_core.multiview.mixture import MIXTURE_PATH, PARTS, PoseMixture, compute_link_vectors
from mocap_core.numerics.arrays import Array
from mocap_core.skeleton.humanoid import AVERAGE_SKELETON, BONES
from mocap_core.skeleton.motion import accumulate_joint_positions
from mocap_core.training.body_shapes import sample_body_scales, scale_skeleton

COMPONENT_COUNT = 32
MODE_COUNT = 3
_JOINTS = ("UpperArm", "LowerArm", "Hand", "UpperLeg", "LowerLeg", "Foot")
_PART_BONES = [
    BONES.index(name) for name in ("Head", *(side + joint for joint in _JOINTS for side in ("Left", "Right")))
]
_NOSE_OFFSET_M = np.array([0, -0.11, 0.03])  # from the head of the Head bone, at rest
_MIRRORED_PARTS = [PARTS.tolist().index(keypoint) for keypoint in OPPOSITE[PARTS]]
_MIN_STD_M = 0.04  # regularizes every mode, since a view's scale and the trunk's axes are only estimates


def sample_poses(clips: list[CorpusClip], body_count: int, rng: np.random.Generator) -> Array:
    """Return ten poses for each of `body_count` random body shapes, and their mirror images: (poses, PARTS, 3)
    meters.
    """
    poses = []
    for index in rng.choice(len(clips), body_count, p=compute_sampling_probabilities(clips)):
        rotations = rng.choice(clips[index].rotations, 10)
        joint_positions = accumulate_joint_positions(
            scale_skeleton(AVERAGE_SKELETON, sample_body_scales(rng)).offsets, np.zeros(3), rotations
        )
        joint_positions[:, _PART_BONES[0]] += rotations[:, _PART_BONES[0]] @ _NOSE_OFFSET_M
        poses.append(joint_positions[:, _PART_BONES])
    stacked = np.vstack(poses)
    return np.vstack([stacked, stacked[:, _MIRRORED_PARTS] * [-1, 1, 1]])


def fit_mixture(poses: Array, components: int = COMPONENT_COUNT) -> PoseMixture:
    """Cluster `poses` by k-means, and fit a Gaussian mixture to each link vector of each cluster."""
    links = compute_link_vectors(poses)
    clusters = KMeans(components, n_init=2, random_state=0).fit(links.reshape(len(links), -1))
    fits = [
        [
            GaussianMixture(MODE_COUNT, covariance_type="spherical", reg_covar=_MIN_STD_M**2, random_state=0).fit(
                vectors
            )
            for vectors in links[clusters.labels_ == cluster].swapaxes(0, 1)
        ]
        for cluster in range(components)
    ]
    means, variances, weights = (
        np.array([[getattr(fit, name) for fit in row] for row in fits])
        for name in ("means_", "covariances_", "weights_")
    )
    weights = (weights + 0.01) / (1 + 0.01 * MODE_COUNT)  # keeps every weight nonzero after rounding
    return PoseMixture(clusters.cluster_centers_.reshape(components, -1, 3), means, np.sqrt(variances), weights)


def main() -> None:
    """Train the mixture and write it."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("motion_directory", type=Path)
    parser.add_argument("--output", type=Path, default=MIXTURE_PATH)
    arguments = parser.parse_args()
    clips = [clip for clip in read_corpus(arguments.motion_directory) if not clip.held_out]
    fit_mixture(sample_poses(clips, 2000, np.random.default_rng(0))).write_file(arguments.output)


if __name__ == "__main__":
    main()
