"""The ops of tensorflow-text. `tests/tensorflow/test_text.py` has whole preprocessors, with larger models."""

import io
import tempfile
from functools import partial

import numpy as np
import sentencepiece
import tensorflow as tf
import tensorflow_text as text
from kit import graph, i32, i64, refused, strings
from tensorflow_text.python.ops.fast_wordpiece_tokenizer import gen_fast_wordpiece_tokenizer as fast
from tensorflow_text.python.ops.normalize_ops import gen_normalize_ops
from tensorflow_text.python.ops.regex_split_ops import gen_regex_split_ops
from tensorflow_text.python.ops.sentencepiece_tokenizer import gen_sentencepiece_tokenizer as pieces
from tensorflow_text.python.ops.trimmer_ops import gen_trimmer_ops
from tensorflow_text.python.ops.unicode_script_tokenizer import gen_unicode_script_tokenizer
from tensorflow_text.python.ops.whitespace_tokenizer import (
    gen_whitespace_tokenizer,
    gen_whitespace_tokenizer_v2,
)
from tensorflow_text.python.ops.wordpiece_tokenizer import gen_wordpiece_tokenizer

SENTENCES = [
    "The river runs, unhurried.",
    "",
    "  Größe\u00a0ﬁ  ①\tКто 川 ! ?",
    "e\u0301\u0323 한\u1112\u1161 Σ\u00adΪ",
]
TEXT = strings([sentence.encode() for sentence in SENTENCES] + [b"A\xff\xe2\x82 b\x00c"])
VOCABULARY = ["[UNK]", "un", "##hurried", "##hur", "r", "run", "##s", "##ö", "Gr", ",", "川", "The"]
WORDS = strings(
    [word.encode() for word in ["unhurried", "runs", "", "Größe", "Grö", "##s", "川", "unhurriedsss"]]
)


def normalizers():
    yield graph("CaseFoldUTF8", gen_normalize_ops.case_fold_utf8, TEXT)

    def with_offsets(form):
        def build(x, offsets, splits):
            normalized, offsets_map = gen_normalize_ops.normalize_utf8_with_offsets_map(x, form)
            return normalized, gen_normalize_ops.find_source_offsets(offsets_map, offsets, splits)

        return build

    offsets = np.tile(np.arange(-1, 40), len(TEXT))
    for form in ("NFC", "nfd", "NFKC", "NFKD"):
        yield graph("NormalizeUTF8", lambda x, form=form: gen_normalize_ops.normalize_utf8(x, form), TEXT)
        yield graph("FindSourceOffsets", with_offsets(form), TEXT, offsets, np.arange(len(TEXT) + 1) * 41)
    yield refused(graph("NormalizeUTF8", lambda x: gen_normalize_ops.normalize_utf8(x, "NFX"), TEXT))
    yield refused(graph("FindSourceOffsets", with_offsets("NFC"), TEXT, i64([0]), i64([0, 1])))


def splitters():
    def by_regex(delimiter, kept):
        split = gen_regex_split_ops.regex_split_with_offsets
        return graph("RegexSplitWithOffsets", split, TEXT, strings(delimiter), strings(kept))

    for delimiter, kept in [(rb"(\s+|\p{P})", rb"\p{P}"), (b"(r)(u)?", b""), (rb"(^.)", b".*"), (b" ", b"")]:
        yield by_regex(delimiter, kept)
    yield from (
        refused(by_regex(b"([)", b"")),
        refused(by_regex(b"( )", b"*")),
        refused(by_regex([b"( )"], b"")),
    )

    spaces = text.WhitespaceTokenizer()._config
    split = gen_whitespace_tokenizer_v2.tf_text_whitespace_tokenize_with_offsets_v2
    yield graph("WhitespaceTokenizeWithOffsetsV2", lambda x: split(x, spaces), TEXT)
    codes, splits = i32([*map(ord, "".join(SENTENCES)), -5]), np.cumsum([0, *map(len, SENTENCES), 1])
    split_codes = gen_whitespace_tokenizer.whitespace_tokenize_with_offsets
    yield graph("WhitespaceTokenizeWithOffsets", split_codes, codes, i32(splits))
    for keep in (False, True):
        by_script = partial(
            gen_unicode_script_tokenizer.unicode_script_tokenize_with_offsets, keep_whitespace=keep
        )
        yield graph("UnicodeScriptTokenizeWithOffsets", by_script, codes, splits)


