"""The import rules of docs/development/architecture.md, checked on the source text."""

import ast
import subprocess
import sys
from collections import Counter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Lowest layer first. Units of one layer do not import each other.
LAYERS = {
    "mocap_core": [
        "__version__ errors",
        "keypoints numerics progress settings",
        "geometry storage",
        "skeleton",
        "take",
        "footage",
        "formats",
        "body_fit detect lifting multiview retarget smoothing",
        "calibration face hands",
        "reconstruction review",
        "pipeline",
        "training",
        "evaluation",
        "api worker",
        "batch",
        "cli tasks",
        "__main__",
    ],
    "addon": ["blender", "state", "animation export", "cameras review", "jobs training", "operators", "ui"],
}
WORKER_LIBRARIES = {"av", "cv2", "openvino", "scipy", "sklearn"}


def parse_modules(directory):
    return {path.relative_to(ROOT): ast.parse(path.read_text("utf-8")) for path in (ROOT / directory).rglob("*.py")}


def iterate_imports(path, tree):
    """Yield the absolute dotted name of everything that a module imports, inside functions too."""
    package = ".".join(("limbwise", *path.parent.parts))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".removeprefix("limbwise.") for alias in node.names)


@pytest.mark.parametrize("package", LAYERS)
def test_packages_import_only_from_lower_layers(package):
    layer_indices = {unit: index for index, units in enumerate(LAYERS[package]) for unit in units.split()}
    violations = []
    for path, tree in parse_modules(package).items():
        unit = path.parts[1].removesuffix(".py")
        if unit == "__init__":
            continue
        for name in iterate_imports(path, tree):
            imported_package, imported_unit, *_ = (*name.split("."), "")
            is_other_unit = imported_package == package and imported_unit != unit
            if is_other_unit and layer_indices.get(imported_unit, len(layer_indices)) >= layer_indices[unit]:
                violations.append(f"{path} imports {name}")
    assert violations == []


def test_core_never_imports_blender():
    imported = {name for path, tree in parse_modules("mocap_core").items() for name in iterate_imports(path, tree)}
    assert {name.split(".")[0] for name in imported} & {"addon", "bmesh", "bpy", "bpy_extras", "mathutils"} == set()


def test_core_modules_that_the_addon_imports_need_only_numpy():
    imported = {name for path, tree in parse_modules("addon").items() for name in iterate_imports(path, tree)}
    assert {name.split(".")[0] for name in imported} & WORKER_LIBRARIES == set()
    core_names = [name.rpartition(".") for name in sorted(imported) if name.startswith("mocap_core.")]
    statements = [f"from {module} import {name}" for module, _, name in core_names]
    script = "\n".join([*statements, "import sys", "print(*sys.modules)"])
    process = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    assert set(process.stdout.split()) & WORKER_LIBRARIES == set()


def test_core_has_at_most_five_loose_modules():
    assert len([path for path in (ROOT / "mocap_core").glob("*.py") if path.name != "__init__.py"]) <= 5


def test_class_names_are_unique():
    trees = [tree for directory in ("mocap_core", "addon", "scripts") for tree in parse_modules(directory).values()]
    counts = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []
