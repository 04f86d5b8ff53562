import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def cli():
    """The path of the `hostjit` executable."""
    path = Path(sys.executable).with_name("hostjit")
    assert path.exists(), f"{path} is missing: run ./dev build"
    return path


@pytest.fixture(params=["interp", "jit"])
def engine(request):
    return request.param
