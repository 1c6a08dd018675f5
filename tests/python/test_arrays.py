import gc
import pickle
import resource
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferroflow

TYPES = {"BOOL": "?", "HALF": "f2", "FLOAT": "f4", "DOUBLE": "f8", "COMPLEX64": "c8", "COMPLEX128": "c16"}
TYPES |= {name.upper(): name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")}


def layouts(array):
    misaligned = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    swapped = array.astype(array.dtype.newbyteorder())
    repeated = np.broadcast_to(array[0], array.shape)
    pickled = pickle.loads(pickle.dumps(array))
    return [array, array.T, array[::-2, 1:], array[:0], array[1, 1], misaligned, swapped, repeated, pickled]


@pytest.mark.parametrize(("name", "dtype"), TYPES.items())
def test_each_type_passes_through_in_any_layout(echo, name, dtype):
    call = echo(name)
    for array in layouts(np.random.default_rng(0).integers(3, size=(40, 30)).astype(dtype)):
        assert_array_equal(call(array), np.asarray(array, dtype), strict=True)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("FLOAT", [1, 2], np.float32([1, 2])),
        ("FLOAT", [0.1, -np.inf, np.nan], np.float32([0.1, -np.inf, np.nan])),
        ("FLOAT", np.arange(3, dtype=">u2"), np.float32([0, 1, 2])),
        ("HALF", 0.1, np.float16(0.1)),
        ("BFLOAT16", [1.5, 257], np.float32([1.5, 256])),
        ("INT32", np.int64([-(2**31)]), np.int32([-(2**31)])),
        ("UINT64", 2**64 - 1, np.uint64(2**64 - 1)),
        ("QINT8", [-128], np.int8([-128])),
        ("INT64", [[]], np.int64([[]])),
        ("COMPLEX64", [0.1 + 2j], np.complex64([0.1 + 2j])),
        ("COMPLEX128", 3, np.complex128(3)),
    ],
)
def test_numbers_are_converted(echo, name, value, expected):
    assert_array_equal(echo(name)(value), expected, strict=True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FLOAT", 1e39),
        ("FLOAT", 1j),
        ("FLOAT", True),
        ("FLOAT", np.datetime64("2020")),
        ("HALF", 70_000),
        ("UINT8", -1),
        ("INT64", 2**63),
        ("INT64", 2**70),
        ("INT32", np.float32(1)),
        ("BOOL", 1),
        ("STRING", ["a", 1]),
        ("STRING", np.ones(2)),
        ("STRING", np.empty(2, object)),
        ("STRING", "\ud800"),
    ],
)
def test_a_conversion_that_would_change_a_value_or_its_kind_is_refused(echo, name, value):
    with pytest.raises(ferroflow.InvalidArgumentError, match='input "x:0"'):
        echo(name)(value)


def test_strings_come_back_as_bytes(echo):
    call, words = echo("STRING"), [["é", ""], ["a\0b", "long " * 20]]
    expected = np.array([[word.encode() for word in row] for row in words], object)
    for value in (words, np.array(words), np.array(words, object), expected, expected.astype("S")):
        assert_array_equal(call(value), expected, strict=True)
    assert_array_equal(call(expected.T), expected.T, strict=True)
    assert call(b"\xff\0").item() == b"\xff\0"
    assert call([]).shape == (0,)


def test_a_large_input_is_not_copied(double):
    def peak_bytes():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    untouched, before = np.zeros(1 << 28, np.float32), peak_bytes()
    assert double.function(["x:0", "y:0"], "z:0")(untouched, 1) == {"z:0": -1}
    assert peak_bytes() - before < untouched.nbytes / 4


def test_an_input_is_neither_written_nor_kept(double):
    x = np.ones(10_000, np.float32)
    references = sys.getrefcount(x)
    outputs = double.function("x:0", ["x:0", "z:0"])(x)
    assert sys.getrefcount(x) == references
    assert (x == 1).all() and (outputs["z:0"] == -2).all()
    assert not np.shares_memory(outputs["x:0"], x)


def test_a_large_output_is_handed_over_and_outlives_later_calls_and_the_model(fixtures):
    call = ferroflow.load(fixtures / "double.pbtxt").function("x:0", "y:0")
    outputs = [call(np.full(10_000, value, np.float32))["y:0"] for value in range(4)]
    del call
    gc.collect()
    for value, y in enumerate(outputs):
        assert y.flags.writeable and not y.flags.owndata
        assert (y == 2 * value).all()


def test_outputs_share_no_memory_with_each_other(double):
    outputs = double.function("x:0", ["y", "y:0"])(np.ones(10_000, np.float32))
    assert not np.shares_memory(outputs["y"], outputs["y:0"])


def test_writing_to_an_output_leaves_the_weights_alone(toolbox, answers):
    inputs, expected = answers["lookup"]["inputs"], answers["lookup"]["outputs"]["rows"]
    for _ in range(2):
        outputs = toolbox["lookup"](**inputs)
        np.testing.assert_allclose(outputs["rows"], expected)
        np.testing.assert_allclose(outputs["table"][inputs["ids"]] * inputs["scale"], expected)
        outputs["table"][:] = 0


@pytest.mark.parametrize("hold", [lambda x: [x], lambda x: (x,), memoryview])
def test_the_other_byte_order_is_read_in_any_holder(echo, hold):
    assert echo("FLOAT")(hold(np.array([1, 2], ">f4"))).ravel().tolist() == [1, 2]
