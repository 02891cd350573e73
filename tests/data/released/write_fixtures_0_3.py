"""Write the files that users of release 0.3.0 could have stored, using that release's code.

Run it with Blender 4.5's `bpy`, in a checkout of commit dc539c0 that has its weights:

    python PATH/write_fixtures_0_3.py OUTPUT_DIRECTORY

The model formats of 0.3.0 are those of 0.2.1, which `write_fixtures.py` covers.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from write_fixtures import CHECKOUT, SAMPLES, anonymize_paths


def write_take(directory):
    """Write two calibrated cameras with fingers and a correction."""
    import mocap_core

    shutil.copytree(CHECKOUT / "tests" / "data" / "hands", "hands")
    path = directory / "hands.take"
    mocap_core.capture(["hands/cam1.mp4", "hands/cam2.mp4"], calibration="hands/calibration.toml", take=path, end=0.15)
    mocap_core.correct(path, [mocap_core.Correction("toward", "", 0, "left_forearm", (0.0, 0.1))])


def write_project(directory):
    """Write a .blend with a corrected take on a character, cameras, an edit layer and changed settings."""
    Path("profile/extensions/user_default").mkdir(parents=True)
    Path("profile/extensions/user_default/limbwise").symlink_to(CHECKOUT)
    os.environ["BLENDER_USER_RESOURCES"] = str(Path("profile").resolve())
    import bpy
    from fixtures.humanoids import build_humanoid

    bpy.ops.preferences.addon_enable(module="bl_ext.user_default.limbwise")
    bpy.ops.wm.read_homefile(use_empty=True)
    Path("project").mkdir()
    shutil.copy(SAMPLES / "cam1.mp4", "project")
    scene = bpy.context.scene
    scene.render.fps = 30
    bpy.ops.wm.save_as_mainfile(filepath=str(Path("project/project.blend").resolve()))
    scene.limbwise.target = build_humanoid(0)[0]
    bpy.ops.limbwise.add_footage(filepath="//cam1.mp4")
    scene.limbwise.model = "fast"
    scene.limbwise.end = 0.4
    scene.limbwise.height = 1.75
    scene.limbwise.up_edge = "top"
    scene.limbwise.smoothness = 2
    bpy.ops.limbwise.capture()
    scene.limbwise_review.first = 3
    scene.limbwise_review.last = 6
    bpy.ops.limbwise.correct(kind="disable", subject="left_wrist")
    bpy.ops.limbwise.create_cameras()
    bpy.ops.limbwise.add_edit_layer()
    bpy.ops.wm.save_mainfile(compress=True)
    # The first take is the uncorrected one, which only an undo would use.
    ignore = shutil.ignore_patterns("*.mp4", "*.blend1", "cam1_001.npz")
    shutil.copytree("project", directory / "project", ignore=ignore)


def main():
    directory = Path(sys.argv[1]).resolve()
    directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch_directory:
        os.chdir(scratch_directory)
        write_project(directory)
        write_take(directory)
        anonymize_paths(directory, scratch_directory)


if __name__ == "__main__":
    main()
