"""Convolution, pooling and their kin, at dynamic sizes, in halves, and with their gradients."""

import re
import subprocess
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import hostjit
from oracle import random
from workloads import Function


def weight(x, *shape):
    return random(x.dtype, *shape) / 4


def convolutions(x, w):
    rows, volume = x[..., 0], torch.stack([x, -x], 2)
    return [
        F.conv2d(x, w, w[:, 0, 0, 0], stride=2, padding=1),
        F.conv2d(x, w[:, :2], dilation=(2, 1), padding=(0, 3), groups=2),
        F.conv2d(x, w[:4, :1], padding="same", groups=4),
        F.conv2d(x, w.view(8, 1, 3, 9), padding=4, groups=4),
        F.conv1d(rows, w[..., 0], stride=3),
        F.conv3d(volume, w[:, :, None], padding=(1, 0, 0)),
        F.conv_transpose2d(x, w.transpose(0, 1), w[:, 0, 0, 0], 2, 1, 1),
        F.conv_transpose1d(rows, w[:4, :, 0], groups=2, dilation=2),
    ]


def pools(x, w):
    last = F.conv2d(x, w, padding=1)
    return [
        *F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        F.max_pool2d(last, 2, dilation=2),
        F.avg_pool2d(last, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.avg_pool1d(x[..., 0], 2),
        F.adaptive_avg_pool2d(last, 1),
        F.adaptive_avg_pool2d(x, (3, 2)),
        *F.adaptive_max_pool2d(last, (2, 3), return_indices=True),
    ]


def between_convolutions(x, w):
    last, numbers = F.conv2d(x, w, padding=1), w.flatten()[:24].view(4, 6)
    statistics = numbers.detach()
    normal = F.batch_norm(last, statistics[0], statistics[1].abs(), numbers[2], numbers[3])
    joined = torch.cat([normal.relu() + x[:, :1], x], 1)
    return [
        F.pad(joined, (1, -2, 0, 3), value=2),
        F.pad(last, (2, 1, 1, 0), "reflect") + F.pad(last, (1, 2, 0, 1), "replicate"),
        F.pad(x, (1, 1, 2, 0), "circular"),
        F.group_norm(last, 2, numbers[0], numbers[1]),
        F.interpolate(last, scale_factor=2),
        F.interpolate(x, (5, 4), mode="bilinear"),
        last.permute(0, 2, 3, 1).softmax(-1),
        last.flip(1, 3),
    ]


FUNCTIONS = [convolutions, pools, between_convolutions]


def inputs(batch=2, height=9, width=8, dtype=torch.float32):
    return random(dtype, batch, 4, height, width), random(dtype, 6, 4, 3, 3) / 4


def strict(function):
    torch.compiler.reset()
    return torch.compile(function, backend="hostjit", fullgraph=True, options={"strict": True})


@pytest.mark.parametrize("function", FUNCTIONS)
def test_one_compilation_serves_other_sizes(function):
    shapes = (({0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}, None),)
    compiled = hostjit.from_torch(Function(function), inputs(), dynamic_shapes=shapes)
    for sizes in [(2, 9, 8), (3, 13, 14)]:
        torch.testing.assert_close(compiled(*inputs(*sizes)), function(*inputs(*sizes)))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_gradients(function):
    def gradients(run):
        leaves = [tensor.requires_grad_() for tensor in inputs()]
        results = [result for result in run(*leaves) if result.requires_grad]
        return torch.autograd.grad(results, leaves, [weight(it, *it.shape) for it in results])

    torch.testing.assert_close(
        gradients(strict(function)), gradients(function), rtol=1e-4, atol=1e-4
    )


def test_a_weight_with_more_channels_than_the_image_has_pixels():
    def narrow_image(x, w):
        return F.conv2d(x, w, stride=2, padding=1)

    x, w = random(torch.float32, 2, 5, 4, 3), random(torch.float32, 12, 5, 3, 2)
    compiled = hostjit.from_torch(Function(narrow_image), (x, w))
    torch.testing.assert_close(compiled(x, w), narrow_image(x, w))


def test_halves_are_rounded_once():
    halves = inputs(dtype=torch.bfloat16)
    expected = [result.bfloat16() for result in convolutions(*(it.float() for it in halves))]
    torch.testing.assert_close(
        hostjit.from_torch(Function(convolutions), halves)(*halves), expected
    )


def test_the_place_of_a_maximum_is_never_in_the_padding():
    x = torch.tensor([[[-inf, -inf, 1, nan, nan, 2, 2]]])
    pool = Function(lambda x: F.max_pool1d(x, 3, 1, 1, return_indices=True))
    torch.testing.assert_close(hostjit.from_torch(pool, (x,))(x), pool(x), equal_nan=True)


def test_a_frozen_convolution_is_one_kernel_with_what_follows_it(cli, tmp_path):
    layers = [torch.nn.Conv2d(4, 64, 3), torch.nn.BatchNorm2d(64), torch.nn.ReLU()]
    model = torch.nn.Sequential(*layers, torch.nn.MaxPool2d(2)).eval()
    hostjit.from_torch(model, inputs()[:1]).save(tmp_path / "model.hir")
    text = subprocess.check_output([cli, "opt", tmp_path / "model.hir"], text=True)
    assert re.search(r"fused[^}]*convolution\([^}]*relu\(", text)
