import pytest

from batchwell_service.readers.split_names import infer_split

NAMES = {
    "train": "x_train.npy TrainData.csv iris_training.csv XTRAIN.npy trainX.npy test/train1.csv "
    "train_val.csv a/Train/b/c.png marks.tra test/digits.tra.gz",
    "val": "valid.csv validation/a.csv eval_mnist.tfrecord dev.tsv X_val.npy",
    "test": "t10k-images.idx3-ubyte adult.test testset.csv train/TEST.CSV marks.tes",
    None: "contest.csv interval.csv latest.csv device.csv constraints.csv values.csv "
    "train_test_split/a.csv tra.csv tes/a.csv",
}


@pytest.mark.parametrize("split", NAMES)
def test_split_is_inferred_from_words_and_suffixes(split):
    names = NAMES[split].split()
    assert {name: infer_split(name) for name in names} == dict.fromkeys(names, split)
