"""Tell whether a solver that cannot be traced has changed, by solving a sample again.

A run folder keeps the first test trajectory of each version, or revision, of such a
solver that it has met, with digests of the files that it led to. The name of the
revision that a solver agrees with becomes part of its identity. The versions of an
external model's function are told apart in the same way.
"""

from functools import partial

import numpy as np

from jaxbreak.core.dataset import InMemory
from jaxbreak.core.errors import blame, is_mistake, within
from jaxbreak.core.layout import START
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.programs.program import UNTIMED_SAMPLE
from jaxbreak.solvers.recognition import Probe, known, sources
from jaxbreak.solvers.source import Source
from jaxbreak.storage.code import sources_of
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.watch import Watch
from jaxbreak.study.setup import Setup


def is_needed(setup: Setup) -> bool:
    is_called = any(one.kind == "call" for one in setup.external_models)
    return is_called or _has_opaque_solver(setup)


def revisions(setup: Setup, folder: RunFolder) -> dict[str, str]:
    """The present version of each rung and model that only a probe can identify."""
    with within(setup.label):
        return _of_rungs(setup, folder) | _of_models(setup, folder)


def _has_opaque_solver(setup: Setup) -> bool:
    return any(setup.identity(rung).opaque for rung in setup.named_rungs)


def _of_models(setup: Setup, folder: RunFolder) -> dict[str, str]:
    """The version of each function that is an external model.

    One whose answers scatter cannot be recognised by them, so it is new at each run.
    """
    called = [one for one in setup.external_models if one.kind == "call"]
    if not called:
        return {}
    problem, sampler = setup.problem, setup.problem.sampler()
    start = {START: sampler(seeds(setup.study.data_seed, "test", range(1)))}
    drawn = sampler.inputs(start[START])
    sample = start | {name: np.nan_to_num(values) for name, values in drawn.items()}
    layout = problem.layout
    if not layout.is_steady or layout.mesh or layout.known.keys() - sample.keys():
        with blame("the solver"):
            sample |= problem.method(setup.ladder.reference)(start | UNTIMED_SAMPLE)
    inputs, found = setup.task.inputs(InMemory(sample), slice(0, 1)), {}
    for one in called:
        watch = Watch(partial(sources_of, one.model.predict))
        with within(one.revision_name):
            probe = Probe(one.method(), inputs)
        versions, files = folder.path / "probes" / one.key, watch.ended()
        earlier = known(probe.matches, files, versions)
        found[one.revision_name] = earlier or probe.kept(files, versions)
    return found


def _of_rungs(setup: Setup, folder: RunFolder) -> dict[str, str]:
    """The version of each opaque rung, by its name.

    Of the ladder search's candidates, only the first is probed, and stands for all.
    """
    if not _has_opaque_solver(setup):
        return {}
    listed = [*setup.named_rungs, *setup.ladder.candidates()[:1]]
    rungs = {rung.name: rung for rung in listed if setup.identity(rung).opaque}
    # All are watched throughout, since one rung's log may lie among another's files.
    watches = {n: Watch(partial(sources, setup.problem, r)) for n, r in rungs.items()}
    probes = {name: _probe(setup, rung) for name, rung in rungs.items()}
    found = {}
    for name, probe in probes.items():
        if probe is None:
            found[name] = "failed"  # its own job will fail too, and say why
            continue
        versions = folder.path / "probes" / setup.identity(rungs[name]).digest
        files = watches[name].ended()
        with blame(f"the solver at {name}"):
            earlier = known(probe.reproduces, files, versions)
            if not earlier and name == setup.ladder.reference.name:
                probe.require_seeded(setup.problem.layout.is_steady)
        found[name] = earlier or probe.kept(files, versions)
    return found


def _probe(setup: Setup, rung: Rung) -> Probe | None:
    source = Source(setup.problem, rung, setup.study.data_seed, "")
    with blame(f"the solver at {rung.name}"):
        try:
            return Probe.of_source(source, "test")
        except Exception as error:
            if rung.name == setup.ladder.reference.name or is_mistake(error):
                raise
            return None
