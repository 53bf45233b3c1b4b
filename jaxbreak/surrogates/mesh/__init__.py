"""Surrogates on meshes."""
