"""A compiled module's signature and result structure as JSON.

Reading it runs no code that it names: classes are looked up among those imported, or in
Transformers, and only pytree containers and caches are ever made.
"""

import collections
import contextlib
import dataclasses
import enum
import importlib
import json
import operator
import sys
from typing import Any

import torch

from hostjit._errors import ProgramError
from hostjit._torch.compat import pytree
from hostjit._torch.module.signature import Signature
from hostjit._torch.structure import Container, Fixed, Given, Leaf, Object, Structure, cache_types

_FORMAT, _VERSION = "hostjit.from_torch", 1
_RECORDS = {it.__name__: it for it in (Leaf, Fixed, Given, Container, Object, Signature)}
# The constants of these types print as the expressions that name them.
_NAMED = (torch.dtype, torch.layout, torch.memory_format)


@dataclasses.dataclass(frozen=True)
class Interface:
    """All that lies between a call of the module and one of the native function."""

    signature: Signature
    results: Structure
    device: str
    # By their place among the native results, the devices of those that belong elsewhere.
    moved_results: dict[int, str]
    # By their place among the native arguments, those that must be contiguous, or must not.
    contiguity: dict[int, bool]


def write(interface: Interface, buffers: list[str]) -> str:
    defaults = {}
    for name, value in interface.signature.defaults.items():
        # An argument whose default cannot be written merely has to be given, or left out.
        with contextlib.suppress(ProgramError):
            _encode(value)
            defaults[name] = value
    signature = dataclasses.replace(interface.signature, defaults=defaults)
    fields = vars(interface) | {"signature": signature}
    encoded = {name: _encode(value) for name, value in fields.items()}
    return json.dumps({"format": _FORMAT, "version": _VERSION, "buffers": buffers, **encoded})


def read(text: str) -> tuple[Interface, list[str]]:
    try:
        data = json.loads(text)
        if data["version"] != _VERSION:
            raise ProgramError(f"the module was saved in version {data['version']} of its format")
        names = [field.name for field in dataclasses.fields(Interface)]
        return Interface(*(_decode(data[name]) for name in names)), list(data["buffers"])
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ProgramError(f"the module's saved signature is damaged: {error!r}") from None


def _encode(value: Any) -> Any:
    """Anything but a number, a string or None is a list that starts with a tag."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return ["float", value.hex()]
    if kind in (list, tuple, torch.Size):
        return [kind.__name__, *map(_encode, value)]
    if kind is dict:
        return ["dict", *map(_encode, value.items())]
    if kind in _RECORDS.values():
        return [kind.__name__, *map(_encode, vars(value).values())]
    if kind is torch.device:
        return ["device", str(value)]
    if kind in _NAMED:
        return ["torch", str(value).removeprefix("torch.")]
    if isinstance(value, enum.Enum):
        return ["enum", _encode(kind), value.name]
    if value is collections.namedtuple:
        return ["namedtuple"]
    if isinstance(value, type) and pytree.is_namedtuple_class(value):
        return ["fields", value.__module__, value.__qualname__, *getattr(value, "_fields", ())]
    if isinstance(value, type) and "<locals>" not in value.__qualname__:
        return ["class", value.__module__, value.__qualname__]
    raise ProgramError(f"save cannot write {value!r}, of the module's arguments or results")


def _decode(data: Any) -> Any:
    match data:
        case ["float", digits]:
            return float.fromhex(digits)
        case ["list" | "tuple" | "Size" | "dict" as tag, *items]:
            make: Any = {"list": list, "tuple": tuple, "Size": torch.Size, "dict": dict}[tag]
            return make([_decode(item) for item in items])
        case [tag, *fields] if tag in _RECORDS:
            return _checked(_RECORDS[tag](*map(_decode, fields)))
        case ["device", name]:
            return torch.device(name)
        case ["torch", name] if isinstance(vars(torch)[name], _NAMED):
            return vars(torch)[name]
        case ["enum", kind, name]:
            return _decode(kind).__members__[name]
        case ["namedtuple"]:
            return collections.namedtuple
        case ["fields", module, name, *fields]:
            found = _find_class(module, name)
            if pytree.is_namedtuple_class(found) and list(found._fields) == fields:
                return found
            return collections.namedtuple(name.rpartition(".")[2], fields)
        case ["class", module, name]:
            if (found := _find_class(module, name)) is None:
                raise ProgramError(f"the module uses the class {module}.{name}: import it first")
            return found
        case list() | dict():
            raise ValueError(data)
    return data


def _find_class(module: str, name: str) -> Any:
    with contextlib.suppress(AttributeError, ImportError, KeyError):
        if module.startswith("transformers."):
            importlib.import_module(module)
        found = operator.attrgetter(name)(sys.modules[module])
        return found if isinstance(found, type) else None
    return None


def _checked(record: Any) -> Any:
    if isinstance(record, Object) and not issubclass(record.kind, cache_types()):
        raise ValueError(f"{record.kind} is no cache")
    if not isinstance(record, Container):
        return record
    if record.kind is collections.namedtuple and not pytree.is_namedtuple_class(record.context):
        raise ValueError(f"{record.context} is no named tuple")
    if record.kind not in pytree.SUPPORTED_NODES:
        raise ProgramError(f"the module uses {record.kind}: register it with pytree first")
    return record
