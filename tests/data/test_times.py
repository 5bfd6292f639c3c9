import pandas as pd
import pytest
from sample_bars import write_lines

from tsablate import read_bars
from tsablate.config.schema import ReadSettings
from tsablate.data.readers.parsing.tables import read_columns
from tsablate.errors import ConfigError, DataError


@pytest.fixture
def read_times(tmp_path):
    def write_and_read(*cells, header="time", **settings):
        rows = [f"{cell}\t10\t12\t9\t11" for cell in cells]
        path = write_lines(tmp_path, f"{header}\topen\thigh\tlow\tclose", *rows)
        return [f"{time:%Y-%m-%d %H:%M}" for time in read_bars(path, **settings).index]

    return write_and_read


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-15T14:00:00Z", "2024-03-15 23:00+09:00", "2024-03-15 14:00:00 UTC",
        "2024-03-15 10:00:00 EDT", "20240315 10:00:00 US/Eastern", "2024/3/15 14:00",
        "15.03.2024 15:00:00.000 GMT+0100", "3/15/2024 2:00:00 PM", "2024-03-15 02-PM",
        "Mar 15, 2024 2:00 pm", "15-MAR-24 14:00", "Fri, 15 Mar 2024 14:00:00 GMT",
        "Fri Mar 15 14:00:00 2024", "March 15th, 2024 14:00", "2024년 3월 15일 14:00",
        "2024. 3. 15. 오후 2:00:00", "20240315 140000", "20240315T140000Z", "202403151400",
        "2024031514", "20240315140000", "1710511200", "1710511200.0", "1710511200000",
        "1710511200000000", "1710511200000000000", "45366.58333333",
    ],
)  # fmt: skip
def test_time_formats(read_times, cell):
    assert read_times(cell) == ["2024-03-15 14:00"]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024.03.15\t00:00", "2024.03.15\t09:30"],
        ["20240315\t0", "20240315\t93000"],
        ["20240315\t0", "20240315\t930"],
        ["2024-03-15 00:00:00\t12:00 AM", "2024-03-15 00:00:00\t9:30 AM"],
        ["2024-03-15\t1710460800", "2024-03-15\t1710495000"],
    ],
)
def test_separate_date_and_time_columns(read_times, cells):
    assert read_times(*cells, header="date\ttime") == ["2024-03-15 00:00", "2024-03-15 09:30"]


def test_epoch_unit_may_change_within_a_history(read_times):
    assert read_times(1735686000000, 1735689600000000) == ["2024-12-31 23:00", "2025-01-01 00:00"]


def test_epochs_around_1970_share_one_unit(read_times):
    days = pd.to_datetime(["1962-01-02", "1970-01-02", "1990-01-02"]).as_unit("ms")
    assert read_times(*days.asi8) == [f"{day:%Y-%m-%d %H:%M}" for day in days]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["01/02/2024", "13/02/2024"], "2024-02-01"),
        (["01/02/2024", "01/13/2024"], "2024-01-02"),
        (["11/01/2024", "12/01/2024", "01/02/2024"], "2024-01-11"),
        (["11/01/2023", "12/01/2023", "01/01/2024", "02/01/2024"], "2023-11-01"),
        (["01/02/2024 22:00", "01/02/2024 23:00", "02/02/2024 00:00"], "2024-02-01"),
        (["10/01/24", "11/01/24", "12/01/24", "13/01/24"], "2024-01-10"),
        (["24-Jan-15", "24-Jan-16", "24-Jan-17"], "2024-01-15"),
        (["15-Jan-24", "16-Jan-24", "17-Jan-24"], "2024-01-15"),
        (["221230", "230103", "230104", "230105"], "2022-12-30"),
        (["301222", "030123", "040123", "050123"], "2022-12-30"),
        (["123022", "010323", "010423", "010523"], "2022-12-30"),
        (["201011", "201012", "201101", "201102"], "2010-11-01"),
        (["01/15/62", "01/16/62"], "1962-01-15"),
        (["12/29/23", "01/02/24", "01/03/24"], "2023-12-29"),
    ],
)
def test_date_order_is_inferred_from_the_whole_column(read_times, cells, first):
    assert read_times(*cells)[0].startswith(first)


def test_ambiguous_dates_name_the_setting(read_times):
    cells = ["01/02/2024", "02/02/2024", "03/02/2024"]
    with pytest.raises(DataError, match=r"line 2: '01/02/2024' may be .*data\.date_format="):
        read_times(*cells)
    assert read_times(*cells, date_format="%d/%m/%Y")[0] == "2024-02-01 00:00"
    assert read_times(*cells, date_format="%m/%d/%Y")[0] == "2024-01-02 00:00"


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        (["13/01/2024", "14/01/2024", "01/15/2024"], {}, "line 4: time '01/15/2024'"),
        (["2024-02-28", "2024-02-30"], {}, "line 3: time '2024-02-30'"),
        (["20240228", "20240230"], {}, "line 3: time '20240230'"),
        (["2024-02-28", "0224-02-29"], {}, "line 3: time '0224-02-29'"),
        (["1710511200", "17105"], {}, "line 3: time '17105'"),
        (["200105", "200106"], {}, "may be 05 January 2020 or 01 May 2001"),
        (["1", "2"], {}, "line 2: time '1' .* epoch"),
        (["1.71051E+12", "1.71052E+12"], {}, "line 2: time '1.71051E.* digits"),
        (["Mar 15", "Mar 16"], {}, "line 2: time 'Mar 15'"),
        (["2024-03-15 10:00 CST"], {}, "zone CST: set data.timezone="),
        (["2024-03-15"], {"date_format": "%d/%m/%Y"}, "data.date_format=%d/%m/%Y"),
        (["2024-03-10 02:30"], {"timezone": "America/New_York"}, "line 2: .* clock change"),
    ],
)
def test_invalid_times_are_rejected(read_times, cells, settings, message):
    with pytest.raises(DataError, match=message):
        read_times(*cells, **settings)


