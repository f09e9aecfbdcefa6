import numpy as np
import pytest

from opsmith.ir.errors import Error

SPELLINGS = {
    "one line": "1 -2.5 3 4 5 600",
    "one a line": "1\n-2.5\n3\n4\n5\n600\n",
    "aligned": "  1.   -2.5    3.\n  4.    5.   600.\n",
    "commas": "1,-2.5,3\n4, 5, 600\n",
    "semicolons": "1;-2.5;3;\r\n4;5;600;\r\n;;;\r\n",
    "tabs": "1\t-2.5\t3\r4\t5\t600\r",
    "commas and tabs": "\t1,\t-2.5,\t3,\n\t4,\t5,\t600\n",
    "quoted": '"1","-2.5","3"\n"4","5","600"',
    "header": "width,height,depth (cm)\n1,-2.5,3\n4,5,600",
    "comments": "# two; rows\n1 -2.5 3  # first, of two\n\n4 5 600",
    "json": "[[1, -2.5, 3], [4, 5, 600]]",
    "indented json": "[\n\t[1, -2.5, 3],\n\t[4, 5, 600]\n]",
    "printed by numpy": str(np.array([[1, -2.5, 3], [4, 5, 600]])),
    "exponents": "+1 \N{MINUS SIGN}2.5 .3e1 4.000e+00 5 6E2",
    "byte order mark": "1 -2.5 3 4 5 600".encode("utf-8-sig"),
    "utf-16": "1 -2.5 3\r\n4 5 600".encode("utf-16"),
}


@pytest.mark.parametrize("shape", [(2, 3), ("batch", 3)])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_table(read, spelling, shape):
    assert read("a.txt", SPELLINGS[spelling], shape).tolist() == [[1, -2.5, 3], [4, 5, 600]]


def test_infinity_and_nan_are_no_header(read):
    np.testing.assert_array_equal(read("a.csv", "NaN,inf\n-Infinity,0", ("n", 2)), [[np.nan, np.inf], [-np.inf, 0]])


def test_integers_are_exact(read):
    assert read("a.txt", "9007199254740993 -3 2.000e+00", (3,), "int64").tolist() == [2**53 + 1, -3, 2]
    assert read("a.txt", "18446744073709551615 0", (2,), "uint64").tolist() == [2**64 - 1, 0]
    assert read("a.txt", "1 0", (2,), "bool").tolist() == [True, False]


@pytest.mark.parametrize(
    ("field", "dtype"),
    [
        ("1.5", "int32"),
        ("256", "uint8"),
        ("-1", "uint8"),
        ("nan", "int64"),
        ("inf", "int64"),
        ("1e9999", "int64"),
        ("2", "bool"),
        ("1e39", "float32"),
        ("1e999", "float64"),
    ],
)
def test_values_that_the_type_cannot_hold(read, field, dtype):
    with pytest.raises(Error, match=f"does not fit in {dtype}"):
        read("a.txt", field, (1,), dtype)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,5;2,5;3,5", "line 1: '1,5' is not a number"),
        ("1,5\t2,5\t3,5", "line 1: '1,5' is not a number"),
        ("1,5 2,5", "line 1: '5 2' is not a number"),
        ('"1,5","2,5","3,5"', "line 1: '\"1' is not a number"),
        ("1\N{NO-BREAK SPACE}000 2", "is not a number"),
        ("1_0 2 3", "'1_0' is not a number"),
        ("NA\n1\n2\n3", "line 1: 'NA' is not a number"),
        ("NA,NA,NA\n1,2,3", "line 1: 'NA' is not a number"),
        ("1,2,3\n#N/A,5,6", "line 2: '#N/A' is not a number"),
        ("1,2,3\n\n4,,6", "line 3: a value is missing"),
        ("\t2\t3\n\t5\t6\n\t8\t9", "line 1: a value is missing"),
        ("1,2,3\n4,5,\n7,8,9,10", "line 2 has 2 values, but the lines before it have 3"),
        ("1 4\n2 5\n3 6", "has 2 values on a line"),
        ("1,2,3,0\n4,5,6,1\n7,8,9,0", "has 4 values on a line"),
        ("1 2 3 4", "holds 4 values"),
        ("# nothing\n", "holds no numbers"),
        ("", "the file is empty"),
        (b"\x80\x3f", "not UTF-8"),
        ("1 2 3".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_what_could_be_misread_is_refused(read, content, message):
    with pytest.raises(Error, match=rf"a\.csv: .*{message}"):
        read("a.csv", content, ("batch", 3))
