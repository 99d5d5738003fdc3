"""Which column is the label."""

import pytest

from tests.ingest.tables import count_split_rows, make_table, read_x


def format_codes(n):
    return f"{n % 2},{n % 3},{n % 4}"


@pytest.mark.parametrize(
    ("header", "label"),
    [
        ("Label,a,b", "Label"),
        ("a,TARGET,b", "TARGET"),
        ("class,a,b", "class"),
        ("a,b,y", "y"),
        ("a,b,class_id", "class_id"),
        ("a,b,category", "category"),
    ],
)
def test_label_is_inferred_from_its_name(add, header, label):
    assert add(make_table(header, format_codes)).info.inputs.label == [label]


@pytest.mark.parametrize(
    "header", ["a,class,b", "x,y,z", "survived,a,class", "a,b,c", "category,a,b"]
)
def test_ambiguous_names_require_label_flag(expect_error, header):
    assert "--label" in expect_error(make_table(header, format_codes))


def test_content_chooses_label_only_without_header(add, expect_error):
    def format_row(n):
        return f"{n % 5},{50 + n}.5,{200_000 + 1000 * n},{['north', 'south', 'harbour'][n % 3]}"

    assert "--label" in expect_error(make_table("rooms,area,price,district", format_row))
    assert add(make_table(None, format_row)).info.inputs.label == ["column3"]
    note = add.get_note("inferred_label")
    assert (note.column, note.flag) == ("column3", "--label")


def test_unknown_column_error_suggests_name(expect_error):
    message = expect_error("a,price\n1,2\n", code="bad_option", label=["prise"])
    assert "Did you mean 'price'" in message


def test_negative_index_is_not_matched_to_numeric_name(add):
    text = make_table(",0,1,2", lambda n: f"{n},{n}.5,{n % 3},{n % 2}")
    assert add(text, label=["-1"]).info.inputs.label == ["2"]


def test_column_that_test_file_lacks_is_label(add):
    train = make_table("a,price", lambda n: f"{n}.5,{n / 7}")
    dataset = add({"train.csv": train, "test.csv": "a\n1\n2\n"})
    assert (dataset.info.inputs.label, count_split_rows(dataset)["unlabelled"]) == (["price"], 2)


def test_unlabelled_file_that_sorts_first_does_not_decide_label(add):
    train = make_table("a,kind,price", lambda n: f"{n}.5,{'pq'[n % 2]},{n / 7}")
    dataset = add({"predict.csv": "a,kind\n1,p\n2,q\n3,q\n", "train.csv": train})
    assert (dataset.info.inputs.label, count_split_rows(dataset)["unlabelled"]) == (["price"], 3)


def test_headerless_test_file_may_lack_label(add):
    train = make_table(None, lambda n: f"{'ab'[n % 2]},{n}.5,7", 20)
    dataset = add({"train.csv": train, "test.csv": "1.5,2\n3.5,4\n"}, label=["0"])
    assert read_x(dataset)[dataset.splits["unlabelled"]].tolist() == [[1.5, 2], [3.5, 4]]


def test_error_offers_one_hot_columns(expect_error):
    assert "--label cat,dog)" in expect_error("cat,dog\n1,0\n0,1\n1,0\n")


def test_error_lists_likeliest_label_first(expect_error):
    text = make_table("day,plan,churn", lambda n: f"{n % 9},p{n % 3},{n % 2}")
    assert "Candidates: 'churn' (2 values), 'plan'" in expect_error(text)


def test_error_lists_every_column_of_narrow_table(expect_error):
    assert "'price'" in expect_error(make_table("a,price,b", lambda n: f"{n}.5,{n * n}.25,{n}.75"))
