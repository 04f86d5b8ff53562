import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hostjit

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def adding(number):
    return f"func @f(%x: f32[B, 3]) {{ %y = add(%x, {number}.0) return %y }}"


def check_adding(number):
    np.testing.assert_array_equal(hostjit.compile(adding(number))(X), X + number)


def entries(folder):
    """A hit leaves the inode of an entry as it is."""
    return {path: path.stat().st_ino for path in folder.glob("*.hjcode")}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("HOSTJIT_CACHE")
    monkeypatch.setenv("HOSTJIT_CACHE_DIR", str(tmp_path / "new" / "cache"))
    return tmp_path / "new" / "cache"


@pytest.fixture
def start(cli, tmp_path):
    """Starts a process that compiles and runs one program."""
    (tmp_path / "add.hir").write_text(adding(1))
    np.save(tmp_path / "x.npy", X)

    def start(settings=None, **options):
        command = [cli, "run", tmp_path / "add.hir", "--input", f"x={tmp_path / 'x.npy'}"]
        environment = os.environ | {"HOSTJIT_LOG": "debug"} | (settings or {})
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=environment, **pipes, **options)

    return start


def was_a_hit(process):
    output, log = process.communicate()
    assert process.returncode == 0, log
    assert re.findall(r"[\d.]+", output)[-6:] == list("123456")
    return "read from the cache" in log


def test_a_hit_binds_external_functions_afresh(cache):
    text = "extern @g() -> i64 func @f() { %k = call @g() return %k }"
    assert hostjit.compile(text, functions={"g": lambda: 1})() == 1
    first = entries(cache)
    assert hostjit.compile(text, functions={"g": lambda: 2})() == 2
    assert entries(cache) == first != {}


def test_processes_share_one_private_entry(cache, start):
    processes = [start(umask=0) for _ in range(4)]
    assert sum(map(was_a_hit, processes)) < 4
    assert was_a_hit(start())
    (entry,) = entries(cache)
    assert len(list(cache.iterdir())) == 2  # with the ledger
    modes = [path.stat().st_mode & 0o777 for path in (entry, cache, cache.parent)]
    assert modes == [0o600, 0o700, 0o700]


def test_another_build_of_the_library_has_entries_of_its_own(cache, start, tmp_path):
    (library,) = set(re.findall(r"/.*/libhostjit\.so.*", Path("/proc/self/maps").read_text()))
    copy = Path(shutil.copy(library, tmp_path))
    assert not was_a_hit(start())
    assert was_a_hit(start({"LD_PRELOAD": str(copy)}))
    data = bytearray(copy.read_bytes())
    data[re.search(rb"\x03\0\0\0GNU\0", data).end()] ^= 1  # in the note that holds the build id
    copy.write_bytes(data)
    assert not was_a_hit(start({"LD_PRELOAD": str(copy)}))


def test_programs_that_differ_only_inside_a_kernel_have_entries_of_their_own(cache):
    for operands, sign in (("%x, %s", 1), ("%s, %x", -1)):
        text = f"func @f(%x: f32[B, 3]) {{ %s = sin(%x) %y = sub({operands}) return %y }}"
        np.testing.assert_allclose(hostjit.compile(text)(X), sign * (X - np.sin(X)), atol=1e-6)


def test_what_changes_the_code_changes_the_key(cache):
    stack = "func @f(%n: i64) { for %i in range(0, %n, 1) { %t = alloca() : i64[4] \
             store(%t, %i, 0) } return }"
    check_adding(1)
    check_adding(2)
    hostjit.compile(stack, alloca="hoist")(3)
    hostjit.compile(stack, alloca="stacksave")(3)
    before = entries(cache)
    assert len(before) == 4
    check_adding(2)
    check_adding(1)
    assert entries(cache) == before


