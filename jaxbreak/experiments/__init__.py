"""The paper's experiments.

Each declares a study, and runs as `python -m jaxbreak.experiments.NAME`.
"""
