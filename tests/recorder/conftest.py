import pytest

from tests.support.internet import Internet


@pytest.fixture
def internet():
    with Internet() as internet:
        yield internet
