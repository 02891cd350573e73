"""Convert the public motion corpora, and synthesize what they lack, into the directory that `synthetic.corpus` reads.

    PYTHONPATH=scripts python -m model_training.prepare_motion MOTION --cmu CMU/data --accad ACCAD/develop/sources \
        --mesh2motion MESH2MOTION/static/assets/human/animations --rocketbox ROCKETBOX/Assets/Animations

Each performer is cached under --cache-directory, so an interrupted run resumes, and a later run can add a corpus.
--mesh2motion needs meshoptimizer, and --rocketbox needs bpy.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
from synthetic.corpus import CorpusClip, Poses, encode_poses, read_corpus, write_corpus
from synthetic.preparation.anatomy import PerformerConverter
from synthetic.preparation.exercises import EXERCISES
from synthetic.preparation.grounding import ground_poses, measure_floor_height
from synthetic.preparation.selection import (
    assign_weights,
    classify_poses,
    find_glitches,
    find_segments,
    repair_arm_glitches,
)
from synthetic.preparation.sources import SourceClip, read_accad_clip, read_cmu_clip
from synthetic.preparation.synthesis import synthesize_exercise

# The benchmarks' subjects, and 77, whose takes are those of 139.
RESERVED_CMU_SUBJECTS = {14, 17, 18, 19, 47, 49, 55, 69, 135, 139, 143, 77}
_RESERVED_CMU_CLIPS = {"111_12", "07_01", "141_13"}  # the last has the length and the endpoints of 143_30
# These repeat the takes of 64, 70, 102, 74, 93, 91, 141, 85, 90, 83 and 70.
_DUPLICATE_CMU_SUBJECTS = {63, 73, 78, 84, 103, 105, 106, 117, 121, 122, 123}
_SWIMMERS = {125, 126}  # they lie on a stool, and have no upright frames to calibrate from
# Captured at 60 fps: at the header's rate, their flights have 4 times gravity, or their steps twice the cadence.
_CMU_SUBJECTS_AT_60_HZ = {60, 61, 62, 74, 75, 79, 80, 87, 88, 89, 107, 141}
_CMU_CLIP_RATES_HZ = {"87_01": 120, "90_08": 60, "90_09": 60, "90_10": 60, "90_11": 60}
_HELD_OUT_SUBJECTS = {f"cmu/{number}" for number in (10, 11, 12, 29, 35, 70, 87, 93, 113, 115, 120, 134, 141)}
_HELD_OUT_SUBJECTS.add("accad/male1")
_CORPUS_GAINS = {"cmu": 1.0, "accad": 1.6, "rocketbox": 2.5, "mesh2motion": 1.0, "synthetic": 1.3}
_MIN_SOURCE_FRAME_COUNT = 10
_MAX_FLOOR_DEVIATION_M = 0.08  # of a clip's own floor from its subject's

_Segments = Iterator[tuple[str, Poses]]


def convert_performer(read_clips: Callable[[], list[SourceClip]], has_clavicles: bool) -> _Segments:
    """Yield one performer's grounded, glitch-free segments, named CLIP, or CLIP+FIRST_FRAME after the first."""
    clips = [clip for clip in read_clips() if len(clip.positions) >= _MIN_SOURCE_FRAME_COUNT]
    if not clips:
        return
    all_poses = list(map(repair_arm_glitches, PerformerConverter(clips, has_clavicles).convert_clips()))
    floor_heights = np.array([measure_floor_height(poses) for poses in all_poses])
    usual_height = np.percentile(floor_heights, 30, method="lower")
    floor_heights[floor_heights > usual_height + _MAX_FLOOR_DEVIATION_M] = usual_height
    for clip, poses, floor_height in zip(clips, all_poses, floor_heights):
        for index, frames in enumerate(find_segments(~find_glitches(poses))):
            yield clip.name + (f"+{frames.start}" if index else ""), ground_poses(poses[frames], floor_height)


def cache_subject(cache_directory: Path, subject: str, generate_segments: Callable[[], _Segments]) -> None:
    """Classify and write the segments of `subject`, unless `cache_directory` already has them."""
    directory = cache_directory / subject
    if (directory / "index.csv").exists():
        return
    clips = []
    for name, poses in generate_segments():
        category, weight = classify_poses(poses)
        clips.append(CorpusClip(name, subject, category, False, weight, len(poses.hips), encode_poses(poses)))
    write_corpus(directory, clips)
    print(f"{subject}: {len(clips)} clips, {sum(clip.duration_s for clip in clips):.0f} s", flush=True)


