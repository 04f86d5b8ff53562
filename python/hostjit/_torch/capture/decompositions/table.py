"""How a decomposition of our own enters the table.

It takes the arguments of the operation's schema, less the defaults that the caller left out. If it
returns `NotImplemented`, the operation stays whole, and so is refused by name.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

import torch

from hostjit._torch import compat

Table: TypeAlias = dict[Any, Callable[..., Any]]
Decomposition = TypeVar("Decomposition", bound=Callable[..., Any])

OWN_DECOMPOSITIONS: Table = {}


def operations_named(names: str) -> Iterator[Any]:
    """`names` is as in "round.decimals tan", where a bare name means each functional overload."""
    for name in names.split():
        packet_name, _, overload = name.partition(".")
        packet = getattr(torch.ops.aten, packet_name)
        for each in [overload] if overload else packet.overloads():
            operation = getattr(packet, each)
            # The other overloads are TorchScript's, on plain numbers.
            is_real = compat.has_kernel(operation.name())
            if overload or (is_real and not compat.schema(operation).is_mutable):
                yield operation


def decomposes(names: str) -> Callable[[Decomposition], Decomposition]:
    def enter(decomposition: Decomposition) -> Decomposition:
        OWN_DECOMPOSITIONS.update(dict.fromkeys(operations_named(names), decomposition))
        return decomposition

    return enter
