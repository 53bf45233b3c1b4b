"""Inversions: recover an input from observations, by gradients through any method."""
