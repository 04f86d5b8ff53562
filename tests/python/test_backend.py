"""`torch.compile(..., backend="hostjit")`: weights, gradients, modes and falling back."""

import copy
import gc
import math
import subprocess
import sys
import warnings
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.testing import assert_close

import front_ends
import hostjit
from front_ends import backend, counting
from hostjit._torch.backend import partition
from hostjit._torch.capture import lowering


def perceptron():
    return nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2))


@pytest.mark.parametrize("front_end", front_ends.FRONT_ENDS)
def test_a_negated_view_is_never_read_as_it_lies(front_end):
    compiled = front_end(lambda x, y: x + y)
    x = torch.arange(1.0, 5.0)
    assert_close(compiled(x, x + 1), 2 * x + 1)
    try:
        result = compiled(torch._neg_view(x), x + 1)
    except hostjit.Error as error:
        assert "negative bit" in str(error)
    else:
        assert_close(result, torch.ones(4))


def test_it_is_found_with_no_import():
    program = (
        "import sys, torch\n"
        "assert torch.compile(lambda x: x + 1, backend='hostjit')(torch.ones(1)) == 2\n"
        "assert sys.modules['hostjit'].counts()['native_calls'] == 1"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("options", "message"), [({"stict": True}, "no option 'stict'"), ({"freeze": 1}, "True or")]
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(hostjit.ProgramError, match=message):
        backend(lambda x: x + 1, **options)(torch.ones(1))


@torch.no_grad()
def test_every_change_of_a_weight_is_seen():
    first, second, x = perceptron(), perceptron(), torch.randn(3, 4)
    compiled = backend(lambda model, x: model(x))
    changes = [
        lambda: None,
        lambda: first.load_state_dict(perceptron().state_dict()),
        lambda: first[0].weight.data.add_(1),
        lambda: first[3].bias.detach().numpy().fill(3),
        lambda: setattr(first[3].weight, "data", torch.randn(2, 8)),
    ]
    with counting() as counts:
        for change in changes:
            change()
            for model in (first, second):
                assert_close(compiled(model, x), model(x))
    assert counts == {"compilations": 1, "native_calls": 10, "fallbacks": 0}


@torch.no_grad()
def test_frozen_weights_are_those_of_each_instance():
    first, second, x = perceptron(), perceptron(), torch.randn(3, 4)
    compiled, expected = backend(lambda model, x: model(x), freeze=True), first(x)
    with counting() as counts:
        assert_close(compiled(first, x), expected)
        assert_close(compiled(second, x), second(x))
        first[0].weight.zero_()
        assert_close(compiled(first, x), expected)
    assert counts["compilations"] == 2
    weight = weakref.ref(second[0].weight)
    del second
    gc.collect()
    assert weight() is None


def test_sizes_integers_and_floats_are_symbolic():
    def function(x, count, scale):
        flat = x.flatten()[: x.numel() // 2] + math.ceil(x.shape[0] / 3)
        return F.leaky_relu(flat * scale).clamp(max=scale / 2) + count, x.repeat(count, 1)

    compiled = backend(function, dynamic=True)
    with counting() as counts:
        for size in range(2, 14):
            arguments = torch.randn(size, size + 3), size + 5, 0.3 * size
            assert_close(compiled(*arguments), function(*arguments))
    assert counts["compilations"] == 1


def test_a_size_that_is_marked_unbacked_includes_one():
    model = perceptron().requires_grad_(False)
    compiled = backend(model)
    with counting() as counts:
        for size in (1, 6, 2):
            x = torch.randn(size, 4)
            torch._dynamo.decorators.mark_unbacked(x, 0)
            assert_close(compiled(x), model(x))
    assert counts["compilations"] == 1


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.mix = nn.Embedding(9, 8), nn.Linear(8, 24)
        self.norm, self.head = nn.LayerNorm(8), nn.Linear(8, 9)

    def forward(self, ids):
        x = self.tokens(ids)
        q, k, v = self.mix(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return F.cross_entropy(self.head(F.gelu(self.norm(x))).flatten(0, 1), ids.flatten())


def convolutional():
    return nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(True), nn.MaxPool2d(2))


@pytest.mark.parametrize(
    ("build", "example", "dynamic"),
    [
        (perceptron, lambda size: torch.randn(size, 4, requires_grad=True), True),
        (Block, lambda size: torch.randint(9, (2, 5)), False),
        (convolutional, lambda size: torch.randn(2, 2, 6, 6, requires_grad=True), False),
    ],
)
def test_gradients_come_from_two_compiled_graphs(build, example, dynamic):
    torch.manual_seed(0)
    mine = build()
    theirs, compiled = copy.deepcopy(mine), backend(mine, dynamic, freeze=True)
    with counting() as counts:
        for size in (3, 5):
            x, outcomes = example(size), []
            for run, model in ((compiled, mine), (theirs, theirs)):
                leaves = [it for it in (x, *model.parameters()) if it.requires_grad]
                result = run(x)
                gradients = torch.autograd.grad(result.sin().sum(), leaves)
                outcomes.append([result, gradients, model.state_dict()])
                for parameter in model.parameters():
                    parameter.data *= 0.9
            assert_close(*outcomes, atol=1e-4, rtol=1e-4)
    assert counts == {"compilations": 2, "native_calls": 4, "fallbacks": 0}


def test_gradients_pass_through_a_branch():
    def function(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.exp, (x,)).sum()

    compiled = backend(function)
    for x, derivative in ((torch.rand(3), torch.cos), (-torch.rand(3), torch.exp)):
        assert_close(torch.autograd.grad(compiled(x.requires_grad_()), x)[0], derivative(x))


@pytest.mark.parametrize("wrap", [torch.as_tensor, lambda it: torch.from_numpy(it.numpy())])
def test_overlap_in_a_graph_with_gradients_is_never_wrong(wrap):
    def function(a, b, weight):
        a.add_(10)
        return b * weight

    def overlapping():
        base = torch.arange(4.0)
        return wrap(base[:3]), wrap(base[1:]), weight

    weight, compiled = torch.ones(3, requires_grad=True), backend(function, strict=False)
    front_ends.assert_like_eager(compiled, function, lambda: (torch.ones(3), torch.ones(3), weight))
    with pytest.warns(hostjit.FallbackWarning, match="overlaps"):
        front_ends.assert_like_eager(compiled, function, overlapping)


@pytest.mark.parametrize(("x_has_grad", "expected"), [(False, [1.0, 0, 0]), (True, [0.0, 1, 1])])
def test_gradients_pass_through_an_assignment_to_an_argument(x_has_grad, expected):
    def assign(x, y):
        x[0] = y[0]

    weight = torch.ones(3, requires_grad=True)
    x, y = (weight + 1, torch.ones(3)) if x_has_grad else (torch.ones(3), weight)
    backend(assign)(x, y)
    assert torch.autograd.grad(x.sum(), weight)[0].tolist() == expected


def test_tangents_are_never_dropped():
    x, compiled = torch.tensor([3.0]), backend(lambda x: x * x, strict=False)
    exported = front_ends.from_torch(lambda x: x * x)
    assert compiled(x) == exported(x) == 9
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones(1))
        with pytest.warns(hostjit.FallbackWarning, match="forward-mode"):
            assert compiled(x) == 9
        assert forward_ad.unpack_dual(compiled(dual)).tangent == 6
        with pytest.raises(hostjit.ArgumentError, match="tangent"):
            exported(dual)


@front_ends.needs_newer_pytorch("breaks the graph there")
def test_autocast_that_is_switched_on_by_hand_is_left_to_pytorch():
    def product(x):
        torch.set_autocast_enabled("cpu", True)
        return x @ x

    try:
        with pytest.warns(hostjit.FallbackWarning, match="set_autocast_enabled"):
            result = torch.compile(product, backend="hostjit")(torch.ones(2, 2))
        assert result.dtype == torch.bfloat16
    finally:
        torch.set_autocast_enabled("cpu", False)


def test_modes_may_change_between_calls():
    model, x = perceptron(), torch.randn(3, 4)
    compiled = backend(model)
    modes = [torch.no_grad, torch.enable_grad, torch.inference_mode]
    for mode in modes * 2:
        for is_cast in (False, True):
            with mode(), torch.autocast("cpu", enabled=is_cast):
                result, expected = compiled(x), model(x)
            assert_close(result, expected, **({"atol": 0.03, "rtol": 0} if is_cast else {}))
            assert result.requires_grad == expected.requires_grad
            assert result.is_inference() == expected.is_inference()


def test_modes_may_change_inside_the_function():
    def function(x, weight):
        with torch.no_grad(), torch.autocast("cpu"):
            return x @ weight

    def switch(x):
        torch.set_grad_enabled(False)
        return x + 1

    x, weight = torch.eye(2), torch.ones(2, 2, requires_grad=True)
    assert_close(backend(function)(x, weight), function(x, weight))
    with torch.enable_grad():
        backend(switch)(x)
        assert not torch.is_grad_enabled()


def with_gaps(x):
    y = (x * 2).flatten()
    z = y.lgamma()
    y[1:].add_(1)
    values, counts = z.round().unique(return_counts=True)
    spectrum = torch.fft.rfft(y).abs()
    return z + y, values * counts, spectrum.sum(), y[2:].as_strided((2,), (1,), 1) + 1


def test_what_is_missing_runs_in_pytorch_with_one_warning():
    compiled = backend(with_gaps, strict=False)
    with warnings.catch_warnings(record=True) as caught, counting() as counts:
        warnings.simplefilter("always")
        for shape in [(2, 3), (4, 5), (3, 7)]:
            front_ends.assert_like_eager(compiled, with_gaps, lambda: [torch.rand(shape)])  # noqa: B023
    (message,) = [str(it.message) for it in caught if it.category is hostjit.FallbackWarning]
    assert "aten.lgamma" in message and "z = y.lgamma()" in message
    assert counts["native_calls"] >= 6 and counts["fallbacks"] >= 9


def test_a_parameter_that_another_part_writes_is_not_frozen():
    def function(x):
        y = (x * weight).lgamma()
        weight.add_(1)
        return y.exp()

    weight = nn.Parameter(torch.tensor([3.0]), requires_grad=False)
    compiled = backend(function, strict=False, freeze=True)
    with pytest.warns(hostjit.FallbackWarning):
        results = [compiled(torch.ones(1)) for _ in range(2)]
    assert_close(torch.cat(results), torch.tensor([2.0, 6.0]))


@pytest.mark.filterwarnings("ignore::hostjit.FallbackWarning")
@pytest.mark.parametrize(
    "function",
    [
        pytest.param(
            lambda x: x.add_(1).unsqueeze_(0) * 2,
            marks=front_ends.needs_newer_pytorch("fails to guard a reshaped argument"),
        ),
        lambda x: (x + 1)[1:].mul_(2).as_strided((2,), (1,), 0) + 1,
        lambda x: torch.add(x, 1, out=torch.empty(0)) * 2,
    ],
)
def test_pytorch_gets_the_tensor_that_eager_would_give_it(function):
    torch.compiler.reset()
    compiled = torch.compile(function, backend="hostjit")
    front_ends.assert_like_eager(compiled, function, lambda: [torch.rand(4)])


def test_what_is_beyond_the_limits_of_the_ir_runs_in_pytorch():
    x = torch.rand([1] * 13)
    with pytest.warns(hostjit.FallbackWarning, match="rank"):
        assert_close(backend(lambda x: x + 1, strict=False)(x), x + 1)


def test_strict_names_what_is_missing():
    with pytest.raises(hostjit.ProgramError, match=r"(?s)lgamma.*unique.*complex64"):
        backend(with_gaps)(torch.rand(2, 3))


@pytest.mark.parametrize("needs_grad", [False, True])
def test_random_numbers_are_eagers_at_every_call(needs_grad):
    def function(x):
        return F.dropout(x + torch.rand(50), 0.5) + torch.empty(50).normal_() * torch.randn(())

    compiled, x = backend(function, strict=False), torch.ones(50, requires_grad=needs_grad)
    with pytest.warns(hostjit.FallbackWarning, match="rand"):
        assert not torch.equal(compiled(x), compiled(x))
    front_ends.assert_like_eager(compiled, function, lambda: [x])


def test_a_graph_of_cuda_tensors_is_one_function_that_takes_host_scalars_as_numbers():
    """With fake tensors, so as far as the text. The interpreter runs that on the CPU."""

    def function(x, scale):
        return x * scale + scale.item()

    with FakeTensorMode(shape_env=torch.fx.experimental.symbolic_shapes.ShapeEnv()) as mode:
        examples = torch.empty(3, device="cuda"), torch.empty((), dtype=torch.float64)
    traced = lowering.lower(function, examples, mode)
    (segment,), missing = partition.partition(traced.graph, (), examples[0].device)
    assert not missing and "item" not in segment.imported.text
    compiled = hostjit.compile(segment.imported.text, engine="interp")
    numbers = [2.0 if node in segment.unboxed else torch.ones(3) for node in segment.arguments]
    assert_close(compiled(*numbers), torch.full((3,), 4.0))
