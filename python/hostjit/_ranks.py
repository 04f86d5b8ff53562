"""Chooses the ranks that a compiled function's collectives run among."""

import sys

from hostjit import _native
from hostjit._errors import ProgramError


def choose(options: _native.Options, communicator: object) -> None:
    """By default PyTorch's default process group if there is one, or else `mpirun`'s world."""
    dist = sys.modules.get("torch.distributed")
    has_torch = dist is not None and dist.is_available()
    if communicator is None and dist and has_torch and dist.is_initialized():
        communicator = dist.group.WORLD
    if communicator is None:
        return
    mpi = sys.modules.get("mpi4py.MPI")
    if dist and has_torch and isinstance(communicator, dist.ProcessGroup):
        from hostjit._torch.importer.groups import ranks_of

        ranks_of(communicator).give_to(options)
    elif mpi and isinstance(communicator, mpi.Intracomm):
        _native.Ranks.of_mpi(mpi._handleof(communicator)).give_to(options)
    else:
        kind = type(communicator).__name__
        raise ProgramError(
            f"communicator must be a PyTorch ProcessGroup or an mpi4py Intracomm, not a {kind}"
        )
