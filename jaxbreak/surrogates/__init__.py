"""Wrappers that make a method of a network, and the models that a study can name."""
