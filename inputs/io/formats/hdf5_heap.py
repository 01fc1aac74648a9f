"""A guard against a corrupt global heap, the store of variable-length strings, on which libhdf5 loops forever."""

import struct
from typing import Any, BinaryIO

from spikegate.inputs.limits import MAX_TABLE_BYTES
from spikegate.utils import FileFormatError

_SIGNATURE = b"GCOL\x01"
# A heap and each of its objects start with 16 bytes: an object's index, and the size.
_HEADER = struct.Struct("<H6xQ")


class HeapCheckingFile:
    """A read-only wrapper of `file` for h5py, which validates each global heap as it is read."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell
        self._readinto = file.readinto  # type: ignore[attr-defined]

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer`, or raise `FileFormatError` if it starts with a corrupt heap."""
        byte_count: int = self._readinto(buffer)
        if byte_count >= _HEADER.size and bytes(memoryview(buffer)[: len(_SIGNATURE)]) == _SIGNATURE:
            end = self.tell()
            self.seek(end - byte_count)
            heap_size = _HEADER.unpack_from(buffer)[1]
            if heap_size > MAX_TABLE_BYTES or not _is_valid_heap(self.read(heap_size)):
                raise FileFormatError("the file is corrupt: its heap of strings is invalid")
            self.seek(end)
        return byte_count


def _is_valid_heap(heap: bytes) -> bool:
    position = _HEADER.size
    while position + _HEADER.size <= len(heap):
        index, size = _HEADER.unpack_from(heap, position)
        # Object 0 is the free space, whose size includes its header. Others are padded to 8 bytes.
        object_bytes = _HEADER.size + (size + 7) // 8 * 8 if index else size
        if not 0 < object_bytes <= len(heap) - position:
            return False
        position += object_bytes
    return True
