"""Dialects, encodings and malformed lines of text tables."""

import gzip
from io import StringIO

import numpy as np
import pytest

from tests.ingest.tables import make_table, read_x, read_y
from tests.support import require_module

pytestmark = pytest.mark.slow

X = [[5.1, 1200, -0.5], [4.9, 950, 0.25], [6.3, 31000, 2], [5.8, 18, 1.5]]
CLEAN = (
    "length,mass,tilt,label\n5.1,1200,-0.5,oak\n4.9,950,0.25,elm\n6.3,31000,2,oak\n5.8,18,1.5,elm\n"
)
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")

VARIANTS = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "dos end of file": CLEAN + "\x1a",
    "name like parquet's magic": CLEAN.replace("length", "PAR1"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "decimal commas, no header": BODY.replace(",", ";").replace(".", ","),
    "points for thousands": SEMICOLONS.replace(".", ",")
    .replace("1200", "1.200")
    .replace("31000", "31.000"),
    "commas for thousands": CLEAN.replace("1200", '"1,200"').replace("31000", '"31,000"'),
    "tabs": CLEAN.replace(",", "\t"),
    "doubled tabs": CLEAN.replace(",", "\t").replace("950", "950\t"),
    "spaces": CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "numpy header": "# " + CLEAN.replace(",", " "),
    "spaces after commas": CLEAN.replace(",", " , "),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "no header": BODY + "\n",
    "blank rows": CLEAN.replace("\n", "\n\n \n,,,\n"),
    "title": "Trees, by the river\n\n" + CLEAN,
    "padded titles": "Trees,,,\nExported,2024,,\n,,,\n" + CLEAN,
    "title, no header": "Trees,,,\n" + BODY,
    "separator line": "sep=;\n" + SEMICOLONS,
    "comments": "# trees\n" + CLEAN + "# the end\n",
    "group names": "size,,shape,\n" + CLEAN,
    "units row": f"{HEADER}\ncm,kg,deg,\n{BODY}",
    "units in cells": CLEAN.replace(",-0.5,", ",-0.5%,")
    .replace("0.25", "0.25%")
    .replace(",2,", ",2%,")
    .replace("1.5", "1.5%"),
    "accountant's minus": CLEAN.replace("-0.5", "(0.5)"),
    "total row": CLEAN + "Total,33168,3.25,\n",
    "repeated header": CLEAN.replace("6.3", f"{HEADER}\n6.3"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "case and spaces": CLEAN.upper().replace("OAK", "oak").replace("ELM", " elm "),
    "pandas index": f",{HEADER}\n" + "".join(f"{7 - n},{r}\n" for n, r in enumerate(BODY.split())),
    "r row names": f"{HEADER}\n" + "".join(f'"r{n}",{r}\n' for n, r in enumerate(BODY.split())),
    "empty total row": CLEAN + "Total,,,\n",
    "three header rows": f"{HEADER}\nreal,real,real,discrete\n,,,class\n{BODY}",
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_variants_of_table_give_same_rows(add, text):
    dataset = add(text)
    assert np.array_equal(read_x(dataset), np.float32(X))
    assert (dataset.info.classes, read_y(dataset).tolist()) == (["elm", "oak"], [1, 0, 1, 0])


def test_gzip_file_name_with_glob_and_sql_characters(add):
    files = {"it's [a].csv.gz": gzip.compress(CLEAN.encode())}
    assert np.array_equal(read_x(add(files)), np.float32(X))


def test_temporary_directory_named_like_partition(add, tmp_path, monkeypatch):
    (tmp_path / "job=7").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "job=7"))
    assert np.array_equal(read_x(add(CLEAN)), np.float32(X))


@pytest.mark.parametrize("suffix", ["gz", "zip", "tar", "tar.gz"])
def test_table_compressed_by_pandas(add, tmp_path, suffix):
    path = tmp_path / f"trees.csv.{suffix}"
    require_module("pandas").read_csv(StringIO(CLEAN)).to_csv(path)
    assert np.array_equal(read_x(add(path)), np.float32(X))


def test_long_quoted_cell_is_read(add):
    text = f'a,text,label\n1.5,"{"long" * 50_000}",x\n2.5,short,y\n'
    assert read_x(add(text, drop=["text"])).tolist() == [[1.5], [2.5]]


def test_line_numbers_count_blank_lines_and_quoted_line_breaks(add):
    origins = add('Title\n\nid,a,label\n007,1,"x\ny"\n\n008,2,z\n').origins
    assert origins.lines[:].tolist() == [4, 7]
    assert origins.ids[:].tolist() == [b"007", b"008"]
    assert origins.file_names[:].tolist() == [b"data.csv"]


