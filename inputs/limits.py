"""Size limits on inputs. Each is well above what real cameras and models need."""

from typing import Annotated

from pydantic import Field

from spikegate.utils import LimitError

MAX_SENSOR_SIDE = 4096
MAX_EVENTS = 100_000_000
MAX_STEPS = 100_000
MAX_VOXELS = 500_000_000
MAX_CLASSES = 100_000
# For one file that holds many samples.
MAX_SAMPLES = 10_000_000
MAX_HEADER_BYTES = 4_000_000
MAX_TABLE_BYTES = 100_000_000
# For data that is decompressed into memory: a zip member, or an array in an .npz recording.
MAX_FILE_BYTES = 1_000_000_000

type SensorSide = Annotated[int, Field(ge=1, le=MAX_SENSOR_SIDE)]
type StepCount = Annotated[int, Field(ge=1, le=MAX_STEPS)]


def check_limit(description: str, value: int, limit: int, hint: str) -> None:
    """Check a size before anything is allocated for it.

    Args:
        description: The quantity, such as "the number of events".
        value: Its value.
        limit: Its inclusive maximum.
        hint: How to stay within the limit.

    Raises:
        LimitError: If `value` exceeds `limit`.
    """
    if value > limit:
        raise LimitError(f"{description} is {value:,}, above the limit of {limit:,}; {hint}", value=value)
