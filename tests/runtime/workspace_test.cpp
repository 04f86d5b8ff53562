#include "runtime/workspace.hpp"

#include <doctest/doctest.h>

#include "runtime/abi.hpp"
#include "runtime/idle_workspaces.hpp"

namespace hostjit::runtime {
namespace {

TEST_CASE("the peak leaves out the blocks that turn out to be results") {
  Workspace workspace(nullptr);
  workspace.begin_call(0, std::nullopt);
  Block* early = workspace.allocate(100, false);
  Block* result = workspace.allocate(5000, false);
  Block* late = workspace.allocate(30, false);
  workspace.release(*early);
  workspace.release(*late);
  workspace.allocate(7, false);
  const std::shared_ptr<void> owner = workspace.hand_over(*result);
  const Usage usage = workspace.end_call();
  CHECK(usage.peak_bytes == 130);
  CHECK(usage.allocations == 3);
  CHECK(usage.leaked_bytes == 7);
}

TEST_CASE("a second call finds its arena and its pooled blocks kept") {
  Workspace workspace(nullptr);
  for (const bool warm : {false, true}) {
    workspace.begin_call(0, std::nullopt);
    REQUIRE(workspace.arena(1000, 0) != nullptr);
    for (std::int64_t bytes = 1; bytes < 300000; bytes += 1 + bytes / 7) {
      Block* block = workspace.allocate(bytes, true);
      REQUIRE(block->capacity >= bytes);
      REQUIRE(block->capacity <= bytes + bytes / 4 + 64);
      static_cast<char*>(block->data)[block->capacity - 1] = 1;
      workspace.release(*block);
    }
    CHECK((workspace.end_call().allocations == 0) == warm);
  }
}

TEST_CASE("a block goes with its last reference, and one release more is noticed") {
  Workspace workspace(nullptr);
  workspace.begin_call(0, std::nullopt);
  Block* block = workspace.allocate(8, true);
  hostjit_retain(block);
  workspace.release(*block);
  workspace.release(*block);
  CHECK_FALSE(workspace.released_twice());
  workspace.release(*block);
  CHECK(workspace.released_twice());
  CHECK(workspace.end_call().leaked_bytes == 0);
}

TEST_CASE("idle workspaces stay under their cap") {
  release_workspaces();
  std::vector<std::unique_ptr<Workspace>> taken;
  for (const std::int64_t bytes :
       {idle_byte_cap / 2, idle_byte_cap / 2, idle_byte_cap / 4, 2 * idle_byte_cap}) {
    taken.push_back(take_workspace(nullptr));
    taken.back()->begin_call(0, std::nullopt);
    REQUIRE(taken.back()->arena(bytes, 0) != nullptr);
  }
  for (std::unique_ptr<Workspace>& workspace : taken) {
    keep_workspace(std::move(workspace));
  }
  CHECK(release_workspaces() == idle_byte_cap / 4 * 3);
}

TEST_CASE("a reshape is a view where NumPy makes it one") {
  const auto strides = [](std::vector<std::int64_t> words, std::size_t new_rank) {
    words.resize(words.size() + new_rank);
    const bool found = hostjit_view_strides(words.data()) != 0;
    return std::vector(words.end() - static_cast<std::ptrdiff_t>(found ? new_rank : 0),
                       words.end());
  };
  using Strides = std::vector<std::int64_t>;
  CHECK(strides({3, 2, 3, 4, 24, 8, 2, 2, 4, 6}, 2) == Strides{12, 2});
  CHECK(strides({2, 4, 6, 1, 4, 3, 2, 2, 6}, 3) == Strides{2, 1, 4});
  CHECK(strides({2, 4, 6, 1, 4, 2, 6, 4}, 2).empty());
  CHECK(strides({3, 2, 1, 3, 0, 99, 0, 1, 6}, 1) == Strides{0});
}

}  // namespace
}  // namespace hostjit::runtime
