"""The server, against TF Serving's own client, TLS by OpenSSL's certificates, and a real S3 server."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import boto3
import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    inference_pb2,
    predict_pb2,
    prediction_service_pb2_grpc,
)

import cases
from ferroflow.client import Client, ServerError
from serving.server import free_port, serve, wait_for_port

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ["FERROFLOW_BINARY"]).resolve()
ZOO = cases.find(Path(os.environ["FERROFLOW_ZOO"]))
FROM_JAX = cases.find(Path(os.environ["FERROFLOW_JAX"]))
VERSIONS = ROOT / "tests/fixtures/serving"
ANSWERS = json.loads((VERSIONS / "answers.json").read_text())
SIMPLE = [BINARY, "serve", VERSIONS / "1", "--model_name=m"]
Stub = prediction_service_pb2_grpc.PredictionServiceStub


def predict(channel):
    request = predict_pb2.PredictRequest(
        model_spec={"name": "m"}, inputs={"x": tf.make_tensor_proto([1.0, 2.5])}
    )
    return list(Stub(channel).Predict(request, 30).outputs["y"].float_val)


def eventually(holds):
    for _ in range(600):
        if holds():
            return
        time.sleep(0.1)
    raise TimeoutError


def client_of(server, model="m"):
    return Client(f"127.0.0.1:{server.rest_port}", model)


@pytest.mark.parametrize("case", ZOO + FROM_JAX, ids=lambda case: case.folder.name)
def test_the_zoo_gets_tensorflows_answers(case):
    with serve([BINARY, "serve", case.model_path, "--model_name=m"]) as server, server.channel() as channel:
        # Later calls of a small request take the quick way.
        for name in [*case.request_names(), "small", "small"]:
            request, expected = case.request(name), case.expected(name)
            request.model_spec.name = "m"
            over_grpc = cases.arrays(Stub(channel).Predict(request, 60).outputs)
            over_rest = client_of(server).predict(cases.arrays(request.inputs))
            assert cases.difference(over_grpc, expected, case.tolerance) is None
            assert cases.difference(over_rest, expected, case.tolerance) is None


@pytest.mark.parametrize("flags", [[], ["--enable_serialization_as_tensor_content"]])
def test_tensorflow_reads_each_type_that_it_wrote(flags):
    with serve([*SIMPLE, *flags]) as server, server.channel() as channel:
        for name in ANSWERS["1"]["metadata"]["signature_def"]:
            if name.startswith("echo_"):
                dtype = name.removeprefix("echo_")
                value = (
                    np.array([[b"\xff\0", b""]], object)
                    if dtype == "string"
                    else np.array([[-3, 0]]).astype(dtype)
                )
                spec, inputs = {"name": "m", "signature_name": name}, {"value": tf.make_tensor_proto(value)}
                output = (
                    Stub(channel)
                    .Predict(predict_pb2.PredictRequest(model_spec=spec, inputs=inputs))
                    .outputs["value"]
                )
                assert bool(output.tensor_content) == bool(flags)
                np.testing.assert_array_equal(
                    tf.io.parse_tensor(output.SerializeToString(), dtype), value, strict=True
                )


def test_the_stock_client_gets_metadata_and_multi_inference():
    stored = tf.compat.v1.saved_model.load(
        tf.compat.v1.Session(graph=tf.Graph()), ["serve"], str(VERSIONS / "1")
    )
    with serve(SIMPLE) as server, server.channel() as channel:
        request = get_model_metadata_pb2.GetModelMetadataRequest(
            model_spec={"name": "m"}, metadata_field=["signature_def"]
        )
        served = get_model_metadata_pb2.SignatureDefMap()
        assert Stub(channel).GetModelMetadata(request).metadata["signature_def"].Unpack(served)
        assert served.signature_def == stored.signature_def

        task = {
            "model_spec": {"name": "m", "signature_name": "regress"},
            "method_name": "tensorflow/serving/regress",
        }
        request = inference_pb2.MultiInferenceRequest(tasks=[task])
        examples = request.input.example_list_with_context
        examples.context.MergeFromString(bytes(ANSWERS["1"]["examples"][0]))
        examples.examples.add()
        examples.examples.add().MergeFromString(bytes(ANSWERS["1"]["examples"][1]))
        [result] = Stub(channel).MultiInference(request, compression=grpc.Compression.Deflate).results
        assert [[each.value] for each in result.regression_result.regressions] == ANSWERS["1"]["regress"][
            "outputs"
        ]


def test_our_client_keeps_bytes_types_and_errors():
    with serve([*SIMPLE, "--slow_client_timeout_in_ms=100", "--max_connections=1"]) as server:
        time.sleep(0.5)  # The look at the port has had the one place.
        client = client_of(server)
        assert client.status() == {1: "AVAILABLE"}
        values = {"string": np.array([b"\xff\0", "é\n".encode()], object), "uint64": np.uint64([2**64 - 1])}
        values |= {
            "float32": np.float32([np.nan, -np.inf, 0.1]),
            "float16": np.float16(1.5),
            "bool": np.array([True]),
        }
        for dtype, value in values.items():
            np.testing.assert_array_equal(
                client.predict(signature=f"echo_{dtype}", value=value)["value"], value, strict=True
            )
        time.sleep(0.6)  # A full server closes connections that idle.
        assert client.predict(signature="mixed", ids=[2], pairs=[[1.0]])["id_bytes"].tolist() == [b"2"]
        with pytest.raises(ServerError, match="Missing named input: x"):
            client.predict(z=1)


def test_a_unix_socket_and_aged_connections_serve_the_stock_client(tmp_path):
    socket = tmp_path / "a/b/c/d/e/f/g/h/i/j/k/l/m/n/o/p/q/r/s/t/u"
    socket.parent.mkdir(parents=True)
    arguments = "--grpc_channel_arguments=grpc.max_connection_age_ms=50"
    with (
        serve([*SIMPLE, f"--grpc_socket_path={socket}", arguments]),
        grpc.insecure_channel(f"unix:{socket}") as channel,
    ):
        assert {tuple(predict(channel)) for _ in range(2000)} == {tuple(ANSWERS["1"]["serving_default"]["y"])}


def test_tls_verifies_clients(tmp_path):
    def issue(name, signer=None):
        by = (
            ["-CA", f"{signer}.pem", "-CAkey", f"{signer}.key", "-addext", "basicConstraints=CA:FALSE"]
            if signer
            else []
        )
        command = (
            f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
        )
        subprocess.run(
            [*command.split(), "-addext", "subjectAltName=IP:127.0.0.1", *by], cwd=tmp_path, check=True
        )
        return [(tmp_path / f"{name}.{kind}").read_bytes() for kind in ("key", "pem")]

    (_, authority), _ = issue("authority"), issue("other")
    (key, certificate), friend, stranger = (
        issue("server", "authority"),
        issue("friend", "authority"),
        issue("stranger", "other"),
    )
    fields = {"server_key": key, "server_cert": certificate, "custom_ca": authority}
    text = "".join(f"{name}: {json.dumps(pem.decode())}\n" for name, pem in fields.items())
    for verifies in (False, True):
        (tmp_path / "ssl").write_text(f"{text}client_verify: {verifies}")
        with serve([*SIMPLE, f"--ssl_config_file={tmp_path / 'ssl'}"]) as server:

            def is_served(identity):
                credentials = grpc.ssl_channel_credentials(authority, *identity or [])
                target = f"127.0.0.1:{server.grpc_port}"
                try:
                    with (
                        server.channel()
                        if identity is None
                        else grpc.secure_channel(target, credentials) as channel
                    ):
                        return predict(channel) == ANSWERS["1"]["serving_default"]["y"]
                except grpc.RpcError:
                    return False

            assert [is_served(who) for who in (friend, stranger, [], None)] == [
                True,
                not verifies,
                not verifies,
                False,
            ]


def test_the_containers_entry_point_keeps_its_contract(tmp_path):
    (tmp_path / "tensorflow_model_server").symlink_to(BINARY)
    env = os.environ | {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "MODEL_BASE_PATH": VERSIONS.parent,
        "MODEL_NAME": "serving",
    }
    with serve([ROOT / "scripts/tf_serving_entrypoint.sh"], env=env) as server:
        assert (
            client_of(server, "serving").predict(x=[1.0, 2.5])["y"].tolist()
            == ANSWERS["2"]["serving_default"]["y"]
        )
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0


@pytest.fixture
def s3(tmp_path):
    """SeaweedFS on loopback, with one key: its process, a client, and the variables that lead to it."""
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "key", "secretKey": "secret"}],
        "actions": ["Admin"],
    }
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    flags = {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": tmp_path,
        "s3.config": tmp_path / "s3.json",
        **ports,
    }
    flags |= {"master.volumeSizeLimitMB": 128, "master.telemetry": "false", "s3.port.iceberg": 0}
    command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for_port(ports["s3.port"], process)
            endpoint = f"127.0.0.1:{ports['s3.port']}"
            client = boto3.client(
                "s3",
                "us-east-1",
                endpoint_url=f"http://{endpoint}",
                aws_access_key_id="key",
                aws_secret_access_key="secret",
            )
            client.create_bucket(Bucket="models")
            variables = {
                "AWS_ACCESS_KEY_ID": "key",
                "AWS_SECRET_ACCESS_KEY": "secret",
                "S3_ENDPOINT": endpoint,
            }
            yield process, client, variables | {"S3_USE_HTTPS": "0"}
        finally:
            process.kill()


def test_models_and_config_come_from_s3(s3, tmp_path):
    process, store, variables = s3

    def upload(folder, prefix, wanted=lambda path: True):
        for path in filter(wanted, sorted(folder.rglob("*"))):
            key = f"{prefix}/{path.relative_to(folder)}" + "/" * path.is_dir()
            store.put_object(Bucket="models", Key=key, Body=b"" if path.is_dir() else path.read_bytes())

    large = next(case for case in ZOO if case.folder.name == "dlrm")
    upload(VERSIONS / "1", "a b/m/1")
    upload(large.model_path, "large/1")
    entry = 'config {{ name: "{}" base_path: "s3://models/{}" model_platform: "tensorflow" }}'.format
    store.put_object(
        Bucket="models",
        Key="config",
        Body=f"model_config_list {{ {entry('m', 'a b/m/')} {entry('large', 'large')} }}",
    )
    (copies := tmp_path / "copies").mkdir()
    command = [
        BINARY,
        "serve",
        "--model_config_file=s3://models/config",
        "--file_system_poll_wait_seconds=0.2",
    ]
    with (
        (tmp_path / "log").open("w") as log,
        serve(command, env=variables | {"TMPDIR": copies}, stderr=log) as server,
    ):
        outputs = client_of(server, "large").predict(cases.arrays(large.request("small").inputs))
        assert cases.difference(outputs, large.expected("small"), large.tolerance) is None

        client = client_of(server)
        is_at = lambda version: (
            client.predict(x=[1.0, 2.5])["y"].tolist() == ANSWERS[version]["serving_default"]["y"]
        )
        upload(VERSIONS / "2", "a b/m/2", lambda path: "data" not in path.name)
        eventually(lambda: "version 2 did not load" in (tmp_path / "log").read_text())
        assert is_at("1")
        upload(VERSIONS / "2", "a b/m/2")
        eventually(lambda: client.status() == {2: "AVAILABLE", 1: "END"})

        process.kill()
        eventually(lambda: "cannot look for versions" in (tmp_path / "log").read_text())
        assert is_at("2")
        server.process.terminate()
        assert (server.process.wait(30), list(copies.iterdir())) == (0, [])
    shutil.rmtree(tmp_path)
