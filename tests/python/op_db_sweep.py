"""Runs PyTorch's own operator samples through the backend in strict mode, against eager PyTorch.

Results are appended to a log, one line for each operator and dtype. A later run skips what the log
has, so an interrupted sweep goes on where it stopped. The exit status is 1 if anything is wrong.
"""

import argparse
import copy
import fnmatch
import gc
import itertools
import json
import multiprocessing
import os
import random
import re
import sys
import time
import warnings
from pathlib import Path

import torch
from torch._subclasses import fake_tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import hostjit
from hostjit._torch.backend.entry import compile_function
from op_db_table import VERDICTS, accept, cell, read, summary

DTYPES = {"f32": torch.float32, "i64": torch.int64, "f16": torch.float16, "bf16": torch.bfloat16}
SAMPLES_IN_A_GRAPH = 16
# Operators with more come last, so that a sweep shows early how most of them fare.
MANY_SAMPLES = 40
FAULTS = ("wrong", "crash")
# Dynamo breaks the graph at these, so no backend is ever handed the operator.
UNTRACEABLE = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
    fake_tensor.UnsupportedFakeTensorException,
    GuardOnDataDependentSymNode,
)
# PyTorch does not say which of several equal elements these pick.
FREE_AMONG_TIES = ("topk", "kthvalue")


class Trial:
    """One sample, as a function of its tensors."""

    def __init__(self, operator, sample):
        self.operator = operator
        self.leaves, self.structure = pytree.tree_flatten(
            (sample.input, sample.args, sample.kwargs), is_leaf=lambda it: type(it) is torch.Size
        )
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]
        self.after = copy.deepcopy(self.tensors)
        self.expected = self(*self.after)

    def __call__(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(it, torch.Tensor) else it for it in self.leaves]
        first, args, kwargs = self.structure.unflatten(leaves)
        results = pytree.tree_leaves(self.operator(first, *args, **kwargs))
        return [result for result in results if result is not None]

    def check(self, results, arguments):
        if self.operator.name in FREE_AMONG_TIES:
            results = [results[0], self.same_choice(results[1])]
        pairs = zip([*results, *arguments], [*self.expected, *self.after], strict=True)
        for result, expected in pairs:
            if self.operator.has_nondeterministic_output:
                result, expected = torch.zeros_like(result), torch.zeros_like(expected)
            assert_agree(result, expected)

    def same_choice(self, indices):
        """Eager's indices, if these are distinct and point at the same values."""
        x, args, kwargs = self.structure.unflatten(self.leaves)
        expected = self.expected[1]
        if x.ndim == 0 or (indices.shape, indices.dtype) != (expected.shape, expected.dtype):
            return indices
        dim = args[1] if len(args) > 1 else kwargs.get("dim", -1)
        both = [it if it.ndim == x.ndim else it.unsqueeze(dim) for it in (indices, expected)]
        is_distinct = both[0].sort(dim).values.diff(dim=dim).all()
        return (
            expected
            if is_distinct and x.gather(dim, both[0]).equal(x.gather(dim, both[1]))
            else indices
        )


def assert_agree(result, expected):
    assert isinstance(result, torch.Tensor) == isinstance(expected, torch.Tensor), "not a tensor"
    result, expected = torch.as_tensor(result), torch.as_tensor(expected)
    tolerances = {"rtol": 0, "atol": 0}
    if expected.is_floating_point() and expected.numel() > 0:
        # Sums in another order differ by the rounding of their largest terms.
        scale = expected.float().nan_to_num(0, 0, 0).abs().max().item()
        unit = max(torch.finfo(expected.dtype).eps, 1e-6)
        tolerances = {"rtol": max(1e-4, 4 * unit), "atol": max(1e-5, unit * scale)}
    torch.testing.assert_close(result, expected, equal_nan=True, **tolerances)


def run_together(trials):
    def function(*tensors):
        given = iter(tensors)
        return [trial(*(next(given) for _ in trial.tensors)) for trial in trials]

    arguments = [copy.deepcopy(trial.tensors) for trial in trials]
    flat = [tensor for tensors in arguments for tensor in tensors]
    results = iter(compile_function(function, flat, strict=True)(*flat))
    results = (result for result in results if result is not None)
    for trial, tensors in zip(trials, arguments, strict=True):
        trial.check([next(results) for _ in trial.expected], tensors)


def judge(trials):
    """The verdict and its reason, for each sample."""
    try:
        run_together(trials)
        return [("pass", "")] * len(trials)
    except Exception as error:
        if len(trials) > 1:
            return [outcome for trial in trials for outcome in judge([trial])]
        return [classify(error)]


def classify(error):
    text = str(error)
    if isinstance(error, hostjit.ProgramError) and "cannot convert" in text:
        return "refused", re.findall(r"^  (\S.*)", text, re.MULTILINE)[0]
    if isinstance(error, UNTRACEABLE):
        return "untraceable", type(error).__name__
    reason = f"{type(error).__name__}: {' '.join(text.split())[:300]}"
    return "wrong" if isinstance(error, AssertionError) else "crash", reason


