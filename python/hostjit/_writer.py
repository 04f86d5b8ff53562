"""Writes the body of an IR function as text, one operation a line. Each importer extends it."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any


class Unsupported(Exception):
    """A form of an operation that has no conversion. The message follows the operation's name."""


@dataclass(frozen=True)
class Value:
    name: str  # with its `%`


def printable(text: str) -> str:
    """What a string of the IR's can hold of it."""
    return re.sub(r'[^ -~]|["\\]', "?", text)


class TextWriter:
    def __init__(self) -> None:
        self.lines: list[str] = []
        # New values are named after this.
        self.stem = "value"
        self._uses_of_name: dict[str, int] = {}
        self._shared: dict[object, Any] = {}

    def unique(self, wanted: str) -> str:
        name = stem = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        while name in self._uses_of_name:
            self._uses_of_name[stem] += 1
            name = f"{stem}_{self._uses_of_name[stem]}"
        self._uses_of_name[name] = 0
        return name

    def fresh(self) -> Value:
        return Value("%" + self.unique(self.stem))

    def __call__(
        self, operation: str, *operands: object, type: Any = None, **attributes: object
    ) -> Value:
        """Writes an operation. Operands and attributes that are None are left out."""
        return self._define(self._call_text(operation, operands, attributes, type))

    def effect(self, operation: str, *operands: object, **attributes: object) -> None:
        """Writes an operation that has no result."""
        self.lines.append(self._call_text(operation, operands, attributes))

    def check(self, condition: object, message: str) -> None:
        self.effect("assert", condition, message=message)

    def once(self, key: object, write: Callable[[], Any]) -> Any:
        """What `write` gave the first time that it was asked for under this key."""
        if key not in self._shared:
            self._shared[key] = write()
        return self._shared[key]

    def open(self, results: Sequence[Value], text: str) -> None:
        """Writes the line that starts a loop or a branch."""
        names = ", ".join(result.name for result in results)
        self.lines.append(f"{names} = {text} {{" if results else f"{text} {{")

    @contextlib.contextmanager
    def block(self, closing: str = "}") -> Iterator[None]:
        """Nothing that is made inside is seen outside."""
        start, shared = len(self.lines), len(self._shared)
        try:
            yield
        finally:
            self.lines[start:] = [f"  {line}" for line in self.lines[start:]]
            self.lines.append(closing)
            while len(self._shared) > shared:
                self._shared.popitem()

    def finish(self, terminator: str, operands: Sequence[object]) -> None:
        self.lines.append(f"{terminator} {', '.join(map(self.text, operands))}".strip())

    def type_text(self, type: Any) -> str:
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
                return f'"{printable(item)}"'
            case list() | tuple():
                return "[" + ", ".join(map(self.text, item)) + "]"
        raise Unsupported(f"with {item}")

    def _define(self, call: str) -> Value:
        value = self.fresh()
        self.lines.append(f"{value.name} = {call}")
        return value

    def _call_text(
        self,
        operation: str,
        operands: Sequence[object],
        attributes: dict[str, object],
        type: Any = None,
    ) -> str:
        parts = [self.text(operand) for operand in operands if operand is not None]
        parts += [f"{name}={self.text(it)}" for name, it in attributes.items() if it is not None]
        suffix = "" if type is None else f" : {self.type_text(type)}"
        return f"{operation}({', '.join(parts)}){suffix}"
