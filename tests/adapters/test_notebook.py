import io

import numpy as np
import pytest
from PIL import Image

from batchwell import BatchwellError


def test_show_batch_returns_png_and_keeps_position(client):
    train = client.batches("mnist_sample", "val", batch_size=8, seed=0)
    first, other = train.show_batch(), train.show_batch(step=3)
    assert Image.open(io.BytesIO(first._repr_png_())).format == "PNG"
    assert first.png != other.png
    assert other.url == train.url(3) + "&format=png"
    assert (train.state_dict()["epoch"], train.state_dict()["start"]) == (0, 0)
    with pytest.raises(BatchwellError) as error:
        train.show_batch(step=len(train))
    assert error.value.code == "step_out_of_range"


def test_html_lists_fields_and_escapes_user_text(client, serve):
    name = serve(np.ones((4, 2), "float32"), [0, 1, 0, 1], classes=["<script>", "a&b"])
    html = client.batches(name, batch_size=3, fields={"<i>": "x"})._repr_html_()
    for expected in (name, "field &lt;i&gt;", "float32 (3, 2)", "&lt;script&gt;, a&amp;b"):
        assert expected in html


def test_show_batch_returns_escaped_table_without_images(client, serve):
    name = serve(np.float32([[1.5], [2.5]]), [0, 1], classes=["<script>", "b"])
    table = client.batches(name, shuffle=False, normalize="none").show_batch()
    assert table.csv.splitlines()[1] == "0,1.5,0,<script>"
    assert "<td>1.5</td><td>0</td><td>&lt;script&gt;</td>" in table._repr_html_()
