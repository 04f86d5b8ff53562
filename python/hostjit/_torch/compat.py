"""All that hostjit uses of PyTorch's private and experimental names.

Nothing here has a default: a name that this PyTorch lacks is an error, never a skipped check. A
name is imported when it is first asked for, so passing a tensor to a function loads no compiler.
"""

import contextlib
import operator
import pkgutil
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from hostjit._errors import ProgramError

if TYPE_CHECKING:
    import torch
    from torch._ops import HigherOrderOperator as HigherOrderOperator
    from torch._ops import OperatorBase as OperatorBase
    from torch._ops import OpOverload as OpOverload
    from torch.utils import _pytree
    from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode

    pytree = _pytree

_SHAPES = "torch.fx.experimental.symbolic_shapes"
NAMES = {
    "pytree": "torch.utils._pytree:",
    "node_type": "torch.utils._pytree:_get_node_type",
    # Operators and the dispatcher.
    "HigherOrderOperator": "torch._ops:HigherOrderOperator",
    "OperatorBase": "torch._ops:OperatorBase",
    "OpOverload": "torch._ops:OpOverload",
    "all_operator_names": "torch._C:_dispatch_get_all_op_names",
    "has_kernel": "torch._C:_dispatch_has_kernel",
    "has_kernel_for_key": "torch._C:_dispatch_has_kernel_for_dispatch_key",
    "enable_python_dispatcher": "torch._dispatch.python:enable_python_dispatcher",
    "is_wrapper_subclass": "torch.utils._python_dispatch:is_traceable_wrapper_subclass",
    # Modes.
    "DisableAutocast": "torch._C:_DisableAutocast",
    "is_any_autocast_enabled": "torch._C:_is_any_autocast_enabled",
    "set_grad_enabled": "torch._C:_set_grad_enabled",
    "get_onednn_enabled": "torch._C:_get_mkldnn_enabled",
    "set_onednn_enabled": "torch._C:_set_mkldnn_enabled",
    "increment_version": "torch._C:_increment_version",
    # Decompositions.
    "core_decompositions": "torch._decomp:_core_aten_decompositions_post_autograd",
    "decompositions": "torch._decomp.decompositions:",
    "decomposition_table": "torch._decomp:decomposition_table",
    "get_decompositions": "torch._decomp:get_decompositions",
    "PromotionKind": "torch._prims_common:ELEMENTWISE_TYPE_PROMOTION_KIND",
    "elementwise_dtypes": "torch._prims_common:elementwise_dtypes",
    "is_contiguous_or_false": "torch._prims_common:is_contiguous_or_false",
    "can_keep_whole": "torch._export.utils:_is_preservable_cia_op",
    "keep_whole": "torch._export.utils:_special_op_to_preserve_cia",
    "override_composites": "torch.export.exported_program:_override_composite_implicit_decomp",
    # Tracing.
    "FakeTensor": "torch._subclasses.fake_tensor:FakeTensor",
    "FakeTensorMode": "torch._subclasses.fake_tensor:FakeTensorMode",
    "unset_fake_temporarily": "torch._subclasses.fake_tensor:unset_fake_temporarily",
    "detect_fake_mode": "torch._guards:detect_fake_mode",
    "TorchDispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "disable_modes": "torch.utils._python_dispatch:_disable_current_modes",
    "DependsOnData": f"{_SHAPES}:GuardOnDataDependentSymNode",
    "in_kernel": "torch._subclasses.fake_tensor:in_kernel_invocation_manager",
    "ConstantSource": "torch._dynamo.source:ConstantSource",
    "DimDynamic": f"{_SHAPES}:DimDynamic",
    "PythonPrinter": "torch.utils._sympy.printers:PythonPrinter",
    "innermost_transform": "torch._C._functorch:peek_interpreter_stack",
    "is_all_true": "torch:_is_all_true",
    "new_tangent": "torch:ops.aten._new_zeros_with_same_feature_meta.default",
    "variable_functions": "torch:_VF",
    "assert_async": "torch:_assert_async",
    "scan": "torch._higher_order_ops.scan:scan",
    "make_fx": "torch.fx.experimental.proxy_tensor:make_fx",
    "PropagateUnbackedSymInts": f"{_SHAPES}:PropagateUnbackedSymInts",
    "ShapeEnv": f"{_SHAPES}:ShapeEnv",
    "has_static_value": f"{_SHAPES}:has_static_value",
    "statically_known_true": f"{_SHAPES}:statically_known_true",
    "symbolic_config": "torch.fx.experimental._config:",
    "size_functions": "torch.utils._sympy.functions:",
    "fake_kernels": "torch._subclasses.fake_impls:",
    "meta_kernels": "torch._meta_registrations:",
    # Dynamo and AOTAutograd.
    "CompileContext": "torch._guards:CompileContext",
    "TracingContext": "torch._guards:TracingContext",
    "GlobalStateSource": "torch._dynamo.source:GlobalStateSource",
    "GuardBuilder": "torch._dynamo.guards:GuardBuilder",
    "install_guard": "torch._dynamo.guards:install_guard",
    "RestartAnalysis": "torch._dynamo.exc:RestartAnalysis",
    "UserError": "torch._dynamo.exc:UserError",
    "SymNodeVariable": "torch._dynamo.variables.tensor:SymNodeVariable",
    "aot_autograd": "torch._dynamo.backends.common:aot_autograd",
    "make_boxed_func": "torch._functorch.aot_autograd:make_boxed_func",
    "resolve_process_group": "torch.distributed.distributed_c10d:_resolve_process_group",
}

