"""Remake the manual's screenshots and the README's animation, by following the walk-through in a Blender window.

    xvfb-run -s "-screen 0 1500x1000x24" blender --python scripts/documentation/make_images.py -- \
        samples/cam1.mp4 CHARACTER.glb docs/images

It needs factory settings with Limbwise installed, and ImageMagick. The shipped images use VALID's White_F_1_Casual.
"""

import argparse
import importlib
import math
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import bpy
from mathutils import Vector

Steps = Iterator[float]  # each value is the seconds to wait, while Blender redraws

_PACKAGE = "bl_ext.user_default.limbwise.addon"
_REDRAW_WAIT_S = 2.0
_TRIM_FRAMES = (10, 80)
_SHOWN_FRAME = 40
_TILE_PX = 320
_ANIMATION_FRAME_STEP = 2
_CAMERA_OFFSET_M = (-1.6, -3.5, 0.6)  # from the character's mean hip position


def find_area(area_type: str) -> Any:
    """Return the widest editor of `area_type`."""
    areas = bpy.context.window_manager.windows[0].screen.areas
    return max((area for area in areas if area.type == area_type), key=lambda area: area.width)


def run_operator(operator: Any, area_type: str = "VIEW_3D", **properties: Any) -> Steps:
    """Call `operator` in an editor, and wait for the job that it starts, if any."""
    area = find_area(area_type)
    with bpy.context.temp_override(window=bpy.context.window_manager.windows[0], area=area, region=area.regions[-1]):
        operator(**properties)
    status = importlib.import_module(f"{_PACKAGE}.jobs.supervisor").status
    while status.job:
        yield _REDRAW_WAIT_S
    if status.error:
        raise RuntimeError(status.error)
    yield from (_REDRAW_WAIT_S,) * 5  # the add-on arranges the editors from timers, with a redraw between them


def open_sidebar(area_type: str) -> Steps:
    """Open the Limbwise tab of an editor."""
    area = find_area(area_type)
    area.spaces.active.show_region_ui = True
    yield _REDRAW_WAIT_S
    next(region for region in area.regions if region.type == "UI").active_panel_category = "Limbwise"
    area.tag_redraw()
    yield _REDRAW_WAIT_S


def expand_panels(*names: str) -> None:
    """Register the top-level panels again, with only `names` expanded. The API cannot expand a panel."""
    panels = [getattr(bpy.types, name) for name in dir(bpy.types) if name.startswith("LIMBWISE_PT_")]
    panels = [panel for panel in panels if panel.bl_space_type == "VIEW_3D"]
    panels.sort(
        key=lambda panel: (hasattr(panel, "bl_parent_id"), panel.bl_label != "Correct", panel.bl_label != "Settings")
    )
    for panel in reversed(panels):
        bpy.utils.unregister_class(panel)
    identifiers = {}
    for panel in panels:
        # Blender remembers a panel's state by its identifier, so each gets a new one.
        previous_identifier = getattr(panel, "bl_idname", panel.__name__)
        identifiers[previous_identifier] = panel.bl_idname = previous_identifier + "x"
        if hasattr(panel, "bl_parent_id"):
            panel.bl_parent_id = identifiers[panel.bl_parent_id]
        panel.bl_options = set() if panel.bl_label in names else {"DEFAULT_CLOSED"}
        bpy.utils.register_class(panel)


def save_screenshot(path: Path) -> Steps:
    """Write the window to `path`. Blender's own screenshot is black with software OpenGL."""
    for area in bpy.context.window_manager.windows[0].screen.areas:
        area.tag_redraw()
    yield _REDRAW_WAIT_S
    subprocess.run(["import", "-window", "root", "-quality", "80", str(path)], check=True)


def import_character(path: Path) -> Steps:
    """Replace the default cube with the character at `path`, and make it the target."""
    bpy.data.objects.remove(bpy.data.objects["Cube"])
    yield from run_operator(bpy.ops.import_scene.gltf, filepath=str(path), bone_heuristic="TEMPERANCE")
    armature = next(candidate for candidate in bpy.context.scene.objects if candidate.type == "ARMATURE")
    armature.name = "Character"
    armature.show_in_front = False
    bpy.context.scene.limbwise.target = armature
    bpy.context.view_layer.objects.active = armature
    for candidate in bpy.context.scene.objects:
        candidate.select_set(candidate == armature)
    space = find_area("VIEW_3D").spaces.active
    space.shading.color_type = "TEXTURE"
    space.overlay.show_bones = space.overlay.show_relationship_lines = space.overlay.show_extras = False
    space.region_3d.view_location = (0, 0, 0.9)
    space.region_3d.view_distance = 4.5


