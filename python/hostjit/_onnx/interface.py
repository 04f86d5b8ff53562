"""What a model takes and gives. A saved program holds it, and loads without the onnx package."""

import dataclasses
import json
import os
from dataclasses import dataclass
from typing import Any

FORMAT = '{"format": "hostjit.from_onnx"'
ASSUMED = "a size is 0, or is 1 beside another, which this variant of the model does not allow"


@dataclass(frozen=True)
class Port:
    """An input or an output, as ONNX Runtime's `NodeArg` shows it, and its dtype in NumPy."""

    name: str
    type: str
    shape: list[int | str | None] | None
    dtype: str


@dataclass(frozen=True)
class Interface:
    inputs: list[Port]
    outputs: list[Port]
    # After the inputs, a program may take the `key` of its random numbers, and the `call`'s number.
    extras: list[str]

    def text(self) -> str:
        return json.dumps(
            {"format": "hostjit.from_onnx", **dataclasses.asdict(self)}, default=os.fsdecode
        )

    @staticmethod
    def of(text: str) -> "Interface":
        fields: Any = json.loads(text)
        inputs, outputs = ([Port(**it) for it in fields[kind]] for kind in ("inputs", "outputs"))
        return Interface(inputs, outputs, fields["extras"])


@dataclass(frozen=True)
class Case:
    """What a variant is compiled for, beyond what the model declares."""

    # The inputs that it takes, though they have defaults.
    overridden: tuple[str, ...] = ()
    # By input: the sizes that are fixed, and None for the others; and the bytes of its value.
    shapes: tuple[tuple[str, tuple[int | None, ...]], ...] = ()
    values: tuple[tuple[str, bytes], ...] = ()
    is_careful: bool = False
