"""Products of matrices."""

from hostjit._onnx import sizes
from hostjit._onnx.arrays import (
    expand,
    index,
    linear,
    matmul,
    moved,
    positions,
    reduce,
    require,
    select,
    take,
)
from hostjit._onnx.integers import coded_product
from hostjit._onnx.table import converts
from hostjit._onnx.tensors import (
    F64,
    I64,
    Tensor,
    apply,
    cast,
    common_shape,
    emit,
    reshape,
    transpose,
    where,
    widened,
)


@converts("MatMul")
def matmul_(a: Tensor, b: Tensor) -> Tensor:
    return (b.rank == 2 and coded_product(a, b, 1)) or matmul(a, b)


@converts("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    dtype, a = a.dtype, moved(a, -1, -2) if transA and a.rank > 1 else a
    y = coded_product(a, b, 0 if transB else 1) or (linear if transB else matmul)(a, b)
    if not y.is_float and (alpha, beta) != (1, 1):
        y = cast(y, F64)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        y = y + (cast(c, y.dtype) if beta == 1 else cast(c, y.dtype) * beta)
    return cast(y, dtype)


@converts("Det")
def determinant(x: Tensor) -> Tensor:
    wide, n = widened(x), x.shape[-1]
    factors = emit("lu", wide.dtype, [*x.shape[:-2], n + 1, n], wide)
    steps = positions(n)
    diagonal = take(
        reshape(factors, [*x.shape[:-2], (n + 1) * n]), steps * (n + 1), -1, wraps=False
    )
    is_kept = apply("eq", cast(select(factors, -2, n), I64), steps + 1)
    return cast(reduce("prod", where(is_kept, diagonal, -diagonal), [-1], False), x.dtype)


def _labels(term: str, rank: int) -> list[str]:
    """The axes that an ellipsis stands for are numbered from the last."""
    first, ellipsis, last = term.partition("...")
    hidden = range(rank - len(first + last))[::-1] if ellipsis else ()
    return [*first, *(f".{it}" for it in hidden), *last]


def _only(x: Tensor, labels: list[str], wanted: set[str]) -> tuple[Tensor, list[str]]:
    """Takes diagonals, and sums what is not wanted."""
    if len(labels) != x.rank:
        raise ValueError(f"the equation has {len(labels)} axes for an operand of rank {x.rank}")
    distinct = list(dict.fromkeys(labels))
    if distinct != labels:
        for at, label in enumerate(labels):
            require(x.shape[at], x.shape[labels.index(label)], "the sizes of one label")
        x = index(
            x,
            *(
                positions(x.shape[at], distinct.index(it), len(distinct))
                for at, it in enumerate(labels)
            ),
        )
    summed = [at for at, it in enumerate(distinct) if it not in wanted]
    return reduce("sum", x, summed, False), [it for it in distinct if it in wanted]


@converts("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    labels = [_labels(term, it.rank) for term, it in zip(terms.split(","), operands, strict=True)]
    every = [it for each in labels for it in each]
    if not arrow:
        result = "..." + "".join(
            sorted(it for it in every if len(it) == 1 and every.count(it) == 1)
        )
    hidden = len({it for it in every if len(it) > 1})
    final = _labels(result, len(result.replace("...", "")) + hidden)
    x, left = _only(operands[0], labels[0], set(final).union(*labels[1:]))
    for at in range(1, len(operands)):
        later = set(final).union(*labels[at + 1 :])
        y, right = _only(operands[at], labels[at], later | set(left))
        batch, inner = (
            [it for it in left if it in right and (it in later) == stays] for stays in (True, False)
        )
        rows, columns = (
            [it for it in left if it not in right],
            [it for it in right if it not in left],
        )
        x = transpose(x, [left.index(it) for it in batch + rows + inner])
        y = transpose(y, [right.index(it) for it in batch + columns + inner])
        outer = [it.shape[len(batch) : it.rank - len(inner)] for it in (x, y)]
        shared = common_shape(*(it.shape[it.rank - len(inner) :] for it in (x, y)))
        x, y = (
            reshape(
                expand(it, shared),
                [*it.shape[: len(batch)], sizes.product(own), sizes.product(shared)],
            )
            for it, own in zip((x, y), outer, strict=True)
        )
        x = matmul(x, moved(y, -1, -2))
        x, left = reshape(x, [*x.shape[:-2], *outer[0], *outer[1]]), batch + rows + columns
    return transpose(x, [left.index(it) for it in final])
