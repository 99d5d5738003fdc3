"""Each built-in dataset's credits, mirrors and checksums."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias


class PublishedFile(NamedTuple):
    file: str
    sha256: str
    mirrors: tuple[str, ...]
    content_sha256: str | None = None  # Of the unpacked IDX file, where that is known.


# The alternative files that hold one part of a dataset, in download order.
Component: TypeAlias = tuple[PublishedFile, ...]


class Builtin(NamedTuple):
    source: str
    licence: str | None
    classes: tuple[str, ...] = ()  # Empty where the published files name them.
    val_rows: int = 5000  # Taken from the end of the published training rows.
    components: tuple[Component, ...] = ()  # In row order.


DIGITS = tuple("0123456789")
IDX_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
KERAS_MIRROR = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
TORONTO_MIRROR = "https://www.cs.toronto.edu/~kriz/"
MNIST_CREDIT = "MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges"
CIFAR_CREDIT = "by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton (Krizhevsky, 2009)"


def _list_idx_files(
    mirrors: tuple[str, ...], archives: list[str], contents: list[str] | None = None
) -> tuple[Component, ...]:
    return tuple(
        (PublishedFile(file, archives[index], mirrors, contents[index] if contents else None),)
        for index, file in enumerate(IDX_FILES)
    )


def _list_cifar_archives(stem: str, *, binary: str, python: str) -> tuple[Component]:
    return (
        (
            # The Keras mirror comes first, because the original host is throttled.
            PublishedFile(f"{stem}-python.tar.gz", python, (KERAS_MIRROR, TORONTO_MIRROR)),
            PublishedFile(f"{stem}-binary.tar.gz", binary, (TORONTO_MIRROR,)),
        ),
    )


BUILTINS: Mapping[str, Builtin] = {
    "iris": Builtin(
        "Iris, by R. A. Fisher (1936), as corrected in scikit-learn",
        "CC BY 4.0",
        ("setosa", "versicolor", "virginica"),
    ),
    "mnist_sample": Builtin(
        f"The first rows of {MNIST_CREDIT}", "CC BY-SA 3.0", DIGITS, val_rows=500
    ),
    "mnist": Builtin(
        MNIST_CREDIT,
        "CC BY-SA 3.0",
        DIGITS,
        components=_list_idx_files(
            (
                "https://storage.googleapis.com/cvdf-datasets/mnist/",
                "https://ossci-datasets.s3.amazonaws.com/mnist/",
            ),
            archives=[
                "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
                "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
                "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
                "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
            ],
            contents=[
                "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
                "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
                "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
                "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
            ],
        ),
    ),
    "fashion_mnist": Builtin(
        "Fashion-MNIST, by Zalando SE",
        "MIT",
        (
            *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
            *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ),
        components=_list_idx_files(
            (
                KERAS_MIRROR,
                "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            ),
            archives=[
                "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
                "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
                "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
                "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
            ],
            contents=[
                "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
                "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
                "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
                "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
            ],
        ),
    ),
    "kmnist": Builtin(
        "Kuzushiji-MNIST, by CODH, from the Kuzushiji dataset of NIJL and others",
        "CC BY-SA 4.0",
        ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"),
        components=_list_idx_files(
            ("https://codh.rois.ac.jp/kmnist/dataset/kmnist/",),
            archives=[
                "51467d22d8cc72929e2a028a0428f2086b092bb31cfb79c69cc0a90ce135fde4",
                "e38f9ebcd0f3ebcdec7fc8eabdcdaef93bb0df8ea12bee65224341c8183d8e17",
                "edd7a857845ad6bb1d0ba43fe7e794d164fe2dce499a1694695a792adfac43c5",
                "20bb9a0ef54c7db3efc55a92eef5582c109615df22683c380526788f98e42a1c",
            ],
        ),
    ),
    "cifar10": Builtin(
        f"CIFAR-10, {CIFAR_CREDIT}",
        None,
        components=_list_cifar_archives(
            "cifar-10",
            binary="c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            python="6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
        ),
    ),
    "cifar100": Builtin(
        f"CIFAR-100, {CIFAR_CREDIT}",
        None,
        components=_list_cifar_archives(
            "cifar-100",
            binary="58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
            python="85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
        ),
    ),
}
