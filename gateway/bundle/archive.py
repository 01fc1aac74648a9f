"""A bundle's container: one zip with a manifest of checksums, written atomically and read into memory."""

import hashlib
import io
import os
import re
import struct
import zipfile
import zlib
from pathlib import Path

from spikegate.gateway.bundle.members import Members
from spikegate.gateway.bundle.schema import (
    ARRAY_SUFFIX,
    FORMAT_NAME,
    FORMAT_VERSION,
    MANIFEST,
    NETWORK_SUFFIX,
    Manifest,
    ManifestHeader,
)
from spikegate.inputs import check_limit
from spikegate.utils import BundleError, write_atomically

MAX_UNPACKED_BYTES = 256 * 2**20
# Parsed JSON takes many times the memory of its text.
MAX_TEXT_BYTES = 4 * 2**20
MAX_MEMBERS = 1000

_MAX_READ_BYTES = 2**20
_MEMBER_NAME = re.compile(r"(\w+/)?\w[\w.-]{0,200}")
_LIMIT_HINT = "no valid bundle is that large"
# What zipfile raises for corrupt data, besides ValueError.
_ZIP_ERRORS = zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, OverflowError, RuntimeError


class NewerFormatError(BundleError):
    """The bundle has a format version that this release cannot read."""


def write_archive(path: Path, members: Members) -> None:
    """Write `members` and their manifest. After any failure `path` has its old content or the whole new archive.

    Raises:
        LimitError: If `read_archive` would reject the members' number or size.
    """
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    contents = Members()
    contents.write_record(MANIFEST, Manifest(format=FORMAT_NAME, version=FORMAT_VERSION, sha256=checksums))
    contents.update(members)
    _check_members([(name, len(content)) for name, content in contents.items()])
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path, mode=0o600) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for name, content in contents.items():
            # A ZipInfo has a fixed date, so that equal gateways give equal files.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def read_archive(file: io.BufferedReader) -> tuple[Members, int]:
    """Return the verified members of `file`, and its format version. Nothing is extracted to disk.

    Raises:
        BundleError: If the archive is corrupt; `NewerFormatError` if it has an unknown format version.
        LimitError: If it exceeds a size limit.
    """
    check_limit("its size in bytes", os.fstat(file.fileno()).st_size, MAX_UNPACKED_BYTES, _LIMIT_HINT)
    try:
        with _BoundedReader(file.raw) as reader, zipfile.ZipFile(reader) as archive:
            entries = archive.infolist()
            _check_members([(entry.filename, entry.file_size) for entry in entries])
            if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
                raise BundleError("it uses a compression method other than deflate")
            manifest = _read_manifest(archive)
            checksums = manifest.sha256
            if sorted([MANIFEST, *checksums]) != sorted(archive.namelist()):
                raise BundleError("its members are not those that its manifest lists")
            members = Members({name: _read_member(archive, name) for name in checksums})
    except _ZIP_ERRORS as error:
        raise BundleError(str(error)) from error
    for name, content in members.items():
        if hashlib.sha256(content).hexdigest() != checksums[name]:
            raise BundleError(f"{name} does not match its checksum")
    return members, manifest.version


class _BoundedReader(io.BufferedReader):
    """Rejects a huge central directory, which zipfile would read and parse at once."""

    def read(self, size: int | None = -1, /) -> bytes:
        check_limit("its table of contents in bytes", size or 0, _MAX_READ_BYTES, _LIMIT_HINT)
        return super().read(size)


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    # Given no size, zipfile would inflate all of a member before it applied the stated size.
    with archive.open(name) as member:
        return b"".join(iter(lambda: member.read(_MAX_READ_BYTES // 2), b""))


def _read_manifest(archive: zipfile.ZipFile) -> Manifest:
    members = Members({MANIFEST: _read_member(archive, MANIFEST)} if MANIFEST in archive.namelist() else {})
    if (version := members.read_record(MANIFEST, ManifestHeader).version) not in range(1, FORMAT_VERSION + 1):
        raise NewerFormatError(f"it has format version {version!r:.20}")
    return members.read_record(MANIFEST, Manifest)


def _check_members(sizes: list[tuple[str, int]]) -> None:
    check_limit("the number of its members", len(sizes), MAX_MEMBERS, _LIMIT_HINT)
    check_limit("its unpacked size in bytes", sum(size for _, size in sizes), MAX_UNPACKED_BYTES, _LIMIT_HINT)
    text_size = sum(size for name, size in sizes if not name.endswith((ARRAY_SUFFIX, NETWORK_SUFFIX)))
    check_limit("the size of its text in bytes", text_size, MAX_TEXT_BYTES, _LIMIT_HINT)
    for name, _ in sizes:
        if not _MEMBER_NAME.fullmatch(name):
            raise BundleError(f"{name[:80]!r} is not a valid member name")
