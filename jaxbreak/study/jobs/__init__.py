"""The units of work.

A job is a value: its key hashes what determines it, and running it gives one record.
"""

from jaxbreak.study.jobs.job import Job, TimeGeneration
from jaxbreak.study.jobs.model import TimeStep, Train
from jaxbreak.study.jobs.solver import Calibrate, Generate, MeasureRung, SearchLadder

__all__ = [
    "Calibrate",
    "Generate",
    "Job",
    "MeasureRung",
    "SearchLadder",
    "TimeGeneration",
    "TimeStep",
    "Train",
]
