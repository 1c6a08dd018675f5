"""Ferroflow against TensorFlow on 5,000 random graphs. Odd seeds use TF1's control flow."""

import pytest
import tensorflow as tf
from random_graphs import Generator, v1

import ferroflow
from cases import difference

BATCH = 100


@pytest.fixture(autouse=True)
def restore_control_flow():
    yield
    v1.enable_control_flow_v2()


def departure(seed, path):
    (v1.disable_control_flow_v2 if seed % 2 else v1.enable_control_flow_v2)()
    config = v1.ConfigProto(inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        generated = Generator(seed)
        expected = session.run({fetch.name: fetch for fetch in generated.fetches}, generated.feeds)
        path.write_bytes(generated.graph_def().SerializeToString())
    function = ferroflow.load(path).function([feed.name for feed in generated.feeds], list(expected))
    try:
        return difference(function(*generated.feeds.values()), expected, 1e-4)
    except ferroflow.Error as error:
        return str(error)


@pytest.mark.parametrize("first", range(0, 5000, BATCH))
def test_agrees_with_tensorflow(first, tmp_path):
    found = {seed: departure(seed, tmp_path / "graph.pb") for seed in range(first, first + BATCH)}
    assert {seed: why for seed, why in found.items() if why} == {}
