"""Blender's entry point. The add-on is imported on registration, so that tools can import this file without bpy."""


def register() -> None:
    from . import addon

    addon.register()


def unregister() -> None:
    from . import addon

    addon.unregister()
