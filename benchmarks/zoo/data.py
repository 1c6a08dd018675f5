"""Synthetic inputs with the texture of real ones."""

from collections.abc import Iterable, Mapping, Sequence
from string import ascii_lowercase

import numpy as np
import tensorflow as tf
from numpy.random import Generator


def strings(values: Iterable[str | bytes]) -> np.ndarray:
    return np.array([tf.compat.as_bytes(value) for value in values], dtype=object)


def skewed(rng: Generator, limit: int | np.ndarray, *shape: int) -> np.ndarray:
    """Ids below `limit`, the low ones being the popular ones."""
    return (limit * rng.random(shape) ** 3).astype(np.int64)


def words(rng: Generator, count: int) -> list[str]:
    """Distinct words."""
    found: dict[str, None] = {}
    while len(found) < count:
        found["".join(ascii_lowercase[i] for i in rng.integers(26, size=rng.integers(2, 10)))] = None
    return list(found)


def documents(rng: Generator, lexicon: Sequence[str], batch: int, length: int) -> np.ndarray:
    """Texts of up to `length` words, with capitals and punctuation."""

    def document() -> str:
        count = int(rng.integers(length // 2, length + 1))
        styles = rng.choice(["{}", "{},", "{}.", "({})", "{}!"], count, p=[0.85, 0.06, 0.06, 0.02, 0.01])
        chosen = (lexicon[i] for i in skewed(rng, len(lexicon), count))
        cased = (word.title() if rng.random() < 0.1 else word for word in chosen)
        return " ".join(style.format(word) for style, word in zip(styles, cased, strict=True))

    return strings(document() for _ in range(batch))


def padded_tokens(rng: Generator, vocabulary: int, batch: int, length: int) -> np.ndarray:
    """Rows of token ids padded with 0. The first row is full."""
    lengths = np.r_[length, rng.integers(length // 2, length + 1, batch - 1)]
    tokens = 1 + skewed(rng, vocabulary - 1, batch, length)
    return np.where(np.arange(length) < lengths[:, None], tokens, 0).astype(np.int32)


def images(rng: Generator, batch: int, height: int, width: int) -> np.ndarray:
    """RGB in [0, 1], with detail at every scale and a different character in each image."""
    total = np.zeros((batch, height, width, 3), np.float32)
    for cells in (2, 6, 20, 64, 160):
        noise = rng.standard_normal((batch, cells, cells, 3)) * rng.uniform(0.3, 1, (batch, 1, 1, 1))
        total += tf.image.resize(noise / cells**0.3, (height, width)).numpy()
    return np.clip(0.5 + 0.3 * total, 0, 1)


def example(features: Mapping[str, Sequence | np.ndarray]) -> bytes:
    """A serialized tf.Example. Features without values are left out."""
    message = tf.train.Example()
    for name, values in features.items():
        if len(values) == 0:
            continue
        feature, array = message.features.feature[name], np.asarray(values)
        if array.dtype.kind == "f":
            feature.float_list.value.extend(array.tolist())
        elif array.dtype.kind == "i":
            feature.int64_list.value.extend(array.tolist())
        else:
            feature.bytes_list.value.extend(strings(array.tolist()))
    return message.SerializeToString(deterministic=True)
