// An entry is a file named by its key. It holds a checksum of the rest, the key, and each output
// after its length. It is machine code, so only a file that nobody else could have written is read.
#include "jit/cache.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "base/files.hpp"
#include "base/log.hpp"
#include "jit/build_identity.hpp"
#include "jit/digest.hpp"

namespace hostjit::jit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view entry_extension = ".hjcode";
constexpr std::size_t digest_bytes = 32;
constexpr std::uintmax_t default_limit = std::uintmax_t{256} << 20U;
constexpr std::uintmax_t block_bytes = 4096;

std::string_view setting(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

// Empty if the cache is off.
fs::path cache_folder() {
  std::string state(setting("HOSTJIT_CACHE"));
  std::ranges::transform(state, state.begin(), [](unsigned char c) { return std::tolower(c); });
  if (state == "0" || state == "off" || state == "false" || state == "no") {
    return {};
  }
  if (const fs::path chosen = setting("HOSTJIT_CACHE_DIR"); !chosen.empty()) {
    return chosen;
  }
  if (const fs::path caches = setting("XDG_CACHE_HOME"); caches.is_absolute()) {
    return caches / "hostjit";
  }
  const fs::path home = setting("HOME");
  return home.is_absolute() ? home / ".cache" / "hostjit" : fs::path();
}

std::uintmax_t limit_in_blocks() {
  const std::string_view text = setting("HOSTJIT_CACHE_BYTES");
  std::uintmax_t bytes = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), bytes);
  const bool valid = error == std::errc() && end == text.end();
  if (!valid && !text.empty()) {
    log_warning("HOSTJIT_CACHE_BYTES is not a number of bytes, and is ignored");
  }
  return (valid ? bytes : default_limit) / block_bytes;
}

std::uintmax_t blocks_of(std::uintmax_t bytes) { return (bytes + block_bytes - 1) / block_bytes; }

// A regular file that only this user can write, or none.
class PrivateFile {
 public:
  PrivateFile(const fs::path& path, int flags)
      : descriptor_(open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600)) {}
  PrivateFile(const PrivateFile&) = delete;
  PrivateFile& operator=(const PrivateFile&) = delete;
  ~PrivateFile() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

  std::optional<std::uintmax_t> size() const {
    struct stat status{};
    const bool trusted = fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode) &&
                         status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
    return trusted ? std::optional<std::uintmax_t>(status.st_size) : std::nullopt;
  }

 private:
  int descriptor_;
};

std::string encode(const std::string& key, const Outputs& outputs) {
  std::string rest = key;
  for (const std::string& output : outputs) {
    const std::uint64_t length = output.size();
    rest.append(reinterpret_cast<const char*>(&length), sizeof length).append(output);
  }
  return checksum(rest) + rest;
}

std::optional<Outputs> decode(const std::string& key, std::string_view entry) {
  if (entry.size() < 2 * digest_bytes ||
      !entry.starts_with(checksum(entry.substr(digest_bytes)) + key)) {
    return std::nullopt;
  }
  entry.remove_prefix(2 * digest_bytes);
  Outputs outputs;
  for (std::uint64_t length = 0; entry.size() >= sizeof length;) {
    std::memcpy(&length, entry.data(), sizeof length);
    outputs.emplace_back(entry.substr(sizeof length, length));
    entry.remove_prefix(sizeof length + outputs.back().size());
  }
  return outputs;
}

// Read and not mapped, since a file that is cut short under a mapping ends the process.
std::optional<Outputs> fetch(const fs::path& path, const std::string& key, std::uintmax_t limit) {
  const PrivateFile file(path, O_RDONLY);
  if (file.descriptor() < 0 && errno == ENOENT) {
    return std::nullopt;
  }
  const std::uintmax_t size = file.size().value_or(0);
  std::string entry(blocks_of(size) <= limit ? size : 0, '\0');
  const bool whole = read(file.descriptor(), entry.data(), entry.size()) == std::ssize(entry);
  std::optional<Outputs> outputs = whole ? decode(key, entry) : std::nullopt;
  if (outputs) {
    futimens(file.descriptor(), nullptr);
  } else {
    log_warning(fmt::format("{} is unreadable, damaged or not private", path.string()));
    unlink(path.c_str());
  }
  return outputs;
}

