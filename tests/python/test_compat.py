"""PyTorch's private names stand in one file, and none of them has a default."""

import ast
import re
from pathlib import Path

import pytest
import torch
from torch.export import Dim

import hostjit
from hostjit._torch import compat
from workloads import Function

PACKAGE = Path(hostjit.__file__).parent
# The schemas of operators are public, whatever their names.
OPERATORS = re.compile(r"(torch\.ops\.)?(aten|prims|_?c10d\w*|higher_order)\b|torch\.ops\.")


def is_private(name):
    return name == "experimental" or (name.startswith("_") and not name.endswith("__"))


def private_names(tree, own):
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                paths = [it.name for it in names]
            case ast.ImportFrom(module, names):
                paths = [f"{module}.{it.name}" for it in names]
            case ast.Attribute(value, name) if is_private(name) and name not in own:
                paths = (
                    []
                    if OPERATORS.match(ast.unparse(node))
                    else [f"torch.{ast.unparse(value)}.{name}"]
                )
            case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(str(name)), *_]):
                paths = [] if name in own else [f"torch.{name}"]
            case _:
                paths = []
        yield from (
            it for it in paths if it.startswith("torch.") and any(map(is_private, it.split(".")))
        )


def own_names(trees):
    """Of the package's own modules, functions and attributes, of named tuples, and of mpi4py."""
    names = {it.stem for it in PACKAGE.iterdir()} | {"_fields", "_replace", "_handleof"}
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.FunctionDef(name) | ast.Attribute(ast.Name("self"), name):
                names.add(name)
    return names


def test_no_other_file_has_a_private_name():
    files = [it for it in PACKAGE.rglob("*.py*") if it.suffix != ".pyc" and it.stem != "compat"]
    trees = {it.name: ast.parse(it.read_text()) for it in files}
    own = own_names(trees.values())
    assert [(file, it) for file, tree in trees.items() for it in private_names(tree, own)] == []
    sample = "import torch._dynamo\nx._version\ngetattr(program, '_guards_code', [])"
    assert len(list(private_names(ast.parse(sample), own))) == 3


@pytest.mark.parametrize("name", compat.NAMES)
def test_this_pytorch_has_each(name):
    assert getattr(compat, name) is not None


def test_a_missing_name_is_an_error(monkeypatch):
    monkeypatch.setitem(compat.NAMES, "renamed", "torch._C:_no_such_function")
    with pytest.raises(hostjit.ProgramError, match=r"needs torch\._C\._no_such_function"):
        _ = compat.renamed


def test_guards_that_cannot_be_read_are_not_skipped(tmp_path):
    module = Function(lambda x: x + 1 if x.shape[0] % 2 == 0 else x)
    program = torch.export.export(module, (torch.ones(4),), dynamic_shapes=(({0: Dim.AUTO},),))
    torch.export.save(program, tmp_path / "m.pt2")
    loaded = torch.export.load(tmp_path / "m.pt2")
    del loaded._guards_code
    with pytest.raises(hostjit.ProgramError, match="_guards_code"):
        hostjit.from_torch(loaded)


def test_branches_that_cannot_be_heard_are_not_skipped(monkeypatch):
    monkeypatch.setattr(compat, "SYMBOL_MODULES", ())
    with pytest.raises(hostjit.ProgramError, match="hears of each branch"):
        hostjit.from_torch(
            Function(torch.neg), (torch.ones(4),), dynamic_shapes=(({0: Dim.AUTO},),)
        )
