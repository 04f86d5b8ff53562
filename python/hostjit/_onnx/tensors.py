"""The tensors of a graph that is being written, and the operations that treat all elements alike.

What is known already is computed by NumPy, sizes included, and is written only if something reads
it. A transposition is put off, and other operations work on the tensor beneath it. So the channels
stay last from one convolution to the next.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hostjit._onnx import folding, sizes
from hostjit._onnx.sizes import Dim, Size
from hostjit._onnx.writer import Spelt, writer

F32, F64, I32, I64, U8, BOOL = map(np.dtype, ("f4", "f8", "i4", "i8", "u1", "?"))
# A result is computed now if it has no more elements than this, or than an operand.
SMALL = 4096
_INLINE = 16
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}


def _operator(operation: str, is_reflected: bool = False) -> Callable[[Any, Any], "Tensor"]:
    return lambda a, b: apply(operation, b, a) if is_reflected else apply(operation, a, b)


class Tensor(Spelt):
    """It has a name in the text, or is `known`, or is the transposition `order` of `base`."""

    name = ""
    known: Any = None  # an array; of objects, if it holds sizes
    base: "Tensor | None" = None
    order: tuple[int, ...] = ()
    name_of_weight = ""
    label = ""  # of the initializer that it was made from
    origins: frozenset[object] = frozenset()  # the inputs that it depends on
    pieces: "Sequence[Tensor]" = ()  # of a vector that was joined
    codes: Any = None  # what it was dequantised from
    exponents: Any = None  # of a sum of exponentials: those, the axes, and whether they are kept
    __array_ufunc__ = None

    def __init__(self, dtype: Any, shape: Sequence[Size], name: str = "") -> None:
        self.dtype: np.dtype[Any] = dtype
        self.shape: tuple[Any, ...] = tuple(sizes.at_least(it, 0) for it in shape)
        self.rank = len(self.shape)
        self.name = name

    @property
    def count(self) -> Any:
        return sizes.product(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype.type.__name__

    @property
    def is_constant(self) -> bool:
        return self.known is not None and self.known.dtype != object

    def axis(self, axis: int, extra: int = 0) -> int:
        if not -self.rank - extra <= axis < self.rank + extra:
            raise ValueError(f"there is no axis {axis} in a tensor of rank {self.rank + extra}")
        return axis % (self.rank + extra)

    def spelling(self) -> str:
        if self.base is not None:
            return writer().pure("permute", self.base, dims=self.order).name
        return self.name or str(writer().once(self, self._write))

    def _write(self) -> str:
        ir = writer()
        ir.text(self.dtype)
        if not self.is_constant:
            parts = [ir.pure("full", it, type=Tensor(self.dtype, [1])) for it in self.known.flat]
            return ir.pure("view", ir.pure("concat", *parts), shape=self.shape).name
        # NumPy cannot hand over `bf16`.
        array = self.known.astype(F32) if self.dtype.name == "bfloat16" else self.known
        if array.size <= _INLINE:
            return ir.pure("constant", values=array.ravel().tolist(), type=self).name
        if not self.name_of_weight:
            self.name_of_weight = ir.weight(np.require(array, requirements=["C", "A"]), self.label)
        value = ir("constant", name=self.name_of_weight, type=Tensor(array.dtype, self.shape))
        return (value if array is self.known else ir("cast", value, dtype=self.dtype)).name

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __mod__ = _operator("floordiv"), _operator("rem")
    __lt__, __le__, __gt__, __ge__ = (_operator(it) for it in ("lt", "le", "gt", "ge"))
    __and__, __or__ = _operator("and"), _operator("or")

    def __neg__(self) -> "Tensor":
        return apply("neg", self)

    def __invert__(self) -> "Tensor":
        return apply("not", self)


def constant(values: Any, dtype: Any = None, label: str = "") -> Tensor:
    array = np.asarray(values)
    dtype = array.dtype if dtype is None else dtype
    has_sizes = array.dtype == object and any(isinstance(it, Dim) for it in array.flat)
    if has_sizes and dtype not in (I32, I64):
        return cast(constant(array, I64), dtype)
    tensor = Tensor(dtype, array.shape)
    tensor.known, tensor.label = array if has_sizes else array.astype(dtype, copy=False), label
    return tensor


def emit(
    operation: str, dtype: Any, shape: Sequence[Size], /, *operands: Any, **more: Any
) -> Tensor:
    """Writes an operation that gives such a tensor. With `typed`, the text says so."""
    result = Tensor(dtype, shape)
    type = result if more.pop("typed", False) else None
    result.name = writer().pure(operation, *operands, type=type, **more).name
    return result


def is_small(shape: Sequence[Size], *operands: Tensor) -> bool:
    """Whether a result of this shape is to be computed now."""
    if any(it.known is None for it in operands) or any(isinstance(it, Dim) for it in shape):
        return False
    limit = max([SMALL, *(it.known.size for it in operands)])
    has_sizes = not all(it.is_constant for it in operands)
    return bool(sizes.product(shape) <= (4 * _INLINE if has_sizes else limit))


def derived(x: Tensor, array: Any) -> Tensor:
    return constant(array, x.dtype, x.label)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    if sorted(order) != list(range(x.rank)):
        raise ValueError(f"{list(order)} is no order of {x.rank} axes")
    if x.base is not None:
        x, order = x.base, [x.order[it] for it in order]
    if list(order) == list(range(x.rank)):
        return x
    if x.known is not None:
        return derived(x, x.known.transpose(order))
    result = Tensor(x.dtype, [x.shape[it] for it in order])
    result.base, result.order = x, tuple(order)
    return result


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    if tuple(shape) == x.shape:
        return x
    if is_small(shape, x):
        return derived(x, x.known.reshape(shape))
    count = sizes.product(shape)
    if isinstance(count, int) and isinstance(x.count, int) and count != x.count:
        raise ValueError(f"the shape {list(x.shape)} cannot become {list(shape)}")
    return emit("reshape", x.dtype, shape, x, shape=shape)


def with_rank(x: Tensor, rank: int) -> Tensor:
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def cast(x: Tensor, dtype: Any) -> Tensor:
    if x.dtype == dtype:
        return x
    # The compiler keeps a 16-bit matrix narrow.
    is_widened = x.is_float and x.dtype.itemsize == 2 and dtype == F32 and x.rank == 2
    if x.is_constant and not (is_widened and x.count > SMALL):
        return constant(x.known, dtype, x.label)
    if x.known is not None and not x.is_constant and dtype in (I32, I64):
        return constant(x.known, dtype)
    if x.base is not None:
        return transpose(cast(x.base, dtype), x.order)
    return emit("cast", dtype, x.shape, x, dtype=dtype)


def _common_size(a: Size, b: Size) -> Size:
    if a == b or b == 1 or a == 1:
        return b if a == 1 else a
    if isinstance(a, int) and isinstance(b, int):
        raise ValueError(f"the sizes {a} and {b} do not broadcast")
    ir = writer()
    doubtful = [it for it in (a, b) if isinstance(it, Dim) and sizes.least(it) < 2]
    if doubtful and not ir.is_careful:
        ir.assume("eq", a, b, sizes.depth_of(a, b) == sizes.ENTRY)
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    if doubtful and ir.is_careful:
        return sizes.natural("where", ir.pure("eq", a, 1), b, a)
    return a if sizes.depth_of(a) <= sizes.depth_of(b) else b


def common_shape(*shapes: Sequence[Size]) -> list[Size]:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(it)) + tuple(it) for it in shapes), strict=True)
    return [functools.reduce(_common_size, it) for it in columns]


def conformed(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """The IR broadcasts only a size that is written as 1. Any other that may be 1 is gathered."""
    ir = writer()
    for axis, wanted in enumerate(shape[len(shape) - x.rank :] if ir.is_careful else ()):
        if isinstance(size := x.shape[axis], Dim) and size != wanted:
            fits = ir.pure("or", ir.pure("eq", size, 1), ir.pure("eq", size, wanted))
            ir.check(fits, f"at {ir.stem}, sizes do not broadcast")
            places = ir.pure("minimum", ir.pure("arange", wanted), size - 1)
            spread = (*x.shape[:axis], wanted, *x.shape[axis + 1 :])
            x = emit("index_select", x.dtype, spread, x, places, dim=axis)
    return x


def _may_wrap(operation: str, operands: list[Tensor]) -> bool:
    """An expression of sizes has 64 bits."""
    return (
        operation == "mul"
        and operands[0].dtype == I32
        and not all(it.is_constant for it in operands)
        and any(it.is_constant and (np.abs(it.known) > 2**12).any() for it in operands)
    )


def apply(operation: str, *given: Any, **attributes: Any) -> Tensor:
    """An element-wise operation. Numbers and sizes take the dtype of the tensors beside them."""
    is_choice = operation == "where"
    dtype = next(it.dtype for it in given[is_choice:] if isinstance(it, Tensor))
    operands = [it if isinstance(it, Tensor) else constant(it, dtype) for it in given]
    if other := [it.dtype for it in operands[is_choice:] if it.dtype != dtype]:
        raise ValueError(f"it has operands of both {dtype} and {other[0]}")
    dtype = BOOL if operation in _COMPARISONS else dtype
    shape = common_shape(*(it.shape for it in operands))
    if is_small(shape, *operands) and not attributes and not _may_wrap(operation, operands):
        array = folding.fold(operation, [it.known for it in operands])
        if array is not None:
            return constant(array, dtype, max(operands, key=lambda it: it.count).label)
    leader = max(operands, key=lambda it: (it.rank - it.shape.count(1), it.base is not None))
    if leader.base is not None and leader.rank == len(shape):
        order = inverse(leader.order)
        operands = [
            transpose(with_rank(it, len(shape)), order) if it.rank else it for it in operands
        ]
        shape = [shape[it] for it in order]
        return transpose(_write(operation, dtype, shape, operands, attributes), leader.order)
    return _write(operation, dtype, shape, operands, attributes)


def _write(
    operation: str, dtype: Any, shape: list[Size], operands: list[Tensor], attributes: Any
) -> Tensor:
    is_choice = operation == "where"
    numbers = [it.known is not None and it.count == 1 for it in operands]
    if is_choice:
        numbers[0] = False
    tensors = [it for it, is_number in zip(operands, numbers, strict=True) if not is_number]
    if all(numbers[is_choice:]) or max(it.rank for it in tensors) < len(shape):
        # Something must have the dtype, and the rank.
        numbers[max(range(is_choice, len(operands)), key=lambda at: operands[at].rank)] = False
    spelt = [
        it.known.item() if is_number else conformed(it, shape)
        for it, is_number in zip(operands, numbers, strict=True)
    ]
    is_typed = any(
        it not in (1, size)
        for each in operands
        for it, size in zip(each.shape[::-1], shape[::-1], strict=False)
    )
    return emit(operation, dtype, shape, *spelt, typed=is_typed, **attributes)


def where(condition: Tensor, a: Any, b: Any) -> Tensor:
    return apply("where", condition, a, b)


def clip(x: Tensor, low: Any, high: Any) -> Tensor:
    x = x if low is None else apply("maximum", x, low)
    return x if high is None else apply("minimum", x, high)


def widened(x: Tensor) -> Tensor:
    """For a formula of several steps, which is rounded to 16 bits only once."""
    return cast(x, F32) if x.is_float and x.dtype.itemsize < 4 else x


def extreme(dtype: Any, is_least: bool) -> Any:
    if dtype == BOOL:
        return not is_least
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if is_least else np.iinfo(dtype).max
    return -math.inf if is_least else math.inf
