"""The Blender add-on. This module registers all of its classes, scene properties and handlers.

Enabling the add-on must be fast even without cached bytecode, so the retargeting and export modules are imported
inside the functions that first need them.
"""

from collections.abc import Callable
from typing import Any

import bpy
from bpy.props import CollectionProperty, PointerProperty

from .animation.results import keyframe_handlers
from .jobs import supervisor
from .operators import batch as batch_operators
from .operators import calibration, capture, casting, character, footage, pose_corrections, take_list, trim
from .operators import face as face_operators
from .operators import review as review_operators
from .operators import training as training_operators
from .review import handles, overlays
from .state import batch as batch_state
from .state import project_paths, properties, take_store
from .state import review as review_state
from .state import training as training_state
from .ui import (
    batch_panels,
    character_panels,
    face_panels,
    main_panels,
    people_panels,
    review_panels,
    thumbnails,
    training_panels,
)

_register_classes, _unregister_classes = bpy.utils.register_classes_factory(
    (
        *properties.CLASSES,
        *review_state.CLASSES,
        *batch_state.CLASSES,
        *training_state.CLASSES,
        *footage.CLASSES,
        *trim.CLASSES,
        *capture.CLASSES,
        *calibration.CLASSES,
        *character.CLASSES,
        *face_operators.CLASSES,
        *review_operators.CLASSES,
        *pose_corrections.CLASSES,
        *handles.CLASSES,
        *take_list.CLASSES,
        *casting.CLASSES,
        *batch_operators.CLASSES,
        *training_operators.CLASSES,
        # Panels with equal `bl_order` appear in the sidebar in registration order.
        *main_panels.CLASSES,
        *character_panels.CLASSES,
        *face_panels.CLASSES,
        *review_panels.CLASSES,
        *people_panels.CLASSES,
        *batch_panels.CLASSES,
        *training_panels.CLASSES,
    )
)
_SCENE_PROPERTIES = {
    "limbwise": PointerProperty(type=properties.LimbwiseScene),
    "limbwise_performers": CollectionProperty(type=properties.LimbwisePerformer),
    "limbwise_review": PointerProperty(type=review_state.LimbwiseReview),
    "limbwise_batch": PointerProperty(type=batch_state.LimbwiseBatch),
    "limbwise_training": PointerProperty(type=training_state.LimbwiseTraining),
}
# Pairs of a handler list and a handler to append to it. Handlers are called in this order.
_HANDLERS: tuple[tuple[list[Any], Callable[..., None]], ...] = (
    (bpy.app.handlers.save_pre, project_paths.collect_takes_before_save),
    (bpy.app.handlers.load_pre, project_paths.clean_up_before_load),
    (bpy.app.handlers.load_pre, supervisor.reset_jobs),
    (bpy.app.handlers.load_post, project_paths.remap_paths_after_load),
    (keyframe_handlers, character.sync_keyed_armatures),
    (keyframe_handlers, trim.show_keyframed_take),
    (keyframe_handlers, review_operators.sync_review_with_take),
    (review_state.take_selection_handlers, take_list.handle_take_selection),
)


def register() -> None:
    """Enable the add-on."""
    _register_classes()
    for name, definition in _SCENE_PROPERTIES.items():
        setattr(bpy.types.Scene, name, definition)
    for handlers, handler in _HANDLERS:
        handlers.append(handler)
    overlays.add_draw_handlers()
    thumbnails.create_preview_collection()


def unregister() -> None:
    """Disable the add-on, terminating its workers and deleting its temporary takes."""
    supervisor.reset_jobs()  # Blender is about to delete the wheels that the worker has loaded
    take_store.delete_temporary_takes()
    thumbnails.remove_preview_collection()
    overlays.remove_draw_handlers()
    for handlers, handler in _HANDLERS:
        handlers.remove(handler)
    for name in _SCENE_PROPERTIES:
        delattr(bpy.types.Scene, name)
    _unregister_classes()
