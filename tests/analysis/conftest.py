import pytest

import gmjax
from tests.toy import Corridor


@pytest.fixture(scope="session")
def corridor():
    return Corridor()


@pytest.fixture(scope="session")
def bank(corridor):
    return gmjax.make_bank(corridor, 150, 0)
