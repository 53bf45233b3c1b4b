"""Training under a wall-clock budget, rollout, and checkpoints."""
