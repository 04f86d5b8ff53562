// Collectives on the host, by Open MPI, which is opened at run time.
#pragma once

#include <memory>

#include "hostjit/communicator.hpp"

namespace hostjit {

// `MPI_COMM_WORLD` if a launcher started this process or it has initialised MPI, and otherwise
// null. Throws an `Error` if there are other ranks that it cannot reach.
std::shared_ptr<Communicator> launched_world();

}  // namespace hostjit
