"""Export a trained model, to run without jaxbreak."""
