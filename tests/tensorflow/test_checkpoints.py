"""TensorFlow reads the checkpoints that Ferroflow writes."""

from pathlib import Path

import numpy as np
import tensorflow as tf

import ferroflow

FIXTURES = Path(__file__).parents[1] / "fixtures"


def contents(prefix):
    dtypes = tf.train.load_checkpoint(str(prefix)).get_variable_to_dtype_map()
    # TensorFlow cannot join the slices of a string tensor.
    dtypes.pop("words", None)
    tensors = tf.raw_ops.RestoreV2(
        prefix=str(prefix),
        tensor_names=[*dtypes],
        shape_and_slices=[""] * len(dtypes),
        dtypes=[*dtypes.values()],
    )
    return {key: tensor.numpy() for key, tensor in zip(dtypes, tensors, strict=True)}


def test_every_type_and_slices_across_shards(tmp_path):
    source = FIXTURES / "formats/checkpoint/model"
    dtypes = tf.train.load_checkpoint(str(source)).get_variable_to_dtype_map()
    expected = contents(source)
    cube = expected["cube"]
    shards = [
        [(key, "", value) for key, value in expected.items() if key != "cube"],
        [("cube", "200 3 4 70,130:-:-", cube[70:])],
        [("cube", "200 3 4 0,70:0,1:-", cube[:70, :1]), ("cube", "200 3 4 0,70:1,2:-", cube[:70, 1:])],
    ]
    parts = [str(tmp_path / f"parts/{index}") for index in range(len(shards))]
    with tf.Graph().as_default() as graph:
        saves = []
        for part, entries in zip(parts, shards, strict=True):
            names, slices, values = zip(*entries, strict=True)
            tensors = [tf.constant(value, dtypes[name]) for name, value in zip(names, values, strict=True)]
            saves.append(
                tf.raw_ops.SaveV2(prefix=part, tensor_names=names, shape_and_slices=slices, tensors=tensors)
            )
        with tf.control_dependencies(saves):
            merge = tf.raw_ops.MergeV2Checkpoints(
                checkpoint_prefixes=parts, destination_prefix=str(tmp_path / "all")
            )
        with tf.control_dependencies([merge]):
            tf.constant(0, name="done")
    (tmp_path / "save.pb").write_bytes(graph.as_graph_def().SerializeToString())
    # The second checkpoint replaces the first.
    for _ in range(2):
        ferroflow.load(tmp_path / "save.pb", allow_write=tmp_path).function([], "done")()
        np.testing.assert_equal(contents(tmp_path / "all"), expected)


def test_a_tf1_saver_with_partitioned_variables(tmp_path):
    ferroflow.load(FIXTURES / "formats/tf1").save_variables(tmp_path / "saved")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        saver = tf.compat.v1.saved_model.load(session, ["serve"], str(FIXTURES / "formats/tf1")).saver_def
        session.run(saver.save_tensor_name, {saver.filename_tensor_name: str(tmp_path / "expected")})
    np.testing.assert_equal(contents(tmp_path / "saved"), contents(tmp_path / "expected"))


class Tables(tf.Module):
    def __init__(self):
        kinds = tf.lookup.experimental
        self.plain = kinds.MutableHashTable(tf.string, tf.int64, -1)
        self.dense = kinds.DenseHashTable(tf.string, tf.int64, -1, "", "-", initial_num_buckets=8)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def learn(self, words):
        for table in (self.plain, self.dense):
            table.insert(words, tf.range(tf.size(words, tf.int64)))
            table.remove(words[::3])
        return {"size": self.dense.size()}


def test_mutable_tables(tmp_path):
    tables, words = Tables(), [f"word {index}" for index in range(300)]
    tf.saved_model.save(tables, str(tmp_path / "model"), {"learn": tables.learn})
    model = ferroflow.load(tmp_path / "model")
    assert model.signatures["learn"](words)["size"] == 200
    model.save_variables(tmp_path / "saved")
    tf.train.Checkpoint(tables).read(str(tmp_path / "saved")).assert_existing_objects_matched()
    for table in (tables.plain, tables.dense):
        assert list(table.lookup(tf.constant(words))) == [index if index % 3 else -1 for index in range(300)]
