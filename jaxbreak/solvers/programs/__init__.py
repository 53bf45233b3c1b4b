"""Solvers that run in other processes: programs, and plain Python in workers."""
