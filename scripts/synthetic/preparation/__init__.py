"""Conversion of public motion corpora, and synthesis of what they lack, for `model_training/prepare_motion.py`."""
