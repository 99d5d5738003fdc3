"""Whether a text table has a header, and where its rows start."""

import pytest

from tests.ingest.tables import make_table, read_x, read_y

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("separators", [",.", ";,"])
def test_first_line_may_list_counts_and_classes(add, separators):
    text = "3,2,oak,elm\n1.5,2,1\n2.5,3,0\n3.5,4,1\n"
    dataset = add(text.translate(str.maketrans(",.", separators)))
    assert (dataset.info.classes, read_y(dataset).tolist()) == (["oak", "elm"], [1, 0, 1])


@pytest.mark.parametrize(
    "text",
    [
        "a,x\nb,y\na,y\n",
        "?,1,x\n2,3,y\n4,5,x\n",
        "1,2,x\n3,4,y\n5,6,x\n",
        "0,1,2,x\n5,4,9,y\n7,1,3,x\n",
        "p,,,x\nq,1,2,y\nr,3,5,y\n",
    ],
)
def test_first_data_row_is_not_taken_for_header(add, text):
    assert add(text, label=["-1"]).row_count == 3


@pytest.mark.parametrize(
    ("text", "features"),
    [
        (",0,1\n0,2.5,4\n1,1,3.5\n", ["0"]),
        ("0,1,2\n2.5,4,oak\n1,3,elm\n", ["0", "1"]),
        ("0,1,2\n2.5,4.5,1\n1.5,3.5,0\n", ["0", "1"]),
        ("0,1,2,label\n2,4,1,oak\n1,3,7,elm\n", ["0", "1", "2"]),
        ("'a b' 'c'\n1 2.5\n3 4.5\n", ["a b"]),
    ],
)
def test_pandas_or_single_quoted_header_is_recognized(add, text, features):
    dataset = add(text, label=["-1"])
    assert (dataset.info.features, dataset.row_count) == (features, 2)


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2,cat\n0,0,0,dog\n1,7,3,fox\n2,3,2,dog\n",
        "0,1,2,3\n0,0,0,1\n1,7,3,0\n2,3,2,1\n",
        "1990,1991,1992,tree\n5.1,12,0.5,oak\n4.9,9,0.25,elm\n6.3,31,2,oak\n",
        ",1940,1945,1950\nfood,2.5,4,5\nrent,1,3,7.5\nfuel,4,2,1\n",
    ],
)
def test_first_row_with_number_series_requires_header_flag(add, expect_error, text):
    assert "--header or --no-header" in expect_error(text, label=["-1"])
    assert add(text, label=["-1"], header=True).row_count == 3
    assert add(text, label=["-1"], header=False).row_count == 4


def test_header_flag_overrides_detection(add):
    assert add("7,9,x\n1,2,y\n3,4,x\n", header=True, label=["x"]).info.features == ["7", "9"]
    assert add("a,x\nb,y\nb,z\n", header=False, label=["1"]).row_count == 3


def test_no_header_flag_keeps_repeated_cells_of_first_row(add):
    text = "red,red,maybe\nblue,blue,y\ngreen,blue,n\nblue,green,y\n"
    features = add(text, header=False, label=["-1"]).info.features
    assert features[3:] == ["column1=blue", "column1=green", "column1=red"]


@pytest.mark.parametrize("options", [{}, {"header": True}])
@pytest.mark.parametrize(
    "sparse_rows", ["p,,,,,x\np,,,,,x\n", "z,,,,,w\n,,NA,,,v\n", "p,,,,,\nz,,,,,\n"]
)
def test_sparse_first_rows_are_data(add, sparse_rows, options):
    rows = make_table(None, lambda n: f"{'pq'[n % 2]},{n}.5,{n}.25,{n % 7},{n % 3},{'xy'[n % 2]}")
    assert add(f"name,a,b,c,d,label\n{sparse_rows}{rows}", **options).row_count == 32


@pytest.mark.parametrize("word_row_count", [1, 6])
@pytest.mark.parametrize(
    ("header", "word_row", "number_row"),
    [
        ("h,w,label", "{0}.5,unknown,ill", "{0}.5,{0},{1}"),
        (None, "{0}.5,unknown,ill", "{0}.5,{0},{1}"),
        ("h,target", "unknown,{0}.5", "{0},{0}.5"),
    ],
)
def test_first_rows_with_word_among_numbers_are_data(
    add, expect_error, header, word_row, number_row, word_row_count
):
    def format_row(n):
        return (word_row if n < word_row_count else number_row).format(n + 50, ["ill", "ok"][n % 2])

    text = make_table(header, format_row)
    assert add(text, missing=["unknown"], label=["-1"]).row_count == 30
    assert f"line {2 if header else 1}, column" in expect_error(text, label=["-1"])


@pytest.mark.parametrize(
    "get_first_cell",
    [lambda n: n / 7, lambda n: 20 + n % 3, lambda n: "pq"[n % 2], lambda n: n % 1100],
)
def test_header_with_too_few_names_is_error(expect_error, get_first_cell):
    text = make_table(
        "a,b,label", lambda n: f"{get_first_cell(n)},{n}.5,{n % 5},{'xy'[n % 2]}", 1200
    )
    assert "3 names in its header and 4 cells" in expect_error(text)


@pytest.mark.parametrize("get_row_name", [lambda n: 3 * n + 1, lambda n: f"Mazda {n}"])
def test_r_layout_has_unique_row_names(add, get_row_name):
    dataset = add(
        make_table("a,b,label", lambda n: f"{get_row_name(n)},{n}.5,{n % 5},{'xy'[n % 2]}")
    )
    assert (dataset.info.features, read_x(dataset)[1].tolist()) == (["a", "b"], [1.5, 1])
