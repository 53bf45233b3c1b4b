"""Training under a wall-clock budget, and checkpoints."""
