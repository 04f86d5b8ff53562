#include "engine/agreement.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace hostjit {
namespace {

using ir::Opcode;

Opcode opcode_of(const Intent& intent) { return static_cast<Opcode>(intent.form.opcode); }

bool has_parts(Opcode opcode) {
  return opcode == Opcode::all_gather || opcode == Opcode::reduce_scatter;
}

std::string describe(const Intent& intent) {
  const Intent::Form& form = intent.form;
  if (form.kind == Intent::Kind::returns) {
    return "has ended its call";
  }
  const Opcode opcode = opcode_of(intent);
  std::string text(name_of(static_cast<DType>(form.dtype)));
  if (form.kind == Intent::Kind::tensors) {
    text +=
        fmt::format("[{}]{}", fmt::join(form.shape.begin(), form.shape.begin() + form.rank, ", "),
                    form.on_gpu != 0 ? " on a GPU" : "");
  }
  if (has_parts(opcode)) {
    text += fmt::format(", dim={}", form.dim);
  }
  if (opcode == Opcode::broadcast) {
    text += fmt::format(", root={}", form.root);
  } else if (form.reduction != 0) {
    text += fmt::format(", op=\"{}\"",
                        ir::reduction_names.at(static_cast<std::size_t>(form.reduction)));
  }
  return fmt::format("is at {}({}) on line {}", ir::info(opcode).name, text, intent.line);
}

std::optional<std::string> misfit(std::span<const Intent> intents) {
  const Intent::Form& form = intents.front().form;
  const Opcode opcode = opcode_of(intents.front());
  if (opcode == Opcode::broadcast && (form.root < 0 || form.root >= std::ssize(intents))) {
    return fmt::format("the root is {}, but the world has size {}", form.root, intents.size());
  }
  if (!has_parts(opcode)) {
    return std::nullopt;
  }
  std::vector<std::int64_t> parts;
  parts.reserve(intents.size());
  std::uint64_t total = 0;
  for (const Intent& intent : intents) {
    parts.push_back(intent.own);
    total += static_cast<std::uint64_t>(intent.own);
  }
  const std::int64_t whole = form.shape.at(static_cast<std::size_t>(form.dim));
  if (total == static_cast<std::uint64_t>(whole)) {
    return std::nullopt;
  }
  return fmt::format("the ranks' parts have the sizes [{}] in dimension {}, but the whole has {}",
                     fmt::join(parts, ", "), form.dim, whole);
}

}  // namespace

Intent Intent::of(const interp::RankStep& step) {
  Intent intent{.form = {.kind = Kind::scalar,
                         .opcode = static_cast<std::int64_t>(step.opcode),
                         .reduction = static_cast<std::int64_t>(step.reduction),
                         .dtype = static_cast<std::int64_t>(DType::i64)},
                .own = step.value,
                .line = step.location.line};
  if (!step.tensors) {
    return intent;
  }
  const bool gathers = step.opcode == Opcode::all_gather;
  const Tensor& whole = gathers ? step.tensors->output : step.tensors->input;
  const Tensor& part = gathers ? step.tensors->input : step.tensors->output;
  Form& form = intent.form;
  form.kind = Kind::tensors;
  form.root = step.value;
  form.dtype = static_cast<std::int64_t>(whole.dtype());
  form.on_gpu = whole.device().is_cpu() ? 0 : 1;
  form.dim = step.dim;
  form.rank = std::ssize(whole.shape());
  std::ranges::copy(whole.shape(), form.shape.begin());
  intent.own = has_parts(step.opcode) ? part.shape()[static_cast<std::size_t>(step.dim)] : 0;
  return intent;
}

Intent Intent::failing(std::string_view reason) {
  Intent intent{.form = {.kind = Kind::fails}};
  reason.substr(0, reason.find('\n')).copy(intent.failure.data(), intent.failure.size() - 1);
  return intent;
}

std::optional<std::string> disagreement(std::span<const Intent> intents) {
  for (std::size_t rank = 0; rank < intents.size(); ++rank) {
    if (intents[rank].form.kind == Intent::Kind::fails) {
      return fmt::format("rank {} has failed: {}", rank, intents[rank].failure.data());
    }
  }
  for (std::size_t rank = 1; rank < intents.size(); ++rank) {
    if (intents[rank].form != intents.front().form) {
      return fmt::format("the ranks disagree: rank 0 {}, but rank {} {}", describe(intents.front()),
                         rank, describe(intents[rank]));
    }
  }
  return misfit(intents);
}

}  // namespace hostjit
