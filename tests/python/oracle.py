"""Runs many single IR operations as one program, and holds each to what PyTorch gives."""

from dataclasses import dataclass
from math import inf, nan

import torch

import hostjit

NAMES = {
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bool: "bool",
}
DTYPES = list(NAMES)
FLOATS = [dtype for dtype in DTYPES if dtype.is_floating_point]
NUMBERS = [dtype for dtype in DTYPES if dtype != torch.bool]
INTEGERS = [dtype for dtype in NUMBERS if not dtype.is_floating_point]
SCALAR_NAMES = {bool: "bool", int: "i64", float: "f64"}


@dataclass
class Case:
    text: str  # with {} for each operand
    operands: tuple
    expected: object


def special_values(dtype):
    """An odd count, so that vector code has a tail."""
    if dtype == torch.bool:
        return torch.tensor([False, True, True])
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        values = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, 7.25, -20, 90, -200, 1e-3, inf, -inf, nan]
        return torch.tensor([*values, limits.max, limits.tiny], dtype=dtype)
    limits = torch.iinfo(dtype)
    return torch.tensor([0, 1, -1, 2, -2, 3, 7, -7, 100, limits.min, limits.max]).to(dtype)


def random(dtype, *shape):
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    if dtype.is_floating_point:
        return torch.randn(shape, generator=generator).to(dtype)
    return torch.randint(2 if dtype == torch.bool else 9, shape, generator=generator).to(dtype)


def type_text(operand, symbolic):
    if not isinstance(operand, torch.Tensor):
        return SCALAR_NAMES[type(operand)]
    sizes = [f"N{size}" if symbolic and size != 1 else str(size) for size in operand.shape]
    return f"{NAMES[operand.dtype]}[{', '.join(sizes)}]"


def check(engine, cases, *, symbolic=False, **tolerances):
    """With `symbolic`, the program is compiled for any sizes, not for these."""
    assert cases
    operands, parameters, lines = [], [], []
    for number, case in enumerate(cases):
        names = [f"%a{len(operands) + offset}" for offset in range(len(case.operands))]
        operands += case.operands
        parameters += map("{}: {}".format, names, (type_text(it, symbolic) for it in case.operands))
        lines.append(f"%r{number} = {case.text.format(*names)}")
    returned = ", ".join(f"%r{number}" for number in range(len(cases)))
    # The first parameter makes the results torch tensors.
    signature = ", ".join(["%torch: f32[]", *parameters])
    text = "\n".join([f"func @main({signature}) {{", *lines, f"return {returned}", "}"])
    function = hostjit.compile(text, engine=engine)
    results = function(torch.zeros(()), *operands)
    assert function.stats()["live_bytes"] == 0

    failures = []
    for case, result in zip(cases, results if len(cases) > 1 else [results], strict=True):
        if getattr(case.expected, "dtype", None) == torch.int16:
            # What i8 and u8 promote to. The IR lacks it, and takes the next wider.
            case.expected = case.expected.int()
        try:
            assert type(result) is type(case.expected), f"the result is a {type(result)}"
            torch.testing.assert_close(result, case.expected, equal_nan=True, **tolerances)
        except AssertionError as error:
            types = (type_text(operand, False) for operand in case.operands)
            failures.append(f"{case.text.format(*types)}: {' '.join(str(error).split())}")
    assert not failures, "\n".join(failures)
