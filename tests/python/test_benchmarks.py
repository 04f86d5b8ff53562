"""The harness reports what it measured. Nothing here judges a time."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import contender
import report


def test_a_run_checks_times_and_records_each_engine(tmp_path):
    command = [sys.executable, Path(report.__file__).with_name("compare.py"), "TINY"]
    options = ["--engines", "hostjit", "eager", "--threads", "1", "--rounds", "3"]
    printed = subprocess.check_output([*command, *options, "--out", tmp_path], text=True)
    ours, theirs = json.loads((tmp_path / "results.json").read_text())["results"]
    assert (ours["engine"], theirs["engine"]) == ("hostjit", "eager")
    assert len(ours["seconds"]) == len(theirs["seconds"]) == 3
    assert ours["compile_seconds"] > 0 == theirs["compile_seconds"]
    assert ours["tracing_seconds"] > 0
    assert "| tiny | 1 | **" in printed
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_result_is_not_timed():
    expected = torch.tensor([1.0, -2.0])
    assert contender.check([expected.numpy()], expected) == 0
    for wrong in (expected * 1.001, expected[:1], expected * torch.nan):
        with pytest.raises(AssertionError):
            contender.check(wrong, expected)


def test_the_best_peer_is_the_quickest_that_ran(capsys):
    def result(engine, *seconds, failure=None):
        return contender.Result("w", engine, 1, "cpu", failure, seconds=list(seconds))

    results = [
        result("hostjit", 2, 4, 2),
        result("eager", 20, 40, 20),
        result("inductor", 1, 2, 9),
        result("onnxruntime", failure="no loops"),
        result("backend", 0.1, 0.1, 0.1),
    ]
    report.print_tables([{it.engine: it for it in results}])
    printed = capsys.readouterr().out
    assert "| w | 1 | **0.50x** Inductor | 10.0x | 0.50x | 20.0x |  |" in printed
    assert "ONNX Runtime cannot run `w`: no loops" in printed
