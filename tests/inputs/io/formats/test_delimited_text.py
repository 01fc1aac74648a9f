import pytest

from spikegate.inputs import Events, read_events
from spikegate.utils import ParameterError
from support.camera_files import to_rows

ROWS = [[1200, 30, 14, 0], [1780, 15, 29, 1], [1_021_706, 8, 25, 1]]


def format_rows(row, header="", end="\n"):
    lines = [row.format(t=t, x=x, y=y, p=p, s=t / 1e6, ms=t / 1e3, sign=2 * p - 1, on=p > 0) for t, x, y, p in ROWS]
    return header + end.join(lines) + end


@pytest.fixture
def text_reader(tmp_path):
    def read_text(text, encoding="utf-8", **options):
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return read_events(tmp_path / "a.csv", **{"width": 40, "height": 30} | options)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        format_rows("{t},{x},{y},{p}"),
        format_rows("{x},{y},{p},{t}").strip(),
        format_rows("  {x}   {y} {t} {sign}"),
        format_rows("{t}\t{x}\t{y}\t{on}", end="\r"),
        format_rows("{y};{t};{p};{x}", "\ufeffsep=;\r\nY;Timestamp;Polarity;X\r\n", "\r\n"),
        format_rows('"{t}", "{x}", "{y}", "{p}",', '"t", "x", "y", "p",\n'),
        format_rows('7,{t}.0,{x},{y},{p},"a, b"', ",t,x,y,p,note\n"),
        format_rows("{t},{x},{y},{p}", "Run 3,,,\n,,,\nt,x,y,p\n", "\n,,,\n# pause\n\n"),
        format_rows("{s:.9f} {x} {y} {p}", "# time [s] x y polarity\n"),
        format_rows("{ms};{x};{y};{p}", "Time (ms);x;y;p\n").replace(".", ","),
        format_rows("{s:e},{x},{y},{p}", "t,x,y,p\ns,px,px,-\n"),
        format_rows("{t}000,{x},{y},{p}", "t_ns,x,y,p\n"),
        format_rows("{t},{x},{y},{p}", "t (µs),x,y,p\n"),
    ],
)
def test_text_decoder_accepts_common_dialects(text_reader, text):
    assert to_rows(text_reader(text)) == ROWS


@pytest.mark.parametrize("header", ["40 30\n", "%geometry:40,30\n", "# width: 40, height: 30\n"])
def test_text_decoder_uses_declared_sensor(text_reader, header):
    events = text_reader(format_rows("{t} {x} {y} {p}", header), width=None, height=None)
    assert (events.width, events.height, to_rows(events)) == (40, 30, ROWS)


def test_text_decoder_rounds_unix_seconds_to_microseconds(text_reader):
    text = "0.000779999 1 2 1\n1605537493.718345 1 2 1\n"
    assert text_reader(text, time_unit="s").t.tolist() == [780, 1605537493718345]