@pytest.mark.parametrize(("key", "value"), [("timezone", "Seoul"), ("date_format", "%Q")])
def test_invalid_setting_is_rejected(read_times, key, value):
    with pytest.raises(ConfigError, match=f"data.{key}={value}"):
        read_times("2024-03-15", **{key: value})


def test_timezone_applies_only_to_times_without_a_zone(read_times):
    cells = ["2024-03-15 09:00", "2024-03-15 09:00+01:00"]
    assert read_times(*cells, timezone="Asia/Seoul") == ["2024-03-15 00:00", "2024-03-15 08:00"]
    with pytest.warns(UserWarning, match="data.timezone=Asia/Seoul"):
        assert read_times(1710511200, timezone="Asia/Seoul") == ["2024-03-15 14:00"]


@pytest.mark.parametrize("step", [1, -1])
def test_hour_repeated_in_autumn_follows_the_rows_order(read_times, step):
    cells = [f"2024-11-03 0{hour}:00" for hour in (0, 1, 1, 2)][::step]
    expected = [f"2024-11-03 0{hour}:00" for hour in (4, 5, 6, 7)]
    assert read_times(*cells, timezone="America/New_York") == expected


@pytest.mark.parametrize(
    ("header", "hour"),
    [
        ("Date (KST)", 3), ("time_kst", 3), ("timestampJST", 3), ("candle_date_time_kst", 3),
        ("일시(한국시간)", 3), ("Time (UTC+9)", 3), ("Time [GMT-05:00]", 17), ("time (+0800)", 4),
        ("Date (Asia/Seoul)", 3), ("Time (America/New_York)", 17), ("Time (New York)", 17),
        ("London time", 12), ("Tokyo time", 3), ("Time ET", 17), ("Time (EST)", 17),
        ("Time (Eastern Time)", 17), ("Дата (МСК)", 9), ("Gmt time", 12), ("Local time", 12),
        ("Date (YYYY-MM-DD)", 12), ("Start time", 12), ("Time (START)", 12),
    ],
)  # fmt: skip
def test_header_names_the_zone(read_times, header, hour):
    assert read_times("2024-01-15 12:00", header=header) == [f"2024-01-15 {hour:02}:00"]


def test_header_zone_applies_to_every_time_format(read_times):
    expected = ["2024-07-15 13:30"]
    assert read_times("20240715\t0930", header="Date\tTime (ET)") == expected
    assert read_times("202407150930", header="Time (ET)") == expected
    assert (
        read_times("15|07|24 09h30", header="Time (ET)", date_format="%d|%m|%y %Hh%M") == expected
    )
    assert read_times("2024-07-15T09:30-04:00[America/New_York]") == expected


def test_header_zone_does_not_apply_to_offsets_epochs_or_dates(read_times):
    assert read_times("2024-03-15 15:00+01:00", header="Date (KST)") == ["2024-03-15 14:00"]
    assert read_times(1710511200, header="Date (IST)") == ["2024-03-15 14:00"]
    assert read_times("2024-03-15", header="Date (IST)") == ["2024-03-15 00:00"]


@pytest.mark.parametrize("zone", ["CST", "IST", "BST", "PKT", "EST", "CET", "UTC+5.5"])
def test_ambiguous_header_zone_requires_the_setting(read_times, zone):
    cell = "2024-07-15 12:00"
    header = f"Time ({zone})"
    with pytest.raises(DataError, match=r"line 2: .*data\.timezone="):
        read_times(cell, header=header)
    assert read_times(cell, header=header, timezone="+08:00") == ["2024-07-15 04:00"]


def test_timezone_overrides_a_price_header_with_a_warning(read_times):
    with pytest.warns(UserWarning, match=r"data.timezone=UTC .* KST"):
        times = read_times("2024-07-15 12:00", header="Date (KST)", timezone="UTC")
    assert times == ["2024-07-15 12:00"]


def test_timezone_cannot_override_a_predictions_header(tmp_path):
    path = write_lines(tmp_path, "time (KST),p", "2024-01-15 09:00,0.5")
    assert read_columns(path, ["time", "p"]).times.values[0] == pd.Timestamp("2024-01-15", tz="UTC")
    with pytest.raises(ConfigError, match="KST, not Europe/Paris"):
        read_columns(path, ["time", "p"], settings=ReadSettings(timezone="Europe/Paris"))
