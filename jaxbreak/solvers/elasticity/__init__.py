"""A rubber plate with a void, by finite elements."""
