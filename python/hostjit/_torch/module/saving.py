"""A compiled module's signature and result structure as JSON.

Reading it runs no code that it names: classes are looked up among those imported, or in
Transformers, and only pytree containers and caches are ever made. Without PyTorch, containers and
caches get plain stand-ins, and PyTorch's constants are their names.
"""

import collections
import contextlib
import dataclasses
import enum
import importlib
import json
import operator
import sys
from types import SimpleNamespace
from typing import Any

from hostjit._errors import ProgramError
from hostjit._torch import compat, structure
from hostjit._torch.module.signature import Signature
from hostjit._torch.structure import Container, Fixed, Given, Leaf, Object, Structure

_FORMAT, _VERSION = "hostjit.from_torch", 1
_RECORDS = {it.__name__: it for it in (Leaf, Fixed, Given, Container, Object, Signature)}
# The constants of these types print as the expressions that name them.
_NAMED = ("torch.dtype", "torch.layout", "torch.memory_format")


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
    # If it has stand-ins: what it was read from.
    text: str = ""


def write(interface: Interface, buffers: list[str]) -> str:
    if interface.text:
        return interface.text
    defaults = {}
    for name, value in interface.signature.defaults.items():
        # An argument whose default cannot be written merely has to be given, or left out.
        with contextlib.suppress(ProgramError):
            _encode(value)
            defaults[name] = value
    signature = dataclasses.replace(interface.signature, defaults=defaults)
    fields = vars(interface) | {"signature": signature}
    encoded = {name: _encode(value) for name, value in fields.items() if name != "text"}
    return json.dumps({"format": _FORMAT, "version": _VERSION, "buffers": buffers, **encoded})


def read(text: str, device: str) -> tuple[Interface, list[str]]:
    try:
        data = json.loads(text)
        if data["version"] != _VERSION:
            raise ProgramError(f"the module was saved in version {data['version']} of its format")
        names = [field.name for field in dataclasses.fields(Interface)][:-1]
        interface = Interface(*(_decode(data[name]) for name in names))
        if interface.device.partition(":")[0] != device.partition(":")[0]:
            interface = dataclasses.replace(interface, device=device, moved_results={})
        if not structure.has_torch():
            interface = dataclasses.replace(interface, moved_results={}, text=text)
        return interface, list(data["buffers"])
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ProgramError(f"the module's saved signature is damaged: {error!r}") from None


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _is_namedtuple(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def _encode(value: Any) -> Any:
    """Anything but a number, a string or None is a list that starts with a tag."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return ["float", value.hex()]
    if kind in (list, tuple) or _name_of(kind) == "torch.Size":
        return [kind.__name__, *map(_encode, value)]
    if kind is dict:
        return ["dict", *map(_encode, value.items())]
    if kind in _RECORDS.values():
        return [kind.__name__, *map(_encode, vars(value).values())]
    if _name_of(kind) == "torch.device":
        return ["device", str(value)]
    if _name_of(kind) in _NAMED:
        return ["torch", str(value).removeprefix("torch.")]
    if isinstance(value, enum.Enum):
        return ["enum", _encode(kind), value.name]
    if value is collections.namedtuple:
        return ["namedtuple"]
    if _is_namedtuple(value):
        return ["fields", value.__module__, value.__qualname__, *getattr(value, "_fields", ())]
    if isinstance(value, type) and "<locals>" not in value.__qualname__:
        return ["class", value.__module__, value.__qualname__]
    raise ProgramError(f"save cannot write {value!r}, of the module's arguments or results")


def _decode(data: Any) -> Any:
    torch = sys.modules.get("torch")
    match data:
        case ["float", digits]:
            return float.fromhex(digits)
        case ["list" | "tuple" | "Size" | "dict" as tag, *items]:
            make: Any = {"list": list, "tuple": tuple, "dict": dict}.get(
                tag, getattr(torch, "Size", tuple)
            )
            return make([_decode(item) for item in items])
        case [tag, *fields] if tag in _RECORDS:
            return (_checked if torch else _stand_in)(_RECORDS[tag](*map(_decode, fields)))
        case ["device" | "torch", name] | ["enum", _, name] if not torch:
            return name
        case ["device", name] if torch:
            return torch.device(name)
        case ["torch", name] if _name_of(type(vars(torch)[name])) in _NAMED:
            return vars(torch)[name]
        case ["enum", kind, name]:
            return _decode(kind).__members__[name]
        case ["namedtuple"]:
            return collections.namedtuple
        case ["fields", module, name, *fields]:
            found = _find_class(module, name)
            if _is_namedtuple(found) and list(found._fields) == fields:
                return found
            return collections.namedtuple(name.rpartition(".")[2], fields)
        case ["class", module, name]:
            if (found := _find_class(module, name)) is None and torch:
                raise ProgramError(f"the module uses the class {module}.{name}: import it first")
            return found or name
        case list() | dict():
            raise ValueError(data)
    return data


def _find_class(module: str, name: str) -> Any:
    with contextlib.suppress(AttributeError, ImportError, KeyError):
        if module.startswith("transformers.") and structure.has_torch():
            importlib.import_module(module)
        found = operator.attrgetter(name)(sys.modules[module])
        return found if isinstance(found, type) else None
    return None


def _checked(record: Any) -> Any:
    if isinstance(record, Object) and not issubclass(record.kind, structure.cache_types()):
        raise ValueError(f"{record.kind} is no cache")
    if not isinstance(record, Container):
        return record
    if record.kind is collections.namedtuple and not _is_namedtuple(record.context):
        raise ValueError(f"{record.context} is no named tuple")
    if record.kind not in compat.pytree.SUPPORTED_NODES:
        raise ProgramError(f"the module uses {record.kind}: register it with pytree first")
    return record


def _stand_in(record: Any) -> Any:
    if isinstance(record, Object):
        return dataclasses.replace(record, kind=SimpleNamespace)
    if not isinstance(record, Container):
        return record
    if record.kind is collections.namedtuple and not _is_namedtuple(record.context):
        raise ValueError(f"{record.context} is no named tuple")
    if record.kind in structure.PLAIN_KINDS:
        return record
    # The names of the parts are the context, or one of the lists in it.
    for names in [record.context, *record.context] if isinstance(record.context, list) else ():
        if isinstance(names, list) and [type(it) for it in names] == [str] * len(record.children):
            return Container(structure.Fields, names, record.children)
    return Container(tuple, None, record.children)
