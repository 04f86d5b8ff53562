#include "runtime/cuda/segment.hpp"

#include <algorithm>
#include <bit>

namespace hostjit::runtime::cuda {

void Segment::mix(std::uint64_t number) {
  hash_ = (std::rotl(hash_, 23) ^ number) * 0x9e3779b97f4a7c15;
}

void Segment::add(const Kernel& kernel, unsigned blocks, unsigned threads,
                  const std::int64_t* words) {
  const std::size_t first_word = words_.size();
  words_.insert(words_.end(), words, words + kernel.words);
  commands_.emplace_back(KernelLaunch{&kernel, blocks, threads, first_word});
  mix(std::bit_cast<std::uintptr_t>(&kernel));
  mix(std::uint64_t{blocks} << 32 | threads);
}

void Segment::add(const Gemm& gemm) {
  commands_.emplace_back(gemm);
  const Gemm::Shape& shape = gemm.shape;
  for (const int size : {shape.m, shape.n, shape.k, shape.count}) {
    mix(static_cast<std::uint64_t>(size));
  }
}

void Segment::clear() {
  commands_.clear();
  words_.clear();
  hash_ = 0;
}

bool Segment::has_outline_of(const Segment& other) const {
  return hash_ == other.hash_ &&
         std::ranges::equal(commands_, other.commands_, [](const Command& one, const Command& two) {
           const auto* first = std::get_if<Gemm>(&one);
           const auto* second = std::get_if<Gemm>(&two);
           return first != nullptr && second != nullptr ? first->shape == second->shape
                                                        : one == two;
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
