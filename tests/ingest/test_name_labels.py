from tests.readers.samples import encode_image, make_noise
from tests.support import read_field


def make_images(*names):
    return dict(zip(names, map(encode_image, make_noise(len(names), 4, 4, 3)), strict=True))


def test_the_name_before_its_number_is_the_label(add):
    files = make_images("train/cat.0.png", "train/cat (1).png", "train/r2_d2_07.png", "test/1.png")
    pets = add(files, label=["prefix"])
    assert (pets.info.classes, read_field(pets, "y").tolist()) == (["cat", "r2_d2"], [0, 0, 1, -1])
    assert read_field(add(make_images("r2_d2_8.png", "9.png"), like=pets), "y").tolist() == [-1, 1]


def test_names_are_read_only_when_asked_and_must_fit(add, expect_error):
    assert add(make_images("cat.0.png", "dog.0.png")).info.classes is None
    assert "unlabelled_images" in add.codes
    assert "rex.png: " in expect_error(make_images("cat.0.png", "rex.png"), label=["prefix"])


def test_label_file_for_each_image_is_reported_as_skipped(add):
    add(make_images("cat/1.png", "dog/2.png") | {"cat/1.txt": "0 0.5 0.5 1 1\n"})
    details = add.get_note("skipped_files").details
    assert details["files"] == ["cat/1.txt"] and "a file for each image" in details["reason"]


def test_like_takes_class_directories_before_prefixes(add):
    pets = add(make_images("cat.0.png", "dog.0.png"), label=["prefix"])
    assert read_field(
        add(make_images("cat/dog.2.png", "dog/IMG_1.png"), like=pets), "y"
    ).tolist() == [0, 1]
    assert read_field(add(make_images("IMG_1.png", "rex.png"), like=pets), "y").tolist() == [-1, -1]


def test_single_class_is_reported(add):
    add(make_images("IMG_1.png", "IMG_2.png"), label=["prefix"])
    assert "single_class" in add.codes


def test_single_directory_named_train_is_a_class_if_like_has_it(add):
    vehicles = add(make_images("bus/1.png", "car/2.png", "train/3.png"))
    later = add(make_images("train/4.png", "train/5.png"), like=vehicles)
    assert (read_field(later, "y").tolist(), list(later.info.splits)) == ([2, 2], ["test"])
    assert read_field(add(make_images("train/bus/4.png"), like=vehicles), "y").tolist() == [0]