def test_a_hit_takes_this_program_s_weights_and_places(cache):
    product = 'func @f(%x: f32[B, 3]) { %w = constant(name="w") %y = matmul(%x, %w) return %y }'
    folded = 'func @f() { %w = constant(name="w") %s = sum(%w) %y = item(%s) return %y }'
    for scale in (1, 2):
        weights = {"w": scale * X.T}
        np.testing.assert_array_equal(hostjit.compile(product, weights=weights)(X), scale * X @ X.T)
        assert hostjit.compile(folded, weights=weights)() == 15 * scale
        with pytest.raises(hostjit.ArgumentError, match=f"<text>:{scale + 1}:"):
            hostjit.compile("\n" * scale + adding(1))(X.T.copy())
    assert len(entries(cache)) == 4


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry, other: entry.write_bytes(b""),
        lambda entry, other: os.truncate(entry, entry.stat().st_size // 2),
        lambda entry, other: os.truncate(entry, 2**40),
        lambda entry, other: flip(entry, 0),
        lambda entry, other: flip(entry, 64),
        lambda entry, other: flip(entry, 200),
        lambda entry, other: entry.write_bytes(other.read_bytes()),
        lambda entry, other: entry.chmod(0o666),
        lambda entry, other: (entry.unlink(), os.mkfifo(entry)),
        lambda entry, other: (entry.unlink(), entry.symlink_to(other)),
    ],
)
def test_a_bad_entry_is_rebuilt(cache, damage):
    check_adding(2)
    (other,) = entries(cache)
    check_adding(1)
    (entry,) = entries(cache).keys() - {other}
    good = entry.read_bytes()
    damage(entry, other)
    check_adding(1)
    assert entry.lstat().st_mode == 0o100600
    assert entry.read_bytes() == good


def test_the_entries_used_least_recently_make_room(cache, monkeypatch):
    monkeypatch.setenv("HOSTJIT_CACHE_BYTES", "40000")
    check_adding(100)
    ((favourite, inode),) = entries(cache).items()
    (cache / "notes.txt").write_text("not the cache's")
    for number in range(1, 25):
        check_adding(number)
        check_adding(100)
        assert sum(path.stat().st_size for path in cache.iterdir()) <= 40000
        assert entries(cache)[favourite] == inode
    assert 2 < len(entries(cache)) < 10
    assert (cache / "notes.txt").exists()


def test_a_cache_that_cannot_be_written_costs_only_time(cache, start, tmp_path):
    assert not was_a_hit(start({"HOSTJIT_CACHE_DIR": str(tmp_path / "add.hir" / "below")}))
    assert not was_a_hit(
        start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9)))
    )
    assert not entries(cache)
    assert not was_a_hit(start())
    cache.chmod(0o500)
    assert was_a_hit(start())
    check_adding(7)
    cache.chmod(0o700)


def test_where_the_cache_lies(cache, tmp_path, monkeypatch):
    for off in ("0", "OFF"):
        monkeypatch.setenv("HOSTJIT_CACHE", off)
        check_adding(1)
    assert not cache.exists()
    monkeypatch.setenv("HOSTJIT_CACHE", "1")
    monkeypatch.delenv("HOSTJIT_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    for caches, folder in [(tmp_path / "xdg", "xdg/hostjit"), ("", ".cache/hostjit")]:
        monkeypatch.setenv("XDG_CACHE_HOME", str(caches))
        check_adding(1)
        assert len(entries(tmp_path / folder)) == 1


def test_many_kernels_give_the_same_bytes_on_any_number_of_threads(cache):
    weights = {f"w{n}": np.full((3, n), 1 / n, np.float32) for n in range(1, 13)}
    lines = [
        f'%w{n} = constant(name="w{n}") %p{n} = matmul(%x, %w{n}) %s{n} = sin(%p{n}) '
        f"%y{n} = softmax(%s{n}, dim=0)"
        for n in range(1, 13)
    ]
    results = ", ".join(f"%y{n}" for n in range(1, 13))
    text = f"func @f(%x: f32[B, 3]) {{ {' '.join(lines)} return {results} }}"
    made = set()
    for threads in (1, 3):
        function = hostjit.compile(text, weights=weights, threads=threads)
        for result, weight in zip(function(X), weights.values(), strict=True):
            powers = np.exp(np.sin(X @ weight))
            np.testing.assert_allclose(result, powers / powers.sum(0), rtol=1e-5)
        (entry,) = entries(cache)
        made.add(entry.read_bytes())
        entry.unlink()
    (code,) = made
    assert code.count(b"\x7fELF") > 2


def test_ptx_is_kept_for_each_architecture(cache, cli, tmp_path):
    (tmp_path / "add.hir").write_text(adding(1))

    def ptx(architecture):
        command = [cli, "opt", tmp_path / "add.hir", "--emit", "ptx", "--arch", architecture]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    cold = {architecture: ptx(architecture) for architecture in ("sm_80", "sm_90")}
    before = entries(cache)
    assert len(before) == 2
    for architecture, text in cold.items():
        assert f".target {architecture}" in text
        assert ptx(architecture) == text
    assert entries(cache) == before