def make_screenshots(footage: Path, output_directory: Path) -> Steps:
    """Follow the walk-through, from trimming to correcting."""
    scene = bpy.context.scene
    operators = bpy.ops.limbwise  # type: ignore[attr-defined]
    yield from open_sidebar("VIEW_3D")
    yield from run_operator(operators.add_footage, filepath=str(footage))
    yield from run_operator(operators.show_footage)
    scene.limbwise.frame_start, scene.limbwise.frame_end = _TRIM_FRAMES
    scene.frame_set(_SHOWN_FRAME)
    yield from save_screenshot(output_directory / "trim.jpg")

    scene.frame_set(scene.frame_start)
    yield from run_operator(operators.capture)
    expand_panels("Capture", "Settings", "Notes")
    yield from save_screenshot(output_directory / "capture.jpg")

    expand_panels("Review and Fix", "Correct")
    scene.frame_set(_SHOWN_FRAME)
    yield from run_operator(operators.review)
    yield from save_screenshot(output_directory / "review.jpg")

    yield from run_operator(operators.show_markers)
    yield from save_screenshot(output_directory / "markers.jpg")

    yield from run_operator(operators.review, "CLIP_EDITOR")
    yield from run_operator(operators.end_review)
    expand_panels("Action", "Export", "Advanced")
    find_area("VIEW_3D").spaces.active.region_3d.view_perspective = "PERSP"
    yield from open_sidebar("VIEW_3D")
    yield from save_screenshot(output_directory / "export.jpg")


def set_up_render(frames: range) -> None:
    """Add a floor, and aim the scene's camera at the character's path over `frames`."""
    scene = bpy.context.scene
    armature = scene.limbwise.target
    hips = armature.pose.bones[scene.limbwise.mappings[0].Hips]
    center = Vector()
    for frame in frames:
        scene.frame_set(frame)
        center += armature.matrix_world @ hips.head / len(frames)
    offset = Vector(_CAMERA_OFFSET_M)
    scene.camera.location = center + offset
    scene.camera.rotation_euler = offset.to_track_quat("Z", "Y").to_euler()
    scene.camera.data.angle = math.radians(34)
    bpy.ops.mesh.primitive_circle_add(vertices=64, radius=1.3, fill_type="NGON", location=(*center[:2], 0))
    scene.render.engine = "BLENDER_WORKBENCH"
    scene.render.resolution_x = scene.render.resolution_y = 3 * _TILE_PX // 2
    scene.display.render_aa = "OFF"  # the image is scaled down instead
    scene.display.shading.color_type = "TEXTURE"
    scene.display.shading.show_specular_highlight = False
    scene.view_settings.view_transform = "Standard"
    scene.view_settings.exposure = 0.7


def make_animation(footage: Path, output_path: Path) -> None:
    """Write a GIF of the footage beside the character that plays its take."""
    scene = bpy.context.scene
    frames = range(_TRIM_FRAMES[0], _TRIM_FRAMES[1] + 1, _ANIMATION_FRAME_STEP)
    set_up_render(frames)
    arguments = []
    with tempfile.TemporaryDirectory() as directory, av.open(str(footage)) as container:
        for frame, image in enumerate(container.decode(video=0), scene.frame_start):
            if frame in frames:
                footage_path = Path(directory, f"footage_{frame}.ppm")
                header = f"P6 {image.width} {image.height} 255\n".encode()
                footage_path.write_bytes(header + image.to_ndarray(format="rgb24").tobytes())
                scene.frame_set(frame)
                scene.render.filepath = f"{directory}/character_{frame}.png"
                bpy.ops.render.opengl(write_still=True, view_context=False)
                size = f"{_TILE_PX}x{_TILE_PX}"
                arguments += ["(", str(footage_path), scene.render.filepath, "-resize", f"{size}^"]
                arguments += ["-gravity", "center", "-extent", size, "+append", "+repage", ")"]
        delay = f"{_ANIMATION_FRAME_STEP}x{scene.render.fps}"
        options = ["+dither", "-fuzz", "4%", "-layers", "Optimize"]
        subprocess.run(["convert", "-delay", delay, *arguments, *options, str(output_path)], check=True)


def make_images(footage: Path, character: Path, output_directory: Path) -> Steps:
    """Write every image into `output_directory`."""
    bpy.context.scene.render.fps = 30
    yield from import_character(character)
    yield from make_screenshots(footage, output_directory)
    with bpy.context.temp_override(window=bpy.context.window_manager.windows[0]):
        make_animation(footage, output_directory / "sample.gif")


def main() -> None:
    """Run the steps from a timer, and quit Blender after the last."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("footage", "character", "output_directory"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    steps = make_images(**vars(parser.parse_args(sys.argv[sys.argv.index("--") + 1 :])))
    bpy.context.preferences.view.show_splash = False
    bpy.context.preferences.system.viewport_aa = "FXAA"  # draws once, instead of once for each sample

    def run_next_step() -> float | None:
        try:
            return next(steps)
        except StopIteration:
            pass
        except Exception:
            traceback.print_exc()
        bpy.ops.wm.quit_blender()
        return None

    bpy.app.timers.register(run_next_step, first_interval=_REDRAW_WAIT_S)


if __name__ == "__main__":
    main()
