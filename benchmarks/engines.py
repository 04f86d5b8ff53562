"""The ways to run a workload, each with its best settings."""

import operator
import pkgutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor

import hostjit
from workloads import Function, Workload

# Without it, OpenVINO reports nothing to its makers.
sys.modules["openvino_telemetry"] = None

Runner = Callable[..., object]
# What to call, and with what for each of the workload's calls.
Call = tuple[Runner, list[tuple]]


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
    return workload.plain or workload.module, workload.calls


def through_dynamo(workload: Workload, _threads: int, _folder: Path, **how: object) -> Call:
    # A bare function is quicker to call than a module, but a loop in Python would break the graph.
    module = workload.module
    function = module.function if isinstance(module, Function) else module
    return torch.compile(function, dynamic=bool(workload.later), **how), workload.calls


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
        program = workload.export()
        torch._inductor.aoti_compile_and_package(program, package_path=str(package))
    # The loader's own method spares the flattening of arguments and results in Python.
    model = torch._inductor.aoti_load_package(str(package), run_single_threaded=True)
    return model.loader.run, [(list(args),) for args in workload.calls]


def as_onnx(workload: Workload, folder: Path) -> Path:
    path = folder / "model.onnx"
    if not path.exists():
        torch.onnx.export(workload.export(), f=path, verbose=False)
    return path


def onnx_runtime(workload: Workload, threads: int, folder: Path) -> Call:
    import onnxruntime

    device = workload.args[0].device.type
    provider = f"{device.upper()}ExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        raise RuntimeError(f"this build has no {provider}")
    path = as_onnx(workload, folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=[provider])
    inputs = [it.name for it in session.get_inputs()]
    feeds = [
        {name: it.cpu().numpy() for name, it in zip(inputs, args, strict=True)}
        for args in workload.calls
    ]
    return session.run, [([session.get_outputs()[0].name], feed) for feed in feeds]


def openvino(workload: Workload, threads: int, folder: Path, is_exact: bool = True) -> Call:
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    # By default it computes in bf16, where the processor can.
    if is_exact:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    model = openvino.compile_model(as_onnx(workload, folder), "CPU", settings)
    infer = partial(model.create_infer_request().infer, share_inputs=True, share_outputs=True)
    return lambda *args: infer(args)[0], [tuple(map(Tensor.numpy, it)) for it in workload.calls]


def from_torch(workload: Workload, threads: int, _folder: Path, engine: str) -> Call:
    module, args, shapes = workload.module, workload.args, workload.dynamic_shapes()
    function = hostjit.from_torch(module, args, None, shapes, threads=threads, engine=engine)
    return function, workload.calls


def for_each_size(workload: Workload, threads: int, _folder: Path) -> Call:
    compile_for = partial(hostjit.from_torch, workload.module, threads=threads)
    return operator.call, [(compile_for(args), *args) for args in workload.calls]


INDUCTOR = ("torch._inductor.compile_fx:_compile_fx_inner",)
HOSTJIT = (
    "hostjit._torch.module.compiling:import_program",
    "hostjit._torch.backend.entry:compile_graph",
    "hostjit._torch.backend.native:compile_text",
)

ENGINES = {
    "hostjit": Engine("hostjit", partial(from_torch, engine="jit"), HOSTJIT, is_peer=False),
    "static": Engine("hostjit, for each size", for_each_size, HOSTJIT, is_peer=False),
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
    "openvino": Engine("OpenVINO", openvino, ("openvino:compile_model",), devices=("cpu",)),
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
