"""Recordings and images: their types, encodings, files, windows and simulators."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.inputs.augmentation import select_random_window, warp_randomly
    from spikegate.inputs.columns import COLUMN_DTYPES
    from spikegate.inputs.datasets.adapters import as_dataset
    from spikegate.inputs.datasets.classes import ClassOrder, reindex_classes
    from spikegate.inputs.datasets.dataset import Dataset
    from spikegate.inputs.datasets.discovery import list_sample_files
    from spikegate.inputs.datasets.groups import name_groups
    from spikegate.inputs.datasets.reader import dataset_splits, is_dataset, read_dataset
    from spikegate.inputs.encodings.binning import Binning
    from spikegate.inputs.encodings.direct_coding import DirectCoding
    from spikegate.inputs.encodings.rate_coding import RateCoding
    from spikegate.inputs.events import Events, validate_columns
    from spikegate.inputs.idle_detection import is_idle
    from spikegate.inputs.io.errors import SensorMismatchError, prefix_errors
    from spikegate.inputs.io.event_reader import read_events, read_packets
    from spikegate.inputs.io.event_writer import validate_output_path, write_events, write_packets
    from spikegate.inputs.io.image_reader import IMAGE_SUFFIXES, read_image
    from spikegate.inputs.io.read_options import ReadOptions
    from spikegate.inputs.limits import (
        MAX_CLASSES,
        MAX_EVENTS,
        MAX_FILE_BYTES,
        MAX_HEADER_BYTES,
        MAX_SENSOR_SIDE,
        MAX_STEPS,
        MAX_TABLE_BYTES,
        MAX_VOXELS,
        SensorSide,
        StepCount,
        check_limit,
    )
    from spikegate.inputs.pose import PoseVariation, resample_poses
    from spikegate.inputs.samples import (
        Encoding,
        Image,
        InputKind,
        Sample,
        as_labels,
        as_sample,
        as_samples,
        create_sample_rng,
        describe_size,
        get_input_kind,
        get_shape,
        hash_sample,
        is_eight_bit,
        is_empty,
        reject_path,
        to_eight_bits,
    )
    from spikegate.inputs.simulation.cochlea import simulated_sounds
    from spikegate.inputs.simulation.continuous_stream import IDLE, SimulatedFootage
    from spikegate.inputs.simulation.gestures import GESTURES, record_gesture, simulated_gestures
    from spikegate.inputs.simulation.saccades import simulate_saccades, simulated_digits
    from spikegate.inputs.statistics import EventStatistics, find_used_polarities
    from spikegate.inputs.windowing import (
        MAX_IDLE_WINDOWS,
        Window,
        compute_flood_limit,
        concatenate_windows,
        generate_complete_windows,
        generate_windows,
    )
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = [
    "COLUMN_DTYPES",
    "GESTURES",
    "IDLE",
    "IMAGE_SUFFIXES",
    "MAX_CLASSES",
    "MAX_EVENTS",
    "MAX_FILE_BYTES",
    "MAX_HEADER_BYTES",
    "MAX_IDLE_WINDOWS",
    "MAX_SENSOR_SIDE",
    "MAX_STEPS",
    "MAX_TABLE_BYTES",
    "MAX_VOXELS",
    "Binning",
    "ClassOrder",
    "Dataset",
    "DirectCoding",
    "Encoding",
    "EventStatistics",
    "Events",
    "Image",
    "InputKind",
    "PoseVariation",
    "RateCoding",
    "ReadOptions",
    "Sample",
    "SensorMismatchError",
    "SensorSide",
    "SimulatedFootage",
    "StepCount",
    "Window",
    "as_dataset",
    "as_labels",
    "as_sample",
    "as_samples",
    "check_limit",
    "compute_flood_limit",
    "concatenate_windows",
    "create_sample_rng",
    "dataset_splits",
    "describe_size",
    "find_used_polarities",
    "generate_complete_windows",
    "generate_windows",
    "get_input_kind",
    "get_shape",
    "hash_sample",
    "is_dataset",
    "is_eight_bit",
    "is_empty",
    "is_idle",
    "list_sample_files",
    "name_groups",
    "prefix_errors",
    "read_dataset",
    "read_events",
    "read_image",
    "read_packets",
    "record_gesture",
    "reindex_classes",
    "reject_path",
    "resample_poses",
    "select_random_window",
    "simulate_saccades",
    "simulated_digits",
    "simulated_gestures",
    "simulated_sounds",
    "to_eight_bits",
    "validate_columns",
    "validate_output_path",
    "warp_randomly",
    "write_events",
    "write_packets",
]
