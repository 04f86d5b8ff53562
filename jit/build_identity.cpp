#include "jit/build_identity.hpp"

#include <fmt/format.h>
#include <link.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/MathExtras.h>
#include <llvm/TargetParser/Host.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

namespace hostjit::jit {
namespace {

using Segment = ElfW(Phdr);

std::string_view build_id_in(const dl_phdr_info& object, const Segment& segment) {
  std::string_view notes(std::bit_cast<const char*>(object.dlpi_addr + segment.p_vaddr),
                         segment.p_memsz);
  const std::size_t alignment = std::max<std::size_t>(segment.p_align, 4);
  for (ElfW(Nhdr) note{}; notes.size() >= sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    const std::size_t start = llvm::alignTo(sizeof note + note.n_namesz, alignment);
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof note).starts_with("GNU")) {
      return notes.substr(start, note.n_descsz);
    }
    notes.remove_prefix(std::min(notes.size(), llvm::alignTo(start + note.n_descsz, alignment)));
  }
  return {};
}

// The linker's build id, or else the size and time of the file.
std::string identify(const dl_phdr_info& object) {
  for (const Segment& segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    if (segment.p_type == PT_NOTE && !build_id_in(object, segment).empty()) {
      return std::string(build_id_in(object, segment));
    }
  }
  struct stat status{};
  return stat(*object.dlpi_name != '\0' ? object.dlpi_name : "/proc/self/exe", &status) == 0
             ? fmt::format("{} {}.{}", status.st_size, status.st_mtim.tv_sec,
                           status.st_mtim.tv_nsec)
             : "";
}

std::string identify_holder(std::uintptr_t address) {
  struct Search {
    std::uintptr_t address;
    dl_phdr_info found{};
  } search{address};
  const auto visit = [](dl_phdr_info* object, std::size_t /*size*/, void* data) {
    Search& wanted = *static_cast<Search*>(data);
    wanted.found = *object;
    return static_cast<int>(std::ranges::any_of(
        std::span(object->dlpi_phdr, object->dlpi_phnum), [&](const Segment& segment) {
          return segment.p_type == PT_LOAD &&
                 wanted.address - (object->dlpi_addr + segment.p_vaddr) < segment.p_memsz;
        }));
  };
  return dl_iterate_phdr(visit, &search) != 0 ? identify(search.found) : "";
}

}  // namespace

const std::string& build_identity() {
  static const std::string identity = [] {
    const std::string own = identify_holder(std::bit_cast<std::uintptr_t>(&identify));
    const std::string llvm =
        identify_holder(std::bit_cast<std::uintptr_t>(&llvm::sys::getProcessTriple));
    return own.empty() || llvm.empty() ? "" : own + LLVM_VERSION_STRING + llvm;
  }();
  return identity;
}

}  // namespace hostjit::jit
