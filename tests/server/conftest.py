import pytest

from support.gateways import make_toy_gateway
from support.servers import TOKEN, serve_gateway


@pytest.fixture(autouse=True)
def unset_token(monkeypatch):
    monkeypatch.delenv("SPIKEGATE_TOKEN", raising=False)


@pytest.fixture
def token_file(tmp_path):
    (path := tmp_path / "token").write_text(f"{TOKEN}\n")
    return path


@pytest.fixture(scope="package")
def toy_gateway():
    return make_toy_gateway()


@pytest.fixture(scope="package")
def client(toy_gateway):
    """A client of a server with low limits."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SPIKEGATE_TOKEN", raising=False)
        limits = {"max_events": 1000, "max_body_bytes": 100_000, "max_json_bytes": 50_000}
        with serve_gateway(toy_gateway.replace(), **limits) as client:
            yield client
