"""Preprocessors made with tensorflow-text give the same tokens in Ferroflow."""

import io
import random
import sys
import unicodedata
from collections import Counter

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
import tensorflow_text as text
from tensorflow_text.python.ops.bert_tokenizer import BasicTokenizer

import ferroflow

SENTENCES = [
    "The ferry left at 7:45, twelve minutes late; nobody on the quay seemed to mind.",
    "Die Fähre legte um Viertel vor acht ab, größtenteils leer, weil es draußen stürmte.",
    "Le bac a quitté l'île à l’aube : « personne n'était pressé », écrit Noëlle.",
    "¿Cuánto tarda el transbordador? ¡Mañana saldrá más temprano, señor!",
    "Prom odpłynął spóźniony, a żółty księżyc wciąż świecił nad zatoką.",
    "İstanbul'dan kalkan vapur, IŞIKLARI sönük, ağır ağır ilerliyordu.",
    "Chuyến phà rời bến lúc trời vừa hửng sáng, chở đầy người đi chợ.",
    "Паром отошёл от причала с опозданием, и чайки летели за ним до самого острова.",
    "Το πλοίο έφυγε νωρίς· Ο ΚΑΙΡΟΣ ήταν ήρεμος και η θάλασσα λάδι.",
    "غادرت العبّارة الميناء في الساعة ٧:٤٥، وكان البحر هادئًا.",
    "המעבורת יצאה באיחור, והַיָּם היה שקט.",
    "नौका सुबह पौने आठ बजे घाट से चली, और यात्री चाय पीते रहे।",
    "படகு காலையில் துறைமுகத்தை விட்டுப் புறப்பட்டது.",
    "เรือข้ามฟากออกจากท่าตอนเช้า น้ำนิ่งมาก",
    "渡轮七点四十五分离开码头，海面上一点风也没有。",
    "フェリーは七時四十五分に港を出た。ﾃﾞｯｷには誰もいなかった。",
    "여객선은 아침 일찍 항구를 떠났고, 바다는 잔잔했다.",
    "Ｆｕｌｌ－ｗｉｄｔｈ ﬁsh, ½ price ㎏ ™ x² — 👨‍👩‍👧 🇳🇴 ⛴️ ##hash # a##b",
]
ODD = [
    "",
    " \t\n ",
    "  two  spaces\u00a0and\u3000wide\u2028ones ",
    "soft\u00adhyphen zero\u200bwidth \ufeffmark nul\x00byte bell\x07",
    "un" + "believably" * 30,
    "ᚠᚢᚦ 𐌰𐌱 unseen scripts ☃",
]


def texts():
    """The sentences, decomposed too, and seeded mixtures of their words and of their letters."""
    rng = random.Random(0)
    whole = " ".join(SENTENCES + ODD)
    mixed = [" ".join(rng.choices(whole.split(" "), k=rng.randrange(40))) for _ in range(300)]
    mixed += ["".join(rng.choices(whole, k=rng.randrange(60))) for _ in range(300)]
    decomposed = [unicodedata.normalize("NFD", sentence) for sentence in SENTENCES]
    encoded = [line.encode() for line in SENTENCES + ODD + decomposed + mixed]
    return np.array([*encoded, b"cut \xe6\xb8 and \xff bytes"], object)


def assert_same(path, function, batches, **tracked):
    """Saves `function` of a vector of strings as a SavedModel, and has both runtimes answer each batch."""

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(x):
        parts = tf.nest.flatten(function(x), expand_composites=True)
        return {f"part_{at}": part for at, part in enumerate(parts)}

    module = tf.Module()
    for name, value in tracked.items():
        setattr(module, name, value)
    tf.saved_model.save(module, str(path), serve)
    theirs = tf.saved_model.load(str(path))
    ours = ferroflow.load(path)
    for batch in batches:
        expected = theirs.signatures["serving_default"](x=tf.constant(batch, tf.string))
        got = ours.signatures["serving_default"](x=batch)
        assert got.keys() == expected.keys()
        for name, value in expected.items():
            np.testing.assert_array_equal(got[name], value.numpy(), name, strict=True)


def batches():
    return [texts(), texts()[:1]]


def wordpiece_vocabulary():
    """The commonest pieces of the sentences' words, and most of their letters."""
    counts = Counter()
    for lower_case in (True, False):
        words = BasicTokenizer(lower_case=lower_case).tokenize(SENTENCES).flat_values
        for word in map(bytes.decode, words.numpy()):
            for start in range(len(word)):
                ends = range(start + 1, min(start + 6, len(word)) + 1)
                counts.update("##" * (start > 0) + word[start:end] for end in ends)
    return ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *(piece for piece, _ in counts.most_common(2000))]