def trials_of(operator, dtype, options):
    torch.manual_seed(options.seed)
    samples = list(operator.sample_inputs("cpu", DTYPES[dtype], set_seed=False))
    if options.samples and len(samples) > options.samples:
        samples = random.Random(options.seed).sample(samples, options.samples)
    for sample in samples:
        try:
            yield Trial(operator, sample)
        except Exception:
            # Eager PyTorch refuses it too.
            continue


def sweep_one(operator, dtype, options):
    trials = list(trials_of(operator, dtype, options))
    # If samples from all over the list are refused for one reason, the rest is not traced.
    probes = trials[:: max(len(trials) // 3, 1)]
    outcomes = judge(probes[:1])
    if outcomes and outcomes[0][0] != "pass":
        outcomes += [outcome for trial in probes[1:] for outcome in judge([trial])]
        if len(set(outcomes)) == 1:
            trials = probes
    rest = [trial for trial in trials if trial not in probes[: len(outcomes)]]
    for start in range(0, len(rest), SAMPLES_IN_A_GRAPH):
        outcomes += judge(rest[start : start + SAMPLES_IN_A_GRAPH])
    verdict, reason = max(
        outcomes, key=lambda it: VERDICTS.index(it[0]), default=("untraceable", "no samples")
    )
    passed = sum(outcome[0] == "pass" for outcome in outcomes)
    return {"verdict": verdict, "reason": reason, "passed": passed, "tried": len(outcomes)}


def append(log, operator, dtype, record):
    with log.open("a") as file:
        print(json.dumps({"operator": operator.full_name, "dtype": dtype} | record), file=file)


def has_many_samples(job):
    samples = job[0].sample_inputs("cpu", DTYPES[job[1]], set_seed=False)
    return any(True for _ in itertools.islice(samples, MANY_SAMPLES, None))


def work(jobs, options):
    # Collections would otherwise walk all of PyTorch and op_db, again and again.
    gc.freeze()
    gc.set_threshold(50_000)
    os.environ["HOSTJIT_CACHE"] = "0"
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for operator, dtype in sorted(jobs, key=has_many_samples):
        # This line stands if the process dies.
        died = {"verdict": "crash", "reason": "the process died", "passed": 0, "tried": 0}
        append(options.log, operator, dtype, died)
        start = time.process_time()
        record = sweep_one(operator, dtype, options)
        seconds = round(time.process_time() - start, 2)
        append(options.log, operator, dtype, record | {"seconds": seconds})


def jobs_of(options):
    operators = [
        operator
        for operator in op_db
        if any(fnmatch.fnmatch(operator.full_name, pattern) for pattern in options.operators)
    ]
    jobs = [
        (operator, dtype)
        for operator in operators
        for dtype in options.dtypes
        if operator.supports_dtype(DTYPES[dtype], "cpu")
    ]
    return random.Random(options.seed).sample(jobs, options.slice) if options.slice else jobs


def sweep(jobs, options):
    kept = [it for it in read(options.log).values() if it["verdict"] not in options.again]
    options.log.parent.mkdir(parents=True, exist_ok=True)
    options.log.write_text("".join(json.dumps(record) + "\n" for record in kept))
    while True:
        done = read(options.log)
        left = [job for job in jobs if (job[0].full_name, job[1]) not in done]
        if not left:
            return
        worker = multiprocessing.get_context("fork").Process(target=work, args=(left, options))
        worker.start()
        worker.join()
        if len(read(options.log)) == len(done):
            sys.exit("the sweep failed before its first operator")


def records_of(jobs, log):
    done = read(log)
    return [
        done.get((operator.full_name, dtype))
        or {"operator": operator.full_name, "dtype": dtype, "verdict": "not run", "passed": 0}
        for operator, dtype in jobs
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", default=["*"], help="names, or shell patterns")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=["f32", "i64"])
    parser.add_argument("--log", type=Path, default=Path("build/op_db.jsonl"))
    parser.add_argument("--again", nargs="+", choices=VERDICTS, default=[], help="rerun these")
    parser.add_argument("--samples", type=int, help="at most this many for each operator")
    parser.add_argument("--slice", type=int, help="only this many pairs of operator and dtype")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--accept", action="store_true", help="expect these verdicts from now on")
    parser.add_argument("--report", action="store_true", help="run nothing: report on the log")
    options = parser.parse_args()
    jobs = jobs_of(options)
    if not options.report:
        sweep(jobs, options)
    records = records_of(jobs, options.log)
    if options.accept:
        accept(records)
    faults = [record for record in records if record["verdict"] in FAULTS]
    for record in faults:
        print(record["operator"], record["dtype"], cell(record), file=sys.stderr)
    print(json.dumps(summary(records)))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