# For the extension, which asks Python instead if the library lacks one.
CXX_SYMBOLS = {
    "is_grad_enabled": "_ZN3c108GradMode10is_enabledEv",
    "is_autocast_enabled": "_ZN2at8autocast19is_autocast_enabledEN3c1010DeviceTypeE",
    "is_neg": "_ZN2at6native6is_negERKNS_6TensorE",
}
# In the name that Dynamo gives an argument which is a module's buffer.
BUFFER_MARK = "_buffers_"
# The one of `variable_functions` that makes a `PackedSequence`.
PACKING = "_pack_padded_sequence"
# The attributes in which a tensor has its hooks.
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
# The modules whose frames lie between a test of a size and the shape environment.
SYMBOL_MODULES = ("torch", "torch.fx.experimental.sym_node")


def __getattr__(name: str) -> Any:
    if name not in NAMES:
        raise AttributeError(name)
    try:
        found = globals()[name] = pkgutil.resolve_name(NAMES[name])
    except (AttributeError, ImportError):
        refuse(NAMES[name].replace(":", ".").rstrip("."))
    return found


def refuse(what: str) -> NoReturn:
    version = pkgutil.resolve_name("torch:__version__")
    raise ProgramError(f"hostjit needs {what}, which PyTorch {version} lacks")


def _attribute(path: str) -> Callable[[object], Any]:
    get = operator.attrgetter(path)

    def read(holder: object) -> Any:
        try:
            return get(holder)
        except AttributeError:
            refuse(f"{type(holder).__name__}.{path}")

    return read


schema = _attribute("_schema")
# Of a tensor or a storage: where its C++ object lies.
address_of = _attribute("_cdata")
_version = _attribute("_version")
# Of an exported program: its guards, as Python text.
stored_guards = _attribute("_guards_code")
device_types = _attribute("_device_types")
# Of a module: the very dictionaries that hold them.
buffers_of = _attribute("_buffers")
parameters_of = _attribute("_parameters")
forward_hooks_of = _attribute("_forward_hooks")
forward_pre_hooks_of = _attribute("_forward_pre_hooks")
# Of Transformers' `GenerationConfig`.
generation_defaults = _attribute("_get_default_generation_params")
_current_level = _attribute("_current_level")


def dual_level() -> int:
    """Of forward-mode gradients; negative while they are off."""
    return int(_current_level(sys.modules["torch"].autograd.forward_ad))


def dual_level_place() -> tuple[dict[str, Any], str]:
    """For the extension, which looks at each call."""
    dual_level()
    return vars(sys.modules["torch"].autograd.forward_ad), "_current_level"


def storage_of(tensor: "torch.Tensor") -> int:
    """Equal for the tensors that share one, also if they are fake."""
    return int(address_of(tensor.untyped_storage()))


def base_of(tensor: "torch.Tensor") -> Any:
    """The tensor that it is a view of, or else itself."""
    base = _attribute("_base")(tensor)
    return tensor if base is None else base


def global_module_hooks() -> list[dict[Any, Any]]:
    known = vars(sys.modules["torch.nn.modules.module"])
    return [
        known[f"_global_{it}_hooks"]
        for it in ("forward", "forward_pre", "backward", "backward_pre")
    ]


def version_of(tensor: "torch.Tensor") -> int:
    """It rises with each write. An inference tensor has none."""
    return 0 if tensor.is_inference() else int(_version(tensor))


def drop_forward_hooks(module: object) -> None:
    """Of a shallow copy, and not of its original."""
    for name in ("_forward_hooks", "_forward_pre_hooks"):
        setattr(module, name, type(_attribute(name)(module))())


def inner_tensors(wrapper: Any) -> list[Any]:
    return [getattr(wrapper, name) for name in _attribute("__tensor_flatten__")(wrapper)()[0]]


@contextlib.contextmanager
def wrapping(holder: object, name: str, wrapper: Callable[[Any], Any]) -> Iterator[None]:
    """Meanwhile the attribute is what `wrapper` makes of it."""
    original, is_own = _attribute(name)(holder), name in vars(holder)
    setattr(holder, name, wrapper(original))
    try:
        yield
    finally:
        setattr(holder, name, original) if is_own else delattr(holder, name)
