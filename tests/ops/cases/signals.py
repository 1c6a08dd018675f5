"""Complex numbers, Fourier transforms, audio and CTC."""

import numpy as np
import tensorflow as tf
from kit import f32, i32, i64, op, refused, strings

PRECISIONS = ((np.float32, np.complex64), (np.float64, np.complex128))


def complex_numbers(draw):
    for real, whole in PRECISIONS:
        for shapes in (((2, 3), (2, 3)), ((2, 1), (3,)), ((), (40,)), ((0,), ())):
            yield op(
                "Complex", real=draw(*shapes[0], dtype=real), imag=draw(*shapes[1], dtype=real), Tout=whole
            )
        for name in ("Real", "Imag", "Angle"):
            yield op(name, input=draw(2, 5, dtype=whole), Tout=real)
        yield op("ComplexAbs", x=draw(21, dtype=whole), Tout=real)
        yield op("Conj", input=draw(3, dtype=whole))
        for dtype in (real, whole):
            yield op("ConjugateTranspose", x=draw(2, 3, dtype=dtype), perm=i32([1, 0]))
    for extreme in (3e30 + 4e30j, 3e-30 - 4e-30j):
        yield op("ComplexAbs", x=np.array([extreme, 0], np.complex64))
    yield refused(op("Complex", real=draw(2), imag=draw(3)))


def transforms(draw):
    for real, whole in PRECISIONS:
        for suffix, shape, lengths in (
            ("", (2, 16), [16]),
            ("", (13,), [7]),
            ("", (2, 1), [1]),
            ("2D", (2, 3, 5), [3, 4]),
            ("2D", (4, 6), [3, 5]),
            ("3D", (3, 2, 4), [2, 2, 3]),
        ):
            for name in ("FFT", "IFFT"):
                yield op(name + suffix, input=draw(*shape, dtype=whole))
            yield op("RFFT" + suffix, input=draw(*shape, dtype=real), fft_length=i32(lengths), Tcomplex=whole)
            yield op("IRFFT" + suffix, input=draw(*shape, dtype=whole), fft_length=i32(lengths), Treal=real)
    yield op("RFFT", input=draw(0, 4), fft_length=i32([4]))
    yield op("FFT", input=draw(3, 0, dtype=np.complex64))
    for lengths in ([5], [-1], [2, 2]):
        yield refused(op("RFFT", input=draw(4), fft_length=i32(lengths)))
    yield refused(op("IRFFT", input=draw(3, dtype=np.complex64), fft_length=i32([6])))
    yield refused(op("FFT2D", input=draw(3, dtype=np.complex64)))


def audio(draw):
    sound = draw.uniform(-1.1, 1.1, 9, 2)
    file = tf.audio.encode_wav(sound, 8000).numpy()
    yield op("EncodeWav", audio=sound, sample_rate=i32(44100))
    for samples, channels in ((-1, -1), (12, 3), (4, 1)):
        yield op("DecodeWav", contents=strings(file), desired_samples=samples, desired_channels=channels)
    yield op(
        "DecodeWav",
        contents=strings(file[:12] + b"JUNK\2\0\0\0ab" + file[12:36] + b"LIST\1\0\0\0a" + file[36:]),
    )
    for broken in (
        b"RIFF",
        file[:36],
        file[:-3],
        file[:34] + b"\x08" + file[35:],
        file[:20] + b"\3" + file[21:],
    ):
        yield refused(op("DecodeWav", contents=strings(broken)))
    yield refused(op("EncodeWav", audio=sound, sample_rate=i32(0)))
    yield refused(op("EncodeWav", audio=sound[0], sample_rate=i32(8000)))

    for size, stride, squared in ((12, 5, False), (16, 20, True), (50, 1, False)):
        yield op(
            "AudioSpectrogram", input=draw(40, 2), window_size=size, stride=stride, magnitude_squared=squared
        )
    yield refused(op("AudioSpectrogram", input=draw(40), window_size=8, stride=2))
    powers = draw.uniform(0, 9, 2, 2, 65)
    yield op("Mfcc", spectrogram=powers, sample_rate=i32(16000))
    bank = {"filterbank_channel_count": 6, "dct_coefficient_count": 6, "lower_frequency_limit": 300}
    yield op("Mfcc", spectrogram=powers, sample_rate=i32(8000), **bank)
    yield op("Mfcc", spectrogram=powers, sample_rate=i32(4000))
    yield refused(op("Mfcc", spectrogram=powers[0], sample_rate=i32(8000)))
    yield refused(op("Mfcc", spectrogram=powers, sample_rate=i32(-1)))
    yield refused(op("Mfcc", spectrogram=powers, sample_rate=i32(8000), dct_coefficient_count=41))


def classification(draw):
    for dtype, merges in ((np.float32, False), (np.float64, True)):
        batch = {"inputs": 2 * draw(9, 3, 4, dtype=dtype), "sequence_length": i32([9, 4, 7])}
        yield op("CTCGreedyDecoder", merge_repeated=merges, blank_index=1 if merges else -1, **batch)
        for width, paths in ((1, 1), (3, 2), (20, 4)):
            yield op(
                "CTCBeamSearchDecoder", beam_width=width, top_paths=paths, merge_repeated=merges, **batch
            )
        places = i64([[0, 0], [0, 1], [0, 2], [1, 0], [2, 0], [2, 1]])
        labelled = batch | {"labels_indices": places, "labels_values": i32([1, 1, 2, 0, 2, 0])}
        for collapses in (False, True):
            yield op("CTCLoss", ctc_merge_repeated=merges, preprocess_collapse_repeated=collapses, **labelled)
    yield op(
        "CTCBeamSearchDecoder",
        inputs=draw(30, 4, 5),
        sequence_length=i32([30] * 4),
        beam_width=6,
        top_paths=3,
    )
    short = labelled | {"sequence_length": i32([2, 4, 7])}
    yield op("CTCLoss", ignore_longer_outputs_than_inputs=True, **short)
    yield op("CTCLoss", **labelled | {"sequence_length": i32([3, 4, 7])})
    yield refused(op("CTCLoss", **short))
    yield refused(op("CTCLoss", **labelled | {"labels_values": i32([1, 3, 2, 0, 2, 0])}))
    yield refused(op("CTCLoss", **labelled | {"labels_indices": places[::-1]}))
    yield refused(op("CTCGreedyDecoder", blank_index=4, **batch))
    for fault in (
        {"sequence_length": i32([10, 1, 1])},
        {"sequence_length": i32([1])},
        {"inputs": f32([[1]])},
    ):
        yield refused(op("CTCGreedyDecoder", **batch | fault))
    yield refused(op("CTCBeamSearchDecoder", beam_width=2, top_paths=3, **batch))


def cases(draw):
    for group in (complex_numbers, transforms, audio, classification):
        yield from group(draw)
