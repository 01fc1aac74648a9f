from spikegate.detectors import merge_injection
from support import make_random_events


def test_merge_injection_masks_exactly_injected_events():
    clean, injection = make_random_events(0, duration=40), make_random_events(1, duration=40)
    merged, is_injected = merge_injection(clean, injection)
    assert (merged.select(is_injected), merged.select(~is_injected)) == (injection, clean)
