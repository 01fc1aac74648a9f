from spikegate.gateway import Rate, compare_with_baseline, find_breaking_attacks, list_caveats
from support.reports import make_report, make_row


def test_breaking_attacks_are_relative_to_accuracy_before_attack():
    attacks = make_row("weak", 0, 47), make_row("medium", 0, 40), make_row("strong", 0, 5)
    assert [row.name for row in find_breaking_attacks(make_report(*attacks))] == ["strong", "medium"]
    report = make_report(*attacks, before_attack=Rate(count=41, total=50))
    assert [row.name for row in find_breaking_attacks(report)] == ["strong"]
    assert "No single attack" in " ".join(list_caveats(make_report(attacks[0])))
    assert "No single attack" not in str(make_report(*attacks))


def test_caveats_mention_missing_attacks():
    aware = make_row("aware", 0, 48, knows_gateway=True)
    assert "knew the gateway" in list_caveats(make_report(make_row("dash", 0, 48)))[-1]
    assert "knew the gateway" not in " ".join(list_caveats(make_report(aware, worst=aware)))
    assert "No attack was run" in str(make_report())


def test_caveats_mention_only_costly_harmless_changes():
    harmless = [
        make_row("drift", 40, 40, flagged=3),
        make_row("flicker", 48, 48, flagged=45),
        make_row("shake", 48, 40),
    ]
    assert list_caveats(make_report(make_row("dash", 0, 0), harmless=harmless))[1:] == [
        "Under flicker, which is harmless, false alarms rise to 90%.",
        "Under shake, which is harmless, the gateway is 16 points below the bare model.",
    ]


def test_baseline_comparison_lists_only_changed_rows():
    baseline = make_report(make_row("same", 0, 10), make_row("up", 0, 20), make_row("down", 0, 50))
    report = make_report(make_row("same", 0, 10), make_row("up", 0, 30), make_row("down", 0, 45), baseline=baseline)
    changes = [
        (change.metric, round(change.difference, 2), change.direction) for change in compare_with_baseline(report)
    ]
    assert changes == [("up", 0.2, "better"), ("down", -0.1, "worse")]
    assert ["down", "100", "90", "-10", "worse"] in [line.split() for line in str(report).splitlines()]
