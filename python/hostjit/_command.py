"""The `hostjit` command of an installed wheel, which hands over to the native one beside it."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("hostjit"), ["hostjit", *sys.argv[1:]])
