"""From records to N*: pure NumPy and SciPy, with no measuring."""
