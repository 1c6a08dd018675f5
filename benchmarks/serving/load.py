"""Clients that keep calling, each in a thread."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from serving.server import Call


@dataclass
class Record:
    latencies: list[float] = field(default_factory=list)
    failure: Exception | None = None
    """What ended the client, if anything did."""


@contextmanager
def load(calls: Sequence[Call], pause: float = 0) -> Iterator[list[Record]]:
    is_over, records = threading.Event(), [Record() for _ in calls]

    def work(call: Call, record: Record) -> None:
        try:
            while not is_over.wait(pause):
                start = time.perf_counter()
                call()
                record.latencies.append(time.perf_counter() - start)
        except Exception as failure:  # noqa: BLE001 (whoever reads the record raises it)
            record.failure = failure

    threads = [threading.Thread(target=work, args=pair) for pair in zip(calls, records, strict=True)]
    for thread in threads:
        thread.start()
    try:
        yield records
    finally:
        is_over.set()
        for thread in threads:
            thread.join()


def answered(records: Sequence[Record]) -> int:
    for record in records:
        if record.failure:
            raise record.failure
    return sum(len(record.latencies) for record in records)