def wordpieces():
    def by_table(key_type=tf.string, **changes):
        def build(words):
            table = tf.raw_ops.HashTableV2(key_dtype=key_type, value_dtype=tf.int64)
            keys = VOCABULARY if key_type == tf.string else i64(range(len(VOCABULARY)))
            values = i64(range(len(VOCABULARY)))
            options = {
                "suffix_indicator": "##",
                "max_bytes_per_word": 10,
                "use_unknown_token": True,
            } | changes
            with tf.control_dependencies(
                [tf.raw_ops.LookupTableImportV2(table_handle=table, keys=keys, values=values)]
            ):
                return gen_wordpiece_tokenizer.wordpiece_tokenize_with_offsets(
                    words, table, unknown_token="[UNK]", **options
                )

        return graph("WordpieceTokenizeWithOffsets", build, WORDS)

    yield by_table()
    yield by_table(use_unknown_token=False, max_chars_per_token=3, output_row_partition_type="row_splits")
    yield by_table(split_unknown_characters=True)
    yield by_table(split_unknown_characters=True, use_unknown_token=False)

    model = text.FastWordpieceTokenizer(
        VOCABULARY, "##", 10, no_pretokenization=True, support_detokenization=True
    )._model
    model = np.asarray(model)
    yield graph("FastWordpieceTokenizeWithOffsets", fast.fast_wordpiece_tokenize_with_offsets, WORDS, model)
    detokenize = fast.tf_text_fast_wordpiece_detokenize
    yield graph("FastWordpieceDetokenize", detokenize, i32([6, 1, 2, 5, 6, 0]), i64([0, 5, 5, 6]), model)


def trimmers(draw):
    segments = [draw(9, dtype=np.int32), draw(7, dtype=np.int32), draw(4, dtype=np.int32)]
    splits = [i64([0, 5, 6, 9]), i64([0, 5, 5, 7]), i64([0, 1, 2, 4])]
    for name in ("tf_text_round_robin_trim", "tf_text_round_robin_generate_masks"):
        for budget in (0, 4, 6):
            trim = getattr(gen_trimmer_ops, name)
            yield graph(
                "RoundRobin",
                lambda most, *xs, trim=trim: trim(most, xs[:3], xs[3:]),
                i32(budget),
                *segments,
                *splits,
            )


def train(**options):
    """A small model, with a few rules of normalization in place of Unicode's."""
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as rules:
        rules.write("FB01\t66 69\nA0\t20\n9\t20\nAD\t\n65 301\tE9\n")
        rules.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(
                [SENTENCES[0], SENTENCES[2], "the runner rides the river", "fine fir"] * 5
            ),
            model_writer=model,
            normalization_rule_tsv=rules.name,
            hard_vocab_limit=False,
            minloglevel=2,
            **({"vocab_size": 50} | options),
        )
    # The trainer notes the path of the rules, which differs from run to run.
    return model.getvalue().replace(rules.name.encode(), b"-" * len(rules.name))


def sentencepieces():
    def with_model(name, model, function, *inputs):
        return graph(name, lambda *xs: function(pieces.sentencepiece_op(model=model), *xs), *inputs)

    def round_trip(handle, x, bos, eos, reverse):
        options = (0, 1.0, bos, eos, reverse)
        ids, splits = pieces.sentencepiece_tokenize_op(handle, x, *options)
        tokens = pieces.sentencepiece_tokenize_with_offsets_op(handle, x, *options, tf.string, tf.int32)
        spelled = [
            pieces.sentencepiece_detokenize_op(handle, row, splits, False, False, reverse)
            for row in (ids, tokens[0])
        ]
        return ids, tokens, spelled

    unigram = train(user_defined_symbols=["er r", "①"])
    models = [
        (unigram, True, True, False),
        (train(model_type="bpe", vocab_size=310, byte_fallback=True), False, True, True),
        (
            train(model_type="bpe", user_defined_symbols=["ive"], remove_extra_whitespaces=False),
            False,
            False,
            False,
        ),
        (train(treat_whitespace_as_suffix=True), True, False, True),
        (train(model_type="word", add_dummy_prefix=False), False, False, False),
        (train(model_type="char"), False, False, False),
    ]
    for model, *flags in models:
        yield with_model("SentencepieceTokenizeOp", model, round_trip, TEXT, *flags)

    def vocabulary(handle, ids, names):
        by_id, by_name = pieces.sentencepiece_id_to_string_op, pieces.sentencepiece_string_to_id_op
        return pieces.sentencepiece_vocab_size_op(handle), by_id(handle, ids), by_name(handle, names)

    yield with_model(
        "SentencepieceVocabSizeOp", unigram, vocabulary, i32([0, 2, 7, 9]), strings([b"r", b"<s>", b"?!"])
    )
    for model in (b"", b"\xff"):
        yield refused(with_model("SentencepieceOp", model, pieces.sentencepiece_vocab_size_op))
    yield refused(
        with_model("SentencepieceTokenizeOp", train(bos_id=-1), round_trip, TEXT, True, False, False)
    )
    arguments = (i32([999]), i64([0, 1]), False, False, False)
    yield refused(
        with_model("SentencepieceDetokenizeOp", unigram, pieces.sentencepiece_detokenize_op, *arguments)
    )


def cases(draw):
    yield from normalizers()
    yield from splitters()
    yield from wordpieces()
    yield from trimmers(draw)
    yield from sentencepieces()
