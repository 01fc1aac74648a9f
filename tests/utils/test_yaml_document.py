import contextlib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from spikegate.utils import MAX_YAML_BYTES, Document, FileFormatError, LimitError, SpikegateError


def test_parse_reads_yaml_1_2_scalars():
    text = "{a: 025, b: 1e-3, c: .5, d: 1:30, e: 2024-01-02, f: '7', g: No, h: 1_000, i: .nan, on: ~}"
    assert Document.parse(text).data == {
        "a": 25,
        "b": 0.001,
        "c": 0.5,
        "d": "1:30",
        "e": "2024-01-02",
        "f": "7",
        "g": False,
        "h": 1000,
        "i": ".nan",
        "on": None,
    }


def test_parse_expands_aliases_and_merge_keys():
    data = Document.parse("a: &base {x: 1, y: 2}\nb: *base\nc: {y: 3, <<: *base}").data
    assert data["b"] == {"x": 1, "y": 2}
    assert data["c"] == {"x": 1, "y": 3}


def test_read_accepts_bom_and_crlf(tmp_path):
    (tmp_path / "p.yaml").write_bytes("\ufeff---\r\n# für\r\na: 1\r\n...\r\n".encode())
    assert Document.read(tmp_path / "p.yaml").data == {"a": 1}


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: duplicate key 'a', first on line 1"),
        ("a:\n\tb: 1", "line 2: .*tab"),
        ("a:\xa01\nb: 2", "non-breaking spaces"),
        ('a: "\\UFFFFFFFF"', "line 1: not valid YAML"),
        ('a: "\\ud800"', "line 1: not valid YAML"),
        ("a: [1\nb: 2", "line 2: not valid YAML"),
        ("a: !!python/object/apply:os.getcwd []", "line 1: YAML tags are not allowed"),
        ("a: 1\n---\nb: 2", "line 2: a second YAML document"),
        ("a: &a [*a]", "line 1: \\*a needs a complete value"),
        ("? [a]\n: 1", "a key must be a scalar"),
        ("a: 1\nb: \x00", "line 2: .*control character"),
        ("# nothing", "the document is empty"),
        ("a: 1".encode("utf-16"), "save it as UTF-8"),
        ("[" * 30_000, "nest deeper than the limit"),
        (ALIAS_BOMB, "with aliases expanded"),
        ("#" * (MAX_YAML_BYTES + 1), "larger than the limit"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_parse_error_names_file_and_line(text, message):
    with pytest.raises((FileFormatError, LimitError), match=f"^custom.yaml.*{message}") as error_info:
        Document.parse(text, "custom.yaml")
    assert "\n" not in str(error_info.value)


strings = st.text("abcdef_", min_size=1, max_size=4)
values = st.recursive(
    st.booleans() | st.integers(-999, 999) | strings,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strings, inner, max_size=3),
    max_leaves=10,
)


@given(values, st.booleans())
def test_parse_round_trips_pyyaml_output(value, flow):
    assert Document.parse(yaml.safe_dump({"v": value}, default_flow_style=flow)).data == {"v": value}


@given(st.text("ab1:-[]{},&*!?|>'\"#%<\\U \n\t", max_size=30))
def test_parse_raises_only_typed_errors(text):
    with contextlib.suppress(SpikegateError):
        assert Document.parse(text).data is not None
