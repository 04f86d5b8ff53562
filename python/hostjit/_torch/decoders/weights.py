"""A model's tensors, by what the program's text calls them."""

import re
import urllib.parse
from collections.abc import Iterator

import torch


def _named(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Parameters, buffers and other attributes, by every name."""
    yield from model.named_parameters(remove_duplicate=False)
    yield from model.named_buffers(remove_duplicate=False)
    for path, module in model.named_modules():
        for name, it in vars(module).items():
            if isinstance(it, torch.Tensor):
                yield f"{path}.{name}".lstrip("."), it


def aliases(model: torch.nn.Module) -> dict[str, list[str]]:
    """All the model's names for each."""
    names: dict[int, list[str]] = {}
    for name, tensor in _named(model):
        names.setdefault(id(tensor), []).append(name)
    return {urllib.parse.quote(it[0]): it for it in names.values()}


def by_name(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    tensors = dict(_named(model))
    return {name: tensors[each[0]] for name, each in aliases(model).items()}


def parts_in(text: str, names: dict[str, list[str]]) -> dict[str, list[list[str]]]:
    """For each matrix of the program, the names of those that it joins. It has the first one's."""
    matrices = dict(re.findall(r'(%\w+) = constant\(name="([^"]*)"\) : \w+\[\d+, \d+\]', text))
    parts = {name: [names[name]] for name in matrices.values()}
    for operands in re.findall(r"= concat\(([%\w, ]+)\)", text):
        if matrices.keys() >= set(values := operands.split(", ")):
            joined = [matrices[it] for it in values]
            parts = {name: it for name, it in parts.items() if name not in joined}
            parts[joined[0]] = [names[it] for it in joined]
    return parts
