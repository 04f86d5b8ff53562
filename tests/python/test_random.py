"""Random operations under `jit` and `from_torch`, against SciPy's distributions."""

import pytest
import scipy.stats as known
import torch
from torch import distributions, nn
from torch.testing import assert_close

import hostjit

N = 20_000


def sample(kind, *parameters):
    return lambda: kind(*map(torch.tensor, parameters)).sample((N,))


CONTINUOUS = [
    (lambda: torch.rand(N // 4, 4), known.uniform()),
    (lambda: torch.empty(N, dtype=torch.float64).uniform_(-2, 3), known.uniform(-2, 5)),
    (lambda: torch.randn(2, N // 10, 5), known.norm()),
    (lambda: torch.normal(torch.ones(N), 3.0), known.norm(1, 3)),
    (lambda: torch.empty(N).exponential_(2), known.expon(scale=0.5)),
    (sample(distributions.Laplace, 1.0, 2.0), known.laplace(1, 2)),
    (sample(distributions.Cauchy, 0.0, 2.0), known.cauchy(0, 2)),
    (sample(distributions.Gamma, 0.4, 2.0), known.gamma(0.4, scale=0.5)),
    (sample(distributions.Beta, 2.0, 5.0), known.beta(2, 5)),
    (sample(distributions.StudentT, 4.0), known.t(4)),
    (
        lambda: sample(distributions.MultivariateNormal, [0.0, 1], [[2.0, 1], [1, 3]])().sum(1),
        known.norm(1, 7**0.5),
    ),
]
CHANCES = [0.5, 0, 0.2, 0.3]
DISCRETE = [
    (lambda: torch.randint(3, 10, (N,)), known.randint(3, 10)),
    (lambda: torch.bernoulli(torch.full((N,), 0.3)), known.bernoulli(0.3)),
    (sample(distributions.Categorical, CHANCES), known.rv_discrete(values=(range(4), CHANCES))),
    (
        lambda: torch.tensor(CHANCES).expand(N, 4).multinomial(2)[:, 0],
        known.rv_discrete(values=(range(4), CHANCES)),
    ),
    (sample(distributions.Poisson, 3.5), known.poisson(3.5)),
    (sample(distributions.Poisson, 40.0), known.poisson(40)),
    (
        lambda: hostjit.scan(lambda *_: (None, torch.randperm(5)[1]), None, length=N)[1],
        known.randint(0, 5),
    ),
]


def test_distributions():
    torch.manual_seed(0)
    drawn = hostjit.jit(lambda: [[draw() for draw, _ in it] for it in (CONTINUOUS, DISCRETE)])()
    for values, (draw, law) in zip(drawn[0], CONTINUOUS, strict=True):
        assert (values.shape, values.dtype) == ((eager := draw()).shape, eager.dtype)
        assert known.kstest(values.flatten(), law.cdf).pvalue > 1e-3, law.dist.name
    for values, (_, law) in zip(drawn[1], DISCRETE, strict=True):
        shares = values.long().bincount() / N
        expected = torch.tensor(law.pmf(range(len(shares))))
        assert ((shares - expected).abs() <= 4.5 * (expected / N).sqrt() + (expected > 0) / N).all()


def test_uses_trips_and_calls_are_independent():
    def rows():
        def inner(_, __):
            return None, torch.stack([torch.randn(N), torch.randn(N)])

        nested = hostjit.scan(lambda *_: hostjit.scan(inner, None, length=2), None, length=2)[1]
        return torch.cat([nested.view(-1, N), torch.randn(2, N)])

    compiled = hostjit.jit(rows)
    torch.manual_seed(1)
    both = torch.cat([compiled(), compiled()])
    assert (both.corrcoef() - torch.eye(20)).abs().max() < 4.5 / N**0.5
    torch.manual_seed(1)
    assert torch.equal(hostjit.jit(rows, threads=1)(), both[:10])
    torch.manual_seed(1)
    assert_close(hostjit.jit(rows, engine="interp")(), both[:10])


def test_a_generator_keys_its_own_draws():
    generator = torch.Generator()
    compiled = hostjit.jit(lambda: (torch.rand(9, generator=generator), torch.rand(9)))
    (own, other), (own_again, other_again) = (
        (generator.manual_seed(3), compiled())[1] for _ in range(2)
    )
    assert torch.equal(own, own_again) and not torch.equal(other, other_again)


def test_densities_and_their_checks():
    def density(shape, x):
        value = distributions.Gamma(shape, 2.0, validate_args=True).log_prob(x) + (x - 5.3).lgamma()
        return value.detach(), torch.autograd.grad(value.sum(), [shape, x])

    compiled = hostjit.jit(density)
    args = [torch.logspace(-3, it, 40, dtype=torch.float64, requires_grad=True) for it in (4, 1)]
    assert_close(compiled(*args), density(*args), rtol=1e-10, atol=1e-11)
    with pytest.raises(hostjit.RunError, match="not valid"):
        compiled((-args[0]).detach().requires_grad_(), args[1])


def test_from_torch_draws_anew_at_each_call(tmp_path):
    class Noisy(nn.Module):
        def forward(self, x):
            return x + torch.randn_like(x), hostjit.scan(
                lambda it, _: (it, torch.rand_like(x)), x, length=2
            )[1]

    compiled, x = hostjit.from_torch(Noisy(), (torch.zeros(N),)), torch.zeros(N)
    compiled.save(tmp_path / "noisy.hir")
    torch.manual_seed(0)
    (first, trips), (second, _) = compiled(x), compiled(x)
    assert known.kstest(first, "norm").pvalue > 1e-3
    assert (torch.stack([first, second, *trips]).corrcoef() - torch.eye(4)).abs().max() < 0.03
    torch.manual_seed(0)
    assert torch.equal(hostjit.load(tmp_path / "noisy.hir")(x)[0], first)
