"""Follows docs/tutorial.md: writes its files, runs its commands, and compares what they print."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_step_prints_what_the_tutorial_shows(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    for text, name in re.findall(r"^```\w+\n((?:#|//) (step\S+)\n.*?)^```", page, re.M | re.S):
        (tmp_path / name).write_text(text)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"HOSTJIT": str(ROOT), "PATH": path}
    steps = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", page, re.M)
    assert len(steps) == page.count("\n$ ") > 0
    for command, shown in steps:
        ran = subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stderr
        assert ran.stdout == shown, command
