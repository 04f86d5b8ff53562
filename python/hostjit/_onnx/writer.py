"""The IR writer, for NumPy's dtypes, and what it gathers on the way through a graph."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from hostjit._onnx.interface import ASSUMED
from hostjit._writer import TextWriter, Unsupported, Value, printable

DTYPE_NAMES = {
    "float32": "f32",
    "float64": "f64",
    "float16": "f16",
    "bfloat16": "bf16",
    "int8": "i8",
    "uint8": "u8",
    "int32": "i32",
    "int64": "i64",
    "bool": "bool",
}


class Spelt:
    """What stands for an operand, and may have to write operations first."""

    def spelling(self) -> str:
        raise NotImplementedError


class Writer(TextWriter):
    def __init__(self, is_careful: bool, is_cpu: bool, is_exact: bool) -> None:
        super().__init__()
        # Unless it is careful, it assumes that two sizes which meet are equal, and not 1 and n.
        self.is_careful = is_careful
        self.is_cpu = is_cpu
        self.is_exact = is_exact
        self.weights: dict[str, Any] = {}
        # The checks of what it assumes of the arguments, which come before all else.
        self.prelude: list[str] = []
        # How many blocks are open, and the counters of those that are loops.
        self.depth = 0
        self.trips: list[object] = []
        # The parameters that random operators need, and how many of those there have been.
        self.extras: dict[str, Value] = {}
        self.draws = 0
        # The inputs from whose elements sizes were computed.
        self.read: set[object] = set()
        self._dtype_names: dict[object, str] = {}

    def pure(
        self, operation: str, *operands: object, type: Any = None, **attributes: object
    ) -> Value:
        """As a call, but an equal operation that is in sight is not written again."""
        call = self._call_text(operation, operands, attributes, type)
        value: Value = self.once(call, lambda: self._define(call))
        return value

    def assume(self, relation: str, left: object, right: object, is_at_entry: bool) -> None:
        """A call for which this fails is repeated with the careful variant."""

        def write() -> None:
            start = len(self.lines)
            self.check(self(relation, left, right), ASSUMED)
            if is_at_entry and self.depth == 0:
                self.prelude += self.lines[start:]
                del self.lines[start:]

        self.once((relation, self.text(left), self.text(right)), write)

    def weight(self, array: Any, label: str) -> str:
        name = printable(label) or "constant"
        if name in self.weights:
            name = f"{name}.{len(self.weights)}"
        while name in self.weights:
            name += "'"
        self.weights[name] = array
        return name

    @contextlib.contextmanager
    def apart(self) -> Iterator[list[str]]:
        """Writes the lines of a block to one side, since its first line depends on them."""
        outer, self.lines = self.lines, []
        self.depth += 1
        try:
            with self.block():
                yield self.lines
            self.lines.pop()
        finally:
            self.lines = outer
            self.depth -= 1

    def text(self, item: object) -> str:
        if isinstance(item, Spelt):
            return item.spelling()
        if isinstance(item, np.dtype):
            if item not in self._dtype_names:
                if item.name not in DTYPE_NAMES:
                    raise Unsupported(f"with {'string' if item.kind == 'O' else item.name}")
                self._dtype_names[item] = DTYPE_NAMES[item.name]
            return self._dtype_names[item]
        return super().text(item.item() if isinstance(item, np.generic) else item)


WRITER: ContextVar[Writer] = ContextVar("writer")
writer = WRITER.get
