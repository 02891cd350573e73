"""Training of a lifter for a style of motion."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import TrainingError
from ..formats.take_file import read_take
from ..lifting.lifter import Lifter
from ..lifting.model_file import LIFTER_FORMAT, load_general_lifter
from ..lifting.style import STYLED_DIRECTIONS, StyleModel, compute_pose_descriptors, compute_style_distances
from ..lifting.thesis import compute_limb_vectors, convert_to_thesis_joints
from ..numerics.arrays import compute_norms
from ..numerics.parallel import limit_blas_threads
from ..pipeline.solve import solve_take
from ..progress import Progress, ignore_progress, scale_progress
from ..skeleton.humanoid import BONES
from ..storage.model_files import check_model_path
from .bvh_motion import is_take_file, read_bvh_clip
from .gaussian_process import train_sparse_process, train_thesis_process
from .lifter_examples import LifterExamples, concatenate_examples, extract_view_examples, synthesize_examples
from .motion_transfer import MotionClip, convert_motion_to_clip
from .report import TrainingReport
from .settings import LifterTrainingSettings

MotionSource = Path | str | MotionClip

MIN_DURATION_S = 2
MAX_DURATION_S = 2 * 3600
_BATCH_SIZE = 2000
_DESCRIPTOR_COUNT = 1000
_OBSERVED_EXAMPLE_RATIO = 0.5  # observed examples are resampled to this fraction of the synthetic count
_MAX_EXACT_EXAMPLES = 1000  # the training time of an exact GP is cubic in the example count
_LIMB_BONES = [index for index, bone in enumerate(BONES) if bone.endswith(("Arm", "Leg"))]


@limit_blas_threads()
def train_lifter(
    motion: MotionSource | Sequence[MotionSource],
    output: Path | str,
    *,
    progress: Progress = ignore_progress,
    **settings: Any,
) -> TrainingReport:
    """Train a lifter on BVH files, directories of them and multi-camera takes, and write it to `output`.

    Keywords are the fields of `LifterTrainingSettings`. The file is for the setting `lifter`.
    """
    method = LifterTrainingSettings(**settings).method
    output = Path(output)
    general_lifter = load_general_lifter()
    check_model_path(output, "lifter")
    sources = list(_expand_directories([motion] if isinstance(motion, MotionSource) else motion))
    clips: list[MotionClip] = []
    observed_examples: list[LifterExamples] = []
    for index, source in enumerate(sources):
        progress("Reading the motion", 0.1 * index / len(sources))
        if isinstance(source, Path) and is_take_file(source):
            for clip, view_examples in _read_take_clips(source, general_lifter):
                clips.append(clip)
                observed_examples += view_examples
        else:
            clips.append(read_bvh_clip(source) if isinstance(source, Path) else source)
        if sum(clip.duration_s for clip in clips) > MAX_DURATION_S:
            raise TrainingError(
                f"That is over {MAX_DURATION_S // 3600} hours of motion. Choose the clips of one style."
            )
    duration_s = _validate_clips(clips)

    rng = np.random.default_rng(0)
    if method == "thesis":
        examples = (
            concatenate_examples(observed_examples)
            if observed_examples
            else _synthesize_from_clips(rng, general_lifter, clips, _MAX_EXACT_EXAMPLES, ignore_progress)
        )
        examples = examples.select_rows(rng.permutation(len(examples.normalized_points))[:_MAX_EXACT_EXAMPLES])
        progress("Learning", 0.3)
        lifter = replace(
            general_lifter,
            thesis=train_thesis_process(
                convert_to_thesis_joints(examples.normalized_points), compute_limb_vectors(examples.joint_positions)
            ),
        )
    else:
        count = int(np.clip(300 * duration_s, 4000, 30000))
        examples = _synthesize_from_clips(rng, general_lifter, clips, count, scale_progress(progress, 0.1, 0.6))
        if observed_examples:
            observed = concatenate_examples(observed_examples)
            examples = concatenate_examples(
                [
                    examples,
                    observed.select_rows(
                        rng.integers(len(observed.normalized_points), size=int(_OBSERVED_EXAMPLE_RATIO * count))
                    ),
                ]
            )
        progress("Learning", 0.6)
        lifter = replace(
            general_lifter,
            style=_train_style_model(rng, examples.select_rows(rng.permutation(len(examples.normalized_points)))),
        )
    LIFTER_FORMAT.write_record(output, lifter)
    suffix = ", and what each camera alone made of it" if observed_examples else ""
    return TrainingReport(output, (f"The motion style was learned from {duration_s:.0f} s of motion{suffix}.",))


def _expand_directories(sources: Sequence[MotionSource]) -> Iterator[Path | MotionClip]:
    for source in sources:
        if isinstance(source, MotionClip):
            yield source
        elif not Path(source).is_dir():
            yield Path(source)
        elif files := sorted(Path(source).glob("[!.]*.[bB][vV][hH]")):
            yield from files
        else:
            raise TrainingError(f"{source} holds no BVH files.")


def _validate_clips(clips: Sequence[MotionClip]) -> float:
    """Return the total duration in seconds. Raises `TrainingError` if it is too short or the limbs are static."""
    duration_s = sum(clip.duration_s for clip in clips)
    if duration_s < MIN_DURATION_S:
        raise TrainingError(
            f"There are {duration_s:.1f} s of motion, and a style needs {MIN_DURATION_S} s at least. Give 20 s or more."
        )
    poses = np.vstack([clip.rotations[:, _LIMB_BONES].reshape(len(clip.rotations), -1) for clip in clips])
    if compute_norms(poses - poses.mean(0)).max() < 0.02:
        raise TrainingError("The arms and legs never move, so there is no style to learn. Choose other motion.")
    return duration_s


def _read_take_clips(path: Path, general_lifter: Lifter) -> Iterator[tuple[MotionClip, list[LifterExamples]]]:
    """Yield each performer's clips, with the monocular examples from each camera."""
    take = read_take(path)
    result = take.result
    # Unsolved, or solved by a release that did not store `cast`.
    if len(take.views) > 1 and not (result and result.cast):
        result = solve_take(take)
    if not result or sum(camera is not None for camera in result.cameras) < 2:
        raise TrainingError(
            f"{path} was captured with one camera, so it holds estimated depth, not measured depth. "
            "Choose a take with two cameras or more."
        )
    for motion, tracks in zip(result.motions, result.cast):
        # The pose of an occluded limb is not ground truth.
        visible_frames = np.flatnonzero(motion.seen[:, _LIMB_BONES].all(1))
        for frames in np.split(visible_frames, np.flatnonzero(np.diff(visible_frames) > 1) + 1):
            if len(frames) > motion.fps / 2:
                clip = convert_motion_to_clip(path.stem, motion).select_frames(frames)
                start_s = float(motion.time[frames[0]])
                views = [(camera, track) for camera, track in zip(result.cameras, tracks) if camera and track]
                yield (
                    clip,
                    [
                        examples
                        for view in views
                        for examples in extract_view_examples(general_lifter, clip, start_s, *view)
                    ],
                )


