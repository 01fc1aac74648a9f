"""Recordings and camera files for tests, built from the format specifications."""

import itertools
import struct

import numpy as np

from spikegate.inputs import Events, write_events


def generate_events(count=200, *, width=40, height=30, span=100_000, seed=0, start=0):
    """Return uniformly random events whose time window is their own range."""
    rng = np.random.default_rng(seed)
    t, x, y, p = (rng.integers(0, high, count) for high in (span, width, height, 2))
    return Events(t=t + start, x=x, y=y, p=p, width=width, height=height)


def write_recordings(directory, *names):
    """Write a different recording under each name, and return them."""
    recordings = [generate_events(seed=seed).with_window(0) for seed in range(len(names))]
    for name, recording in zip(names, recordings, strict=True):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_events(recording, directory / name)
    return recordings


def to_rows(events):
    return np.stack(events.columns, axis=1).tolist()


def build_aedat3_packet(rows, *, packet_type=1, source_id=1, overflow=0, invalid_indices=(), unused_count=0):
    body = b"".join(
        struct.pack("<II", x << 17 | y << 2 | p << 1 | (index not in invalid_indices), t)
        for index, (t, x, y, p) in enumerate(rows)
    )
    counts = len(rows) + unused_count, len(rows), len(rows) - len(invalid_indices)
    return struct.pack("<hhiiiiii", packet_type, source_id, 8, 4, overflow, *counts) + body + bytes(8 * unused_count)


def build_aedat3(*packets, cameras=("DVS128",), data_format="RAW"):
    sources = "".join(f"#Source {index}: {name}\r\n" for index, name in enumerate(cameras, 1))
    header = f"#!AER-DAT3.1\r\n#Format: {data_format}\r\n{sources}#Start-Time: 2016-06-15 17:57:46 (TZ-0700)\r\n"
    return f"{header}#!END-HEADER\r\n".encode() + b"".join(packets)


def encode_aedat3(events, packet_size=50):
    return build_aedat3(*map(build_aedat3_packet, itertools.batched(to_rows(events), packet_size, strict=False)))


def build_aedat2(records, chip=None):
    header = "#!AER-DAT2.0\r\n" + (f"# AEChip: {chip}\r\n" if chip else "")
    return header.encode() + b"".join(struct.pack(">II", *record) for record in records)


def build_evt3(*words):
    return b"% evt 3.0\n" + b"".join(struct.pack("<H", word_type << 12 | value) for word_type, value in words)
