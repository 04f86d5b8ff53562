// One work item of attention: some queries of one head, with all its keys and values.
#pragma once

#include "runtime/cpu/vector/strided.hpp"

namespace hostjit::runtime::attention {

struct Head {
  Strided queries;
  Strided keys;
  Strided values;
  Strided mask;  // with no data if there is none
  Strided result;
  double scale = 1;
  bool causal = false;
  std::int64_t first_query = 0;

  Head some_queries(std::int64_t first, std::int64_t count) const {
    return {queries.some_rows(first, count), keys,  values, mask.some_rows(first, count),
            result.some_rows(first, count),  scale, causal, first_query + first};
  }

  // How many keys the first `count` queries see between them.
  std::int64_t keys_seen(std::int64_t count) const {
    return causal ? std::min(keys.rows, first_query + count) : keys.rows;
  }
};

// No result depends on where items begin, as long as it is at multiples of this.
inline constexpr std::int64_t queries_per_item = 64;

}  // namespace hostjit::runtime::attention
