"""What the words in the name of a file, directory or array say about its rows."""

import re
from pathlib import PurePosixPath

SPLIT_BY_WORD = {
    **dict.fromkeys(["train", "training", "trainval", "trn"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "eval", "evaluation", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "tst"], "test"),
}
SPLIT_BY_SUFFIX = {".tra": "train", ".tes": "test"}  # As in the UCI repository.
LABEL_WORDS = frozenset({"y", "ys", "label", "labels", "lbl", "lbls", "target", "targets"})
FEATURE_WORDS = frozenset({"x", "xs", "image", "images", "imgs", "data", "features", "inputs"})
MASK_WORDS = frozenset(
    {"mask", "masks", "seg", "segs", "segmentation", "segmentations", "trimap", "trimaps"}
)

# Lower-case names concatenate words: xtrain, testset, trainingdata.
_NOUN = "(?:x|y|data|dataset|set|images?|imgs?|labels?|features?|targets?)"
_CONCATENATED_WORDS = re.compile(f"({_NOUN})?({'|'.join(SPLIT_BY_WORD)})({_NOUN})?")
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_MNIST_TEST_PREFIX = re.compile("(?<![a-z0-9])t10k", re.IGNORECASE)


def split_words(name: str) -> list[str]:
    """Return the lower-case words of `name`, divided at punctuation, digits and capitals."""
    name_words: list[str] = []
    for word in _WORD.findall(_MNIST_TEST_PREFIX.sub("_test_", name)):
        if concatenated := _CONCATENATED_WORDS.fullmatch(word.lower()):
            name_words += filter(None, concatenated.groups())
        else:
            name_words.append(word.lower())
    return name_words


def infer_split(relative_name: str) -> str | None:
    """Return the split that a file's name states, or else its nearest directory that states one."""
    path = PurePosixPath(relative_name.removesuffix(".gz"))
    if split := SPLIT_BY_SUFFIX.get(path.suffix.lower()):
        return split
    for component in reversed(path.parts):
        splits = {SPLIT_BY_WORD[word] for word in split_words(component) if word in SPLIT_BY_WORD}
        if splits == {"train", "val"}:
            return "train"
        if len(splits) == 1:  # A name such as train_test_split states no split.
            return splits.pop()
    return None


def is_unlabelled_name(name: str) -> bool:
    return name.lower() in ("unlabelled", "unlabeled")


def is_label_name(name: str) -> bool:
    """Whether a file or an array is named as labels: y_train, train-labels, testY."""
    return not LABEL_WORDS.isdisjoint(split_words(PurePosixPath(name).name))


def is_feature_name(name: str) -> bool:
    """Whether a file or an array is named as features: X_train, test_images."""
    return not FEATURE_WORDS.isdisjoint(split_words(PurePosixPath(name).name))


def is_mask_name(name: str) -> bool:
    """Whether a directory or an array is named as masks: train_masks, SegmentationClass."""
    return not MASK_WORDS.isdisjoint(split_words(name))
