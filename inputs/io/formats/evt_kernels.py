"""numba kernels for Prophesee's EVT encodings, which follow the decoders of OpenEB.

Each kernel decodes one block of words into `t`, `x`, `y` and `p`, updates `state` for the next block, and returns the
number of events. Words before the first TIME_HIGH have no timestamp, and are discarded.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from spikegate.utils import compile_kernel

type _Array = NDArray[Any]

_UNKNOWN = -1
_TIME_HIGH = 8
_ADDRESS_Y, _EXPOSURE_Y, _ADDRESS_X, _VECTOR_BASE, _VECTOR_12, _VECTOR_8, _TIME_LOW = range(7)
_EVT2_PERIOD, _EVT3_PERIOD = 1 << 34, 1 << 24
# A decrease of TIME_HIGH by at least this many microseconds is an overflow.
_EVT2_OVERFLOW, _EVT3_OVERFLOW = _EVT2_PERIOD - 64 - 10_000, _EVT3_PERIOD // 2
_MAX_VECTOR_X = 1 << 16


def create_state(time_offset: int) -> NDArray[np.int64]:
    """Return the initial TIME_HIGH, time offset, TIME_LOW, row, vector column and vector polarity."""
    return np.array([_UNKNOWN, time_offset, 0, _UNKNOWN, _UNKNOWN, 0], np.int64)


@compile_kernel(inline="always")
def _count_bits(value: int) -> int:
    value -= value >> 1 & 0x55555555
    value = (value & 0x33333333) + (value >> 2 & 0x33333333)
    return ((value + (value >> 4) & 0x0F0F0F0F) * 0x01010101) >> 24 & 0xFF


@compile_kernel()
def count_evt2(words: _Array) -> int:
    """Return an upper bound on the events in 32-bit EVT 2.0 words."""
    count = 0
    for index in range(len(words)):
        count += words[index] >> 29 == 0
    return count


@compile_kernel()
def count_evt21(words: _Array) -> int:
    """Return an upper bound on the events in `[N, 2]` EVT 2.1 words: the pixel mask, then the header."""
    count = 0
    for index in range(len(words)):
        count += _count_bits(np.int64(words[index, 0])) * (words[index, 1] >> 29 == 0)
    return count


@compile_kernel()
def count_evt3(words: _Array) -> int:
    """Return an upper bound on the events in 16-bit EVT 3.0 words."""
    count = 0
    for index in range(len(words)):
        word = np.int64(words[index])
        mask = 0xFFF * (word >> 12 == _VECTOR_12) | 0xFF * (word >> 12 == _VECTOR_8)
        count += _count_bits(word & mask) + (word >> 12 == _ADDRESS_X)
    return count


@compile_kernel(inline="always")
def _advance_evt2_time(word: int, time_high: int, offset: int) -> tuple[int, int]:
    new_time_high = (word & 0x0FFFFFFF) << 6
    return new_time_high, offset + _EVT2_PERIOD * (time_high - new_time_high >= _EVT2_OVERFLOW)


@compile_kernel()
def decode_evt2(words: _Array, state: _Array, t: _Array, x: _Array, y: _Array, p: _Array) -> int:
    """Decode the words that `count_evt2` takes."""
    time_high, offset, count = state[0], state[1], 0
    for index in range(len(words)):
        word = np.int64(words[index])
        if word >> 29 == 0 and time_high != _UNKNOWN:
            t[count] = offset + time_high + (word >> 22 & 0x3F)
            x[count], y[count], p[count] = word >> 11 & 0x7FF, word & 0x7FF, word >> 28
            count += 1
        elif word >> 28 == _TIME_HIGH:
            time_high, offset = _advance_evt2_time(word, time_high, offset)
    state[0], state[1] = time_high, offset
    return count


@compile_kernel()
def decode_evt21(words: _Array, state: _Array, t: _Array, x: _Array, y: _Array, p: _Array) -> int:
    """Decode the words that `count_evt21` takes."""
    time_high, offset, count = state[0], state[1], 0
    for index in range(len(words)):
        mask, word = np.int64(words[index, 0]), np.int64(words[index, 1])
        if word >> 29 == 0 and time_high != _UNKNOWN:
            while mask:
                t[count] = offset + time_high + (word >> 22 & 0x3F)
                x[count], y[count], p[count] = (word >> 11 & 0x7FF) + trailing_zeros(mask), word & 0x7FF, word >> 28
                count += 1
                mask &= mask - 1
        elif word >> 28 == _TIME_HIGH:
            time_high, offset = _advance_evt2_time(word, time_high, offset)
    state[0], state[1] = time_high, offset
    return count


@compile_kernel()
def decode_evt3(words: _Array, state: _Array, t: _Array, x: _Array, y: _Array, p: _Array) -> int:
    """Decode the words that `count_evt3` takes. An event also needs a preceding row, and a vector its base."""
    time_high, offset, time_low, row, vector_x, vector_polarity = state
    count = 0
    for index in range(len(words)):
        word_type, value = np.int64(words[index]) >> 12, np.int64(words[index]) & 0xFFF
        if word_type == _ADDRESS_X:
            if row != _UNKNOWN:
                t[count], x[count], y[count], p[count] = offset + time_high + time_low, value & 0x7FF, row, value >> 11
                count += 1
        elif word_type == _TIME_HIGH:
            if value << 12 != time_high:
                offset += _EVT3_PERIOD * (time_high - (value << 12) >= _EVT3_OVERFLOW)
                time_high, time_low = value << 12, 0
        elif time_high == _UNKNOWN:
            continue
        elif word_type == _ADDRESS_Y:
            row = value & 0x7FF
        elif word_type == _TIME_LOW:
            time_low = value
        elif word_type == _VECTOR_BASE:
            vector_x, vector_polarity = value & 0x7FF, value >> 11
        elif word_type == _EXPOSURE_Y:
            row = _UNKNOWN
        elif word_type <= _VECTOR_8 and vector_x != _UNKNOWN:
            bit_count = 12 if word_type == _VECTOR_12 else 8
            mask = value & ((1 << bit_count) - 1) if row != _UNKNOWN else 0
            while mask:
                t[count], x[count] = offset + time_high + time_low, vector_x + trailing_zeros(mask)
                y[count], p[count] = row, vector_polarity
                count += 1
                mask &= mask - 1
            vector_x = min(vector_x + bit_count, _MAX_VECTOR_X)
    state[:] = time_high, offset, time_low, row, vector_x, vector_polarity
    return count
