"""`hostjit.jit`: a plain PyTorch function, with its state, as one native call."""
