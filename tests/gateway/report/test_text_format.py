import pytest
from rich.cells import cell_len

from support.reports import make_report, make_row


@pytest.mark.parametrize(
    "routes", [[], ["denoise", "mask", "purify", "hardened", "vote"], ["r" * 64, *"abcdefghijklmnop"]]
)
def test_report_text_fits_100_columns_without_omissions(routes):
    name = "gateway_aware budget=0.025 steps=28 restarts=3 draws=2 queries=100 path=" + "x" * 120
    long_row = make_row(name, 0, 27, routes=routes, knowledge="the key", size=12345.6)
    report = make_report(long_row, make_row("dash", 0, 50, routes=routes), routes=routes, notes=["A note. " * 40])
    text = str(report)
    assert max(map(len, text.splitlines())) <= 100
    assert {*routes, *name.split()[:-1]} <= set(text.split())
    assert text.index("Attacker knew the key") < text.index("gateway_aware") < text.index("knew model answers")
    assert "54 ±14" in text
    assert repr(report) == text


def test_report_text_fits_100_columns_with_wide_characters():
    routes = ["数" * 64]
    text = str(make_report(make_row("字" * 80, 0, 50, routes=routes), routes=routes))
    assert max(map(cell_len, text.splitlines())) <= 100
    assert (text.count("数"), text.count("字")) == (64, 160)


def test_report_text_escapes_control_characters(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b" not in str(make_report(make_row("a\x1b[2J", 0, 1, knowledge="\x1b"), notes=["\x1b"]))


@pytest.mark.parametrize("name", ["[/bold]", "[red]x[/red]", ":smile:"])
def test_report_text_shows_markup_literally(name):
    report = make_report(make_row(name, 0, 50, routes=[name], knowledge=name), routes=[name], notes=[name])
    assert str(report).count(name) == 4


def test_report_text_says_agreement_without_labels():
    text = str(make_report(make_row("dash", 0, 40), labelled=False))
    assert "agreement" in text
    assert "accuracy" not in text
    assert "correct" not in text
