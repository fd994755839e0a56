"""Instruments' exports, text encodings, lists of files, and the limits."""

import re
import subprocess
import sys

import nptdms
import numpy as np
import openpyxl
import pandas as pd
import pytest
import pyuff
import scipy.io

from mwrjax.data import limits, tables
from mwrjax.data.account import collected_account
from mwrjax.data.datasets import read_sources
from mwrjax.data.options import ReadOptions
from mwrjax.data.recordings import open_recording
from mwrjax.data.sources import conformed
from mwrjax.data.units import unit_factor
from mwrjax.data.windows import has_signal, slice_windows
from mwrjax.messages import UserError
from tests.test_reading import BODY, CLEAN, FRAME, SIGNAL, read, saved
from tests.test_reading_telemetry import stream

SAMPLES = "".join(f"{value}\n" for value in SIGNAL)
NUMBERED = "".join(f"{index},{value},\n" for index, value in enumerate(SIGNAL))
BESIDE = ["Record Length,400", "Sample Interval,5e-4", "Trigger Point,200", ",", "Source,CH1", "Vertical Units,V"]
BESIDE += [","] * (400 - len(BESIDE))


def lvm(x_columns, *segments):
    text = (
        f"LabVIEW Measurement\t\nSeparator\tTab\nDecimal_Separator\t,\nX_Columns\t{x_columns}\n***End_of_Header***\t\n"
    )
    for part in segments:
        text += f"\t\nChannels\t1\t\nSamples\t{len(part)}\t\nY_Unit_Label\tVolts\t\nDelta_X\t0,0005\t\n"
        text += "***End_of_Header***\t\t\nX_Value\tflux\tComment\n"
        rows = part.assign(time_s="") if x_columns == "No" else part
        text += rows.to_csv(sep="\t", decimal=",", header=False, index=False)
    return text


