"""Which columns are features, and how they are encoded."""

import numpy as np
import pytest

from tests.ingest.tables import make_table, read_x, read_y


def test_ids_text_dates_and_restated_labels_are_left_out(add):
    text = make_table(
        "n,userId,name,day,blank,humid,target_name,target",
        lambda n: f"{n},u{n},Ann {n},2024-01-0{n % 3 + 1},,{n * 7 % 31},{'ab'[n % 2]},{n % 2}",
    )
    dataset = add(text)
    assert dataset.info.features == ["humid"]
    assert {note.column: note.code for note in add.notes if note.code.startswith("left_out")} == {
        "n": "left_out_id",
        "userId": "left_out_id",
        "name": "left_out_text",
        "day": "left_out_dates",
        "blank": "left_out_empty",
        "target_name": "left_out_restated_label",
    }
    assert dataset.origins.ids[:2].tolist() == [b"u0", b"u1"]
    assert add(text, keep=["n"], drop=["humid"], id="name").info.features == ["n"]


def test_label_restated_in_words_is_left_out(add):
    def format_row(n):
        return f"{n % 2},{['no', 'yes'][n % 2]},{'fm'[n % 2 if n < 110 else 0]}"

    dataset = add(make_table("survived,alive,sex", format_row, 120))
    assert dataset.info.features == ["sex=f", "sex=m"]
    assert add.get_columns("left_out_restated_label") == ["alive"]


def test_written_dates_are_left_out(add):
    text = make_table("day,a,label", lambda n: f"Jan {n % 3 + 1} 2000,{n}.5,{n % 2}")
    assert add(text).info.features == ["a"]


def test_unusual_columns_are_noted(add):
    pixels = "1 2 3 4 5 6 7 8 9"
    text = f"date,split,a,a,pixels,label\n20200131,0,1,2,{pixels},x\n20200201,1,3,5,{pixels},y\n"
    assert add(text).info.features == ["split", "a", "a_3"]
    assert {
        ("left_out_dates", "date"),
        ("split_like_feature", "split"),
        ("repeated_name", "a_3"),
        ("left_out_number_lists", "pixels"),
    } <= {(note.code, note.column) for note in add.notes}


def test_missing_category_has_its_own_feature(add):
    dataset = add("size,kids,label\nsmall,0,a\nNA,3+,b\nlarge,1,a\nSmall,1,b\n")
    sizes = ["size=large", "size=small", "size=nan"]
    assert dataset.info.features == [*sizes, "kids=0", "kids=1", "kids=3+"]
    assert read_x(dataset)[:, :3].tolist() == [[0, 1, 0], [0, 0, 1], [1, 0, 0], [0, 1, 0]]
    note = add.get_note("missing_marker")
    assert (note.column, note.details, note.flag) == ("size", {"marker": "NA"}, "--not-missing")


def test_categorical_flag_one_hot_encodes_numbers(add):
    assert add("a,label\n1,x\n2.0,y\n", categorical=["a"]).info.features == ["a=1", "a=2"]


@pytest.mark.parametrize("missing_row", [3, 1500])  # Within the sampled lines, and past them.
def test_na_can_be_category_and_class(add, missing_row):
    rows = [f"{n % 97}.5,{['NA', 'EU', ''][n % 3]},{['NA', 'DE'][n % 2]}\n" for n in range(1998)]
    rows[missing_row] = "NA,NA,DE\n" if missing_row % 2 else "NA,NA,NA\n"
    text = "size,region,label\n" + "".join(rows)
    assert add(text).info.features == ["size", "region=EU"]

    dataset = add(text, not_missing=["NA"])
    x, y = read_x(dataset), read_y(dataset)
    assert dataset.info.features == ["size", "region=EU", "region=NA", "region=nan"]
    assert x[:3, 1:].tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 1]]
    assert np.flatnonzero(np.isnan(x[:, 0])).tolist() == [missing_row]
    assert (dataset.info.classes, y.tolist()) == (["DE", "NA"], [1, 0] * 999)
    later = add(text, like=dataset)
    np.testing.assert_equal((read_x(later), read_y(later)), (x, y))


@pytest.mark.parametrize("value", ["yes", "x", "1", "TRUE"])
def test_checkbox_column_is_one_indicator(add, value):
    dataset = add(make_table("smoker,a,label", lambda n: f"{value * (n % 2)},{n}.5,{n % 3}"))
    assert dataset.info.features == [f"smoker={value}", "a"]
    assert read_x(dataset)[:, 0].tolist() == [0, 1] * 15


def test_booleans_are_one_feature(add):
    np.testing.assert_equal(read_x(add("wet,label\nTrue,a\nFALSE,b\n,a\n")), [[1], [0], [np.nan]])
    details = add.get_note("missing_values").details
    assert details == {"count": 1, "source": "train", "columns": ["1 in 'wet'"]}


def test_frequent_word_among_few_numbers_is_category(add):
    dataset = add(make_table("ward,label", lambda n: f"{n % 3 or 'ICU'},{n % 2}"))
    assert dataset.info.features == ["ward=1", "ward=2", "ward=ICU"]
    assert add.get_note("word_among_numbers").details == {"word": "ICU"}


def test_timestamps_keep_their_seconds(add):
    x = read_x(add(make_table("at,label", lambda n: f"{1_700_000_001 + n * 10**7},{n % 2}")))
    assert (x.dtype, x[0, 0]) == (np.float64, 1_700_000_001)


def test_shape_must_match_feature_count(add, expect_error):
    text = "label,a,b,c,d\nx,0,1,2,255\ny,4,5,6,7\n"
    x = read_x(add(text, shape=(2, 2)))
    assert (x.dtype, x.shape) == (np.uint8, (2, 2, 2, 1))
    assert "cannot take (3, 3)" in expect_error(text, shape=(3, 3))


def test_column_list_may_hold_name_with_comma(add):
    header = 'a,b,"Weight, kg",c,label'
    text = make_table(header, lambda n: f"{n % 3},{n % 4},{n % 5},{n % 6},{n % 2}")
    assert add(text, drop=["b,Weight, kg"]).info.features == ["a", "c"]
    assert add(text, drop=["Weight, kg,0"]).info.features == ["b", "c"]


def test_keep_is_suggested_for_categories_but_not_for_free_text(add, expect_error):
    message = expect_error(make_table("review,label", lambda n: f"film {n} was fine,{n % 2}", 40))
    assert "never free text" in message and "--keep" not in message
    add(make_table("town,x,label", lambda n: f"town {n % 120},{n % 7},{n % 2}", 600))
    note = add.get_note("left_out_many_categories")
    assert (note.column, note.details, note.flag) == ("town", {"count": 120}, "--keep")


def test_keep_refuses_values_that_rarely_repeat(add, expect_error):
    text = make_table("sold,x,label", lambda n: f"2024-01-{n + 1:02},{n % 7},{n % 2}")
    assert "30 values of 'sold'" in expect_error(text, code="bad_option", keep=["sold"])
    assert read_x(add(text, categorical=["sold"])).shape == (30, 31)
