"""A writer that also writes regions and stores, and knows which of its values share memory."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy

from hostjit._errors import ProgramError
from hostjit._torch.importer.writer import Tensor, Type, Unsupported, Value, Writer

_VIEWS = {"reshape", "view", "permute", "slice", "select", "expand", "shard", "unfold"}

DRAWS = Value("%draws.count")


class Body(Writer):
    def __init__(self) -> None:
        super().__init__()
        # Memory that is written, or that may overlap some that is, by the name that made it.
        self.changing: set[str] = set()
        # While set, a reshape fails where it would have copied.
        self.must_view = False
        # For a tensor that was made from a scalar argument, that scalar.
        self.elements: dict[str, Value] = {}
        self._bases: dict[str, str] = {}
        # New row-major tensors that stand for no value of the traced graph so far.
        self._unclaimed: set[str] = set()
        # The views that show all of such a tensor, row-major.
        self._reshaped: set[str] = set()
        self._sharing = 0
        # The parameter that keys each generator, and what tells the trips of the loops apart.
        self.keys: dict[int, Value] = {}
        self.trip: object = None

    def __call__(
        self, operation: str, *operands: object, type: Type | None = None, **attributes: object
    ) -> Value:
        operation = "view" if operation == "reshape" and self.must_view else operation
        value = super().__call__(operation, *operands, type=type, **attributes)
        if operation in _VIEWS and isinstance(operands[0], Value):
            self._bases[value.name] = self.base(operands[0])
            if operation in ("reshape", "view") and self._is_unclaimed(operands[0]):
                self._reshaped.add(value.name)
        elif operation != "constant" and not self._sharing:
            self._unclaimed.add(value.name)
        return value

    def once(self, key: object, write: Callable[[], Any]) -> Any:
        self._sharing += 1
        try:
            return super().once(key, write)
        finally:
            self._sharing -= 1

    def text(self, item: object) -> str:
        if isinstance(item, sympy.Basic):
            if item in self.symbols:
                return self.symbols[item]
            if not self.knows(item):
                raise Unsupported(f"with {item}, which the arguments do not determine")
        try:
            return super().text(item)
        except ProgramError:
            raise Unsupported(f"with {item}, which hostjit cannot compute") from None

    def knows(self, expression: Any) -> bool:
        if not isinstance(expression, sympy.Basic) or expression in self.symbols:
            return True
        return not expression.is_Symbol and all(map(self.knows, expression.args))

    def base(self, value: Value) -> str:
        return self._bases.get(value.name, value.name)

    def claim(self, value: Value) -> None:
        self._unclaimed.discard(self.base(value))

    def _is_unclaimed(self, value: Value) -> bool:
        return (self.base(value) if value.name in self._reshaped else value.name) in self._unclaimed

    def own(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        """The tensor in memory of its own. `order` has its dimensions, outermost first."""
        value: Value = tensor
        long = [dim for dim in order if tensor.shape[dim] != 1]
        is_row_major = list(order) == sorted(order)
        if long != sorted(long):
            value = self("copy", self("permute", value, dims=order))
        else:
            value = value if self._is_unclaimed(value) else self("copy", value)
            if not is_row_major:
                value = self("view", value, shape=[tensor.shape[dim] for dim in order])
        if not is_row_major:
            value = self("permute", value, dims=[order.index(dim) for dim in range(len(order))])
        return Tensor(tensor.dtype, tensor.shape, value.name)

    def store(self, value: Value, destination: Value) -> None:
        self.effect("copy", value, out=destination)
        self._shared.clear()

    def random_key(self, use: int, source: int) -> Value:
        """Unless the loops say which trip this is, the draws of a call are counted."""
        # No name of the user's has a dot.
        self.keys[source] = Value(f"%random.key{source}")
        trip = self.trip
        if trip is None:
            trip = self("add", self("load", DRAWS), 1)
            self.effect("store", DRAWS, trip)
        return self("random_bits", self("random_bits", self.keys[source], use), trip)

    @contextlib.contextmanager
    def block(self, closing: str = "}") -> Iterator[None]:
        """What was computed outside may be stale in a later trip, or after the block."""
        symbols = dict(self.symbols)
        self._shared.clear()
        try:
            with super().block(closing):
                yield
        finally:
            self.symbols = symbols

    def carry(self, carried: Sequence[Value], initial: Sequence[Any]) -> str:
        pairs = [
            f"{it.name} = {self.text(start)}" for it, start in zip(carried, initial, strict=True)
        ]
        return f"carry({', '.join(pairs)})" if pairs else ""

    @contextlib.contextmanager
    def counting(
        self, bounds: Sequence[Any], initial: Sequence[Any]
    ) -> Iterator[tuple[Value, list[Value], list[Value]]]:
        """A `for`. Gives its index, what it carries, which the caller updates, and its results."""
        index, carried, results = (
            self.fresh(),
            [self.fresh() for _ in initial],
            [self.fresh() for _ in initial],
        )
        loop = f"for {index.name} in range({', '.join(map(self.text, bounds))})"
        self.open(results, f"{loop} {self.carry(carried, initial)}")
        with self.block():
            yield index, carried, results
            self.finish("yield", carried)

    @contextlib.contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        self.open([], f"if {condition.name}")
        with self.block():
            yield
