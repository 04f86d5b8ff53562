#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <regex>
#include <thread>

#include "api/data.hpp"
#include "api/folder.hpp"

namespace hostjit::test {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

// Gives 11 * `n`, of which the text holds one part and the weights ten.
Program numbered(int n) {
  const Tensor weight = floats({64}, Floats(64, 10.0F * static_cast<float>(n)));
  return parse(
      "func @f() { %w = constant(name=\"w\") %y = add(%w, " + std::to_string(n) + ".0) return %y }",
      {.weights = {{"w", weight}}});
}

Floats results_of(const Program& program) {
  return values(compile(program, {.engine = Engine::interp})({})[0]);
}

float number_of(const Program& program) { return results_of(program)[0]; }

struct Saved : Folder {
  Saved() { numbered(1).save(text); }
  std::string load_refusal() const {
    return refusal<ProgramError>([&] { load(text); });
  }

  fs::path text = path / "m.hir";
  fs::path weights = path / "m.safetensors";
};

TEST_CASE("a file without a format version loads") {
  CHECK(results_of(load("tests/api/saved/unversioned.hir"))[19] == 2 * 19);
}

TEST_CASE_FIXTURE(Saved, "weights are mapped, and saving over them harms no one who has them") {
  const Program loaded = load(text);
  check_contains(read_file("/proc/self/maps"), weights.string());
  chmod(text.c_str(), 0640);
  numbered(2).save(text);
  CHECK(number_of(loaded) == 11);
  CHECK(number_of(load(text)) == 22);
  CHECK(fs::status(text).permissions() == fs::perms(0640));
  loaded.save(text);
  load(text).save(text);
  CHECK(number_of(load(text)) == 11);
  CHECK(names() == Names{"m.hir", "m.safetensors"});
}

TEST_CASE_FIXTURE(Saved, "names that differ in their extension have weights of their own") {
  numbered(2).save(path / "m.v2");
  CHECK(number_of(load(text)) == 11);
  CHECK(number_of(load(path / "m.v2")) == 22);
}

TEST_CASE_FIXTURE(Saved, "equal weights are stored once, and attachments come back apart") {
  const Tensor ones = floats({1000}, Floats(1000, 1));
  const Tensor pairs = floats({4}, {1, 2, 3, 4});
  Builder builder;
  const Program tied = builder.finish({builder.constant(ones), builder.constant(ones)});
  const std::string metadata = "{\"é\":\r\n1}";
  save(tied, text, {metadata, {{"a", ones}, {"b", ones}, {"", strided(pairs, 1, {2}, {2})}}});
  CHECK(fs::file_size(weights) < 4400);
  Attachments loaded;
  const Program program = load(text, "", loaded);
  CHECK(loaded.metadata == metadata);
  CHECK(values(loaded.tensors.at("")) == Floats{2, 4});
  *static_cast<float*>(loaded.tensors.at("a").data()) = 5;
  CHECK(values(loaded.tensors.at("b"))[0] == 1);
  CHECK(number_of(program) == 1);
  check_contains(refusal([&] { save(tied, text, {.metadata = "\xff"}); }), "must be UTF-8");
}

TEST_CASE_FIXTURE(Folder, "a checkpoint that has the name of the weights is not replaced") {
  const std::string checkpoint = read_file("tests/api/saved/unversioned.safetensors");
  write_file(path / "model.safetensors", checkpoint);
  check_contains(refusal([&] { numbered(2).save(path / "model.hir"); }), "model.safetensors");
  CHECK(names() == Names{"model.safetensors"});
  CHECK(read_file(path / "model.safetensors") == checkpoint);

  // Text that was written by hand reads it, and would go on doing so if the save were let through.
  fs::copy("tests/api/saved", path);
  const fs::path text = path / "unversioned.hir";
  check_contains(refusal([&] { load(text).save(text); }), "unversioned.safetensors");
  CHECK(read_file(path / "unversioned.safetensors") == checkpoint);
  CHECK(read_file(text) == read_file("tests/api/saved/unversioned.hir"));
}

TEST_CASE_FIXTURE(Saved, "a checkpoint that was put in place of saved weights outlives any save") {
  const std::string checkpoint = read_file("tests/api/saved/unversioned.safetensors");
  write_file(weights, checkpoint);
  check_contains(refusal([&] { numbered(2).save(text); }), "m.safetensors");
  parse("func @f() { }").save(text);
  CHECK(read_file(weights) == checkpoint);
}

TEST_CASE_FIXTURE(Saved, "weights that were trained further in place are no longer the save's") {
  std::string trained = read_file(weights);
  trained.back() ^= 1;
  write_file(weights, trained);
  check_contains(refusal([&] { numbered(2).save(text); }), "m.safetensors");
  CHECK(read_file(weights) == trained);
}

TEST_CASE_FIXTURE(Saved, "saved weights are replaced after their text was edited by hand") {
  write_file(text, std::regex_replace(read_file(text), std::regex("// hostjit .*\n"), ""));
  numbered(2).save(text);
  CHECK(number_of(load(text)) == 22);
  parse("func @f() { }").save(text);
  CHECK(names() == Names{"m.hir"});
}

TEST_CASE_FIXTURE(Folder, "what the first release saved loads, and can be saved over") {
  fs::copy("tests/api/saved", path);
  CHECK(results_of(load(path / "format1.hir"))[19] == 2 * 19);
  numbered(2).save(path / "format1.hir");
  CHECK(number_of(load(path / "format1.hir")) == 22);
}

TEST_CASE_FIXTURE(Saved, "a save removes the drafts of killed saves, and no other file") {
  const Names others{".hostjit-notes.tmp", "m.safetensors.pending-review", ".hostjit-2-0b.tmp"};
  for (const std::string& name : others) {
    write_file(path / name, "kept");
  }
  write_file(path / ".hostjit-1-0a.tmp", "left");
  const int in_use = open((path / ".hostjit-2-0b.tmp").c_str(), O_RDONLY | O_CLOEXEC);
  REQUIRE(flock(in_use, LOCK_EX) == 0);
  numbered(2).save(text);
  close(in_use);
  Names wanted = others;
  wanted.insert({"m.hir", "m.safetensors"});
  CHECK(names() == wanted);
}

TEST_CASE_FIXTURE(Saved, "a Git LFS pointer is called one") {
  for (const fs::path& file : {weights, text}) {
    write_file(file, "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 9\n");
    check_contains(load_refusal(), file.filename().string() + ": error: ");
    check_contains(load_refusal(), "it is a Git LFS pointer");
  }
}

TEST_CASE_FIXTURE(Folder, "a link to a saved program is followed") {
  fs::create_directory(path / "v3");
  parse("func @f() { }").save(path / "v3/m.hir");
  fs::create_symlink("v3/m.hir", path / "latest.hir");
  numbered(2).save(path / "latest.hir");
  CHECK(fs::is_symlink(path / "latest.hir"));
  CHECK(number_of(load(path / "latest.hir")) == 22);
}

TEST_CASE_FIXTURE(Saved, "a newer version is refused by name") {
  write_file(text, std::regex_replace(read_file(text), std::regex("format 2"), "format 3"));
  check_contains(load_refusal(), "m.hir: error: it has format version 3");
}

TEST_CASE_FIXTURE(Saved, "a change to any byte, or a cut anywhere, is refused by name") {
  for (const fs::path& file : {text, weights}) {
    const std::string whole = read_file(file);
    for (std::size_t position = 0; position + 1 < whole.size(); ++position) {
      std::string changed = whole;
      changed[position] ^= 1;
      for (const std::string& damaged : {changed, whole.substr(0, position)}) {
        write_file(file, damaged);
        const bool is_element =
            file == weights && damaged == changed && position + 64 * sizeof(float) >= whole.size();
        CHECK(refusal<ProgramError>([&] { verify(text); }).starts_with(file.string() + ":"));
        CHECK(load_refusal().starts_with(file.string() + ":") == !is_element);
      }
    }
    write_file(file, whole);
  }
  fs::remove(weights);
  check_contains(load_refusal(), "m.safetensors: error: cannot read it");
}

TEST_CASE_FIXTURE(Saved, "other line ends are no damage, and the bare text may be edited") {
  const std::string whole = read_file(text);
  write_file(text, "\xEF\xBB\xBF" + std::regex_replace(whole, std::regex("\n"), "\r\n"));
  CHECK(number_of(load(text)) == 11);
  const std::string bare = std::regex_replace(whole, std::regex("// hostjit .*\n"), "");
  write_file(text, std::regex_replace(bare, std::regex("add\\("), "sub("));
  CHECK(number_of(load(text)) == 9);
}

TEST_CASE_FIXTURE(Saved, "a reader never gets the text of one save with the weights of another") {
  std::atomic<int> writing = 2;
  const auto write = [&](int n) {
    for (int round = 0; round < 15; ++round) {
      numbered(n + round % 2).save(text);
    }
    --writing;
  };
  const std::jthread first(write, 1);
  const std::jthread second(write, 3);
  while (writing > 0) {
    CHECK(std::set<float>{11, 22, 33, 44}.contains(number_of(load(text))));
  }
  CHECK(names() == Names{"m.hir", "m.safetensors"});
}

TEST_CASE_FIXTURE(Saved, "a crash between the renames of a save leaves the old pair or the new") {
  const std::string old_text = read_file(text);
  const std::string old_weights = read_file(weights);
  numbered(2).save(text);
  const std::string new_text = read_file(text);
  std::smatch checksum;
  REQUIRE(std::regex_search(new_text, checksum, std::regex("[0-9a-f]{32}")));
  fs::rename(weights, path / ("m.safetensors.pending-" + checksum.str()));
  write_file(weights, old_weights);
  CHECK(number_of(load(text)) == 22);
  write_file(text, old_text);
  CHECK(number_of(load(text)) == 11);
  numbered(3).save(text);
  CHECK(names() == Names{"m.hir", "m.safetensors"});
}

TEST_CASE_FIXTURE(Saved, "a save that runs out of room leaves the old pair, and nothing else") {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  const rlimit small{100, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string message = refusal([&] { numbered(2).save(text); });
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  check_contains(message, "m.hir: error: cannot write it");
  CHECK(number_of(load(text)) == 11);
  CHECK(names() == Names{"m.hir", "m.safetensors"});
  mkfifo((path / "pipe").c_str(), 0600);
  check_contains(refusal([&] { numbered(2).save(path / "pipe"); }), "not a regular file");
}

}  // namespace
}  // namespace hostjit::test
