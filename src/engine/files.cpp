// Programs as files: IR text, with large constants in a safetensors file beside it.
//
// Two files cannot be replaced in one step. So `save` renames three times: the new weights to a
// pending name that holds their checksum; the text, which is the step that counts; and the weights
// to their own name. `load` looks under both names, and starts again if the text has changed.
#include "hostjit/files.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "engine/program_access.hpp"
#include "engine/saved_text.hpp"
#include "engine/stored_tensors.hpp"
#include "hostjit/error.hpp"
#include "jit/cache.hpp"
#include "jit/digest.hpp"
#include "text/parser.hpp"
#include "text/safetensors.hpp"

namespace hostjit {
namespace {

namespace fs = std::filesystem;

constexpr int most_tries = 100;
constexpr std::size_t checksum_digits = 32;
constexpr std::string_view pending_mark = ".pending-";

fs::path pending_path(fs::path weights_path, const std::string& checksum) {
  return weights_path += std::string(pending_mark) + checksum;
}

// What saves that were cut short left behind.
void remove_leftovers(const fs::path& folder, const fs::path& weights_path) {
  const std::string prefix = pending_path(weights_path, "").filename().string();
  std::error_code ignored;
  for (fs::directory_iterator each(folder, ignored); each != fs::directory_iterator();
       each.increment(ignored)) {
    const std::string name = each->path().filename().string();
    if (name.starts_with(prefix) && name.size() == prefix.size() + checksum_digits &&
        name.find_first_not_of("0123456789abcdef", prefix.size()) == std::string::npos) {
      fs::remove(each->path(), ignored);
    }
    DraftFile::remove_if_abandoned(each->path());
  }
}

std::string read_text(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  // In pieces, since it may be a pipe; and no further than the parser needs to refuse it.
  std::vector<char> piece(std::size_t{1} << 16U);
  while (file && text.size() <= text::max_text_bytes) {
    text.append(piece.data(),
                static_cast<std::size_t>(file.read(piece.data(), std::ssize(piece)).gcount()));
  }
  if (!file && !file.eof()) {
    refuse_file(path, "cannot read it: " + std::generic_category().message(errno));
  }
  return text;
}

// `model.safetensors` is also what a checkpoint is usually called, and that must not be lost. Nor
// must the weights of a program that has been renamed.
bool is_saved_with(std::string_view old_text, const fs::path& weights_path) {
  const std::string quoted = nlohmann::json(weights_path.filename().string())
                                 .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  if (old_text.find(quoted) == old_text.npos &&
      old_text.find('/' + quoted.substr(1)) == old_text.npos) {
    return false;
  }
  try {
    const MappedFile file = map_file(weights_path);
    // Version 1 has only the checksum in the text.
    return old_text.find(jit::checksum(file.text())) != old_text.npos || is_intact(file);
  } catch (const FileError&) {
    return false;
  }
}

// So that a link to a saved program stays a link, and the weights lie beside its target.
fs::path through_links(const fs::path& path) {
  std::error_code error;
  const fs::path target = fs::is_symlink(path, error) ? fs::weakly_canonical(path, error) : path;
  return error ? path : target;
}

void write_files(const fs::path& path, const fs::path& weights_path, Manifest manifest,
                 std::string_view program_text, const StoredTensors& stored) {
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  DraftFile text_draft(path);
  std::optional<DraftFile> weights_draft;
  if (!stored.tensors().empty()) {
    text::write_safetensors(weights_draft.emplace(weights_path), stored.tensors(),
                            stored.metadata());
    weights_draft->sync();
    manifest.weights_file = weights_path.filename().string();
    manifest.weights_checksum = jit::checksum(text::header_of(map_file(weights_draft->path())));
  }
  text_draft.write(seal(path, manifest, program_text));
  text_draft.sync();

  const fs::path pending = pending_path(weights_path, manifest.weights_checksum);
  const FolderLock lock(folder);
  const bool is_ours = is_saved_with(fs::exists(path) ? read_text(path) : "", weights_path);
  if (weights_draft) {
    if (!is_ours && fs::exists(fs::symlink_status(weights_path))) {
      refuse_file(weights_path,
                  fmt::format("saving would replace this file, which is not what a save of {} "
                              "wrote; remove it, or save under another name",
                              path.filename().string()));
    }
    weights_draft->rename(pending);
    lock.sync();
  }
  text_draft.rename(path);
  lock.sync();
  std::error_code error;
  if (weights_draft) {
    fs::rename(pending, weights_path, error);
  } else if (is_ours) {
    fs::remove(weights_path, error);
  }
  if (error) {
    throw FileError(fmt::format("{}: {}", weights_path.string(), error.message()));
  }
  remove_leftovers(folder, weights_path);
}

MappedFile map_weights(const fs::path& weights_path, const std::string& checksum) {
  try {
    return map_file(pending_path(weights_path, checksum));
  } catch (const FileError&) {
    return map_file(weights_path);
  }
}

text::NamedWeights read_weights(const fs::path& path, const Manifest& manifest, bool verifies) {
  fs::path weights_path = path.parent_path() / manifest.weights_file;
  if (std::error_code ignored; !fs::exists(weights_path, ignored)) {
    weights_path = through_links(path).parent_path() / manifest.weights_file;
  }
  try {
    const MappedFile file = map_weights(weights_path, manifest.weights_checksum);
    refuse_lfs_pointer(file.text());
    const bool is_first = manifest.version == 1;
    if (jit::checksum(is_first ? file.text() : text::header_of(file)) !=
            manifest.weights_checksum ||
        (verifies && !is_first && !is_intact(file))) {
      refuse_file(weights_path,
                  fmt::format("it is damaged, or was not saved with {}", path.string()));
    }
    // The pages that checking has made resident come back as they are used.
    madvise(file.bytes.data(), file.bytes.size(), MADV_DONTNEED);
    text::Metadata metadata;
    const text::NamedTensors tensors = text::read_safetensors(file, &metadata);
    return text::weights_in(tensors, metadata, fs::absolute(weights_path));
  } catch (const FileError& error) {
    refuse_file(weights_path, fmt::format("cannot read it: {}", error.what()));
  }
}

Program load_text(const fs::path& path, std::string_view text,
                  const std::optional<Manifest>& sealed, const std::string& entry,
                  Attachments* attachments, bool verifies) {
  if (verifies && !sealed) {
    refuse_file(
        path, "it has no checksums: `save` did not write it, or its first and last lines are gone");
  }
  const Manifest manifest = sealed.value_or(Manifest());
  text::WeightFiles files;
  if (!manifest.weights_file.empty()) {
    files[manifest.weights_file] = read_weights(path, manifest, verifies);
  }
  Program program = ProgramAccess::make(
      text::parse(text, {.entry = entry, .file_name = path.string()}, files, sealed.has_value()));
  if (attachments != nullptr) {
    const text::NamedWeights& stored = files[manifest.weights_file];
    *attachments = {.metadata = manifest.metadata};
    for (const auto& [name, stored_name] : manifest.attached) {
      if (!stored.contains(stored_name)) {
        refuse_file(path, fmt::format("it is damaged: the tensor \"{}\" is missing", name));
      }
      attachments->tensors.emplace(name, stored.at(stored_name)->dense().clone());
    }
  }
  return program;
}

Program load_latest(const fs::path& path, const std::string& entry, Attachments* attachments,
                    bool verifies = false) {
  for (int tries = 0; tries < most_tries; ++tries) {
    const PinnedPath pinned(path);
    try {
      const std::string text = read_text(path);
      refuse_lfs_pointer(text);
      const std::optional<Manifest> manifest = unseal(path, text);
      Program program = load_text(path, text, manifest, entry, attachments, verifies);
      // Plain text has no checksum to tell whose weights it got.
      if (manifest || !pinned.is_replaced()) {
        return program;
      }
    } catch (const FileError& error) {
      refuse_file(path, error.what());
    } catch (const ProgramError&) {
      if (!pinned.is_replaced()) {
        throw;
      }
    }
  }
  refuse_file(path, "it is replaced faster than it can be read");
}

}  // namespace

Program load(const fs::path& path, const std::string& entry) {
  return load_latest(path, entry, nullptr);
}

Program load(const fs::path& path, const std::string& entry, Attachments& attachments) {
  return load_latest(path, entry, &attachments);
}

void verify(const fs::path& path) { load_latest(path, "", nullptr, true); }

std::string cached(std::string_view key, const std::function<std::string()>& make) {
  return jit::cached({"text", key}, [&] { return jit::Outputs{make()}; }).front();
}

void save(const Program& program, const fs::path& given_path, const Attachments& attachments) {
  const fs::path path = through_links(given_path);
  if (path.extension() == ".safetensors") {
    refuse_file(path, "that name is for the weights; give the name of the IR text");
  }
  // Any other extension stays, so that model.v1 and model.v2 have weights of their own.
  fs::path weights_path = path.extension() == ".hir" ? fs::path(path).replace_extension() : path;
  weights_path += ".safetensors";
  StoredTensors stored;
  const std::string program_text =
      stored.print_storing(ProgramAccess::body(program), weights_path.filename().string());
  Manifest manifest{.metadata = attachments.metadata};
  for (const auto& [name, tensor] : attachments.tensors) {
    if (!tensor.device().is_cpu()) {
      refuse_file(path, fmt::format("the tensor \"{}\" must be in host memory", name));
    }
    manifest.attached[name] = stored.add(name, tensor);
  }
  try {
    if (std::error_code ignored; fs::is_other(path, ignored) && stored.tensors().empty()) {
      // A pipe or a device cannot be replaced, only written.
      if (!(std::ofstream(path, std::ios::binary)
            << seal(path, manifest, program_text) << std::flush)) {
        throw FileError(std::generic_category().message(errno));
      }
      return;
    }
    write_files(path, weights_path, std::move(manifest), program_text, stored);
  } catch (const FileError& error) {
    refuse_file(path, fmt::format("cannot write it: {}", error.what()));
  }
}

void Program::save(const fs::path& path) const { hostjit::save(*this, path, {}); }

}  // namespace hostjit
