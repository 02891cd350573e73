"""The settings and last report of batch capture, stored as `scene.limbwise_batch`."""

from typing import Any

from bpy.props import BoolProperty, CollectionProperty, EnumProperty, IntProperty, StringProperty
from bpy.types import PropertyGroup

from ..blender.compat import PATH_OPTIONS

RESULTS_DIRECTORY_NAME = "limbwise_results"


class LimbwiseBatchRow(PropertyGroup):
    """The result of one take in the last batch. `name` is the take's name."""

    status: StringProperty()
    quality: StringProperty()
    notes: StringProperty()
    take: StringProperty(subtype="FILE_PATH", options=PATH_OPTIONS)  # empty if the capture failed


class LimbwiseBatch(PropertyGroup):
    """The batch settings, and the rows of the last report."""

    folder: StringProperty(
        name="Takes",
        description="A directory with a video for each take, or a subdirectory of videos for a multi-camera take",
        subtype="DIR_PATH",
        options=PATH_OPTIONS,
    )
    output: StringProperty(
        name="Results",
        description="The output directory for motions, takes and the report. Leave empty for "
        f"{RESULTS_DIRECTORY_NAME} in the Takes directory",
        subtype="DIR_PATH",
        options=PATH_OPTIONS,
    )
    calibration: StringProperty(
        name="Calibration",
        description="For the takes that have no calibration in their own directory",
        subtype="FILE_PATH",
        options=PATH_OPTIONS,
    )
    format: EnumProperty(
        name="Format",
        items=[
            ("bvh", "BVH", "An animated skeleton"),
            ("trc", "TRC", "Joints as markers"),
            ("csv", "CSV", "A table of joints"),
        ],
        options=set(),
    )
    previews: BoolProperty(
        name="Previews", description="Also write videos of the skeleton over the footage", options=set()
    )
    blendshapes: BoolProperty(
        name="Blendshapes", description="Also write each face in Live Link Face's CSV layout", options=set()
    )
    again: BoolProperty(name="Redo All", description="Also capture the takes that are up to date", options=set())
    rows: CollectionProperty(type=LimbwiseBatchRow)
    row_index: IntProperty(name="Take", description="A take of the last batch")


def get_batch_state(scene: Any) -> LimbwiseBatch:
    """Return `scene.limbwise_batch`, which Blender's type stubs do not declare."""
    return scene.limbwise_batch


def find_selected_row(scene: Any) -> LimbwiseBatchRow | None:
    """Return the active row of the batch report, or None if `row_index` is out of range."""
    batch = get_batch_state(scene)
    return batch.rows[batch.row_index] if 0 <= batch.row_index < len(batch.rows) else None


CLASSES = (LimbwiseBatchRow, LimbwiseBatch)
