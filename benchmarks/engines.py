"""The ways to run a workload, each with its best settings."""

import pkgutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import hostjit
from workloads import Function, Workload

Runner = Callable[..., object]
# What to call, and with what.
Call = tuple[Runner, tuple]


@dataclass(frozen=True)
class Engine:
    title: str
    # Takes the workload, the number of threads and a folder for files.
    prepare: Callable[[Workload, int, Path], Call]
    # The functions that turn a traced graph into code. The rest of preparing counts as tracing.
    compilers: tuple[str, ...] = ()
    is_peer: bool = True
    devices: tuple[str, ...] = ("cpu", "cuda")


def eager(workload: Workload, _threads: int, _folder: Path) -> Call:
    return workload.plain or workload.module, workload.args


def through_dynamo(workload: Workload, _threads: int, _folder: Path, **how: object) -> Call:
    # A bare function is quicker to call than a module, but a loop in Python would break the graph.
    module = workload.module
    function = module.function if isinstance(module, Function) else module
    return torch.compile(function, dynamic=False, **how), workload.args


def freeze_weights() -> None:
    # For the whole process, since Dynamo too reads it, to hand the weights over as constants.
    torch._inductor.config.freezing = True


def inductor_frozen(workload: Workload, threads: int, folder: Path) -> Call:
    freeze_weights()
    return through_dynamo(workload, threads, folder, options={"cpp_wrapper": True})


def backend(workload: Workload, threads: int, folder: Path, freeze: bool) -> Call:
    options = {"strict": True, "freeze": freeze, "threads": threads}
    return through_dynamo(workload, threads, folder, backend="hostjit", options=options)


def aot_inductor(workload: Workload, _threads: int, folder: Path) -> Call:
    freeze_weights()
    package = folder / "model.pt2"
    if not package.exists():
        program = torch.export.export(workload.module, workload.args)
        torch._inductor.aoti_compile_and_package(program, package_path=str(package))
    # The loader's own method spares the flattening of arguments and results in Python.
    model = torch._inductor.aoti_load_package(str(package), run_single_threaded=True)
    return model.loader.run, (list(workload.args),)


def onnx_runtime(workload: Workload, threads: int, folder: Path) -> Call:
    import onnxruntime

    device = workload.args[0].device.type
    provider = f"{device.upper()}ExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        raise RuntimeError(f"this build has no {provider}")
    path = folder / "model.onnx"
    if not path.exists():
        torch.onnx.export(workload.module, workload.args, path, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=[provider])
    inputs = [it.name for it in session.get_inputs()]
    feed = {name: it.cpu().numpy() for name, it in zip(inputs, workload.args, strict=True)}
    return session.run, ([session.get_outputs()[0].name], feed)


def from_torch(workload: Workload, threads: int, _folder: Path, engine: str) -> Call:
    module, args = workload.module, workload.args
    return hostjit.from_torch(module, args, threads=threads, engine=engine), args


INDUCTOR = ("torch._inductor.compile_fx:_compile_fx_inner",)
HOSTJIT = (
    "hostjit._torch.module.compiled:import_program",
    "hostjit._torch.backend.entry:compile_graph",
    "hostjit._torch.backend.native:compile_text",
)

ENGINES = {
    "hostjit": Engine("hostjit", partial(from_torch, engine="jit"), HOSTJIT, is_peer=False),
    "eager": Engine("eager", eager),
    "inductor": Engine("Inductor", through_dynamo, INDUCTOR),
    "inductor_frozen": Engine("Inductor frozen", inductor_frozen, INDUCTOR),
    "cuda_graphs": Engine(
        "reduce-overhead",
        partial(through_dynamo, mode="reduce-overhead"),
        INDUCTOR,
        devices=("cuda",),
    ),
    "aoti": Engine("AOTInductor", aot_inductor, INDUCTOR),
    "onnxruntime": Engine("ONNX Runtime", onnx_runtime, ("onnxruntime:InferenceSession",)),
    "backend": Engine("backend", partial(backend, freeze=False), HOSTJIT, is_peer=False),
    "backend_frozen": Engine("backend frozen", partial(backend, freeze=True), HOSTJIT, False),
    "interpreter": Engine(
        "interpreter", partial(from_torch, engine="interp"), HOSTJIT, False, ("cpu",)
    ),
}


class Stopwatch:
    """The time spent inside some functions, which may call each other."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._depth = 0

    @contextmanager
    def watching(self, names: tuple[str, ...]) -> Iterator[None]:
        with ExitStack() as patches:
            for name in names:
                module, _, attribute = name.partition(":")
                timed = partial(self._time, pkgutil.resolve_name(name))
                patches.enter_context(
                    mock.patch.object(pkgutil.resolve_name(module), attribute, timed)
                )
            yield

    def _time(self, function: Runner, *args: object, **kwargs: object) -> object:
        start = time.perf_counter()
        self._depth += 1
        try:
            return function(*args, **kwargs)
        finally:
            self._depth -= 1
            self.seconds += 0 if self._depth else time.perf_counter() - start
