"""Each program in tests/cases does what its comments say."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hostjit

CASES = sorted((Path(__file__).parents[1] / "cases").glob("*.hir"))
DTYPES = {"f32": np.float32, "f64": np.float64, "i64": np.int64, "bool": np.bool_}


def cases_with(comment):
    paths = [path for path in CASES if comment in path.read_text()]
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def arguments(text, values):
    types = re.findall(r"%\w+: (\w+)(\[?)", text[text.index("func @") :].split("->")[0])
    pairs = zip(values, types, strict=True)
    return [
        np.array(value, DTYPES[dtype]) if bracket else value for value, (dtype, bracket) in pairs
    ]


def assert_results(results, expected):
    results = results if isinstance(results, tuple) else (results,)
    for result, value in zip(results, expected, strict=True):
        assert np.shape(result) == np.shape(value)
        if np.asarray(result).dtype.kind == "f":
            np.testing.assert_allclose(result, value, rtol=1e-5, atol=1e-5)
        else:
            np.testing.assert_array_equal(result, value)


@cases_with("// args:")
def test_calls(path, engine):
    text = path.read_text()
    function = hostjit.compile(text, engine=engine)
    calls = re.findall(r"// args: (.*)\n// (?:fails|results: (.*))", text)
    assert len(calls) == text.count("// args:")
    for given, wanted in calls:
        args = arguments(text, json.loads(given))
        if wanted:
            assert_results(function(*args), json.loads(wanted))
        else:
            with pytest.raises(hostjit.Error):
                function(*args)
        for after, before in zip(args, json.loads(given), strict=True):
            np.testing.assert_array_equal(after, before)
        assert function.stats()["live_bytes"] == 0


@cases_with("// refused here")
def test_refusals(path, cli, engine):
    text = path.read_text()
    line = text[: text.index("// refused here")].count("\n") + 1
    run = subprocess.run([cli, "opt", path], capture_output=True, text=True)
    assert run.returncode == 1
    assert f"{path.name}:{line}:" in run.stderr
    with pytest.raises(hostjit.ProgramError, match=f":{line}:"):
        hostjit.compile(text, engine=engine)


@cases_with("// dealloc depths:")
def test_dealloc_depths(path, cli):
    command = [cli, "opt", path, "--passes", "insert-allocs,insert-deallocs"]
    printed = subprocess.check_output(command, text=True)
    heads = [printed[: found.start()] for found in re.finditer(r"\bdealloc\(", printed)]
    depths = [head.count("{") - head.count("}") - 1 for head in heads]
    assert depths == json.loads(re.search(r"// dealloc depths: (.*)", path.read_text())[1])
