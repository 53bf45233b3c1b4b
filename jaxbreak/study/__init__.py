"""From a study to its records: study → plan → jobs → run folder."""
