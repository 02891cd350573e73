"""Boosted pictorial structures (Amin et al. 2013): a detector that can be trained on a CPU."""