def _synthesize_from_clips(
    rng: np.random.Generator, general_lifter: Lifter, clips: Sequence[MotionClip], count: int, progress: Progress
) -> LifterExamples:
    durations_s = np.array([clip.duration_s for clip in clips])
    parts = list[LifterExamples]()
    for clip, clip_example_count in zip(clips, rng.multinomial(count, durations_s / durations_s.sum())):
        for start in range(0, clip_example_count, _BATCH_SIZE):
            progress("Generating training examples", sum(len(part.normalized_points) for part in parts) / count)
            parts.append(synthesize_examples(rng, general_lifter, clip, min(_BATCH_SIZE, clip_example_count - start)))
    return concatenate_examples(parts)


def _train_style_model(rng: np.random.Generator, examples: LifterExamples) -> StyleModel:
    count = len(examples.inputs)
    directions = examples.true_directions
    corrections = (directions - examples.initial_directions[:, STYLED_DIRECTIONS]).reshape(count, -1)
    process = train_sparse_process(
        examples.inputs,
        corrections,
        rng,
        inducing_count=min(count // 8, 1500),
        step_count=200,
        batch_size=min(count // 16, 700),
    )
    descriptors = compute_pose_descriptors(directions[:_DESCRIPTOR_COUNT])
    return StyleModel(
        process,
        descriptors,
        float(
            np.median(
                compute_style_distances(
                    descriptors, examples.initial_directions[_DESCRIPTOR_COUNT : 3 * _DESCRIPTOR_COUNT]
                )
            )
        ),
    )
