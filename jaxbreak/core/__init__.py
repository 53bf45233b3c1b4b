"""The four ideas: task, method, dataset and measurement. Nothing here imports JAX."""
