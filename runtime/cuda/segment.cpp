#include "runtime/cuda/segment.hpp"

#include <algorithm>
#include <bit>

#include "runtime/cuda/abi.hpp"

namespace hostjit::runtime::cuda {
namespace {

std::int64_t blocks_in_chain(unsigned blocks, unsigned threads) {
  return (std::int64_t{blocks} * threads + chain_threads - 1) / chain_threads;
}

}  // namespace

bool Segment::joins(const Kernel& kernel, unsigned blocks, unsigned threads) const {
  if (kernel.chain == nullptr || latest_ == nullptr || latest_->chain != kernel.chain ||
      latest_->place >= kernel.place || blocks_in_chain(blocks, threads) > max_step_blocks) {
    return false;
  }
  const auto& last = std::get<KernelLaunch>(commands_.back());
  return last.kernel == kernel.chain || latest_->is_head ||
         blocks_in_chain(last.blocks, last.threads) <= max_step_blocks;
}

void Segment::add(const Kernel& kernel, unsigned blocks, unsigned threads,
                  const std::int64_t* words) {
  if (!joins(kernel, blocks, threads)) {
    commands_.emplace_back(KernelLaunch{&kernel, blocks, threads, words_.size()});
    words_.insert(words_.end(), words, words + kernel.words);
  } else {
    auto& last = std::get<KernelLaunch>(commands_.back());
    if (last.kernel != kernel.chain) {
      words_.insert(words_.begin() + static_cast<std::ptrdiff_t>(last.first_word),
                    latest_->place + 1, 0);
      words_.resize(last.first_word + kernel.chain->words);
      words_[last.first_word] = std::bit_cast<std::int64_t>(counter_);
      words_[last.first_word + latest_->place] = blocks_in_chain(last.blocks, last.threads);
      last = {kernel.chain, latest_->is_head ? last.blocks : 1, chain_threads, last.first_word};
    }
    const std::span own = words_of(last).subspan(kernel.place);
    own.front() = blocks_in_chain(blocks, threads);
    std::copy_n(words, kernel.words, own.begin() + 1);
  }
  latest_ = &kernel;
}

void Segment::add(const Gemm& gemm) {
  commands_.emplace_back(gemm);
  latest_ = nullptr;
}

void Segment::clear() {
  commands_.clear();
  words_.clear();
  latest_ = nullptr;
}

std::uint64_t Segment::outline_hash() const {
  std::uint64_t hash = 0;
  const auto mix = [&](std::uint64_t number) {
    hash = (std::rotl(hash, 23) ^ number) * 0x9e3779b97f4a7c15;
  };
  for (const Command& command : commands_) {
    if (const auto* launch = std::get_if<KernelLaunch>(&command)) {
      mix(std::bit_cast<std::uintptr_t>(launch->kernel));
      mix(std::uint64_t{launch->blocks} << 32 | launch->threads);
    } else {
      const Gemm::Shape& shape = std::get<Gemm>(command).shape;
      for (const int size : {shape.m, shape.n, shape.k, shape.count}) {
        mix(static_cast<std::uint64_t>(size));
      }
    }
  }
  return hash;
}

bool Segment::has_outline_of(const Segment& other) const {
  return std::ranges::equal(commands_, other.commands_, [](const Command& one, const Command& two) {
    const auto* first = std::get_if<Gemm>(&one);
    const auto* second = std::get_if<Gemm>(&two);
    return first != nullptr && second != nullptr ? first->shape == second->shape : one == two;
  });
}

void Segment::issue(std::size_t position, Stream stream, Blas* blas) {
  if (const auto* gemm = std::get_if<Gemm>(&commands_[position])) {
    try {
      return blas->multiply(*gemm, stream);
    } catch (const RunError& error) {
      throw RunError(std::string(error.what()) + ", in a matmul that gives " +
                     std::to_string(gemm->shape.n) + " x " + std::to_string(gemm->shape.m));
    }
  }
  const auto& launch = std::get<KernelLaunch>(commands_[position]);
  void* parameter = words_of(launch).data();
  if (const int status =
          driver().launch.unchecked()(launch.kernel->function, launch.blocks, 1, 1, launch.threads,
                                      1, 1, 0, stream, &parameter, nullptr)) {
    throw RunError(driver().launch.failure(status) + ", for the kernel " + launch.kernel->name);
  }
}

}  // namespace hostjit::runtime::cuda
