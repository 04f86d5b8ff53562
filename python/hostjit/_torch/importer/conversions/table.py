"""How a conversion enters the table.

A conversion is called with the writer, the type of the result (a list of types for several) and
then every argument of the operation's schema, defaults included. It returns the result's value,
or raises `Unsupported`. None writes an operand: the importer makes a graph's updates.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from hostjit._torch.importer.writer import Type, Writer

Conversion = TypeVar("Conversion", bound=Callable[..., Any])

# By the overload's name, such as "aten.add.Tensor".
CONVERSIONS: dict[str, Callable[..., Any]] = {}


def converts_view(overloads: str, namespace: str = "aten") -> Callable[[Conversion], Conversion]:
    """`overloads` is as in "add.Tensor relu", where a bare name means the default overload."""

    def enter(conversion: Conversion) -> Conversion:
        for overload in overloads.split():
            name = f"{namespace}.{overload}" + ("" if "." in overload else ".default")
            CONVERSIONS[name] = conversion
        return conversion

    return enter


def converts(overloads: str, namespace: str = "aten") -> Callable[[Conversion], Conversion]:
    """As `converts_view`, for an operation that makes new tensors."""

    def enter(conversion: Conversion) -> Conversion:
        converts_view(overloads, namespace)(partial(_unless_empty, conversion))
        return conversion

    return enter


def _unless_empty(
    conversion: Callable[..., Any], ir: Writer, out: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Spares every conversion the special cases that PyTorch allows for an empty result."""
    if isinstance(out, Type) and 0 in out.shape and not any(map(ir.is_unbound, out.shape)):
        return ir("full", 0, type=out)
    return conversion(ir, out, *args, **kwargs)
