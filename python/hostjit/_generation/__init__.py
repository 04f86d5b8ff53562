"""Generating tokens with a compiled language model. Nothing here imports PyTorch."""
