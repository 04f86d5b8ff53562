"""`python -m hostjit`: the commands that need Python. The rest are those of `hostjit`."""

import argparse
import sys

from hostjit import _convert
from hostjit._errors import Error
from hostjit._generation import chat


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m hostjit", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    chat.declare(
        commands.add_parser("chat", help="talk to a language model", description=chat.__doc__)
    )
    _convert.declare(
        commands.add_parser(
            "convert", help="save a model as a program", description=_convert.__doc__
        )
    )
    options = parser.parse_args()
    try:
        options.run(options)
    except Error as error:
        print(f"hostjit: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
