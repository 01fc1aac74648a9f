import logging

from support.gateways import make_mixed_batch, make_toy_gateway

BATCH = make_mixed_batch()


def test_shadow_mode_returns_bare_prediction_with_guarded_verdict_logged(caplog):
    guarded, shadow = make_toy_gateway().classify(BATCH), make_toy_gateway(shadow=True)
    with caplog.at_level(logging.WARNING, "spikegate.shadow"):
        verdicts = shadow.classify(BATCH)
    bare = shadow.model(BATCH)
    assert [verdict.scores.tolist() for verdict in verdicts] == bare.scores.tolist()
    assert [verdict.label for verdict in verdicts] == bare.labels.tolist()
    assert [verdict.guarded for verdict in verdicts] == guarded
    assert {(verdict.route, len(verdict.removed)) for verdict in verdicts} == {("shadow", 0)}
    changed = [verdict for verdict, label in zip(guarded, bare.labels, strict=True) if verdict.label != label]
    assert [record.verdict for record in caplog.records] == changed
    assert shadow.counters.changed == len(changed) > 0
