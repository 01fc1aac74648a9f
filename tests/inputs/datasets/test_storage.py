import tarfile
import zipfile

import pytest

from spikegate.inputs import read_dataset
from spikegate.utils import FileFormatError
from support.camera_files import write_recordings

SIZE = {"width": 128, "height": 128}


def test_zip_error_names_corrupt_member(tmp_path):
    path = tmp_path / "set.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("0/a.bin", b"\1\2\3\4\5")
    content = path.read_bytes()
    path.write_bytes(content.replace(b"\1\2\3\4\5", b"\1\2\3\4\6"))
    with pytest.raises(FileFormatError, match=r"set\.zip/0/a\.bin: .*corrupt"):
        read_dataset(path, **SIZE)[0]
    path.write_bytes(content[:-30])
    with pytest.raises(FileFormatError, match=r"set\.zip: .*truncated"):
        read_dataset(path, **SIZE)


def test_tar_extraction_rejects_path_traversal_or_truncation(tmp_path):
    write_recordings(tmp_path, "a.bin")
    for name, member in (("escape.tar", "../a.bin"), ("short.tar.gz", "a.bin")):
        with tarfile.open(tmp_path / name, "w:gz") as archive:
            archive.add(tmp_path / "a.bin", member)
    (tmp_path / "short.tar.gz").write_bytes((tmp_path / "short.tar.gz").read_bytes()[:-4])
    for name, message in (("escape.tar", "outside the destination"), ("short.tar.gz", "truncated")):
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            read_dataset(tmp_path / name, width=40, height=30)
