import os
import signal
import subprocess
import sys
import tracemalloc
import zipfile

import pytest

from spikegate import Gateway
from spikegate.gateway.bundle.archive import MAX_UNPACKED_BYTES
from spikegate.utils import SpikegateError


def test_load_rejects_checksum_mismatch(bundle, tmp_path):
    with zipfile.ZipFile(bundle) as old, zipfile.ZipFile(tmp_path / "edited", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"threshold: 25", b"threshold: 99"))
    with pytest.raises(SpikegateError, match=r"policy\.yaml does not match its checksum"):
        Gateway.load(tmp_path / "edited", None)


@pytest.mark.parametrize("variant", ["stated", "understated", "many files"])
def test_load_rejects_zip_bomb_in_bounded_memory(tmp_path, variant):
    path = tmp_path / "bomb.spikegate"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("manifest.json", bytes(30_000_000))
        [info] = archive.infolist()
        info.file_size = MAX_UNPACKED_BYTES + 1 if variant == "stated" else 100
        archive.filelist *= 30_000 if variant == "many files" else 1
    tracemalloc.start()
    with pytest.raises(SpikegateError, match="Bad CRC" if variant == "understated" else "above the limit"):
        Gateway.load(path, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_failed_save_leaves_only_old_bundle(gateway, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("no space left")

    (path := tmp_path / "g.spikegate").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        gateway.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_killed_save_leaves_old_bundle(bundle, tmp_path):
    (path := tmp_path / "g.spikegate").write_bytes(bundle.read_bytes())
    script = """
import os, sys, zipfile
from spikegate import Gateway
gateway = Gateway.load(sys.argv[1], None, policy="always-mask")
write = zipfile.ZipFile.writestr
zipfile.ZipFile.writestr = lambda *arguments: (write(*arguments), os.kill(os.getpid(), 9))
gateway.save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == bundle.read_bytes()
