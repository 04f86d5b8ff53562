"""Collectives among real processes on this machine. The programs that they run are in ranks/."""

import json
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hostjit

ROOT = Path(__file__).parents[2]
WORKERS = Path(__file__).with_name("ranks")
SIZES = [2, 4] if "HOSTJIT_LONG_TESTS" in os.environ else [2]
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
ALL_REDUCE = "func @f(%x: f32[N]) { %y = all_reduce(%x)\n return %y }"


def output_of(command, check=True, **variables):
    environment = ENVIRONMENT | variables
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0 or not check, run.stdout + run.stderr
    return run.stdout + run.stderr


def mpirun(size, *command, check=True):
    local = "--mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo"
    flags = f"--allow-run-as-root --oversubscribe --bind-to none {local} -n {size}"
    return output_of(["mpirun", *flags.split(), *command], check)


def test_a_process_alone_is_a_world_of_one(capsys):
    runpy.run_path(str(WORKERS / "meanings.py"))["check_all"]()
    assert capsys.readouterr().out == "rank 0 of 1 is right\n"


@pytest.mark.parametrize("size", SIZES)
def test_collectives_and_failures(size):
    assert (
        mpirun(size, sys.executable, WORKERS / "meanings.py").count(f"of {size} is right") == size
    )


@pytest.mark.parametrize("size", [2, 4])
def test_the_example_equals_one_process(size):
    output = mpirun(size, sys.executable, ROOT / "examples/tensor_parallel.py")
    assert sum(map(int, re.findall(rf"of {size} holds (\d+) of 386", output))) == 386
    assert "largest difference" in output


@pytest.mark.parametrize("size", SIZES)
def test_the_command_line_gives_the_stated_result(size, cli, engine, tmp_path):
    (case,) = (ROOT / "tests/cases").glob("ranks_*.hir")
    stated = {
        key: json.loads(it) for key, it in re.findall(r"// (args|results): (.*)", case.read_text())
    }
    inputs = []
    for name, value in zip(["x", "w1", "w2"], stated["args"], strict=True):
        np.save(tmp_path / name, np.array(value, np.float32))
        inputs += ["--input", f"{name}={tmp_path / name}.npy"]
    output = mpirun(size, cli, "run", case, *inputs, "--engine", engine, "--output", tmp_path)
    assert f"rank {size - 1}: result 0:" in output
    for folder in (tmp_path, tmp_path / f"rank{size - 1}"):
        assert np.load(folder / "0.npy").tolist() == stated["results"][0]


def test_an_embedders_mpi_communicator():
    script = f"""
import hostjit, numpy
from mpi4py import MPI
x = numpy.array([MPI.COMM_WORLD.rank + 1], "f4")
assert hostjit.compile({ALL_REDUCE!r}, communicator=MPI.COMM_SELF)(x) == x
assert hostjit.compile({ALL_REDUCE!r}, communicator=MPI.COMM_WORLD.Dup())(x) == 3
assert hostjit.compile({ALL_REDUCE!r})(x) == 3
"""
    mpirun(2, sys.executable, "-c", script)


def assert_survivor_was_told(output):
    assert re.search(r"<text>:6:\d+: error: rank 0 of 2 has lost contact", output), output
    assert "the ranks lost contact in an earlier call" in output


def test_a_killed_rank_ends_the_other_with_an_error():
    # Without this flag, mpirun would end the survivor before it could tell.
    output = mpirun(2, "--enable-recovery", sys.executable, WORKERS / "killed.py", check=False)
    assert_survivor_was_told(output)
    assert "a rank has not answered within 3 s" in output


def test_pytorch_under_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    addresses = f"--local-addr 127.0.0.1 --master-addr 127.0.0.1 --master-port {port}"
    flags = ["--nproc-per-node", "2", *addresses.split()]
    script = [WORKERS / "with_torch.py", ROOT / "examples/tensor_parallel_torch.py"]
    output = output_of([sys.executable, "-m", "torch.distributed.run", *flags, *script], False)
    assert output.count("the imports are right") == 2, output
    assert output.count("largest difference from one process") == 2
    assert_survivor_was_told(output)


def test_ranks_that_cannot_be_reached_are_an_error(cli, tmp_path):
    (path := tmp_path / "f.hir").write_text(ALL_REDUCE)
    command = [cli, "run", path, "--dim", "N=2"]
    missing = str(tmp_path / "missing.so")
    assert "result 0" in output_of(command, HOSTJIT_MPI=missing)
    launched = output_of(command, False, HOSTJIT_MPI=missing, OMPI_COMM_WORLD_SIZE="2")
    assert "error: Open MPI cannot be opened" in launched
    assert "not by one for Open MPI" in output_of(command, False, PMI_SIZE="2")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank_timeout": 0}, "must be above 0"),
        ({"rank_timeout": float("nan")}, "must be above 0"),
        ({"rank_timeout": "1"}, "number of seconds"),
        ({"communicator": 3}, "must be a PyTorch ProcessGroup"),
        ({"cross_check": True}, "check mode cannot take this"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(hostjit.ProgramError, match=message):
        hostjit.compile(ALL_REDUCE, **options)
