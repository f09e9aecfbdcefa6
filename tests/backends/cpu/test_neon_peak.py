"""llvm-mca's figures are a model's, not timings, so they are the same on every machine."""

import pytest

from benchmarks import neon

pytestmark = pytest.mark.skipif(not (neon.MCA or "").endswith("-22"), reason="Debian's llvm-22 provides the models")


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("layer", neon.LAYERS)
@pytest.mark.parametrize(
    ("target", "dtype", "cores"),
    [
        ("cortex-a76", "float32", ("cortex-a57", "neoverse-n1", "cortex-a510", "cortex-a710")),
        ("cortex-a53", "int8", ("cortex-a53",)),
        ("cortex-a76", "int8", ("neoverse-n1",)),
        ("cortex-a710", "int8", ("cortex-a710", "neoverse-v2")),
    ],
)
def test_inner_loops_reach_85_percent_of_the_modelled_peak(target, dtype, cores, layer):
    loop = neon.inner_loop(target, dtype, *neon.LAYERS[layer])
    for core in cores:
        assert 0.85 <= neon.share_of_peak(loop, core) < 1.02, core
