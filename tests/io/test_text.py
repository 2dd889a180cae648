import numpy as np
import pytest

CLEAN = [[1.5, -2.25, 1234.5], [0.125, 3e-05, -7.0]]
SAVED_AS = {
    "commas": "1.5,-2.25,1234.5\n0.125,3e-05,-7.0\n",
    "padded columns": "   1.5  -2.25 1234.5 \n  .125  3D-05    -7.\n",
    "old Mac": "1.5\t-2.25\t1234.5\r0.125\t3E-05\t-7",
    "titles": "Last run\r\nBy Müller,,\r\n,,\r\nq,k,v\r\n1.5,-2.25,1234.5\r\n0.125,3e-05,-7\r\n,,\r\n\x1a",
    "decimal commas": "sep=;\nq;k;v\n1,5;-2,25;1.234,5\n\n0,125;3,00E-05;-7\n",
    "decimal commas and tabs": "1,5\t−2,25\t1\u00a0234,5\n0,125\t0,00003\t-7\n",
    "decimal commas and spaces": "1,5 -2,25 1234,5\n0,125 0,00003 -7\n",
    "quotes": '"1.5","-2.25","1,234.5"\n"0.125","3e-05","-7"\n',
    "quoted decimal commas": '"1,5","-2,25","1234,5"\n"0,125","0,00003",-7\n',
    "starts in column B": ",q,k,v,\n,1.5,-2.25,1234.5,\n,0.125,3e-05,-7,\n",
    "pandas": ",0,1,2\n0,1.5,-2.25,1234.5\n1,0.125,3e-05,-7.0\n",
    "pandas with names": ",q,k,v\n0,1.5,-2.25,1234.5\n1,0.125,3e-05,-7.0\n",
    "comments": "# step 3\n+1.5 -2.25 1234.5 # first\n0x1p-3 3e-05 -0x1.cp2\n#end",
}


@pytest.fixture
def text_file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "x.csv").write_bytes(text.encode(encoding, "replace"))
        return tmp_path / "x.csv"

    return write


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_clean_result(text_file, load, form):
    for mark, encoding in [
        ("", "utf-8"),
        ("", "utf-8-sig"),
        ("", "utf-16"),
        ("\ufeff", "utf-16-be"),
        ("", "utf-16-le"),
        ("", "utf-32"),
    ]:
        loaded = load(text_file(mark + SAVED_AS[form], encoding))
        assert (loaded.arrays["x"].tolist(), loaded.warnings) == (CLEAN, []), encoding


def test_windows_1252(text_file, load):
    assert load(text_file("Größe;€\n1\u00a0234,5;2\n", "cp1252")).arrays["x"].tolist() == [1234.5, 2]


@pytest.mark.parametrize("form", ["%.17g", "%.18e", "%.3f", "%r"])
def test_random_bits_are_read_as_numpy_reads_them(tmp_path, load, form):
    values = np.random.default_rng(0).integers(0, 2**64, (300, 5), "u8").view("f8")
    (tmp_path / "x.txt").write_text("\n".join(" ".join(form % value for value in row) for row in values.tolist()))
    np.testing.assert_array_equal(load(tmp_path / "x.txt").arrays["x"], np.loadtxt(tmp_path / "x.txt"), strict=True)


@pytest.mark.parametrize(
    ("text", "dtype", "values"),
    [
        ("7", "i64", 7),
        ("-9223372036854775808 9007199254740993", "i64", [-(2**63), 2**53 + 1]),
        ("18446744073709551615 1", "u64", [2**64 - 1, 1]),
        ("18446744073709551615 -1", "f64", [2.0**64, -1]),
        ("-1 18446744073709551615", "f64", [-1, 2.0**64]),
        ("1 -0 1e999 -1e-999", "f64", [1, 0, np.inf, 0]),
        ("NaN -nan(ind) 1.#QNAN -Infinity 1.#INF", "f64", [np.nan, np.nan, np.nan, -np.inf, np.inf]),
        ("TRUE,False", "i64", [1, 0]),
        ("0: 1.500\n1: -2.250\n", "f64", [1.5, -2.25]),
        ("1.500,2.250\n", "f64", [1.5, 2.25]),
        ("1.500\t2.250\n", "f64", [1.5, 2.25]),
        ("a,b\n1,5\n2,25\n", "i64", [[1, 5], [2, 25]]),
        ("100 200\n300 400\n", "i64", [[100, 200], [300, 400]]),
        ("0,1,2\n3,4,5\n", "i64", [[0, 1, 2], [3, 4, 5]]),
        ("1,05\n3\n1.234,5\n", "f64", [1.05, 3, 1234.5]),
        ('"1,5"\n"2,25"\n', "f64", [1.5, 2.25]),
        ('3\n"2,25"\n', "f64", [3, 2.25]),
    ],
)
def test_values(text_file, load, text, dtype, values):
    loaded = load(text_file(text))
    assert (loaded.tensors[0].dtype, loaded.warnings) == (dtype, [])
    np.testing.assert_array_equal(loaded.arrays["x"], np.array(values, loaded.arrays["x"].dtype), strict=True)


