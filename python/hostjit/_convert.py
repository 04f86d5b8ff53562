"""Saves an ONNX file or a Transformers model for `hostjit.load`, `hostjit run` and C."""

import argparse
from pathlib import Path

import hostjit
from hostjit._errors import ProgramError


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file, a hub name or a folder")
    parser.add_argument(
        "path", metavar="OUTPUT", nargs="?", help="by default, MODEL's name with .hir"
    )
    parser.add_argument("-o", "--output", help="the same as OUTPUT")
    parser.add_argument("--precision", default="exact", help="exact, bf16, int8 or int4")
    parser.add_argument(
        "--max-length", type=int, help="of a prompt and its continuation, in tokens"
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    source = Path(options.model)
    is_onnx = source.is_file() or source.suffix.lower() == ".onnx"
    output = Path(
        options.output or options.path or f"{source.stem if is_onnx else source.name}.hir"
    )
    if output.resolve() == source.resolve():
        raise ProgramError(f"the output would replace {source}")
    if not is_onnx:
        try:
            model = hostjit.from_transformers(
                options.model, precision=options.precision, max_length=options.max_length
            )
        except ModuleNotFoundError as error:
            raise ProgramError(
                f"{source} is no file, and a hub name needs {error.name}: "
                "pip install 'hostjit[transformers]'"
            ) from None
        model.save(output)
    elif options.max_length is not None:
        raise ProgramError("--max-length is for a Transformers model")
    else:
        hostjit.from_onnx(source, precision=options.precision).save(output)
    print(f"saved {output}")
