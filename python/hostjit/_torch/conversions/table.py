"""How a conversion enters the table.

A conversion is called with the writer, the type of the result (a list of types for several) and
then every argument of the operation's schema, defaults included. It returns the result's value,
or raises `Unsupported`. Mutation has been removed from the graph before any of them runs.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Conversion = TypeVar("Conversion", bound=Callable[..., Any])

# By the overload's name, such as "aten.add.Tensor".
CONVERSIONS: dict[str, Callable[..., Any]] = {}


def converts(overloads: str) -> Callable[[Conversion], Conversion]:
    """`overloads` is as in "add.Tensor relu", where a bare name means the default overload."""

    def enter(conversion: Conversion) -> Conversion:
        for overload in overloads.split():
            CONVERSIONS[f"aten.{overload}" + ("" if "." in overload else ".default")] = conversion
        return conversion

    return enter
