import os
import sys
from pathlib import Path

import pytest

# Tests exercise the compiler, and leave the user's cache alone.
os.environ["HOSTJIT_CACHE"] = "0"


@pytest.fixture(scope="session")
def cli():
    """The path of the `hostjit` executable."""
    path = Path(sys.executable).with_name("hostjit")
    assert path.exists(), f"{path} is missing: run ./dev build"
    return path


@pytest.fixture(params=["interp", "jit"])
def engine(request):
    return request.param
