"""Facial capture: landmark detection, expressions, gaze and head rotation."""
