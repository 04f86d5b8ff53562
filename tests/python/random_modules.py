"""Random modules of `torch.nn`'s own layers, each with a story of calls, against eager PyTorch.

python tests/python/random_modules.py --first 0 --count 200
"""

import argparse
import collections
import copy
import random
import re
import sys
import traceback
import warnings

import torch
from torch import nn
from torch.nn.utils import parametrizations

import hostjit
from front_ends import WAYS, Net, through

# Every layer takes and gives [batch, length, WIDTH].
WIDTH = 8
# A fault in the importer ends as this fallback, which gives eager's values too.
UNTRACED = "(?s).*could not be traced again"


def along_length(layer):
    return Net(lambda m, x: m.layer(x.transpose(1, 2)).transpose(1, 2), layer=layer)


def as_image(layer):
    def apply(m, x):
        image = m.layer(x.unflatten(2, (4, 2)).permute(0, 2, 1, 3))
        return image[..., :2].permute(0, 2, 1, 3).flatten(2)

    return Net(apply, layer=layer)


def running_mean(m, x):
    m.kept.mul_(0.5).add_(x.detach().mean((0, 1)))
    return x - m.kept


def delay_line(m, x):
    old, m.kept = m.kept, x.detach().mean((0, 1))
    return x + old


def counted(m, x):
    m.kept += 1
    return x / m.kept if m.training else x + m.kept


def python_counter(m, x):
    m.kept += 1
    return x * (1 + m.kept % 2)


def lazy_table(m, x):
    if m.kept is None:
        m.kept = torch.arange(WIDTH) / WIDTH
    return x + m.kept


def by_size(m, x):
    return x * 2 if x.shape[0] == 1 else x.flip(1) if x.shape[1] % 2 else x - m.kept


def keeping(step, value, is_buffer=True):
    module = Net(step, kept=value if is_buffer else None)
    module.kept = value
    return module


def layer(chance):
    pick, flag = chance.choice, lambda: chance.random() < 0.5
    padding = ["zeros", "reflect", "replicate", "circular"]
    activations = [nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.PReLU, nn.ELU, nn.Hardswish, nn.Mish]
    makers = [
        lambda: nn.Linear(WIDTH, WIDTH, flag()),
        lambda: nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GLU()),
        lambda: pick([parametrizations.weight_norm, parametrizations.spectral_norm])(
            nn.Linear(WIDTH, WIDTH)
        ),
        lambda: pick(activations)(),
        lambda: nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LeakyReLU(0.2, inplace=True)),
        lambda: pick([nn.Softmax, nn.LogSoftmax])(pick([1, 2])),
        lambda: pick([nn.LayerNorm, nn.RMSNorm])(WIDTH, 1e-2, elementwise_affine=flag()),
        lambda: nn.Dropout(pick([0, 0.3])),
        lambda: along_length(nn.BatchNorm1d(WIDTH, 1e-2, pick([0.1, None]), flag(), flag())),
        lambda: along_length(nn.InstanceNorm1d(WIDTH, 1e-2, 0.1, flag(), flag())),
        lambda: along_length(nn.GroupNorm(2, WIDTH, 1e-2)),
        lambda: along_length(
            nn.Conv1d(
                WIDTH, WIDTH, 3, pick([1, 2]), 1, groups=pick([1, 2, 8]), padding_mode=pick(padding)
            )
        ),
        lambda: along_length(nn.ConvTranspose1d(WIDTH, WIDTH, 2, pick([1, 2]))),
        lambda: along_length(pick([nn.MaxPool1d, nn.AvgPool1d])(3, 2, 1, ceil_mode=flag())),
        lambda: along_length(pick([nn.AdaptiveAvgPool1d, nn.AdaptiveMaxPool1d])(pick([3, 4]))),
        lambda: along_length(
            nn.Upsample(scale_factor=pick([1.1, 1.5, 2]), mode=pick(["nearest", "linear"]))
        ),
        lambda: as_image(nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4, 1e-2))),
        lambda: as_image(
            nn.Upsample(scale_factor=pick([1.2, 2.1]), mode=pick(["nearest", "bilinear"]))
        ),
        lambda: nn.TransformerEncoderLayer(WIDTH, 2, 16, 0, batch_first=True, norm_first=flag()),
        lambda: Net(
            lambda m, x: m.heads(x, x, x)[0],
            heads=nn.MultiheadAttention(WIDTH, 2, batch_first=flag()),
        ),
        lambda: Net(
            lambda m, x: m.cell(x)[0],
            cell=pick([nn.GRU, nn.LSTM, nn.RNN])(WIDTH, WIDTH, batch_first=True),
        ),
        lambda: Net(lambda m, x: x + m.inner(x), inner=layer_that_keeps_sizes(chance)),
        lambda: keeping(
            pick([running_mean, delay_line, counted]), torch.zeros(WIDTH), flag() or flag()
        ),
        lambda: keeping(pick([running_mean, delay_line, counted]), torch.zeros(WIDTH)),
        lambda: keeping(*pick([(python_counter, 0), (lazy_table, None), (by_size, 0.5)]), False),
    ]
    return pick(makers)()