// Removes the entries used least recently, and abandoned drafts. Gives how many blocks are left.
std::uintmax_t evict(const fs::path& folder, std::uintmax_t kept_blocks) {
  std::vector<std::tuple<fs::file_time_type, fs::path, std::uintmax_t>> entries;
  std::uintmax_t total = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    // Another process may be doing the same.
    std::error_code gone;
    const fs::file_time_type used = file.last_write_time(gone);
    const std::uintmax_t blocks = gone ? 0 : blocks_of(file.file_size(gone));
    if (!gone && file.path().extension() == entry_extension) {
      entries.emplace_back(used, file.path(), blocks);
      total += blocks;
    } else {
      DraftFile::remove_if_abandoned(file.path());
    }
  }
  std::ranges::sort(entries);
  for (const auto& [used, path, blocks] : entries) {
    if (total > kept_blocks) {
      unlink(path.c_str());
      total -= blocks;
    }
  }
  return total;
}

// The ledger has a byte for each block in use, so that the folder is listed only when it is full.
void make_room(const fs::path& folder, std::uintmax_t blocks, std::uintmax_t limit) {
  const PrivateFile ledger(folder / fmt::format("hostjit-ledger-{}", geteuid()),
                           O_WRONLY | O_CREAT | O_APPEND);
  const std::optional<std::uintmax_t> used = ledger.size();
  if (!used) {
    throw FileError("its ledger cannot be written");
  }
  bool noted = true;
  if (*used == 0 || *used + blocks > limit) {
    const std::uintmax_t left = evict(folder, std::min(limit - blocks, limit / 4 * 3));
    noted = ftruncate(ledger.descriptor(), static_cast<off_t>(left)) == 0;
  }
  const std::string marks(blocks, '\0');
  if (!noted || write(ledger.descriptor(), marks.data(), marks.size()) != std::ssize(marks)) {
    throw FileError("its ledger cannot be written");
  }
}

void make_private_folders(const fs::path& folder) {
  fs::path made;
  for (const fs::path& part : folder) {
    mkdir((made /= part).c_str(), 0700);
  }
}

// Not synced: what a loss of power leaves of it fails its checksum.
void store(const fs::path& path, const std::string& entry, std::uintmax_t limit) {
  // Going past the process's limit on files would raise a signal.
  rlimit files{};
  getrlimit(RLIMIT_FSIZE, &files);
  if (blocks_of(entry.size()) > limit || std::max(entry.size(), limit) > files.rlim_cur) {
    throw FileError("the entry is too large");
  }
  make_private_folders(path.parent_path());
  make_room(path.parent_path(), blocks_of(entry.size()), limit);
  DraftFile draft(path, 0600);
  draft.write(entry);
  draft.rename(path);
}

}  // namespace

bool is_cache_on() { return !cache_folder().empty() && !build_identity().empty(); }

Outputs cached(std::initializer_list<std::string_view> inputs,
               const std::function<Outputs()>& make) {
  if (!is_cache_on()) {
    return make();
  }
  std::string parts = build_identity();
  for (const std::string_view input : inputs) {
    parts += fingerprint(input);
  }
  const std::string key = fingerprint(parts);
  const fs::path path = cache_folder() / (key + std::string(entry_extension));
  const std::uintmax_t limit = limit_in_blocks();
  PhaseTimer timer;
  if (std::optional<Outputs> found = fetch(path, key, limit)) {
    timer.lap("read from the cache");
    return *std::move(found);
  }
  Outputs outputs = make();
  try {
    store(path, encode(key, outputs), limit);
  } catch (const std::runtime_error& error) {
    log_warning(fmt::format("cannot write {}: {}", path.string(), error.what()));
  }
  return outputs;
}

}  // namespace hostjit::jit
