"""From PyTorch to hostjit: trace, convert to IR text, compile, and call like the module."""
