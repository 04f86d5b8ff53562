#include "results.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "elements.hpp"
#include "npy.hpp"

namespace hostjit::cli {
namespace {

namespace fs = std::filesystem;

// The entries that are named `prefix`, a number of `least` or more, and `suffix`.
std::vector<fs::path> numbered_from(const fs::path& folder, std::string_view prefix,
                                    std::size_t least, std::string_view suffix) {
  std::vector<fs::path> found;
  std::error_code ignored;
  for (const fs::path& path : fs::directory_iterator(folder, ignored)) {
    const std::string name = path.filename();
    std::size_t number = 0;
    std::from_chars(&name[std::min(prefix.size(), name.size())], &name[name.size()], number);
    if (number >= least && name == fmt::format("{}{}{}", prefix, number, suffix)) {
      found.push_back(path);
    }
  }
  std::ranges::sort(found);
  return found;
}

// What may be the user's own stays, with a word: a file that no run wrote, or an input of this one.
void remove_results(const Request& request, const fs::path& folder, std::size_t first) {
  std::vector<fs::path> kept;
  for (const fs::path& path : numbered_from(folder, "", first, ".npy")) {
    std::error_code ignored;
    const bool is_input = std::ranges::any_of(request.inputs, [&](const auto& input) {
      return fs::equivalent(input.second, path, ignored);
    });
    if (is_input || !fs::is_regular_file(path, ignored) || !is_written_here(path) ||
        !fs::remove(path, ignored)) {
      kept.push_back(path);
    }
  }
  if (!kept.empty()) {
    fmt::print(stderr, "hostjit: warning: {}{} left in place, and no result of this run\n",
               kept.front().string(),
               kept.size() == 1 ? " is" : fmt::format(" and {} more are", kept.size() - 1));
  }
}

}  // namespace

void write_results(const Request& request, std::span<const Datum> results, int rank, int ranks) {
  const fs::path top = request.output;
  const fs::path folder = rank == 0 ? top : top / fmt::format("rank{}", rank);
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    throw InputError(folder, "cannot make this folder: " + error.message());
  }
  for (std::size_t index = 0; index < results.size(); ++index) {
    write_npy(folder / fmt::format("{}.npy", index), as_tensor(results[index]));
  }
  remove_results(request, folder, results.size());
  if (rank == 0) {
    for (const fs::path& absent : numbered_from(top, "rank", static_cast<std::size_t>(ranks), "")) {
      remove_results(request, absent, 0);
      rmdir(absent.c_str());
    }
  }
}

}  // namespace hostjit::cli
