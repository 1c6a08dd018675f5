"""A client for `ferroflow serve` and for TF Serving, over REST. It needs only NumPy, so the file works alone.

client = Client("http://localhost:8501", "colours")
client.predict(rgb=[[255, 140, 0]])["colour"]
"""

import base64
import http.client
import json
import selectors
import socket
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

import numpy as np
from numpy.typing import ArrayLike, NDArray

_DTYPES = {"DT_FLOAT": "float32", "DT_DOUBLE": "float64", "DT_HALF": "float16", "DT_BFLOAT16": "float32"}


class ServerError(Exception):
    """The server has refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message

    def __str__(self) -> str:
        return f"{self.message} (HTTP {self.status})"


class Client:
    """Calls one model, at its newest version or the one named. Threads may share it; each has a connection."""

    def __init__(
        self, url: str, model: str, *, version: int | str | None = None, timeout: float | None = 60
    ) -> None:
        """`version` is a number, or a label."""
        self._url = urlsplit(url if "://" in url else f"http://{url}")
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise ValueError(f"expected a URL such as http://localhost:8501, got {url!r}")
        self._path = f"{self._url.path.rstrip('/')}/v1/models/{quote(model, safe='')}"
        if version is not None:
            self._path += (
                f"/{'labels' if isinstance(version, str) else 'versions'}/{quote(str(version), safe='')}"
            )
        self._timeout = timeout
        self._local = threading.local()
        self._signatures: dict[str, Any] = {}

    def status(self) -> dict[int, str]:
        """The state of each version, such as `AVAILABLE`."""
        return {int(each["version"]): each["state"] for each in self._call("")["model_version_status"]}

    def signatures(self) -> dict[str, Any]:
        """The SignatureDefs by name, as JSON has them."""
        self._signatures = self._call("/metadata")["metadata"]["signature_def"]["signature_def"]
        return self._signatures

    def predict(
        self,
        inputs: Mapping[str, ArrayLike] | None = None,
        /,
        signature: str = "serving_default",
        **named: ArrayLike,
    ) -> dict[str, NDArray[Any]]:
        """The outputs in the types that the signature declares. Strings are bytes objects."""
        arrays = {**(inputs or {}), **named}
        outputs = self._call(":predict", {"signature_name": signature, "inputs": arrays})["outputs"]
        names = (
            [_text(name) for name in outputs] if isinstance(outputs, dict) and "b64" not in outputs else None
        )
        specs = self._signatures.get(signature, {}).get("outputs", {})
        # A new version may have other outputs than the last.
        is_known = sorted(specs) == sorted(names) if names else len(specs) == 1
        if not is_known:
            specs = self.signatures()[signature]["outputs"]
        values = zip(names, outputs.values(), strict=True) if names else [(next(iter(specs)), outputs)]
        return {name: _from_json(value, specs[name]["dtype"]) for name, value in values}

    def close(self) -> None:
        """Closes this thread's connection. A later call opens another."""
        self._connection().close()

    def _connection(self) -> http.client.HTTPConnection:
        if not hasattr(self._local, "connection"):
            kind = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
            self._local.connection = kind(self._url.netloc, timeout=self._timeout)
        return self._local.connection

    def _call(self, suffix: str, body: object = None) -> Any:
        connection = self._connection()
        # An idle connection has something to read only if the server has closed it.
        if connection.sock and _is_readable(connection.sock):
            connection.close()
        data = None if body is None else json.dumps(body, separators=(",", ":"), default=_to_json).encode()
        try:
            connection.request(
                "POST" if data else "GET", self._path + suffix, data, {"Content-Type": "application/json"}
            )
            response = connection.getresponse()
            text = response.read()
        except BaseException:
            connection.close()
            raise
        if response.status != 200:
            message = (
                json.loads(text)["error"] if text.startswith(b'{"error"') else text.decode(errors="replace")
            )
            raise ServerError(response.status, message)
        # Output strings need not be UTF-8. In Latin-1, each character gives its byte back.
        return json.loads(text.decode("latin-1") if data else text)


def _is_readable(sock: socket.socket) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(sock, selectors.EVENT_READ)
        return bool(selector.select(0))


def _to_json(value: object) -> Any:
    if isinstance(value, bytes | bytearray):
        return {"b64": base64.b64encode(value).decode()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"an input cannot hold a {type(value).__name__}")


def _text(name: str) -> str:
    return name.encode("latin-1").decode()


def _from_json(value: Any, dtype: str) -> NDArray[Any]:
    if dtype != "DT_STRING":
        return np.array(value, _DTYPES.get(dtype, dtype.removeprefix("DT_").removeprefix("Q").lower()))
    array = np.array(value, object)
    for index, item in np.ndenumerate(array):
        array[index] = base64.b64decode(item["b64"]) if isinstance(item, dict) else item.encode("latin-1")
    return array
