"""A slice of the sweep of PyTorch's operator samples. Importing those changes PyTorch's global
flags, so it runs in a process of its own."""

import subprocess
import sys
from pathlib import Path

import op_db_table

SWEEP = Path(__file__).with_name("op_db_sweep.py")


def verdicts_in(log):
    return {job: record["verdict"] for job, record in op_db_table.read(log).items()}


def test_a_slice_has_no_fault_and_passes_what_is_expected_to(tmp_path):
    log = tmp_path / "log.jsonl"
    command = [sys.executable, SWEEP, "--slice", "120", "--samples", "4", "--log", log]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    verdicts, expected = verdicts_in(log), verdicts_in(op_db_table.EXPECTED)
    checked = sorted(job for job in verdicts if expected.get(job) == "pass")
    assert len(checked) >= 60
    assert [job for job in checked if verdicts[job] != "pass"] == []


def test_the_page_is_made_from_the_expectations():
    assert op_db_table.PAGE.read_text().endswith(op_db_table.results())
