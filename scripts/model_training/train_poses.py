"""Fit the everyday pose model, from which training renders are posed, to the corpus's training subjects.

PYTHONPATH=scripts python -m model_training.train_poses MOTION_DIRECTORY
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from synthetic.corpus import read_corpus
from synthetic.training_motion import PerformanceSampler

from mocap_core.geometry.rotations import convert_matrices_to_rotvecs, extract_yaw_rotation, invert_rotations
from mocap_core.skeleton.humanoid import AVERAGE_SKELETON, PARENTS
from mocap_core.training.everyday_poses import BUNDLED_POSE_MODEL_PATH, POSE_FORMAT, EverydayPoseModel

_POSE_COUNT = 20_000
_CLUSTER_COUNT = 64
_RANK = 10


def main() -> None:
    """Fit a mixture of PCA models, and overwrite the shipped file."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("motion_directory", type=Path)
    rng = np.random.default_rng(0)
    clips = read_corpus(parser.parse_args().motion_directory)
    sampler = PerformanceSampler([clip for clip in clips if not clip.held_out])
    rotations = np.vstack([sampler.sample_performance(rng, AVERAGE_SKELETON, 1).rotations for _ in range(_POSE_COUNT)])
    local_rotations = invert_rotations(rotations[:, list(PARENTS)]) @ rotations
    local_rotations[:, 0] = [extract_yaw_rotation(hips).T @ hips for hips in rotations[:, 0]]
    rotvecs = convert_matrices_to_rotvecs(local_rotations).reshape(_POSE_COUNT, -1)
    labels = KMeans(_CLUSTER_COUNT, random_state=0).fit_predict(rotvecs)
    groups = [group for label in range(_CLUSTER_COUNT) if len(group := rotvecs[labels == label]) > 5 * _RANK]
    fits = [PCA(_RANK, random_state=0).fit(group) for group in groups]
    factors = [fit.components_ * np.sqrt(fit.explained_variance_)[:, None] for fit in fits]
    weights = np.array([len(group) for group in groups], float)
    POSE_FORMAT.write_record(
        BUNDLED_POSE_MODEL_PATH,
        EverydayPoseModel(weights, np.array([fit.mean_ for fit in fits], "f2"), np.array(factors, "f2")),
    )


if __name__ == "__main__":
    main()
