"""Declares a graph's inputs as the parameters of an IR function, and binds the size symbols."""

from collections.abc import Collection, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

from hostjit._torch.importer.body import Body
from hostjit._torch.importer.writer import Tensor, Type, Value
from hostjit._torch.symbolic import expression_of

SCALAR_TYPES = {int: "i64", float: "f64", bool: "bool"}


def declare(
    ir: Body, nodes: Sequence[Node], written: Collection[Node], unboxed: Collection[Node]
) -> tuple[str, dict[Node, Any]]:
    """Gives the parameter list and each node's value. A size symbol is named after the first place
    that shows it. Tensors in `unboxed` have rank 0, and come as their element."""
    names = {node: ir.unique(node.name) for node in nodes}
    values: dict[Node, Any] = {}
    for node, name in names.items():
        if isinstance(example := node.meta["val"], torch.Tensor):
            type = Type.of(example)
            values[node] = Tensor(type.dtype, type.shape, f"%{name}")
            for dim, size in enumerate(type.shape):
                if isinstance(size, sympy.Symbol) and not ir.knows(size):
                    ir.symbols[size] = ir.unique(f"{name}_dim{dim}")
    types = {
        node: _tensor_type(ir, names[node], tensor)
        for node, tensor in values.items()
        if node not in unboxed
    }
    for node, name in names.items():
        example, value = node.meta["val"], Value(f"%{name}")
        if node in unboxed:
            is_float, is_bool = example.is_floating_point(), example.dtype == torch.bool
            types[node] = SCALAR_TYPES[float if is_float else bool if is_bool else int]
            boxed = ir("full", value, type=values[node])
            values[node] = Tensor(example.dtype, (), boxed.name)
            ir.elements[boxed.name] = value
        elif node not in values:
            types[node] = SCALAR_TYPES[example.node.pytype]
            values[node] = expression_of(example)
            bind(ir, values[node], value, f"{name} must equal a traced size")
    parameters = (
        f"{'inout ' if node in written else ''}%{name}: {types[node]}"
        for node, name in names.items()
    )
    return ", ".join(parameters), values


def bind(ir: Body, expression: Any, value: Value, complaint: str) -> None:
    """Makes the scalar stand for the expression or, if that is known, checks that they agree."""
    if ir.knows(expression):
        ir.check(ir("eq", value, expression), complaint)
        return
    ir.symbols[expression] = value.name
    # PyTorch writes an unknown truth as an unknown integer being 1.
    if isinstance(expression, sympy.Eq) and expression.lhs.is_Symbol and expression.rhs == 1:
        ir.symbols.setdefault(expression.lhs, ir("cast", value, dtype=torch.int64).name)


def _tensor_type(ir: Body, name: str, tensor: Tensor) -> str:
    for dim, size in enumerate(tensor.shape):
        if isinstance(size, int) or size in ir.symbols:
            continue
        unknown = [symbol for symbol in size.free_symbols if not ir.knows(symbol)]
        is_polynomial = size.is_polynomial() and not size.atoms(sympy.Function)
        if is_polynomial and len(unknown) == len(size.free_symbols) == 1 == sympy.degree(size):
            ir.symbols[unknown[0]] = ir.unique(f"{name}_dim{dim}_base")
        elif unknown or not is_polynomial:
            ir.symbols[size] = ir.unique(f"{name}_dim{dim}")
    return ir.type_text(tensor)
