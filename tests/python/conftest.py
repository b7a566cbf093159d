import pytest
from hypothesis import HealthCheck, settings

import tenslet as tl

# The same examples on every run, and nothing written to disk.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=tl.simd_targets())
def each_target(request):
    previous = tl.simd_target()
    tl.set_simd_target(request.param)
    yield
    tl.set_simd_target(previous)
