import os
from pathlib import Path

import pytest
from hypothesis import settings
from jaxtyping import install_import_hook

# These modules' annotated shapes are checked on every call. Numba cannot compile a kernel through such a wrapper.
_CHECKED = "capture surfels depth.parallax depth.relief depth.interpolation"
install_import_hook(
    [f"geosplat.{name}" for name in _CHECKED.split()],
    "beartype.beartype(conf=__import__('beartype').BeartypeConf(is_pep484_tower=True))",
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real photos and maps."""
    if not os.environ.get("GEOSPLAT_TEST_DATA"):
        pytest.skip("needs real data: set GEOSPLAT_TEST_DATA to its folder")
    return Path(os.environ["GEOSPLAT_TEST_DATA"]).resolve()
