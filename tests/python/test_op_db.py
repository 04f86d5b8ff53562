"""A slice of the sweep of PyTorch's operator samples. Importing those changes PyTorch's global
flags, so it runs in a process of its own."""

import json
import re
import subprocess
import sys
from pathlib import Path

SWEEP = Path(__file__).with_name("op_db_sweep.py")
TABLE = Path(__file__).parents[2] / "docs" / "operators.md"


def test_a_slice_has_no_fault_and_passes_what_the_table_says_passes(tmp_path):
    log = tmp_path / "log.jsonl"
    command = [sys.executable, SWEEP, "--slice", "120", "--samples", "4", "--log", log]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    records = map(json.loads, log.read_text().splitlines())
    verdicts = {(it["operator"], it["dtype"]): it["verdict"] for it in records}
    promised = {
        (name, dtype)
        for name, *cells in re.findall(r"^\| `(\S+)` \|(.*)\|(.*)\|$", TABLE.read_text(), re.M)
        for dtype, cell in zip(["f32", "i64"], cells, strict=True)
        if cell.startswith(" all ")
    }
    checked = promised & verdicts.keys()
    assert len(checked) >= 60
    assert [job for job in sorted(checked) if verdicts[job] != "pass"] == []
