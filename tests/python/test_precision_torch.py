"""`precision=` through PyTorch's front ends, and torchao's models."""

import pytest
import torch
from torch import nn
from torchao import quantization as ao

import hostjit
from front_ends import error


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(320, 128), nn.Linear(128, 128, bias=False)
        self.lm_head = nn.Linear(128, 320, bias=False)
        self.lm_head.weight = self.embed.weight

    def forward(self, ids):
        return self.lm_head(self.mix(self.embed(ids)))


IDS = torch.tensor([[0, 319, 17]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tied_table_is_quantised_once_and_goes_by_either_name(dtype):
    model = Tied().to(dtype)
    for name in ("embed.*", "lm_head.*"):
        compiled = hostjit.from_torch(model, (IDS,), precision={name: "int8"})
        assert compiled(IDS).dtype == dtype and 0.002 < error(compiled(IDS), model(IDS)) < 0.02
        assert compiled.stats()["weight_bytes"] == 320 * (128 + 4) + model.mix.weight.nbytes
    with pytest.raises(hostjit.ProgramError, match="matches the name of no weight"):
        hostjit.from_torch(model, (IDS,), precision={"head.*": "int8"})


def test_a_convolution_is_lowered():
    model, x = nn.Conv2d(16, 32, 3, padding=1), torch.randn(2, 16, 9, 9)
    assert 0.002 < error(hostjit.from_torch(model, (x,), precision="int8")(x), model(x)) < 0.02


def test_the_backend_needs_freeze_and_takes_rules():
    def compiled(**options):
        torch.compiler.reset()
        return torch.compile(model, backend="hostjit", options=options)

    model = Tied()
    for precision in ("int8", {"*": "int8", "mix.weight": "int4"}):
        ours = compiled(freeze=True, precision=precision)
        for ids in (IDS, IDS[:, :2], IDS[:, :1]):
            wanted = hostjit.from_torch(model, (ids,), precision=precision)(ids)
            assert error(ours(ids), wanted) < 1e-3 < error(ours(ids), model(ids))
    with pytest.raises(Exception, match="needs the option freeze"):
        compiled(precision="int8")(IDS)
    with pytest.raises(hostjit.ProgramError, match="matches the name of no weight"):
        compiled(freeze=True, precision={"head.*": "int8"})(IDS)


def test_a_report_takes_a_module():
    model = Tied()
    report = hostjit.compare_precision(hostjit.from_torch(model, (IDS,)), "int4", ids=IDS)
    lowered = hostjit.from_torch(model, (IDS,), precision="int4")
    assert report.overall == pytest.approx(error(lowered(IDS), model(IDS)), rel=0.01)
    assert next(iter(report.layers)) == "mix.weight" and len(report.layers) == 2


ASYMMETRIC = ao.MappingType.ASYMMETRIC
CONFIGURATIONS = [
    (ao.Int8WeightOnlyConfig(), 0.28),
    (ao.Int8DynamicActivationInt8WeightConfig(), 0.28),
    (ao.IntxWeightOnlyConfig(torch.int4, ao.granularity.PerGroup(32), ASYMMETRIC), 0.18),
    (ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.granularity.PerGroup(64)), 0.17),
]


@pytest.mark.parametrize(("configuration", "share"), CONFIGURATIONS)
def test_torchao_keeps_its_codes(configuration, share):
    model = nn.Sequential(nn.Linear(320, 90))
    ao.quantize_(model, configuration)
    weight, x = model[0].weight, torch.eye(320)
    compiled = hostjit.from_torch(model, (x,))
    assert model[0].weight is weight and list(model.state_dict()) == ["0.weight", "0.bias"]
    torch.testing.assert_close(compiled(x), weight.dequantize().T + model[0].bias)
    x = torch.randn(320, 320)
    assert error(compiled(x), model(x)) < 0.015
    assert compiled.stats()["weight_bytes"] < share * 4 * 96 * 320


def test_a_dynamic_module_of_torch_ao_is_pointed_to_precision():
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 8)))
    with pytest.raises(hostjit.ProgramError, match='precision="int8"'):
        hostjit.from_torch(model, (torch.ones(2, 8),))


def test_an_einsum_by_a_weight_is_lowered():
    class Mix(nn.Linear):
        def forward(self, x):
            return torch.einsum("bld,ed->ble", x, self.weight)

    model, x = Mix(128, 64), torch.randn(2, 3, 128)
    assert 0.002 < error(hostjit.from_torch(model, (x,), precision="int8")(x), model(x)) < 0.02


def test_the_backend_refuses_a_nan_by_the_parameters_name():
    model = Tied()
    model.mix.weight[0, 0] = torch.nan
    with pytest.raises(hostjit.ProgramError, match=r'"mix\.weight" holds NaN'):
        torch.compile(model, backend="hostjit", options={"freeze": True, "precision": "int8"})(IDS)
