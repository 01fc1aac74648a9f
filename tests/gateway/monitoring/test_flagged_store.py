import numpy as np

from spikegate import read_events
from spikegate.gateway import FlaggedStore
from support.gateways import make_mixed_batch, make_toy_gateway

BATCH = make_mixed_batch()


def test_flagged_store_evicts_oldest_beyond_max_bytes(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for _ in range(2):
        make_toy_gateway(keep=FlaggedStore(tmp_path, max_bytes=50_000)).classify(BATCH)
    paths = sorted(tmp_path.glob("*.npz"))
    assert paths[-1].name == "flagged-000000032.npz"
    assert [read_events(file) for file in paths[-2:]] == BATCH[-2:]
    assert '"kind": "hot_pixels"' in paths[-1].with_suffix(".json").read_text()
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 50_000
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_flagged_store_files_are_private(tmp_path):
    gateway = make_toy_gateway(keep=tmp_path / "flagged")
    gateway.keep.add_sample(np.zeros((1, 2, 2), np.float32), gateway(BATCH[1]))
    modes = {path.suffix: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert modes == {"": 0o700, ".npz": 0o600, ".npy": 0o600, ".json": 0o600}


def test_flagged_store_skips_oversized_input(tmp_path):
    gateway = make_toy_gateway(keep=FlaggedStore(tmp_path, max_bytes=100))
    assert gateway(BATCH[1]).attacked
    assert (gateway.keep.skipped, list(tmp_path.iterdir())) == (1, [])
