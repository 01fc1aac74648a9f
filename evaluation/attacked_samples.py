"""Saves attacked samples losslessly, as datasets that `read_dataset` opens."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.evaluation.suite_run import SuiteRun
from spikegate.gateway import BARE, GATEWAY
from spikegate.inputs import Events, write_events
from spikegate.utils import Keyword, ParameterError, write_atomically

_MAX_NAME_LENGTH = 50


def prepare_output_directory(directory: str | os.PathLike[str]) -> Path:
    """Create `directory`, so that a path that cannot be written fails before the attacks run.

    Raises:
        ParameterError: If it exists and is not an empty directory.
    """
    path = Path(directory)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        message = (
            t"{Keyword('save_attacked')} must be a new or empty directory, so that no file is replaced; got {path}"
        )
        raise ParameterError(message, "save_attacked", directory)
    path.mkdir(parents=True, exist_ok=True)
    return path


def save_attacked_samples(
    run: SuiteRun, source_indices: NDArray[np.intp], directory: Path, defenses: Sequence[str] = (BARE, GATEWAY)
) -> None:
    """Write one dataset of the clean samples, one for each attack, and `index.json`, which describes them.

    Args:
        run: Its outcomes hold the attacked samples.
        source_indices: The index of each sample of `run.dataset` in the user's sequence.
        directory: An empty directory.
        defenses: Those whose result on each sample the index records.
    """
    # Files are numbered in class order, so that sorting by path and by file name give the order of the index.
    order = np.lexsort((source_indices[run.attacked_indices], run.dataset.labels[run.attacked_indices]))
    clean, indices = run.dataset[run.attacked_indices[order]], source_indices[run.attacked_indices[order]]
    directory.mkdir(exist_ok=True)
    entries = []
    for number, title in enumerate(run.attacks, start=1):
        outcome, name = run.outcomes[title], re.sub(r"[^A-Za-z0-9_]+", "-", title)[:_MAX_NAME_LENGTH].strip("-")
        samples = [outcome.samples[position] for position in order]
        entries.append(
            {
                "attack": title,
                "path": _write_dataset(samples, clean.labels, directory / f"{number:02}-{name}"),
                "sizes": outcome.sizes[order].tolist(),
                "correct": {defense: outcome.correct[defense][order].tolist() for defense in defenses},
            }
        )
    index = {
        "clean": _write_dataset(clean.samples, clean.labels, directory / "clean") if entries else None,
        "indices": indices.tolist(),
        "labels": clean.labels.tolist(),
        "attacks": entries,
    }
    with write_atomically(directory / "index.json") as temporary_path:
        temporary_path.write_text(json.dumps(index) + "\n")


def _write_dataset(samples: Sequence[Any], labels: NDArray[np.int64], path: Path) -> str:
    """Write recordings as class directories under `path`, or images as one float32 array, and return the name."""
    if not isinstance(samples[0], Events):
        with write_atomically(path := path.with_suffix(".npz")) as temporary_path:
            np.savez_compressed(temporary_path, x=np.stack(samples), y=labels)
        return path.name
    for position, (recording, label) in enumerate(zip(samples, labels, strict=True)):
        # Padded, so that numeric and text order agree.
        class_directory = path / f"{label:0{len(str(labels.max()))}}"
        class_directory.mkdir(parents=True, exist_ok=True)
        write_events(recording, class_directory / f"{position:0{len(str(len(samples)))}}.npz")
    return path.name
