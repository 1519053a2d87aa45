import pytest

from geosplat.synthetic import generate_town


@pytest.fixture(scope="session")
def town():
    return generate_town(0)