@pytest.mark.parametrize("lower_case", [True, False])
def test_bert_preprocessor(tmp_path, lower_case):
    file = tmp_path / "vocabulary.txt"
    file.write_text("\n".join(wordpiece_vocabulary()) + "\n")
    tokenizer = text.BertTokenizer(str(file), lower_case=lower_case)

    def preprocess(x):
        tokens = tokenizer.tokenize_with_offsets(x)
        first, second = tokens[0].merge_dims(1, 2), tokenizer.tokenize(x[::-1]).merge_dims(1, 2)
        segments = text.RoundRobinTrimmer(61).trim([first, second])
        ids, types = text.combine_segments(segments, start_of_sequence_id=2, end_of_segment_id=3)
        return tokens, text.pad_model_inputs(ids, 64), text.pad_model_inputs(types, 64)[0]

    assert_same(tmp_path / "model", preprocess, batches(), tokenizer=tokenizer)


@pytest.mark.parametrize("lower_case", [True, False])
def test_fast_bert_tokenizer(tmp_path, lower_case):
    options = {"lower_case_nfd_strip_accents": lower_case, "support_detokenization": True}
    tokenizer = text.FastBertTokenizer(wordpiece_vocabulary(), **options)

    def preprocess(x):
        tokens = tokenizer.tokenize_with_offsets(x)
        return tokens, tokenizer.detokenize(tokens[0])

    assert_same(tmp_path, preprocess, batches())


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "unigram"},
        {
            "model_type": "unigram",
            "normalization_rule_name": "nmt_nfkc_cf",
            "user_defined_symbols": ["##", "er"],
        },
        {"model_type": "unigram", "byte_fallback": True, "split_digits": True},
        {"model_type": "bpe"},
        {
            "model_type": "bpe",
            "byte_fallback": True,
            "normalization_rule_name": "identity",
            "remove_extra_whitespaces": False,
        },
    ],
    ids=str,
)
def test_sentencepiece_preprocessor(tmp_path, options):
    model = io.BytesIO()
    corpus = [line for line in texts()[:340] if line.strip()]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus),
        model_writer=model,
        vocab_size=1000,
        hard_vocab_limit=False,
        character_coverage=0.99,
        minloglevel=2,
        **options,
    )
    # In TensorFlow the two share one resource, and with it these flags.
    numbers, pieces = (
        text.SentencepieceTokenizer(model.getvalue(), out_type, add_bos=True, add_eos=True)
        for out_type in (tf.int32, tf.string)
    )

    def preprocess(x):
        ids = numbers.tokenize(x)
        return ids.to_tensor(shape=[None, 48]), numbers.detokenize(ids), pieces.tokenize_with_offsets(x)

    assert_same(tmp_path, preprocess, batches(), numbers=numbers, pieces=pieces)


def test_splitters(tmp_path):
    tokenizers = [text.WhitespaceTokenizer(), text.UnicodeScriptTokenizer(), text.RegexSplitter(r"[\pP\pZ]+")]
    assert_same(tmp_path, lambda x: [tokenizer.split_with_offsets(x) for tokenizer in tokenizers], batches())


def test_normalizers_on_every_character(tmp_path):
    """TensorFlow's ICU does not know the characters that Unicode has gained since, so they are left out."""
    assigned = [
        c for c in map(chr, range(sys.maxunicode)) if unicodedata.category(c) not in ("Cn", "Co", "Cs")
    ]
    rng = random.Random(0)
    changing = [c for c in assigned if unicodedata.combining(c) or unicodedata.decomposition(c)]
    pools = [
        changing,
        [c for c in changing if unicodedata.combining(c)],
        "aeiouAEιΣ가각\u1100\u1161\u11a8\u200d",
    ]
    lines = ["".join(assigned[at : at + 50]) for at in range(0, len(assigned), 50)]
    lines += ["".join(rng.choice(rng.choice(pools)) for _ in range(8)) for _ in range(5000)]

    def normalize(x):
        return text.case_fold_utf8(x), [
            text.normalize_utf8(x, form) for form in ("NFC", "NFD", "NFKC", "NFKD")
        ]

    assert_same(tmp_path, normalize, [np.array([line.encode() for line in lines], object)])