def merge_subjects(cache_directory: Path) -> list[CorpusClip]:
    """Return the cached clips with their split and final weights."""
    clips = []
    for index_path in sorted(cache_directory.glob("*/*/index.csv")):
        for index, clip in enumerate(read_corpus(index_path.parent)):
            # Each synthesized clip has its own random performer.
            is_held_out = (
                index % 10 == 0 if clip.subject.startswith("synthetic/") else clip.subject in _HELD_OUT_SUBJECTS
            )
            clips.append(replace(clip, held_out=is_held_out))
    return assign_weights(sorted(clips, key=lambda clip: clip.name), _CORPUS_GAINS)


def list_performers(arguments: argparse.Namespace) -> Iterator[tuple[str, Callable[[], _Segments]]]:
    """Yield each subject of the corpora in `arguments`, with the function that generates its segments."""

    def read_files(read_clip: Callable[[Path], SourceClip], paths: list[Path]) -> list[SourceClip]:
        return [read_clip(path) for path in sorted(paths)]

    def read_cmu_file(path: Path) -> SourceClip:
        subject_rate_hz = 60 if int(path.parent.name) in _CMU_SUBJECTS_AT_60_HZ else 120
        return read_cmu_clip(path, _CMU_CLIP_RATES_HZ.get(path.stem, subject_rate_hz))

    for directory in sorted(arguments.cmu.glob("[0-9]*/")) if arguments.cmu else ():
        if (number := int(directory.name)) not in RESERVED_CMU_SUBJECTS | _DUPLICATE_CMU_SUBJECTS | _SWIMMERS:
            paths = [path for path in directory.glob("*.bvh") if path.stem not in _RESERVED_CMU_CLIPS]
            yield f"cmu/{number}", partial(convert_performer, partial(read_files, read_cmu_file, paths), False)
    for directory in sorted(arguments.accad.glob("accad-*/")) if arguments.accad else ():
        read_clips = partial(read_files, read_accad_clip, list(directory.glob("*.bvh")))
        yield directory.name.replace("-", "/"), partial(convert_performer, read_clips, True)
    for exercise in EXERCISES:
        yield f"synthetic/{exercise}", partial(synthesize_exercise, exercise)
    # These readers are imported on demand, because they need meshoptimizer and bpy.
    if arguments.mesh2motion:
        read_game_clips = resolve_name("synthetic.preparation.mesh2motion:read_mesh2motion_clips")
        yield "mesh2motion/human", partial(convert_performer, partial(read_game_clips, arguments.mesh2motion), True)
    for prefix in "fm" if arguments.rocketbox else "":
        read_fbx_clips = resolve_name("synthetic.preparation.rocketbox:read_rocketbox_clips")
        yield (
            f"rocketbox/{prefix}",
            partial(convert_performer, partial(read_fbx_clips, arguments.rocketbox, prefix), True),
        )


def main() -> None:
    """Prepare the corpora that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("motion_directory", type=Path)
    parser.add_argument("--cache-directory", type=Path, help="default: MOTION_DIRECTORY with the suffix .cache")
    for corpus in ("cmu", "accad", "mesh2motion", "rocketbox"):
        parser.add_argument(f"--{corpus}", type=Path)
    arguments = parser.parse_args()
    for corpus in ("cmu", "accad", "mesh2motion", "rocketbox"):
        if (directory := getattr(arguments, corpus)) and not directory.is_dir():
            parser.error(f"--{corpus}: {directory} is not a directory")
    cache_directory = arguments.cache_directory or arguments.motion_directory.with_suffix(".cache")
    for subject, generate_segments in list_performers(arguments):
        cache_subject(cache_directory, subject, generate_segments)
    clips = merge_subjects(cache_directory)
    write_corpus(arguments.motion_directory, clips)
    print(f"{len(clips)} clips, {sum(clip.duration_s for clip in clips) / 3600:.2f} h", flush=True)


if __name__ == "__main__":
    main()
    os._exit(0)  # bpy can hang in its destructors
