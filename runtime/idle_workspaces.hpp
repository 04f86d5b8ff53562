// The one pool of workspaces that no call is using.
#pragma once

#include <cstdint>
#include <memory>

#include "runtime/workspace.hpp"

namespace hostjit::runtime {

// Beyond this, the workspaces that have been idle longest are released.
inline constexpr std::int64_t idle_byte_cap = std::int64_t{256} << 20;

// The most recently used one for this allocator, or else a new one.
std::unique_ptr<Workspace> take_workspace(const std::shared_ptr<Allocator>& allocator);
void keep_workspace(std::unique_ptr<Workspace> workspace);

// These release idle workspaces, and return their bytes.
std::int64_t release_workspaces();
std::int64_t release_workspaces(const Allocator* allocator);

// Around `fork`: keeps every other thread out of the pool.
void pause_workspaces();
void resume_workspaces();

}  // namespace hostjit::runtime
