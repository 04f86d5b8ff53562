"""The conversion of each operator."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class Node:
    """What a conversion gets if its first parameter is called `node`."""

    version: int  # the opset that gave the operator its meaning
    outputs: int
    notes: list[Any]  # kept from one conversion of the node to the next


class Conversion:
    """Takes the inputs by position, or None where one is left out, and the attributes by name. So
    one parameter serves an attribute that a later opset made an input."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        names = list(inspect.signature(function).parameters)
        self.parameters, self.takes_node = set(names), names[:1] == ["node"]


CONVERSIONS: dict[tuple[str, str], Conversion] = {}


def converts(names: str, domain: str = "") -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        CONVERSIONS.update({(domain, name): Conversion(function) for name in names.split()})
        return function

    return enter
