import os

import pytest

from jaxbreak import InputError
from jaxbreak.solvers.breakflow.problem import backend
from jaxbreak.solvers.breakflow.toolchain import toolchain


@pytest.fixture(scope="session")
def tools():
    """Real Gmsh and real PyFR.

    Without them a test skips and says what to install, except in CI.
    """
    try:
        return toolchain(backend())
    except InputError as error:
        (pytest.fail if os.environ.get("JAXBREAK_REQUIRE_BREAKFLOW") else pytest.skip)(
            str(error)
        )
