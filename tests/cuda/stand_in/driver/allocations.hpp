// The host's view of memory: what it has allocated and not yet freed.
#pragma once

#include <cstddef>
#include <memory>

#include "driver/machine.hpp"

namespace stand_in {

void hold(const std::shared_ptr<Allocation>& allocation);
void let_go(const Allocation& allocation);

// Throws unless work queued on `stream` now may name the whole range.
const Allocation& check_range(const Stream& stream, Address address, std::size_t size);

}  // namespace stand_in
