import numpy as np
import pandas as pd
import pytest

from gpu_restore.errors import InputError
from gpu_restore.io.sheets.sheet import read_sheet, read_written, write_sheet

AWKWARD = [
    "001",
    "NA",
    "=1+1",
    "'=x",
    "-a",
    "@b",
    "+",
    "'plain",
    "a,b",
    'q"q',
    "x\ny",
    "\rz",
    "",
    "é",
]


def values(path):
    return [line.number("value") for line in read_sheet(path, ["value"]).lines]


def test_written_text_is_guarded_and_comes_back_exactly(tmp_path):
    numbers = np.random.default_rng(0).normal(size=len(AWKWARD))
    numbers[0] = np.nan
    frame = pd.DataFrame({"=name": AWKWARD, "value": numbers, "used": numbers > 0})
    write_sheet(frame, tmp_path / "a.csv")

    raw = pd.read_csv(tmp_path / "a.csv", keep_default_na=False)
    assert not [text for text in [raw.columns[0], *raw.iloc[:, 0]] if text[:1] in set("=+-@\r")]
    back = read_written(tmp_path / "a.csv", ["=name"])
    pd.testing.assert_frame_equal(back, frame, check_exact=True, check_dtype=False)


def test_categories_are_guarded_and_an_empty_frame_keeps_its_columns(tmp_path):
    frame = pd.DataFrame({"sample": pd.Categorical(["=a"]), "n": [1]})
    write_sheet(frame, tmp_path / "a.csv")
    assert "'=a" in (tmp_path / "a.csv").read_text()
    write_sheet(frame[:0], tmp_path / "a.csv")
    assert list(read_written(tmp_path / "a.csv", ["sample"])) == ["sample", "n"]


@pytest.mark.parametrize(
    ("separator", "texts", "expected"),
    [
        (",", ["1.234", "2"], [1.234, 2]),
        (";", ["1,234", "2"], [1.234, 2]),
        (";", ["1.234", "0.5"], [1.234, 0.5]),
        ("\t", ["1,234", "0,5"], [1.234, 0.5]),
        (";", ["1.234", "2.345,5"], [1234, 2345.5]),
        (",", ['"1,234"', '"2,345.5"'], [1234, 2345.5]),
        (";", ["1 234,5", "1\xa0234", "1'234.5"], [1234.5, 1234, 1234.5]),
        (";", ["1,5E+03", "−2", "１２"], [1500, -2, 12]),
        (",", ["NA", "NaN", ".5"], [np.nan, np.nan, 0.5]),
    ],
)
def test_numbers(write, separator, texts, expected):
    path = write("".join(f"a{separator}{text}\n" for text in ["value", *texts]))
    np.testing.assert_array_equal(values(path), expected)


@pytest.mark.parametrize(
    "text",
    [
        'a,value\nx,"1,234"\n',
        "a;value\nx;1.234\n",
        "a\tvalue\nx\t1,234\n",
        "a;value\nx;1.234\ny;0,5\n",
    ],
)
def test_ambiguous_numbers_are_refused(write, text):
    with pytest.raises(InputError, match=r"line 2, column value: '1.234' could be 1234"):
        values(write(text))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (",,\n \n", "empty"),
        ("a,b\n1,2\n", "columns value; found 'a, b'"),
        ("a,value\nx,1,5\n", "line 2: more values"),
        ("a,value,,\nx,1,5,\n", "line 2: more values"),
        ("value,Value\n1,2\n", "two columns"),
        ('value,note\n1,"open\n2,b\n3,c\n', "line 2: a quote"),
        (b"PK\x03\x04\x00\x00", "not text in UTF-8"),
        ("value\n" + "1\n" * 200_000, "over 200,000 lines"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_refusals_name_the_file_and_the_cause(write, content, cause):
    with pytest.raises(InputError, match=rf"file\.csv.*{cause}"):
        read_sheet(write(content), ["value"])


def test_missing_files_and_folders_are_refused(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_sheet(tmp_path / "none.csv", ["a"])
    with pytest.raises(InputError, match="folder"):
        read_sheet(tmp_path, ["a"])


def test_a_dataframe_reads_as_its_file_would():
    frame = pd.DataFrame(
        {"Sample ": [7, None], "note": ["a ", "b"]}, pd.Index(["x", "y"], name="k")
    )
    sheet = read_sheet(frame, ["sample", "k"])
    assert [[*line.cells.values()] for line in sheet.lines] == [["x", "7", "a"], ["y", "", "b"]]


def test_windows_1252_that_first_shows_far_below_the_header(write):
    text = "name\n" + ("a" * 999 + "\n") * 1100 + "Müller\n"
    assert read_sheet(write(text.encode("cp1252")), ["name"]).lines[-1].text("name") == "Müller"


def test_samples_that_look_like_numbers_say_nothing_of_the_decimal_mark(write):
    assert values(write("sample;value\n1.1;2,125\n1.2;0,5\n")) == [2.125, 0.5]
    with pytest.raises(InputError, match=r"'1\.500' could be 1500"):
        values(write("sample;value\n1.1;1.500\n1.2;900\n"))