def test_tabs_delimit_free_text_with_commas(add):
    text = make_table(None, lambda n: f"{'ab'[n % 2]}\t{'well, yes, ' * (n % 3)}room {n}\t{n % 5}")
    assert read_x(add(text, label=["0"]))[:, 0].tolist() == [n % 5 for n in range(30)]


@pytest.mark.parametrize("value", ["300", "-1", "1.5", "1e-1", "NA"])
def test_value_below_sample_widens_column_type(add, value):
    x = read_x(add("a,label\n" + "1,0\n2,1\n" * 600 + f"{value},1\n"))
    np.testing.assert_equal(x[-1, 0], np.float32(value.replace("NA", "nan")))


def test_underscores_make_only_their_column_text(add):
    dataset = add("a,label\n" + "1.5,1_2\n2,1_3\n" * 5)
    assert (dataset.info.classes, read_x(dataset)[:2, 0].tolist()) == (["1_2", "1_3"], [1.5, 2])


@pytest.mark.parametrize("remark", ["Source: a survey", "Source: a survey,,", "# end,,"])
def test_remark_below_table_is_skipped(add, remark):
    assert add(f"a,b,label\n1,2,x\n3,4,y\n5,6,x\n\n{remark}\n").row_count == 3
    assert add.get_note("skipped_lines").details == {"file": "data.csv", "lines": [6]}


def test_row_that_starts_like_remark_is_not_skipped(add, expect_error):
    assert add("id,a,label\n#4,1,x\n#5,,\n#6,7,y\n").row_count == 3
    assert "line 3" in expect_error("text,a,label\nb,1,x\nNote: late, again,3,y\nc,2,y\nd,2,x\n")


@pytest.mark.parametrize(
    ("last_row", "row_count"),
    [("Total;1,5;1", 31), ("Sum;7,5;0", 31), ("Total;450,0;", 30), ("Total;450;15", 30)],
)
def test_row_named_total_is_skipped_only_if_it_holds_sums(add, last_row, row_count):
    text = make_table("brand;price;label", lambda n: f"{['North', 'South'][n % 2]};{n},5;{n % 2}")
    assert add(f"{text}{last_row}\n").row_count == row_count


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (CLEAN.replace("950", "lots"), "data.csv, line 3, column 'mass': 'lots' is not a number"),
        ("a,label\n" + "1,0\n2,1\n" * 600 + "x,1\n", "line 1202, column 'a'"),
        ("a,label\n" + "1,0\n2,1\n" * 600 + "0x1F,1\n", "'0x1F' is not a number"),
        ("a,label\n" + "1.5,0\n2,1\n" * 600 + "1_2,1\n", "'1_2' is not a number"),
        ("+1 1:0.5 3:1\n-1 2:0.25 3:1e-3\n", "LIBSVM"),
        (CLEAN.replace("950", "inf"), "line 3, column 'mass': the value is infinite"),
        (CLEAN.replace("950,", ""), "line 3: it has 3 cells where the table has 4"),
        (CLEAN.replace("950", "9,50"), "line 3: it has 5 cells"),
        (BODY.replace("1200,", ""), "line 1: it has 3 cells"),
        (CLEAN.replace("5.8", '"5.8'), "line 5: a quote is never closed"),
        (CLEAN.replace("oak", '"oak'), "line 2: a quote is never closed, or not at the end"),
        (HEADER, "no rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        (CLEAN.replace("oak", "ch\xeane").encode("latin-1"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_malformed_table_error_names_location(expect_error, content, expected):
    assert expected in expect_error({"data.csv": content})


def test_too_many_columns_is_error(expect_error):
    assert "limit of 100,000 columns" in expect_error("1," * 100_001, code="too_large")


@pytest.mark.parametrize(
    ("actual", "named"),
    [("cp1252", "cp1252"), ("utf-16", "UTF16"), ("utf-16-be", "utf-16-be"), ("utf-8-sig", "utf8")],
)
def test_named_encoding_gives_same_dataset(add, actual, named):
    text = CLEAN.replace("oak", "chêne").replace("length", '"größe"')
    info, expected = add({"data.txt": text.encode(actual)}, encoding=named).info, add(text).info
    assert (info.fingerprint, info.features) == (expected.fingerprint, expected.features)


def test_wrong_encoding_is_error(expect_error):
    assert "not utf-16 text" in expect_error(CLEAN, encoding="utf-16")
