"""A trained model in a user's hands: train, load, call, save and export it."""
