// All of hostjit's C++ API.
#pragma once

#include "hostjit/allocator.hpp"
#include "hostjit/builder.hpp"
#include "hostjit/communicator.hpp"
#include "hostjit/device.hpp"
#include "hostjit/edit.hpp"
#include "hostjit/error.hpp"
#include "hostjit/executable.hpp"
#include "hostjit/external.hpp"
#include "hostjit/files.hpp"
#include "hostjit/inspect.hpp"
#include "hostjit/program.hpp"
#include "hostjit/tensor.hpp"
#include "hostjit/weights.hpp"
