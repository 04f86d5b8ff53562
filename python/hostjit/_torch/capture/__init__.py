"""Gets a graph from PyTorch, in operations that convert, and finds what tracing misses."""
