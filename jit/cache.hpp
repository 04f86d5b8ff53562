// The compile cache on disk. Whatever goes wrong with it costs only time.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace hostjit::jit {

// Object files, or PTX.
using Outputs = std::vector<std::string>;

bool is_cache_on();

// What `make` gives, or gave before for these inputs. They must hold all that it depends on, apart
// from the builds of this library and of LLVM.
Outputs cached(std::initializer_list<std::string_view> inputs,
               const std::function<Outputs()>& make);

}  // namespace hostjit::jit
