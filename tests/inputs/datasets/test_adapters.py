import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, SubsetRandomSampler, TensorDataset

from spikegate.inputs import Binning, Events, as_dataset
from support.camera_files import generate_events


class TonicDatasetStub:
    """The interface of a Tonic dataset."""

    sensor_size = (40, 30, 2)
    classes = ("even", "odd")
    train = True

    def __init__(self):
        self.targets = [index % 2 for index in range(100)]
        self.load_count = 0

    def __len__(self):
        return 100

    def __getitem__(self, index):
        self.load_count += 1
        events = generate_events(seed=index)
        return np.rec.fromarrays([events.x, events.y, events.t, events.p > 0], names="x,y,t,p"), index % 2


def test_as_dataset_reads_targets_without_loading_samples():
    source = TonicDatasetStub()
    dataset = as_dataset(Subset(source, range(99, 9, -1)))
    assert source.load_count <= 5
    assert dataset[:2].split == "train"
    assert (dataset.labels[:3].tolist(), dataset.class_names) == ([1, 0, 1], ("even", "odd"))
    assert dataset[1] == generate_events(seed=98)


def test_as_dataset_ignores_targets_that_contradict_pairs():
    source = TonicDatasetStub()
    source.targets = [label + 1 for label in source.targets]
    assert as_dataset(source).labels[:2].tolist() == [0, 1]


def test_as_dataset_converts_torch_and_pillow_samples():
    frames = torch.tensor(Binning(3)(generate_events()))[None]
    with pytest.raises(ValueError, match=r"sample 0 of TensorDataset: .*step="):
        as_dataset(TensorDataset(frames, torch.tensor([1])))[0]
    dataset = as_dataset(TensorDataset(frames, torch.tensor([[0.0, 1.0]])), step="5ms")
    assert np.array_equal(Binning(3)(dataset[0]), frames[0])
    assert dataset.labels.tolist() == [1]
    images = as_dataset([(Image.new("RGB", (7, 5), "red"), "red"), (torch.zeros(3, 5, 7), "black")])
    assert images[0].mean(axis=(1, 2)).tolist() == [1, 0, 0]
    assert (images[1].shape, images.labels.tolist()) == ((3, 5, 7), [1, 0])


def test_as_dataset_requires_sensor_for_named_columns():
    events = generate_events()
    pairs = [({name: getattr(events, name) for name in "txyp"}, 0)]
    with pytest.raises(ValueError, match="width= and height="):
        as_dataset(pairs)[0]
    assert as_dataset(pairs, width=40, height=30)[0] == events
    assert len(as_dataset(pairs, width=20, height=30, out_of_range="drop")[0]) == np.sum(events.x < 20)


def test_as_dataset_rejects_non_pairs():
    with pytest.raises(ValueError, match="with a length"):
        as_dataset(iter([]))
    with pytest.raises(ValueError, match=r"not a \(sample, label\) pair"):
        as_dataset([generate_events()])


def test_as_dataset_converts_palette_image_to_colour():
    image = Image.new("RGB", (7, 5), "blue").quantize(4)
    assert as_dataset([(image, 0)])[0].mean(axis=(1, 2)).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("options", "expected_labels"),
    [
        ({"batch_size": 4, "shuffle": True, "drop_last": True}, [0, 1, 2, 3, 4, 5]),
        ({"batch_size": None}, [0, 1, 2, 3, 4, 5]),
        ({"batch_size": 2, "sampler": SubsetRandomSampler([5, 1, 3])}, [1, 3, 5]),
        ({"sampler": [4, 2]}, [2, 4]),
        ({"batch_sampler": [[4, 0], [2]]}, [0, 2, 4]),
    ],
)
def test_as_dataset_unwraps_data_loader(options, expected_labels):
    images = torch.linspace(0, 1, 6 * 25).reshape(6, 1, 5, 5)
    generator_state = torch.get_rng_state()
    dataset = as_dataset(DataLoader(TensorDataset(images, torch.arange(6)), **options))
    assert dataset.labels.tolist() == expected_labels
    assert np.array_equal(list(dataset), images[expected_labels])
    assert torch.equal(torch.get_rng_state(), generator_state)


def test_as_dataset_reads_data_loader_of_iterable_dataset():
    class PairStream(IterableDataset):
        def __iter__(self):
            return ((torch.full((1, 5, 5), label / 2), label) for label in range(3))

    dataset = as_dataset(DataLoader(PairStream(), batch_size=2))
    assert (dataset.labels.tolist(), dataset[1].max()) == ([0, 1, 2], 0.5)


def test_as_dataset_converts_spike_trains():
    expected = Events(t=[0, 2000], x=[3, 6], width=7)
    assert as_dataset([({"t": np.array([0, 0.002]), "x": np.array([3, 6])}, 0)], width=7, time_unit="s")[0] == expected
    records = np.rec.fromarrays([expected.t, expected.x, expected.p], names="t,x,p")
    assert as_dataset([(records, 0)], width=7)[0] == expected
    with pytest.raises(ValueError, match="width= for a spike train"):
        as_dataset([(records, 0)])[0]
    counts = Binning(3, "1ms")(expected)[:, 0]
    assert as_dataset([(counts, 0)], width=7, step="1ms")[0] == expected.with_window(0, 3000)