EXPORTS = {
    "settings of the table's width": f"Channels,1\nName,flux\nGain,10\nOffset,0\ntime,flux\n{BODY}",
    "settings below the header": f"time,flux\nProbe =,10\n{BODY}",
    "settings that start with a date": f"2026-05-01,12:00:00\ntime,flux\n{BODY}",
    "settings and no header": f"Model,X200\nSample rate,2000\n{SAMPLES}",
    "a rate in kHz": f"Sampling rate: 2 kHz\nflux\n{SAMPLES}",
    "a rate with thousands": f"# Sample Rate (Hz) = 2,000\n{SAMPLES}",
    "an interval in ms": f"Operator;Li\nSample interval [ms];0.5\n\nflux\n{SAMPLES}",
    "a rate in Chinese": f"采样频率：2000Hz\n漏磁\n{SAMPLES}",
    "settings on the left": "".join(f"{left},,{line},\n" for left, line in zip(BESIDE, BODY.split(), strict=True)),
    "settings on the right": "flux,,Gain,10\n"
    + "".join(f"{value},,{right}\n" for right, value in zip(BESIDE, SIGNAL, strict=True)),
    "settings in a margin": "no,flux,,Gain,10\n"
    + "".join(f"{row},{value}{',,Sample rate,2000' * (row == 1)}\n" for row, value in enumerate(SIGNAL)),
    "hundreds of settings": "".join(f"Setting {index},{index}\n" for index in range(700)) + CLEAN,
    "a column that names the settings": '"Model","X"\n"SampleRate",2000\n"Offset",0\n'
    + "".join(f",{value}\n" for value in SIGNAL),
    "start and increment": f"X,CH2,Start,Increment,\nSequence,VOLT,-1.0e-01,5.0e-04\n{NUMBERED}",
    "a unit row names the time": "x-axis,1\nsecond,Volt\n" + BODY,
    "the same in ms": "X,Y\n(ms),(mV)\n" + FRAME.assign(time_s=FRAME.time_s * 1000).to_csv(index=False, header=False),
    "a numbered channel": f"time,101\n{BODY}",
    "a long title": "x" * 200_000 + "\n" + CLEAN,
    "a.lvm": lvm("No", FRAME),
    "segments.lvm": lvm("One", FRAME[:150], FRAME[150:]),
    "plain.lvm": BODY.replace(",", "\t"),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_instruments_export_gives_its_samples_and_rate(tmp_path, name):
    with collected_account() as account:
        samples, rate_hz = read(saved(tmp_path, EXPORTS[name], name if "." in name else "a.csv"))
    np.testing.assert_array_equal(samples, SIGNAL)
    assert (rate_hz, account["losses"]) == (2000, [])


def write_tdms(path, properties, group=None, **channels):
    with nptdms.TdmsWriter(path) as writer:
        objects = [
            nptdms.ChannelObject("g", name, each, properties) for name, each in (channels or {"flux": SIGNAL}).items()
        ]
        writer.write_segment([nptdms.GroupObject("g", group or {}), *objects])


def write_uff(path, samples=SIGNAL):
    record = pyuff.prepare_58(
        binary=0, func_type=1, id1="flux", data=samples, x=np.arange(len(samples)) / 2000, abscissa_spacing=1,
        rsp_node=1, rsp_dir=1, ref_node=1, ref_dir=1, abscissa_spec_data_type=17, ordinate_spec_data_type=12,
        orddenom_spec_data_type=0,
    )  # fmt: skip
    pyuff.UFF(str(path)).write_sets(record, "add")


WRITERS = {
    "struct.mat": lambda path: scipy.io.savemat(
        path, {"rig": {"y": SIGNAL, "SampleRate": 2000, "rate": 25}, "b": {"fs": 9}}
    ),
    "interval.mat": lambda path: scipy.io.savemat(path, {"A": SIGNAL, "Tinterval": 5e-4, "Length": 400}),
    "times.mat": lambda path: scipy.io.savemat(path, {"log": {"t": FRAME.time_s.to_numpy(), "y": SIGNAL}}),
    "unit.tdms": lambda path: write_tdms(path, {"wf_increment": 500.0, "wf_xunit_string": "µs"}),
    "group.tdms": lambda path: write_tdms(path, {}, {"Sample Rate (kHz)": 2}),
    "increment.tdms": lambda path: write_tdms(path, {}, {"wf_increment": 5e-4}),
    "a.uff": write_uff,
    "durations.parquet": pd.DataFrame(
        {"x": pd.to_timedelta(np.arange(400) * 500, "us"), "flux": SIGNAL, "tags": [[1]] * 400}
    ).to_parquet,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_binary_export_gives_its_samples_and_rate(tmp_path, name):
    WRITERS[name](tmp_path / name)
    samples, rate_hz = read(tmp_path / name)
    np.testing.assert_allclose(samples, SIGNAL, rtol=1e-5)
    assert rate_hz == 2000


def test_a_tdms_file_sampled_by_distance_has_positions_and_no_rate(tmp_path):
    write_tdms(tmp_path / "a.tdms", {"wf_increment": 0.5, "wf_xunit_string": "mm"})
    found = open_recording(tmp_path / "a.tdms", ReadOptions())
    assert (found.rate_hz, found.loaded().position[-1] * found.metres_per_count) == (None, pytest.approx(0.1995))


def test_a_cut_tdms_file_keeps_what_it_holds_beside_a_resting_trigger(tmp_path):
    write_tdms(tmp_path / "a.tdms", {"wf_increment": 5e-4}, flux=SIGNAL, trigger=np.r_[1.0, np.zeros(399)])
    with collected_account() as account:
        samples, _ = read(saved(tmp_path, (tmp_path / "a.tdms").read_bytes()[:-8], "cut.tdms"), channel=("flux",))
    np.testing.assert_array_equal(samples, SIGNAL)
    assert "cut short" in account["losses"][0]


@pytest.mark.parametrize(
    ("start", "kind"),
    [(b"%PDF-1.7", "PDF"), (b"PK\x03\x04", "spreadsheet"), (b'[{"t": 1}]', "JSON"), (b"\x1f\x8b", "compressed"),
     (b"<html>", "HTML"), (b"LabVIEW Measurement", r"\.lvm"), (bytes(range(256)), "binary|not text")],
)  # fmt: skip
def test_a_refused_file_is_told_what_it_seems_to_be(tmp_path, start, kind):
    with pytest.raises(UserError, match=kind):
        read(saved(tmp_path, start + CLEAN.encode()))


@pytest.mark.parametrize("bad", ["0.15,1.2.3\n", "0.15,1,2\n", "0.01,5\n"])
def test_a_live_stream_gives_the_rows_above_a_bad_one(monkeypatch, bad):
    lines, pieces = CLEAN.splitlines(keepends=True), []
    with pytest.raises(UserError, match="data row 301"):
        pieces.extend(
            open_recording(stream(monkeypatch, "".join([*lines[:301], bad, *lines[301:]])), ReadOptions()).pieces
        )
    np.testing.assert_array_equal(np.concatenate([piece.samples[:, 0] for piece in pieces]), SIGNAL[:300])


def test_volts_are_converted_for_a_model_in_millivolts(tmp_path):
    saved(tmp_path, f"time,flux (mV)\n{BODY}", "a/1.csv")
    saved(
        tmp_path, "time,flux\ns,Volt\n" + FRAME.assign(flux=SIGNAL / 1000).to_csv(index=False, header=False), "a/2.csv"
    )
    first, second = read_sources(tmp_path / "a", ReadOptions())
    np.testing.assert_allclose(second.samples, first.samples)
    np.testing.assert_allclose(conformed(first, 2000, None, "V").samples[0, :, 0], SIGNAL / 1000)
    assert [unit_factor(*pair) for pair in (("µT", "mT"), ("MV", "V"), ("V", "mT"), ("", "V"))] == [
        1e-3,
        1e-3,
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("name", "encodings"),
    [
        *((name, ["cp1252"]) for name in ("Temp (°C)", "Öldruck", "Flussdichte (µT)", "Größe", "débit m³/h")),
        *((name, []) for name in ("Lôvä-Suçtélî", "поток")),
        *((name, ["gb18030"]) for name in ("漏磁", "左截割电流(A)", "温度(℃)")),
    ],
)
@pytest.mark.parametrize("rows", [9, 9001])
def test_names_survive_their_encoding(tmp_path, name, encodings, rows):
    for text in (f"time,{name}\n" + "1,2\n" * rows, "time,value,tag\n" + f"1,2,{name}\n" * rows):
        for encoding in (*encodings, "utf-8", "utf-16"):
            table = tables.open_table(saved(tmp_path, text.encode(encoding)), ReadOptions())
            assert name in (table.names[1], table.head[-1][0].as_py()), encoding


def test_the_encoding_can_be_given(tmp_path):
    path = saved(tmp_path, f"time,поток\n{BODY}".encode("cp1251"))
    assert open_recording(path, ReadOptions(encoding="cp1251")).channels == ("поток",)
    for wrong, cause in (("utf-8", "not utf-8 throughout"), ("klingon", "is unknown"), ("hex", "is unknown")):
        with pytest.raises(UserError, match=cause):
            read(path, encoding=wrong)


def test_no_row_vanishes_from_a_manifest(tmp_path):
    for name in ("#1.csv", "# 2.csv"):
        saved(tmp_path, CLEAN, name)
    rows = "file,label\n# checked in May\n#1.csv,a\n# 2.csv,b\n#1.csv\n"
    assert [source.labels for source in read_sources(saved(tmp_path, rows), ReadOptions())] == [["a"], ["b"], [""]]
    for row in ("#REF!,a\n", "#1.csv,#N/A\n"):
        with pytest.raises(UserError, match="has the error #"):
            read_sources(saved(tmp_path, rows + row), ReadOptions())


SERIES = [SIGNAL[start : start + length] for start, length in ((0, 50), (50, 41), (100, 12), (150, 64))]
PADDED = np.array([np.pad(each, (0, 64 - len(each)), constant_values=np.nan) for each in SERIES])
UNEQUAL = {
    "padded.tsv": lambda path: np.savetxt(path, np.c_[[1, 2, 1, 2], PADDED], delimiter="\t"),
    "empty.csv": lambda path: pd.DataFrame(PADDED, [1, 2, 1, 2]).to_csv(path, header=False),
    "ragged.txt": lambda path: path.write_text(
        "".join(f" {i % 2 + 1}  {'  '.join(map(str, x))}\n" for i, x in enumerate(SERIES))
    ),
    "a.npz": lambda path: np.savez(path, x=PADDED, y=[1, 2, 1, 2]),
    "a.ts": lambda path: path.write_text(
        "# rig 4\n@problemName rig\n@equalLength false\n@classLabel true 1 2\n@data\n"
        + "".join(f"{','.join(map(str, x))}:{i % 2 + 1}\n" for i, x in enumerate(SERIES))
    ),
}


@pytest.mark.parametrize("name", UNEQUAL)
def test_series_of_unequal_length_are_all_usable(tmp_path, name):
    UNEQUAL[name](tmp_path / name)
    (source,) = read_sources(tmp_path / name, ReadOptions())
    windows = slice_windows([conformed(source, None, None, window=70)], 70, 70, ("1", "2"))
    assert (windows.y.tolist(), has_signal(windows.x).all()) == ([0, 1, 0, 1], True)
    for window, series in zip(windows.x[..., 0], SERIES, strict=True):
        np.testing.assert_allclose(window, np.pad(series - series.mean(), (0, 70 - len(series))), atol=1e-3)


def test_a_line_past_the_limit_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"a line of .* past the limit"):
        read(saved(tmp_path, CLEAN + "1" * (limits.LINE_BYTES + 1) + "\n" + BODY))


CAPPED = """
import resource, sys
from pathlib import Path
import pandas, python_calamine
from mwrjax.data import feeds, telemetry
from mwrjax.data.datasets import read_sources
from mwrjax.data.options import ReadOptions
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
for path in map(Path, sys.argv[1:]):
    try:
        if path.stem == "telemetry":
            telemetry.load(feeds.open_feed(path, ReadOptions()))
        print(read_sources(path, ReadOptions(channel=("all",)))[0].samples.shape)
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_huge_inputs_are_refused_under_a_memory_cap(tmp_path):
    for name in ("huge.npy", "telemetry.npy"):
        np.lib.format.open_memmap(tmp_path / name, "w+", np.float64, (9 << 26, 2))  # sparse on disk
    gap = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 100))).add_prefix("hall")
    gap.set_index(pd.Index([*range(49), 9_000_000], name="time")).to_csv(tmp_path / "gap.csv")
    for name, cell in (("corner.xlsx", "XFD1048576"), ("stray.xlsx", "C1048576")):
        book = openpyxl.Workbook()
        for row in [["time", "flux"], *FRAME.to_numpy().tolist()]:
            book.active.append(row)
        book.active[cell] = "x"
        book.save(tmp_path / name)
    paths = [tmp_path / name for name in ("huge.npy", "telemetry.npy", "gap.csv", "corner.xlsx", "stray.xlsx")]
    *refused, read_anyway = subprocess.check_output([sys.executable, "-c", CAPPED, *paths], text=True).splitlines()
    assert [bool(re.search("past the limit", line)) for line in refused] == [True] * 4
    assert read_anyway == "(1, 400, 1)"
