// The exceptions that hostjit throws. `what()` is a whole message, ready to show to a user; where
// the fault has a place in a program it starts with `file:line:column: error:`.
#pragma once

#include <stdexcept>

#include "hostjit/export.hpp"

namespace hostjit {

class HOSTJIT_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A program, its weights or the options to compile it with are wrong.
class HOSTJIT_API ProgramError : public Error {
 public:
  using Error::Error;
};

// A call's arguments do not fit the program. Nothing has been written.
class HOSTJIT_API ArgumentError : public Error {
 public:
  using Error::Error;
};

// A call failed midway: a bad index, a zero divisor, no memory. All it held has been released.
class HOSTJIT_API RunError : public Error {
 public:
  using Error::Error;
};

// A call was ended by its deadline or at its caller's request.
class HOSTJIT_API CancelledError : public RunError {
 public:
  using RunError::RunError;
};

}  // namespace hostjit
