from support.gateways import make_mixed_batch, make_toy_gateway

BATCH = make_mixed_batch()


def test_counters_track_routes_kinds_strengths_and_drift():
    gateway = make_toy_gateway()
    assert gateway.counters.recent_flag_rate is None
    gateway.classify([BATCH[0]] * 297 + BATCH[:3])
    counters = gateway.counters
    assert (counters.inputs, counters.attacked, counters.drift) == (300, 2, None)
    assert counters.routes == {"direct": 298, "denoise": 1, "mask": 1}
    assert counters.kinds == {"noise": 1, "hot_pixels": 1}
    assert (sum(counters.strengths[:2]), sum(counters.strengths[2:])) == (298, 2)
    assert 0 < counters.latency_ms["median"] <= counters.latency_ms["max"]
    gateway.classify(BATCH)
    assert gateway.counters.drift == "above"
    gateway.classify([BATCH[0]] * 2000)
    assert gateway.counters.drift == "below"
