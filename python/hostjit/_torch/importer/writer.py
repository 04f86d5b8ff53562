"""The IR writer, for PyTorch's dtypes and sizes."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch

from hostjit._torch import symbolic
from hostjit._writer import TextWriter
from hostjit._writer import Unsupported as Unsupported
from hostjit._writer import Value as Value

Size: TypeAlias = int | sympy.Expr

DTYPE_NAMES = {
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bool: "bool",
}


@dataclass(frozen=True)
class Type:
    dtype: torch.dtype
    shape: tuple[Size, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @staticmethod
    def of(example: torch.Tensor) -> "Type":
        return Type(example.dtype, tuple(symbolic.expression_of(size) for size in example.shape))


@dataclass(frozen=True)
class Tensor(Value, Type):
    """A value of the traced graph, whose type PyTorch has worked out."""


class Writer(TextWriter):
    def __init__(self) -> None:
        super().__init__()
        # What each size symbol is called in the text.
        self.symbols: dict[sympy.Symbol, str] = {}
        # By name, the values that are views of a tensor with its channels last, and that tensor.
        self.channels_last: dict[str, Tensor] = {}
        # The names of the weights that the compiler may rearrange once and for all.
        self.constants: set[str] = set()
        # The process group of the collectives so far.
        self.group: Any = None

    def __call__(
        self, operation: str, *operands: object, type: Type | None = None, **attributes: object
    ) -> Value:
        value = super().__call__(operation, *operands, type=type, **attributes)
        if operation == "constant":
            self.constants.add(value.name)
        return value

    def is_unbound(self, size: Size) -> bool:
        """Whether it is a size that depends on data, and that nothing has computed yet."""
        return isinstance(size, sympy.Symbol) and size not in self.symbols

    def cast(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """Unlike the IR's `cast`, this makes no copy of a tensor that has the dtype."""
        if tensor.dtype == dtype:
            return tensor
        if dtype in (torch.float16, torch.bfloat16) and tensor.dtype.itemsize >= 4:
            # As PyTorch does, though that may round twice.
            tensor = self.cast(tensor, torch.float32)
        return Tensor(dtype, tensor.shape, self("cast", tensor, dtype=dtype).name)

    def text(self, item: object) -> str:
        match item:
            case sympy.Basic():
                return symbolic.text_of(item, self.symbols, self._scalar_operation)
            case torch.dtype() if item in DTYPE_NAMES:
                return DTYPE_NAMES[item]
        return super().text(item)

    def _scalar_operation(self, call: str) -> str:
        def write() -> str:
            name = "%" + self.unique("scalar")
            self.lines.append(f"{name} = {call}")
            return name

        return str(self.once(call, write))
