"""The classical side: problems, their rungs, and the search for the cheapest ones."""