def layer_that_keeps_sizes(chance):
    shared = nn.Linear(WIDTH, WIDTH)
    return nn.Sequential(shared, chance.choice([nn.Sigmoid, nn.Softplus])(), shared)


def story(chance, way, dynamic):
    """For each call: what happens to the model before it, the sizes, and whether it learns."""
    sizes = chance.choice([2, 3]), chance.choice([9, 10, 12])
    for _ in range(4):
        # `from_torch` takes the model as it is at that moment, and computes no gradients.
        is_live = way != "from_torch"
        event = chance.choice([None, None, "train", "eval", "load"]) if is_live else None
        yield event, sizes, is_live and chance.random() < 0.25
        if chance.random() < (0.6 if is_live or dynamic else 0.1):
            sizes = chance.choice([1, 2, 5]), chance.choice([9, 11, 16])


def call(run, owner, x, learns):
    torch.manual_seed(1)
    with torch.set_grad_enabled(learns):
        x = x.clone().requires_grad_(learns)
        y = run(x)
    leaves = [x, *owner.parameters()]
    gradients = (
        torch.autograd.grad(y.sin().mean(), leaves, materialize_grads=True) if learns else ()
    )
    return copy.deepcopy([y.detach(), gradients, dict(owner.named_buffers())])


def fault_in(result, expected):
    try:
        torch.testing.assert_close(result, expected, rtol=2e-3, atol=2e-4, equal_nan=True)
    except AssertionError as error:
        return str(error)
    return None


def check(seed, way):
    """Gives the message of a refusal, or None if every call agrees, and otherwise raises."""
    chance = random.Random(seed)
    torch.manual_seed(seed)
    model = nn.Sequential(*(layer(chance) for _ in range(chance.randint(2, 4))))
    model.train(chance.random() < 0.2)
    dynamic = chance.choice([None, True, True])
    # A frozen model may also stay wholly as it was, so each load leaves one more twin.
    twins, compiled = [copy.deepcopy(model)], through(way, model, dynamic)
    for number, (event, sizes, learns) in enumerate(story(chance, way, dynamic)):
        if event == "load":
            stale = copy.deepcopy(twins) if way == "frozen" and number > 0 else []
            with torch.no_grad():
                for parameter in (*model.parameters(), *twins[0].parameters()):
                    parameter.mul_(0.9)
            twins = [twins[0], *stale]
        elif event:
            for it in (model, *twins):
                it.train(event == "train")
        x = torch.randn(*sizes, WIDTH)
        try:
            expected = [call(twin, twin, x, learns) for twin in twins]
        except (RuntimeError, ValueError):
            # The layers have shrunk the input too far, or wrote what autograd needs.
            break
        try:
            result = call(compiled, model, x, learns)
        except (hostjit.ProgramError, hostjit.ArgumentError) as error:
            is_fair = way in ("strict", "from_torch") or (
                way == "frozen" and "frozen" in str(error)
            )
            assert is_fair and not re.match(UNTRACED, str(error)), error
            return str(error)
        faults = [fault_in(result, it) for it in expected]
        assert None in faults, f"call {number}, at {sizes}, of {model}: {faults[0]}"
        twins = [twin for twin, fault in zip(twins, faults, strict=True) if fault is None]
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--refusals", action="store_true", help="print each one's message")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", UNTRACED)
    verdicts = collections.Counter()
    for seed in range(options.first, options.first + options.count):
        for way in options.ways:
            try:
                refusal = check(seed, way)
                verdicts[way, "refused" if refusal else "agrees"] += 1
                if refusal and options.refusals:
                    print(f"seed {seed}, {way}: {' '.join(refusal.split())[:200]}", flush=True)
            except Exception:
                verdicts[way, "FAILS"] += 1
                print(f"seed {seed}, {way}:\n{traceback.format_exc(-3)}", flush=True)
    for (way, verdict), count in sorted(verdicts.items()):
        print(f"{way:12}{verdict:8}{count:6}")
    return int(any(verdict == "FAILS" for _, verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
