import csv
import io
import json
import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from spikegate.reporting import Table, build_tables, compare_reports, get_table, read_report, write_tables
from spikegate.utils import FileFormatError, ParameterError
from support.reports import get_evaluated_gateway, make_report, make_row

MARKUP = r"[a](b) *c* _d_ `e` <i>f</i> &amp; g|h \| ~~i~~ $j$ https://k.example \input{l} 5% #m ^ --"


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\uff1d1"])
def test_csv_text_is_never_a_formula(text):
    content = Table([text, "b"], [[f"a;{text}", -1.5], ['"x",\ty\n', None]]).format("csv")
    rows = list(csv.reader(io.StringIO(content), quoting=csv.QUOTE_STRINGS))
    assert rows == [[f"'{text}", "b"], [f"a;'{text}", -1.5], ['"x",?y?', None]]


def test_markdown_cells_render_as_their_text():
    tokens = MarkdownIt("js-default", {"html": True}).parse(Table(["a", MARKUP], [[MARKUP, 2]]).format("markdown"))
    cells = [[(child.type, child.content) for child in token.children] for token in tokens if token.type == "inline"]
    assert cells == [[("text", text)] for text in ("a", MARKUP, MARKUP, "2")]


def test_latex_cells_contain_only_escapes():
    lines = Table(["a", "b"], [[MARKUP, 2.5], ["*", 3.25]]).format("latex").splitlines()
    assert lines[0] == r"\begin{tabular}{lr}"
    cell = lines[4].removesuffix(r" & 2.50 \\")
    assert r"\textbackslash{}input\{l\} 5\% \#m" in cell
    assert not set(re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[][*]?\}", "", cell)) & set("\\&%$#_{}~^<>|[]*`")
    assert lines[5] == r"{*} & 3.25 \\"


def test_wide_text_table_keeps_every_cell():
    header = [f"attack{index:02}" for index in range(30)]
    text = str(Table(header, [list(range(100, 130))]))
    assert max(map(len, text.splitlines())) <= 100
    assert set(text.split()) == {*header, *map(str, range(100, 130))}


def test_written_tables_match_report(tmp_path):
    report = get_evaluated_gateway()[1]
    assert list(build_tables(report)) == ["accuracy", "detection", "routes", "costs"]
    assert len(write_tables(report, tmp_path / "tables")) == 12
    with (tmp_path / "tables/accuracy.csv").open(newline="") as file:
        for record, row in zip(csv.DictReader(file), report.rows, strict=True):
            assert record["input"] == row.name
            for defense, rate in row.accuracy.items():
                assert float(record[defense]) == pytest.approx(100 * rate.value, abs=0.05)
    with pytest.raises(ParameterError, match="it has accuracy, detection"):
        get_table(report, "certified")
    with pytest.raises(ParameterError, match=r"must end in \.csv"):
        get_table(report).write(tmp_path / "model.onnx")


def test_comparison_aligns_rows_and_averages_seeds():
    repeated = make_report(make_row("dash", 0, 20), repeats=[make_report(make_row("dash", 0, 30))])
    table = compare_reports({"old": make_report(make_row("blend", 0, 10)), "new": repeated})
    rows = {name: cells for name, *cells in table.rows}
    assert table.header == ["metric", "old", "new", "new std"]
    assert rows["worst case (gateway)"] == [20, 50, 14.1]
    assert rows["blend (gateway)"] == [20, None, None]
    assert rows["seeds"] == [1, 2, None]


def test_bundle_report_is_read_only_for_its_policy(tmp_path):
    gateway, report = get_evaluated_gateway()
    gateway = gateway.replace(calibrated=replace(gateway.calibrated, report=report))
    gateway.save(tmp_path / "a.spikegate")
    assert read_report(tmp_path / "a.spikegate").rows == report.rows
    gateway.with_policy("direct").save(tmp_path / "a.spikegate")
    with pytest.raises(FileFormatError, match="no report of its present policy"):
        read_report(tmp_path / "a.spikegate")


def test_read_report_rejects_other_files(tmp_path):
    incomplete = make_report().model_dump(mode="json")
    del incomplete["clean"]["accuracy"]["gateway"]
    for content in (b"", b"\xff\x00", b"[]", b"{}", b"[" * 10_000, json.dumps(incomplete).encode()):
        (tmp_path / "a.json").write_bytes(content)
        with pytest.raises(FileFormatError, match=r"a\.json is not a report"):
            read_report(tmp_path / "a.json")
