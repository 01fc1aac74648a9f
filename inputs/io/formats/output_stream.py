"""The input of the encoders: packets that are validated and split into blocks as they are consumed."""

import itertools
from collections.abc import Iterable, Iterator
from os import PathLike

from spikegate.inputs.events import Events
from spikegate.inputs.io.formats.base import Chunk
from spikegate.inputs.io.read_options import Convention
from spikegate.inputs.io.source_file import EVENTS_PER_BLOCK
from spikegate.utils import Keyword, LimitError, ParameterError


class OutputStream:
    """A recording to write, which can be iterated once as sorted, non-empty chunks.

    Args:
        packets: Consecutive parts of the recording. The first is consumed at once, for the sensor size.
        path: The destination.
        timestamp_bits: The width of the format's unsigned timestamps, or `None` for no limit.
        from_zero: Whether timestamps become relative to the recording's start.
        convention: What the coordinates and polarities mean, for AEDAT 2.0.

    Raises:
        ParameterError: If there is no packet. Iteration raises it for a packet that is out of order, has another
            sensor size or is not `Events`.
        LimitError: During iteration, if a timestamp needs more than `timestamp_bits`.
    """

    def __init__(
        self,
        packets: Iterable[Events],
        path: str | PathLike[str],
        timestamp_bits: int | None,
        from_zero: bool,
        convention: Convention,
    ) -> None:
        self.path, self.convention, self.event_count = path, convention, 0
        self._timestamp_bits, self._from_zero = timestamp_bits, from_zero
        remaining_packets = map(self._validate_type, packets)
        if (first_packet := next(remaining_packets, None)) is None:
            raise ParameterError(f"{path}: packets is empty; pass at least one, which may have no events", "packets")
        self._packets = itertools.chain([first_packet], remaining_packets)
        self.width, self.height = first_packet.width, first_packet.height
        self._start, self._duration, self._start_inferred = first_packet.start, 0, first_packet.start_inferred

    @property
    def metadata(self) -> dict[str, int]:
        """The sensor size, and the window of the packets that have been consumed."""
        window = {"start": 0 if self._from_zero else self._start, "duration": self._duration}
        flags = {"start_inferred": 1} if self._start_inferred else {}
        return {"width": self.width, "height": self.height, **window, **flags}

    def __iter__(self) -> Iterator[Chunk]:
        last_time = self._start
        for packet in self._packets:
            if (packet.width, packet.height) != (self.width, self.height):
                sizes = f"{self.width}x{self.height} to {packet.width}x{packet.height}"
                raise ParameterError(f"{self.path}: the packets' sensor size changes from {sizes}", "packets")
            if not self._duration:
                last_time = self._start = packet.start
                self._start_inferred = packet.start_inferred
            self._duration = max(self._duration, packet.start + packet.duration - self._start)
            if not len(packet):
                continue
            if packet.t[0] < last_time:
                problem = f"timestamps decrease from {last_time} to {packet.t[0]}; pass the packets in time order"
                raise ParameterError(f"{self.path}: {problem}", "packets")
            last_time, offset = int(packet.t[-1]), self._start if self._from_zero else 0
            self._check_timestamps(int(packet.t[0]) - offset, last_time - offset)
            self.event_count += len(packet)
            for index in range(0, len(packet), EVENTS_PER_BLOCK):
                t, x, y, p = (column[index : index + EVENTS_PER_BLOCK] for column in packet.columns)
                yield Chunk(t - offset, x, y, p)

    def _validate_type(self, packet: object) -> Events:
        if not isinstance(packet, Events):
            raise ParameterError(f"{self.path}: each packet must be Events; got {type(packet).__name__}", "packets")
        return packet

    def _check_timestamps(self, first_time: int, last_time: int) -> None:
        if (bits := self._timestamp_bits) and not 0 <= first_time <= last_time < 1 << bits:
            alternative = t", or set {Keyword('from_zero', True)}" if self._duration <= 1 << bits else t""
            raise LimitError(
                t"{self.path}: the format stores timestamps from 0 to {(1 << bits) - 1:,} us, but these range from "
                t"{first_time:,} to {last_time:,}; write .h5" + alternative
            )
