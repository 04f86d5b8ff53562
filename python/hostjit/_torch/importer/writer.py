"""Writes the body of an IR function as text, one operation a line."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch

from hostjit._torch import symbolic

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


class Unsupported(Exception):
    """A form of an operation that has no conversion. The message follows the operation's name."""


@dataclass(frozen=True)
class Value:
    name: str  # with its `%`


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


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        # What each size symbol is called in the text.
        self.symbols: dict[sympy.Symbol, str] = {}
        # New values are named after this.
        self.stem = "value"
        # By name, the values that are views of a tensor with its channels last, and that tensor.
        self.channels_last: dict[str, Tensor] = {}
        # The names of the weights that the compiler may rearrange once and for all.
        self.constants: set[str] = set()
        # The process group of the collectives so far.
        self.group: Any = None
        self._uses_of_name: dict[str, int] = {}
        self._shared: dict[object, Any] = {}

    def unique(self, wanted: str) -> str:
        name = stem = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        while name in self._uses_of_name:
            self._uses_of_name[stem] += 1
            name = f"{stem}_{self._uses_of_name[stem]}"
        self._uses_of_name[name] = 0
        return name

    def __call__(
        self, operation: str, *operands: object, type: Type | None = None, **attributes: object
    ) -> Value:
        """Writes an operation. Operands and attributes that are None are left out."""
        text = self._call_text(operation, operands, attributes)
        value = Value("%" + self.unique(self.stem))
        suffix = "" if type is None else f" : {self.type_text(type)}"
        self.lines.append(f"{value.name} = {text}{suffix}")
        if operation == "constant":
            self.constants.add(value.name)
        return value

    def effect(self, operation: str, *operands: object, **attributes: object) -> None:
        """Writes an operation that has no result."""
        self.lines.append(self._call_text(operation, operands, attributes))

    def check(self, condition: object, message: str) -> None:
        self.effect("assert", condition, message=message)

    def is_unbound(self, size: Size) -> bool:
        """Whether it is a size that depends on data, and that nothing has computed yet."""
        return isinstance(size, sympy.Symbol) and size not in self.symbols

    def once(self, key: object, write: Callable[[], Any]) -> Any:
        """What `write` gave the first time that it was asked for under this key."""
        if key not in self._shared:
            self._shared[key] = write()
        return self._shared[key]

    def cast(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """Unlike the IR's `cast`, this makes no copy of a tensor that has the dtype."""
        if tensor.dtype == dtype:
            return tensor
        if dtype in (torch.float16, torch.bfloat16) and tensor.dtype.itemsize >= 4:
            # As PyTorch does, though that may round twice.
            tensor = self.cast(tensor, torch.float32)
        return Tensor(dtype, tensor.shape, self("cast", tensor, dtype=dtype).name)

    def type_text(self, type: Type) -> str:
        return self.text(type.dtype) + self.text(type.shape)

    def text(self, item: object) -> str:
        match item:
            case Value():
                return item.name
            case bool():
                return str(item).lower()
            case int() | float():
                return repr(item)
            case str():
                return '"' + re.sub(r'[^ -~]|["\\]', "?", item) + '"'
            case list() | tuple():
                return "[" + ", ".join(map(self.text, item)) + "]"
            case sympy.Basic():
                return symbolic.text_of(item, self.symbols, self._scalar_operation)
            case torch.dtype() if item in DTYPE_NAMES:
                return DTYPE_NAMES[item]
        raise Unsupported(f"with {item}")

    def _scalar_operation(self, call: str) -> str:
        def write() -> str:
            name = "%" + self.unique("scalar")
            self.lines.append(f"{name} = {call}")
            return name

        return str(self.once(call, write))

    def _call_text(
        self, operation: str, operands: Sequence[object], attributes: dict[str, object]
    ) -> str:
        parts = [self.text(operand) for operand in operands if operand is not None]
        parts += [f"{name}={self.text(it)}" for name, it in attributes.items() if it is not None]
        return f"{operation}({', '.join(parts)})"
