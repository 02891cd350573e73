"""Run the benchmarks whose results the manual reports.

    python scripts/benchmark.py SHARED WORK [--only SECTION...] [--mediapipe PYTHON]
    python scripts/benchmark.py COMMAND [ARGUMENT...]

The first form is short for the command `suites`. `COMMAND --help` describes a command's arguments.
"""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence
from pkgutil import resolve_name

# By command: its "module:function" in `benchmarks`, and its description. A module is imported only when its command
# runs, since several need bpy or OpenGL.
COMMANDS = {
    "suites": ("sections:run_suites_command", "accuracy and speed of capture (docs/development/benchmarks.md)"),
    "addon": ("addon:run_command", "how long the add-on blocks Blender's interface"),
    "boards": ("boards:run_command", "accuracy of board calibration"),
    "boosted": ("boosted:run_command", "accuracy of the boosted detector"),
    "characters": ("characters:run_command", "accuracy of retargeting and export"),
    "contact-sheet": ("contact_sheet:run_command", "render a take beside its footage, for visual inspection"),
    "cycles": ("cycles:run_command", "drift and seams of cycles, and keyframe reduction"),
    "face-speed": ("face_speed:run_command", "the time that facial capture adds"),
    "faces": ("faces:run_command", "accuracy of facial capture on rendered heads"),
    "hand-keypoints": ("hand_keypoints:run_command", "finger errors from imported 2D hand keypoints"),
    "hands": ("hands:run_command", "accuracy and cost of finger capture"),
    "installed": ("installed:run_command", "a solve in the installed zip's worker, against the command line"),
    "parts": ("parts:run_command", "accuracy and speed of the parts detector"),
    "review": ("review:run_command", "error estimates and corrections"),
    "single-camera": ("single_camera:run_command", "focal length, tilt and travel with one camera"),
    "skin": ("skin:run_command", "how far a character's mesh enters the floor and its own trunk"),
    "tracking": ("tracking:run_command", "recovery after flips and occlusions"),
    "training": ("sections:run_training_command", "the thesis's protocol, and user-trained models"),
}


def main(argv: Sequence[str]) -> None:
    """Run the command `argv[0]`, or `suites` if that is not the name of a command."""
    if not argv or argv[0] in ("-h", "--help"):
        print(__doc__)
        for name, (_, description) in COMMANDS.items():
            print(f"  {name:16}{description}")
        return
    name, *arguments = argv if argv[0] in COMMANDS else ["suites", *argv]
    run_command = resolve_name(f"benchmarks.{COMMANDS[name][0]}")
    parser = argparse.ArgumentParser(
        prog=f"benchmark.py {name}",
        description=sys.modules[run_command.__module__].__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    run_command(parser, arguments)


if __name__ == "__main__":
    exit_status = 0
    try:
        main(sys.argv[1:])
    except Exception:
        traceback.print_exc()
        exit_status = 1
    if "bpy" in sys.modules:
        # bpy can hang in its destructors, as Blender 4.5 does after generating a Rigify rig.
        sys.stdout.flush()
        os._exit(exit_status)
    sys.exit(exit_status)
