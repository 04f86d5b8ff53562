"""Stock layers and everyday idioms, each beside eager PyTorch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

import hostjit
from front_ends import WAYS, Net, assert_agrees, assert_near, counting, needs_newer_pytorch, through

WITHOUT_FALLBACK = pytest.mark.parametrize("way", ["strict", "from_torch"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@WITHOUT_FALLBACK
@pytest.mark.parametrize("norm_first", [False, True])
def test_an_encoder_layer_in_eval_mode(way, norm_first):
    layer = nn.TransformerEncoderLayer(
        16,
        2,
        32,
        activation="gelu" if norm_first else "relu",
        batch_first=True,
        norm_first=norm_first,
    )
    assert_agrees(way, layer.eval(), (torch.randn(2, 5, 16),))


@WITHOUT_FALLBACK
@pytest.mark.parametrize("nested", [False, True])
def test_an_encoder_with_padding(way, nested):
    def encode(m, x, padding):
        return m.encoder(x, src_key_padding_mask=padding).masked_fill(padding[..., None], 0)

    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model = Net(encode, encoder=nn.TransformerEncoder(layer, 2, enable_nested_tensor=nested))
    calls = [
        (
            torch.randn(len(lengths), max(lengths), 16),
            torch.arange(max(lengths)) >= torch.tensor(lengths)[:, None],
        )
        for lengths in ([5, 3], [2, 7, 4])
    ]
    assert_agrees(way, model.eval(), *calls, dynamic=True)


@WITHOUT_FALLBACK
def test_self_attention_in_eval_mode(way):
    def attend(m, x, mask):
        return m.heads(x, x, x, attn_mask=mask), m.heads(x, x, x, average_attn_weights=False)

    model = Net(attend, heads=nn.MultiheadAttention(16, 4, batch_first=True)).eval()
    assert_agrees(way, model, (torch.randn(2, 5, 16), torch.ones(5, 5, dtype=torch.bool).triu(1)))


@pytest.mark.parametrize("way", ["plain", "frozen"])
def test_raw_strides_count_in_eagers_layout(way):
    def frames(m, x, last):
        sources = m.conv(x), last.roll(1, 0) * 2, x.transpose(1, 3).sin()
        return [it.as_strided((4, 6), (5, 2)) + 0 for it in sources]

    x = torch.randn(2, 3, 5, 4)
    last = x.contiguous(memory_format=torch.channels_last)
    assert_agrees(way, Net(frames, conv=nn.Conv2d(3, 8, 3, padding=1)), (x, last))
    assert_agrees(
        way,
        Net(lambda m, x: m.conv(x).as_strided((4, 6), (5, 2), 3) + 0, conv=nn.Conv2d(3, 8, 3)),
        (x,),
    )


@WITHOUT_FALLBACK
@pytest.mark.parametrize(
    ("mode", "shape"),
    [
        ("nearest", (1, 1, 4, 6)),
        ("nearest", (1, 1, 4, 150)),
        ("nearest", (1, 2, 4)),
        ("nearest", (1, 1, 3, 4, 2)),
        ("nearest-exact", (1, 1, 4, 6)),
        ("bilinear", (1, 1, 4, 6)),
        ("bicubic", (1, 1, 4, 6)),
    ],
)
def test_a_resize_that_keeps_or_doubles_a_size(way, mode, shape):
    def resize(x):
        scales = (1.2, 1.7, 1.2), (2.1, 1.1, 2.1), (1.2, 1.001, 1.1)
        return [F.interpolate(x, scale_factor=it[: x.ndim - 2], mode=mode) for it in scales]

    assert_agrees(way, resize, (torch.randn(shape),))


@needs_newer_pytorch("cannot export a branch whose sizes come from a scale")
@WITHOUT_FALLBACK
def test_such_a_resize_in_a_branch_and_by_its_operator(way):
    def resize(x):
        scaled = [
            lambda x, sign=sign: F.interpolate(x * sign, scale_factor=1.2) for sign in (1, -1)
        ]
        return torch.cond(x.sum() > 0, *scaled, (x,)), torch.ops.aten.upsample_nearest2d(
            x, [4, 10], 1.2, 1.7
        )

    assert_agrees(way, resize, (torch.rand(1, 1, 4, 6),))


@WITHOUT_FALLBACK
def test_grouped_attention_at_changing_sizes(way):
    def attend(q, k, v, mask):
        causal = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return causal, F.scaled_dot_product_attention(q, k, v, mask, scale=-0.3, enable_gqa=True)

    calls = [
        (
            torch.randn(3, 6, n, 8),
            torch.randn(3, 2, k, 8),
            torch.randn(3, 2, k, 12),
            torch.rand(6, n, k) > 0.6,
        )
        for n, k in ((5, 7), (9, 4), (70, 131))
    ]
    assert_agrees(way, attend, *calls, dynamic=True)


@pytest.mark.parametrize(
    "way",
    [
        "strict",
        pytest.param("from_torch", marks=needs_newer_pytorch("exports it for one remainder")),
    ],
)
def test_pooling_that_overhangs_at_changing_sizes(way):
    def pools(x):
        means = F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 2, 3, 1, True, False)
        return *means, F.max_pool2d(x, 2, 2, 1, ceil_mode=True)

    sizes = (10, 13), (11, 12), (9, 8), (12, 17)
    assert_agrees(way, pools, *[(torch.randn(2, 3, *it),) for it in sizes], dynamic=True)


def test_a_recurrent_layer_at_changing_lengths():
    model = Net(lambda m, x: m.gru(x), gru=nn.GRU(3, 4, batch_first=True)).eval()
    assert_agrees("plain", model, (torch.randn(2, 5, 3),), (torch.randn(6, 7, 3),), dynamic=True)


@pytest.mark.parametrize("way", ["strict", "frozen"])
def test_a_compiled_optimizer_follows_its_schedule(way):
    def train(wrap):
        weights = [nn.Parameter(torch.arange(6.0).view(2, 3)), nn.Parameter(torch.ones(3))]
        optimizer = torch.optim.AdamW(weights, torch.tensor(0.1))
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        step = through(wrap, lambda: optimizer.step()) if wrap else optimizer.step
        for _ in range(4):
            optimizer.zero_grad()
            (weights[0] @ weights[1]).square().sum().backward()
            step()
            schedule.step()
        return weights

    assert_near(train(way), train(None))


@pytest.mark.parametrize("way", ["strict", "frozen"])
def test_list_operations_write_parameters_and_read_their_newest_values(way):
    def update():
        torch._foreach_mul_(mean, 0.5)
        torch._foreach_add_(mean, live, alpha=0.5)

    mean, live = [nn.Parameter(torch.zeros(3), False)], [nn.Parameter(torch.ones(3), False)]
    compiled = through(way, update)
    for _ in range(3):
        compiled()
    assert mean[0].tolist() == [0.875] * 3


def test_checkpointed_dropout_draws_one_mask():
    def block(x):
        return checkpoint(lambda it: F.dropout(it * it, 0.5), x, use_reentrant=False)

    x = torch.ones(200, requires_grad=True)
    with counting() as counts:
        y = through("plain", block)(x)
    y.sum().backward()
    assert_near(x.grad, 2 * y.detach())
    assert 0 < y.count_nonzero() < 200
    assert counts["fallbacks"] > 0


@pytest.mark.parametrize("dim", [0, 1, 2, None])
def test_weight_norm_in_training(dim):
    def gradients(run, owner):
        return torch.autograd.grad(run(x).sin().sum(), [x, *owner.parameters()])

    model, x = (
        parametrizations.weight_norm(nn.Conv1d(4, 6, 3), dim=dim),
        torch.randn(2, 4, 9, requires_grad=True),
    )
    twin = copy.deepcopy(model)
    assert_near(gradients(through("strict", model), model), gradients(twin, twin))


def test_the_gradient_of_a_resize_at_changing_sizes():
    model = nn.Upsample(scale_factor=2.1)
    compiled = through("strict", model, dynamic=True)
    for length in (4, 5):
        x = torch.randn(2, 3, length, 7, requires_grad=True)
        assert_near(*(torch.autograd.grad(it(x).sin().sum(), x) for it in (compiled, model)))


def test_gradients_for_each_sample():
    def energy(row):
        out = torch.zeros_like(row)
        out[0] += row[1].square()
        out[0] += row[1].square()
        return out.sum()

    compiled = through("strict", torch.vmap(torch.func.grad(energy)))
    assert compiled(torch.tensor([[1.0, 2.0], [3.0, -4.0]])).tolist() == [[0, 8], [0, -16]]


@pytest.mark.parametrize("needs_grad", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(4, dtype=torch.complex64),
        lambda: torch.randn(4, dtype=torch.complex64).conj(),
        lambda: torch.ones(4, dtype=torch.int16),
    ],
)
def test_an_argument_that_hostjit_cannot_take_runs_in_eager_unless_it_is_strict(make, needs_grad):
    def function(z, x):
        return (z * z.conj()).real + x

    z, x = make(), torch.randn(4, requires_grad=needs_grad)
    with counting() as counts:
        assert_near(through("plain", function)(z, x), function(z, x))
    assert counts["fallbacks"] > 0
    with pytest.raises(hostjit.ProgramError, match="being strict"):
        through("strict", function)(z, x)


@pytest.mark.parametrize("way", WAYS[:3])
def test_a_write_to_a_result_that_the_backward_pass_needs_is_an_error(way):
    y = through(way, torch.exp)(torch.randn(4, requires_grad=True))
    with pytest.raises(RuntimeError, match="inplace"):
        y.mul_(3).sum().backward()


@pytest.mark.parametrize(
    "function", [torch.sin, lambda x: x.tanh()[1:], lambda x: (x * 2).softmax(0).view(2, 2).t()]
)
def test_a_write_to_any_other_result_is_differentiated(function):
    x = torch.randn(4, requires_grad=True)
    through("strict", function)(x).mul_(3).square().sum().backward()
    assert_near((x.grad,), torch.autograd.grad((3 * function(x)).square().sum(), x))
