#include "ir/groups.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace hostjit::ir {
namespace {

bool works_on_each_row(const Operation& member) {
  const Category category = member.category();
  return category == Category::elementwise || category == Category::reduction ||
         (category == Category::row && member.opcode != Opcode::argsort) ||
         member.opcode == Opcode::full;
}

bool addresses_elements(const Operation& member) {
  return member.opcode == Opcode::arange || member.opcode == Opcode::index ||
         member.opcode == Opcode::index_select;
}

// `rows` is the first size of every tensor, if the region has rows.
void check_tensor(const Function& function, const Operation& member, const Value& tensor,
                  std::optional<Size> rows) {
  const auto refuse = [&](std::string_view need) {
    function.fail(member.location,
                  fmt::format("lane0 needs {}, but {}", need, function.describe(tensor)));
  };
  const std::span<const Size> shape(tensor.type.shape);
  if (rows && (shape.empty() || shape.front() != *rows)) {
    refuse(fmt::format("{} rows in every tensor", function.to_string(*rows)));
  }
  if (rows && member.category() != Category::reduction &&
      tensor.type.rank() != member.made_type().rank()) {
    refuse("operands of the result's rank, so that their rows line up");
  }
  if (!std::ranges::all_of(shape.subspan(rows ? 1 : 0), &Size::is_constant)) {
    refuse(rows ? "constant sizes after the first" : "constant sizes");
  }
}

}  // namespace

void check_lane0(const Function& function, const Operation& region) {
  const std::vector<const Operation*>& body = region.blocks.front()->operations;
  const bool has_rows = region.get<bool>("rows");
  std::optional<Size> rows;
  for (const Operation* member : std::span(body).first(body.size() - 1)) {
    if (!works_on_each_row(*member) && (has_rows || !addresses_elements(*member))) {
      function.fail(
          member->location,
          fmt::format("lane0{} cannot hold {}", has_rows ? " with rows" : "", member->info().name));
    }
    if (has_rows && (member->made_type().rank() == 0 || std::ranges::count(member->dims, 0) > 0)) {
      function.fail(member->location,
                    "lane0 takes each row on its own, so this must keep dimension 0 apart");
    }
    if (has_rows && !rows) {
      rows = member->made_type().shape.front();
    }
    for (const Values* values : {&member->operands, &member->results}) {
      for (const Value* value : *values) {
        if (value->is_tensor()) {
          check_tensor(function, *member, *value, rows);
        }
      }
    }
  }
}

}  // namespace hostjit::ir