@pytest.mark.parametrize(
    ("text", "option"),
    [
        (format_rows("{s} {x} {y} {p}"), {"time_unit": "s"}),
        (format_rows("{p},{x},{y},{t}"), {"columns": "p,x,y,t"}),
        (format_rows("9,{t},{x},{y},{p}"), {"columns": "_txyp"}),
        (format_rows("{t},{y},{x},{p}", "Zeit,Zeile,Spalte,Vorzeichen\n"), {"columns": "t,y,x,p"}),
    ],
)
def test_text_decoder_names_option_that_resolves_ambiguity(text_reader, text, option):
    with pytest.raises(ParameterError, match=f"a.csv: .*{next(iter(option))}=") as caught:
        text_reader(text)
    assert caught.value.parameter in option
    assert to_rows(text_reader(text, **option)) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,x,y,p\n#DIV/0!,1,1,1\n2,1,1,1\n", "line 2 is not an event"),
        ("1 200\t1\t1\t1\n2000\t1\t1\t1\n", "line 1 is not an event"),
        ("n/a,1,1,1\n2,1,1,1\n", "line 1 is not an event"),
        ("t,x,y,p\n1,1,1,1\n\n#N/A,1,1,1\n3,1,1,1\n", "line 4 is not an event"),
        ("t,x,y,p\n1,1,1,1\n1,200,1,1,1\n", "line 3 is not an event"),
        ("t,x,y,p\n1,200,1,1,1\n", "line 2 has 5 values"),
        ('t,x,y,p\n"1,200",1,1,1\n', "line 2 is not an event"),
        ("t_us;x;y;p\n1.200;1;1;1\n", "line 2: 1.200 may be a fraction or thousands"),
        ("t,x,y,p\n1.60554E+15,1,1,1\n", "lost digits"),
        ("t,x,y,p\n1605537493718345000,1,1,1\n", "time_unit="),
        ("t,x,y,p\n1,1,1,1\n2,1,1", "line 3 is not an event"),
        ("x,y,p,t\n1,1,1,1000\n1,1,1,2000\n1,1,1,30", "truncated"),
        ("t,x,y,p\n1,1,1,2\n", "polarity"),
        ("t,x,y\n1,1,1\n", "no line holds an event"),
        ("1,1,1,1\n2,2,2,1\n", "columns="),
    ],
)
def test_text_decoder_rejects_invalid_line(text_reader, text, message):
    with pytest.raises(ValueError, match=message):
        text_reader(text)


def test_text_decoder_reports_line_number_in_later_block(text_reader):
    lines = ["t,x,y,p"] + [f"{t},1,2,1" for t in range(10**6, 10**6 + 90_000)]
    assert len(text_reader("\n".join(lines))) == 90_000
    lines[85_000] = "1,2"
    with pytest.raises(ValueError, match="line 85001 "):
        text_reader("\n".join(lines))


@pytest.mark.parametrize("line", ["7,1,2", "7,1,2,1,1", "7,,2,1", "7,1,2,1x", "7;1;2;1", "9" * 20 + ",1,2,1"])
def test_text_decoder_rejects_invalid_line_among_many(text_reader, line):
    with pytest.raises(ValueError, match="line 1502 "):
        text_reader("t,x,y,p\n" + "5,1,2,1\n" * 1500 + line)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("time (ms),neuron\n0.5,699\n2,3\n", {}),
        ("Trial 1\nt x\n500 699\n2000 3\n", {}),
        ("sender\ttime_ms\n699\t0.500\n3\t2.000\n", {}),
        ("699;500\n3;2000\n", {"columns": "x,t"}),
    ],
)
def test_text_decoder_reads_spike_train(text_reader, text, options):
    assert text_reader(text, width=700, height=None, **options) == Events(t=[500, 2000], x=[699, 3], width=700)


def test_text_decoder_names_options_for_spike_train(text_reader):
    with pytest.raises(ValueError, match=r"spike train.*width= alone"):
        text_reader("t,x\n500,699\n", width=None, height=None)
    with pytest.raises(ValueError, match="columns='t,x'"):
        text_reader("500,699\n", width=700, height=None)


def test_text_decoder_does_not_skip_invalid_first_spike(text_reader):
    with pytest.raises(ValueError, match="line 1 is not an event"):
        text_reader("n/a,3\n500,699\n", width=700, height=None, columns="t,x")


def test_text_decoder_rejects_contradicting_time_unit(text_reader):
    with pytest.raises(ValueError, match="in ms, but time_unit is s"):
        text_reader("t_ms,x,y,p\n1,1,1,1\n", time_unit="s")


def test_text_decoder_rejects_utf16(text_reader):
    with pytest.raises(ValueError, match="save it as UTF-8"):
        text_reader(format_rows("{t},{x},{y},{p}"), "utf-16")


def test_text_decoder_rejects_non_ascii_digits(tmp_path):
    path = tmp_path / "a.csv"
    for code in range(0xE000, 0x110000, 1999):
        path.write_text(f"t,x,y,p\n1,2,3,1\n2{chr(code)},2,3,1\n", "utf-8")
        with pytest.raises(ValueError, match="line 3"):
            read_events(path, width=8, height=8)
