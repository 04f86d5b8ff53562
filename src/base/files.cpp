#include "base/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

namespace hostjit {
namespace {

[[noreturn]] void fail_with_errno() { throw FileError(std::generic_category().message(errno)); }

// Opening a pipe would block, and renaming over a device would replace it.
bool is_regular_or_refused(const std::filesystem::path& path, struct stat& status) {
  if (stat(path.c_str(), &status) != 0) {
    return false;
  }
  if (!S_ISREG(status.st_mode)) {
    throw FileError("it is not a regular file");
  }
  return true;
}

// Does nothing where the file system has no locks.
void lock(int descriptor) {
  while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR) {
  }
}

}  // namespace

MappedFile MappedFile::part(std::span<std::byte> some) const {
  const auto give_back = [whole = owner, size = some.size()](void* start) mutable {
    const auto page = static_cast<std::size_t>(getpagesize());
    if (std::align(page, page, start, size) != nullptr) {
      madvise(start, size / page * page, MADV_DONTNEED);
    }
    whole.reset();
  };
  return {std::shared_ptr<void>(some.data(), give_back), some};
}

MappedFile map_file(const std::filesystem::path& path) {
  struct stat status{};
  if (!is_regular_or_refused(path, status)) {
    fail_with_errno();
  }
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"),
                                                             std::fclose);
  if (!file || fstat(fileno(file.get()), &status) != 0) {
    fail_with_errno();
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) {
    return {};
  }
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(file.get()), 0);
  if (start == MAP_FAILED) {
    fail_with_errno();
  }
  return {std::shared_ptr<void>(start, [size](void* memory) { munmap(memory, size); }),
          {static_cast<std::byte*>(start), size}};
}

void refuse_lfs_pointer(std::string_view start) {
  if (start.starts_with("version https://git-lfs.github.com/spec/")) {
    throw FileError("it is a Git LFS pointer, not the file itself: fetch that with `git lfs pull`");
  }
}

DraftFile::DraftFile(const std::filesystem::path& destination, unsigned mode) {
  struct stat status{};
  const bool replaces = is_regular_or_refused(destination, status);
  const mode_t permissions = replaces ? status.st_mode & 0777U : mode;
  // Until it is locked, another process may take it for abandoned.
  do {
    close(descriptor_);
    path_ = destination.parent_path() /
            fmt::format(".hostjit-{}-{:08x}.tmp", getpid(), std::random_device()());
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
    if (descriptor_ < 0) {
      fail_with_errno();
    }
    lock(descriptor_);
  } while (fstat(descriptor_, &status) == 0 && status.st_nlink == 0);
  if (replaces) {
    fchmod(descriptor_, permissions);
  }
}

DraftFile::~DraftFile() {
  close(descriptor_);
  if (!path_.empty()) {
    unlink(path_.c_str());
  }
}

void DraftFile::remove_if_abandoned(const std::filesystem::path& path) {
  if (fnmatch(".hostjit-+([0-9])-+([0-9a-f]).tmp", path.filename().c_str(), FNM_EXTMATCH) != 0) {
    return;
  }
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (flock(descriptor, LOCK_SH | LOCK_NB) == 0) {
    unlink(path.c_str());
  }
  close(descriptor);
}

void DraftFile::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno != EINTR) {
      fail_with_errno();
    }
  }
}

void DraftFile::sync() const {
  if (fsync(descriptor_) != 0 && errno != EINVAL) {
    fail_with_errno();
  }
}

void DraftFile::rename(const std::filesystem::path& destination) {
  if (std::rename(path_.c_str(), destination.c_str()) != 0) {
    fail_with_errno();
  }
  path_.clear();
}

PinnedPath::PinnedPath(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_PATH | O_CLOEXEC)) {}

PinnedPath::~PinnedPath() { close(descriptor_); }

bool PinnedPath::is_replaced() const {
  struct stat before{};
  struct stat now{};
  return fstat(descriptor_, &before) == 0 && stat(path_.c_str(), &now) == 0 &&
         (before.st_dev != now.st_dev || before.st_ino != now.st_ino);
}

FolderLock::FolderLock(const std::filesystem::path& folder)
    : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  lock(descriptor_);
}

FolderLock::~FolderLock() {
  // Closing alone would leave the lock with a child that was forked meanwhile.
  flock(descriptor_, LOCK_UN);
  close(descriptor_);
}

void FolderLock::sync() const { fsync(descriptor_); }

}  // namespace hostjit
