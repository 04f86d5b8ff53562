// Mapping a file, and replacing one so that nobody sees it half written. Faults are `FileError`s.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <stdexcept>
#include <string_view>

namespace hostjit {

// What is wrong, for a caller that knows the file's name to report.
class FileError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Private and writable: a write changes only a copy.
struct MappedFile {
  std::shared_ptr<void> owner;
  std::span<std::byte> bytes;

  std::string_view text() const {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  // Some of the bytes, which nothing else shows. Their pages are given back with the last owner.
  MappedFile part(std::span<std::byte> some) const;
};

MappedFile map_file(const std::filesystem::path& path);

// Throws if `start` is that of the note which Git leaves in place of a large file.
void refuse_lfs_pointer(std::string_view start);

// A file that is written beside `destination`, and removed unless it is renamed. It is locked
// meanwhile, which tells it from what a killed process has left.
class DraftFile {
 public:
  // It gets the permissions of `destination` if that exists, else `mode` less the umask.
  explicit DraftFile(const std::filesystem::path& destination, unsigned mode = 0666);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile();

  // Removes the file if it is a draft that nobody is writing.
  static void remove_if_abandoned(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  void write(std::string_view bytes) const;
  // Waits until the contents would survive a loss of power.
  void sync() const;
  void rename(const std::filesystem::path& destination);

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
};

// Tells whether a path has come to name another file.
class PinnedPath {
 public:
  explicit PinnedPath(std::filesystem::path path);
  PinnedPath(const PinnedPath&) = delete;
  PinnedPath& operator=(const PinnedPath&) = delete;
  ~PinnedPath();

  bool is_replaced() const;

 private:
  std::filesystem::path path_;
  int descriptor_;  // while it is open, no other file gets the same inode
};

// Keeps other holders out of a folder, in any process, where the file system has locks.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  // Waits until the renames so far would survive a loss of power.
  void sync() const;

 private:
  int descriptor_;
};

}  // namespace hostjit
