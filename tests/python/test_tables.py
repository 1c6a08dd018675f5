import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ferroflow
from ferroflow.tables import Scorer


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


HOLDERS = {
    "frame": lambda rgb: pd.DataFrame(rgb, columns=["r", "g", "b"]),
    "nullable frame": lambda rgb: pd.DataFrame(rgb).astype("Float64"),
    "frame of lists": lambda rgb: pd.DataFrame({"id": "a", "rgb": rgb}),
    "series of arrays": lambda rgb: pd.Series(list(np.array(rgb))),
    "arrow lists": pa.array,
    "arrow chunks": lambda rgb: pa.chunked_array([rgb[:1], rgb[1:]]),
    "arrow table": lambda rgb: pa.table(dict(zip("rgb", np.array(rgb).T, strict=True))),
    "dlpack": lambda rgb: OnlyDLPack(np.float32(rgb)),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_call_takes_what_users_hold(colours, answers, hold):
    outputs = colours(hold(answers["colours"]["inputs"]["rgb"]))
    np.testing.assert_allclose(outputs["confidence"], answers["colours"]["outputs"]["confidence"], atol=1e-5)


@pytest.mark.parametrize(
    "value", [pa.array([1, None]), pd.Series([1, None], dtype="Int64"), pd.Series([1.5]), pa.array([2**40])]
)
def test_casts_that_lose_are_refused(echo, value):
    with pytest.raises(ferroflow.InvalidArgumentError):
        echo("INT32")(value)


def test_columns_of_text_are_strings(echo):
    for value in (pd.Series(["é", "b"]), pd.Series(["é", "b"], dtype="category"), pa.array(["é", "b"])):
        assert echo("STRING")(value).tolist() == ["é".encode(), b"b"]
    with pytest.raises(ferroflow.InvalidArgumentError):
        echo("STRING")(pd.Series(["a", None]))


def test_a_scorer_keeps_columns_and_names_a_bad_row(colours, answers):
    frame = pd.DataFrame(answers["colours"]["inputs"]["rgb"], columns=["r", "g", "b"]).assign(id=list("wxyz"))
    scorer = Scorer(colours, keep=["id"], columns={"rgb": ["r", "g", "b"]})
    expected = {"id": list("wxyz"), "colour": answers["colours"]["outputs"]["colour"]}
    assert scorer(frame).select(["id", "colour"]).to_pydict() == expected
    assert scorer(frame[:0]).column_names == ["id", "colour", "confidence"]
    frame.loc[2, "g"] = None
    with pytest.raises(ferroflow.InvalidArgumentError, match=r'row 2.*"g".*no value'):
        scorer(frame)