@pytest.mark.parametrize(
    ("text", "values", "words"),
    [
        ("1,5\n2,25\n", [[1, 5], [2, 25]], "give --shape 2"),
        ("1,05\n2,25\n", [1.05, 2.25], "give --shape 2,2"),
        ("1.500;2.250\n", [1.5, 2.25], "thousands separator"),
        ("0,1\n0.5,1.5\n", [0.5, 1.5], "column names"),
        ("1;2\n;\n3;4\n", [[1, 2], [3, 4]], "line 2 is empty"),
        ("1\n\n3\n", [1, 3], "line 2 is empty"),
        ('""\n1\n3\n', [1, 3], "line 1 is empty"),
        ("Step;3;;\n1;2;3;4\n", [1, 2, 3, 4], "skipped as a title"),
        ("about 1.5\n2\n3\n", [2, 3], "skipped as a title"),
        ("q,k,v\n1,2,\n", [1, 2], "names 3 columns"),
    ],
)
def test_a_guess_is_stated(text_file, load, text, values, words):
    loaded = load(text_file(text))
    assert loaded.arrays["x"].tolist() == values
    assert words in loaded.warnings[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,234;2,500\n", 'line 1: "1,234" is ambiguous'),
        ("7\t3.000\n", 'line 1: "3.000" is ambiguous'),
        ("1,5\n3\n", "rows are short or commas are decimal"),
        ("1,5;2\n2.5;3\n", 'line 2: "2.5" does not have the decimal mark'),
        ("1 2 3\n\n4 5\n", "line 3 has 2 values, and line 1 has 3"),
        ("1,2,x\n4,5,6\n", 'line 1: "x" is not a number'),
        ("#N/A,2,3\n4,5,6\n", 'line 1: "#N/A" is not a number'),
        ("1\n#DIV/0!\n", 'line 2: "#DIV/0!" is not a number'),
        ("NA\n1\n", 'line 1: "NA" is not a number'),
        ("１．５\n1\n", "line 1"),
        (",2,3\n4,5,6\n", "line 1: cell 1 is empty"),
        ("1,,3\n4,5,6\n", "line 1: cell 2 is empty"),
        ("1,2,3\nTotal,2,3\n", 'line 2: "Total" is not a number'),
        ("0: 1\n2: 5\n", "count the rows"),
        ("0x3f800000\n", "not a table of numbers"),
        ("# nothing\n\n", "empty"),
    ],
)
def test_refusals(text_file, refusal, text, words):
    assert words in refusal(text_file(text))


def test_options_settle_what_is_ambiguous(text_file, load, refusal):
    assert load(text_file("1,234;2,500\n"), dtype="i64").arrays["x"].tolist() == [1234, 2500]
    assert load(text_file("1,234;2,500\n"), dtype="f64").arrays["x"].tolist() == [1.234, 2.5]
    assert load(text_file("1,5\n2,25\n"), shape=[2]).arrays["x"].tolist() == [1.5, 2.25]
    assert load(text_file("1 2 3 4 5 6"), shape=[3, 2]).arrays["x"].tolist() == [[1, 2], [3, 4], [5, 6]]
    assert "needs 4 values, and the file has 6" in refusal(text_file("1 2 3 4 5 6"), shape=[4])


def test_a_dtype_is_applied_only_if_the_digits_allow_it(text_file, load, assert_same):
    values = np.random.default_rng(0).standard_normal(100).astype("f4")
    path = text_file(" ".join(f"{value:.9g}" for value in values))
    assert_same(load(path, dtype="f32").arrays, {"x": values})
    loaded = load(path, dtype="bf16")
    assert loaded.tensors[0].dtype == "f64"
    assert "--dtype was not applied" in loaded.warnings[0]
    assert load(text_file("0.5 -6 1.5 4 3"), dtype="e2m3").arrays["x"].tolist() == [0.5, -6, 1.5, 4, 3]
    assert load(text_file("9007199254740993 1"), dtype="u64").arrays["x"].tolist() == [2**53 + 1, 1]


@pytest.mark.parametrize(("form", "warned"), [("%.4f", True), ("%.3g", True), ("%.9g", False), ("%g", False)])
def test_coarse_printing_is_pointed_out(tmp_path, load, form, warned):
    np.savetxt(tmp_path / "x.txt", np.random.default_rng(0).standard_normal((8, 8)) / 100, form)
    assert ["few digits" in warning for warning in load(tmp_path / "x.txt").warnings] == [True] * warned
