import pytest

from support.gateways import make_toy_gateway


@pytest.fixture(scope="module")
def gateway():
    return make_toy_gateway(serializable=True)


@pytest.fixture(scope="module")
def bundle(gateway, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "toy.spikegate"
    gateway.save(path)
    return path
