"""Data files that other programs wrote. They are read in parts, and never changed."""
