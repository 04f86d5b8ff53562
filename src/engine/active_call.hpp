// One call in progress, as either engine sees whoever made it.
#pragma once

#include <span>
#include <vector>

#include "engine/externals.hpp"
#include "interp/external.hpp"
#include "runtime/caller.hpp"

namespace hostjit {

class RankCall;

// Throws a `CancelledError` if the options say that the call must end.
void check_not_cancelled(const CallOptions& options, const ir::Source& source,
                         ir::Location location = {});

class ActiveCall final : public runtime::Caller, public interp::Host {
 public:
  ActiveCall(const ir::Source& source, const Externals& externals, const CallOptions& options,
             std::span<const Datum> arguments, Device device, RankCall* ranks)
      : source_(source),
        externals_(externals),
        options_(options),
        arguments_(arguments),
        device_(device),
        ranks_(ranks) {}

  void poll(ir::Location location) override;
  void call(std::string_view name, ir::Location location, std::span<const Datum> arguments,
            std::span<Datum> results) override;
  std::int64_t communicate(const interp::RankStep& step) override;

  void poll(runtime::Place place) override;
  void call(runtime::Context& context, std::string_view name, runtime::Place place,
            std::int64_t* words) override;
  void launch(runtime::Context& context, std::string_view name, runtime::Place place,
              const std::int64_t* words) override;
  void communicate(runtime::Context& context, runtime::Place place, std::int64_t* words) override;
  void abandon_collectives(runtime::Context& context) noexcept override;
  void* result_buffer(std::int64_t position, std::int64_t bytes) const noexcept override;

 private:
  void run(const Externals::Binding& binding, ir::Location location,
           std::span<const Datum> arguments, std::span<Datum> results, Stream stream) const;
  // Gives the exception in flight the name and the place of what threw it.
  [[noreturn]] void rethrow_from(std::string_view name, ir::Location location) const;

  const ir::Source& source_;
  const Externals& externals_;
  const CallOptions& options_;
  std::span<const Datum> arguments_;
  Device device_;
  RankCall* ranks_;          // null if the program has no operation on ranks
  std::vector<Datum> data_;  // of one external call; kept for the next
};

}  // namespace hostjit
