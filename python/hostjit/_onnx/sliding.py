"""Where the windows of a convolution or a pooling lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hostjit._onnx import sizes
from hostjit._onnx.arrays import moved, positions, require
from hostjit._onnx.sizes import Size
from hostjit._onnx.tensors import Tensor, emit
from hostjit._writer import Unsupported


@dataclass
class Windows:
    window: Sequence[Size]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: list[Size]
    after: list[Size]

    @staticmethod
    def over(
        x: Tensor,
        window: Sequence[Size],
        strides: Any,
        dilations: Any,
        pads: Any,
        auto_pad: str = "NOTSET",
    ) -> "Windows":
        rank = len(window)
        if not 1 <= rank <= 3 or x.rank != rank + 2:
            raise Unsupported(f"with a window of rank {rank} on an input of rank {x.rank}")
        pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
        self = Windows(
            window, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:]
        )
        if min(*self.strides, *self.dilations) < 1:
            raise ValueError("a stride or a dilation is not positive")
        if auto_pad not in ("NOTSET", "VALID"):
            steps = zip(x.shape[2:], self.strides, self.spans(), strict=True)
            totals = [
                sizes.maximum((sizes.ceiling(n, s) - 1) * s + span - n, 0) for n, s, span in steps
            ]
            self.share(totals, {"SAME_UPPER": True, "SAME_LOWER": False}[auto_pad])
        return self

    def share(self, totals: Sequence[Size], is_upper: bool) -> None:
        less, more = [it // 2 for it in totals], [it - it // 2 for it in totals]
        self.before, self.after = (less, more) if is_upper else (more, less)

    def spans(self) -> list[Any]:
        return [d * (k - 1) + 1 for k, d in zip(self.window, self.dilations, strict=True)]

    def counts(self, image: Sequence[Size]) -> list[Any]:
        steps = zip(image, self.before, self.after, self.spans(), self.strides, strict=True)
        counts = [(n + b + a - span) // s + 1 for n, b, a, span, s in steps]
        if any(isinstance(it, int) and it < 1 for it in counts):
            raise ValueError(f"a window of {self.spans()} does not fit the sizes {list(image)}")
        return [sizes.at_least(it, 1) for it in counts]

    def places(self, axis: int, count: Size) -> Tensor:
        """By window and tap, along one axis of the image."""
        starts = positions(count, 0, 2) * self.strides[axis] - self.before[axis]
        return starts + positions(self.window[axis], 1, 2) * self.dilations[axis]

    def attributes(self) -> dict[str, Any]:
        return {it: getattr(self, it) for it in ("strides", "dilations", "before", "after")}


def convolve(
    x: Tensor, filters: Tensor, bias: Tensor | None, windows: Windows, groups: int
) -> Tensor:
    """All have their channels second, as in ONNX."""
    require(x.shape[1], filters.shape[1] * groups, "the channels of the input and of the filters")
    shape = [x.shape[0], *windows.counts(x.shape[2:]), filters.shape[0]]
    operands = moved(x, 1, -1), moved(filters, 1, -1), bias
    y = emit(
        "convolution", x.dtype, shape, *operands, groups=groups, **windows.attributes(), typed=True
    )
    return moved(y, -1, 1)
