// The version of the library.
#include "hostjit/inspect.hpp"

namespace hostjit {

std::string version() { return HOSTJIT_VERSION; }

}  // namespace hostjit
