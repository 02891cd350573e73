"""Real Blender, from the bpy wheel, with the checkout enabled as an extension in a scratch profile."""

import importlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

PROFILE = Path(tempfile.mkdtemp(prefix="limbwise-tests-"))
os.environ["BLENDER_USER_RESOURCES"] = str(PROFILE)  # read when bpy is first imported

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = "bl_ext.user_default.limbwise"
EXIT_STATUS = pytest.StashKey[int]()


def pytest_sessionfinish(session, exitstatus):
    session.config.stash[EXIT_STATUS] = exitstatus


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    shutil.rmtree(PROFILE, ignore_errors=True)
    if "rigify" in sys.modules:  # Blender 4.5 hangs at exit after generating a Rigify rig
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(config.stash.get(EXIT_STATUS, 1))


@pytest.fixture(scope="session")
def addon():
    import bpy

    repository = PROFILE / "extensions" / "user_default"
    repository.mkdir(parents=True, exist_ok=True)
    (repository / "limbwise").symlink_to(ROOT)
    bpy.ops.preferences.addon_enable(module=PACKAGE)
    yield importlib.import_module(f"{PACKAGE}.addon")
    bpy.ops.preferences.addon_disable(module=PACKAGE)


@pytest.fixture
def scene(addon):
    import bpy

    bpy.ops.wm.read_homefile(use_factory_startup=True)
    bpy.context.scene.render.fps = 30
    return bpy.context.scene
