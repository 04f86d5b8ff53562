"""Keys for `random_bits`."""

import secrets
import sys


def draw_key() -> int:
    """From PyTorch's generator if that is imported, so that `torch.manual_seed` repeats a run."""
    torch = sys.modules.get("torch")
    return int(torch.randint(2**63 - 1, (), device="cpu")) if torch else secrets.randbits(63)
