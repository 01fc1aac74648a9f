import numpy as np

from spikegate.alleviators import MaskFilter
from spikegate.attacks import Corner, Dash, MaskAwareDash
from spikegate.classifiers import FunctionClassifier
from support import digits, make_random_events


def test_dash_queries_corners_first():
    clean, queried_pixels = make_random_events(), []

    def record_queries(batch):
        queried_pixels.extend(np.argwhere(sample.pixel_counts() - clean.pixel_counts()).tolist() for sample in batch)
        return [0] * len(batch)

    result = Dash(queries=5)(FunctionClassifier(record_queries), [clean], [0])
    corners = [[[0, 0], [0, 1]], [[8, 0], [8, 1]], [[0, 11], [0, 12]], [[8, 11], [8, 12]]]
    assert [pixels for pixels in queried_pixels if pixels][:5] == [*corners, [[0, 1], [0, 2]]]
    assert result.queries == 5
    assert not result.success.any()


def test_corner_batches_queries():
    batch_sizes = []
    model = FunctionClassifier(lambda batch: batch_sizes.append(len(batch)) or [0] * len(batch))
    Corner(queries=3)(model, [make_random_events(seed) for seed in range(8)], [0] * 8)
    assert set(batch_sizes) == {8}


def test_mask_aware_dash_needs_gradients_only_for_ranking():
    assert MaskAwareDash().needs_gradients
    assert not MaskAwareDash(lines="edges").needs_gradients


def test_mask_aware_dash_stays_under_mask_threshold():
    recordings, labels = digits.get_test_samples(5)
    result = MaskAwareDash(th=20, step="1ms")(digits.build_white_box(), recordings, labels)
    for clean, attacked in zip(recordings, result.samples, strict=True):
        assert (attacked.pixel_counts() - clean.pixel_counts()).max() == 20
        assert len(MaskFilter(20 + int(clean.pixel_counts().max()))(attacked)) == len(attacked)
