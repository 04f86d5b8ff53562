"""Run on every rank: each collective gives what NumPy says, and a failure reaches all ranks."""

import itertools

import numpy as np
import pytest

import hostjit

ENGINES = ["interp", "jit"]
DTYPES = {"f32": "f4", "f64": "f8", "f16": "f2", "bf16": "f4"}
DTYPES |= {"i8": "i1", "u8": "u1", "i32": "i4", "i64": "i8"}


def world():
    text = "func @f() { %r = rank()\n %n = world_size()\n return %r, %n }"
    return hostjit.compile(text)()


def shard(x, dim, index, count):
    size = x.shape[dim]
    return x.take(range(index * size // count, (index + 1) * size // count), dim)


def check_dtypes(rank, size, engine):
    for name, dtype in DTYPES.items():
        # NumPy has no bf16, and these small numbers are exact in it. The bytes overflow.
        given = "f32" if name == "bf16" else name
        lines = [f'%{op} = all_reduce(%t, op="{op}")' for op in ("sum", "prod", "max", "min")]
        lines += [
            "%part = reduce_scatter(%t)",
            "%all = all_gather(%t)",
            "%one = broadcast(%t, root=%root)",
        ]
        names = [line.split()[0] for line in lines]
        lines += [f"{it}_back = cast({it}, dtype={given})" for it in names]
        body = "\n".join([f"%t = cast(%x, dtype={name})", *lines])
        returned = ", ".join(f"{it}_back" for it in names)
        text = f"func @f(%x: {given}[N], %root: i64) {{ {body}\n return {returned} }}"
        high = 127 if name[1] == "8" else 4
        xs = np.random.default_rng(1).integers(-high, high, (size, 131)).astype(dtype)
        total = xs.sum(0, dtype=dtype)
        expected = [total, xs.prod(0, dtype=dtype), xs.max(0), xs.min(0)]
        expected += [shard(total, 0, rank, size), xs.ravel(), xs[-1]]
        results = hostjit.compile(text, engine=engine)(xs[rank], size - 1)
        for it, result, wanted in zip(names, results, expected, strict=True):
            np.testing.assert_array_equal(result, wanted, f"{name} {it}", strict=True)
    text = "func @f(%x: bool[1]) { %y = all_gather(%x)\n return %y }"
    gathered = hostjit.compile(text, engine=engine)(np.array([rank % 2 == 1]))
    assert gathered.tolist() == [each % 2 == 1 for each in range(size)]


def check_dimensions(rank, size, **options):
    for dim in (0, 1, -1):
        text = f"""func @f(%x: f32[A, B, C], inout %out: f32[A, B, C], %in_place: f32[A, B, C]) {{
          %part = reduce_scatter(%x, dim={dim})
          %twice = add(%part, %part)
          %whole = all_gather(%twice, dim={dim})
          all_gather(%part, dim={dim}, out=%out)
          %t = copy(%in_place)
          all_reduce(%t, out=%t)
          %flat = reshape(%whole, shape=[A * B * C])
          %count = all_reduce(A)
          return %part, %flat, %t, %count
        }}"""
        function = hostjit.compile(text, **options)
        shapes = [(4, 8, 4), (5, 3, 7), (1, 1, 1), (2, 0, 3)]
        # Only one rank has strided arguments, and so runs the other variant of the code.
        for shape, is_strided in itertools.product(shapes, [False, dim == 1 and rank == 0]):
            xs = np.random.default_rng(2).integers(-9, 9, (size, *shape)).astype("f4")
            x = np.asfortranarray(xs[rank]) if is_strided else xs[rank]
            out, total = np.empty_like(x), xs.sum(0)
            part, flat, in_place, count = function(x, out, x)
            np.testing.assert_array_equal(part, shard(total, dim, rank, size), strict=True)
            np.testing.assert_array_equal(flat, 2 * total.ravel(), strict=True)
            np.testing.assert_array_equal([out, in_place], [total, total])
            assert (count, function.stats()["live_bytes"]) == (size * shape[0], 0)


def check_loops(rank, size, engine):
    text = """func @f(%x: i64[N], %trips: i64) {
      %y = alloc() : i64[N]
      stream_for %i in range(0, 7, 1) {
        %from = shard(%x, dim=0, index=%i, count=7)
        %to = shard(%y, dim=0, index=%i, count=7)
        %own = mul(%from, 2)
        all_reduce(%own, out=%to)
      }
      %z = for %k in range(0, %trips, 1) carry(%a = %y) {
        %b = all_reduce(%a)
        yield %b
      }
      return %z
    }"""
    x = np.arange(70)
    result = hostjit.compile(text, engine=engine, threads=2, streams=2)(x * (rank + 1), 3)
    np.testing.assert_array_equal(result, x * size * (size + 1) * size**3)


def check_failures(rank, size, engine):
    text = """func @f(%x: f32[N], %root: i64, %trips: i64, %ids: i64[1], %total: i64) {
      for %i in range(0, %trips, 1) {
        %unused = broadcast(%x, root=%root)
      }
      %y = all_gather(%x, size=%total)
      %z = index_select(%y, %ids, dim=0)
      return %z
    }"""
    function = hostjit.compile(text, engine=engine)
    good = {
        "x": np.full(2, rank + 5, "f4"),
        "root": 0,
        "trips": 1,
        "ids": np.array([2]),
        "total": 2 * size,
    }
    last = size - 1

    def fails(change, message, own_message=None, everywhere=False):
        arguments = good | change if everywhere or rank == last else good
        with pytest.raises(
            hostjit.Error, match=own_message if own_message and rank == last else message
        ):
            function(*arguments.values())
        assert function(*good.values()) == 6

    at = r"is at broadcast\(f32\[%d\], root=%d\) on line 3"
    fails(
        {"x": np.ones(3, "f4")},
        f"3:.*disagree: rank 0 {at % (2, 0)}, but rank {last} {at % (3, 0)}",
    )
    fails({"root": 1}, f"but rank {last} {at % (2, 1)}")
    fails({"trips": 0}, f"but rank {last} is at all_gather")
    fails({"root": size}, f"the root is {size}, but the world has size {size}", everywhere=True)
    fails({"total": 99}, r"parts have the sizes \[2, 2.*the whole has 99", everywhere=True)
    fails({"ids": np.array([99])}, f"rank {last} has failed: <text>:6:", "^<text>:6:")
    fails({"x": np.ones(2, "f8")}, f"rank {last} has failed: .*%x", "%x")


def check_all():
    rank, size = world()
    for engine in ENGINES:
        check_dtypes(rank, size, engine)
        check_dimensions(rank, size, engine=engine)
        check_loops(rank, size, engine)
        if size > 1:
            check_failures(rank, size, engine)
    check_dimensions(rank, size, split=3, threads=2)
    print(f"rank {rank} of {size} is right", flush=True)


if __name__ == "__main__":
    check_all()
