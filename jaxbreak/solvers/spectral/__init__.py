"""Periodic problems, solved by Exponax's pseudo-spectral ETDRK steppers."""
