import pytest

import random_modules
from front_ends import WAYS

SEEDS = range(12)


@pytest.mark.filterwarnings("ignore::hostjit.FallbackWarning", f"error:{random_modules.UNTRACED}")
@pytest.mark.parametrize("way", WAYS)
def test_a_random_module_gives_eagers_values_or_is_refused(way):
    refusals = [random_modules.check(seed, way) for seed in SEEDS]
    assert refusals.count(None) >= len(SEEDS) / 3
