"""Prints what Hugging Face's libraries give, as JSON, for agreement_spec.lua.

usage: reference.py tokens MAJOR FILE COUNT   encodes COUNT seeded texts with a tokenizer.json
       reference.py made FOLDER COUNT         writes COUNT small tokenizers of seeded components
       reference.py convert FILE FOLDER       writes a tokenizer.json again in version 2.0
       reference.py chat FILE                 renders the templates of a JSON file

Release 1 of `tokenizers` has no offsets and no trainers, so release 0 is kept beside it, in the
folder tokenizers-0 of the virtual environment.
"""
import json
import os
import random
import sys
import unicodedata

os.environ["TOKENIZERS_PARALLELISM"] = "false"

SENTENCES = """The quick brown fox isn't here, and we'll pay $1,234.50 (really!) for THEY'RE 3rd.
def f(x):\t\treturn {"a": x**2, 'b': [1_000, 0x1F]}  # https://example.org/a?b=c&d
Ça va? L'été à Zürich, straße, İstanbul, Łódź, Ångström, tiếng Việt, œuvre, ǅ ﬁ ½ ² ™ …
Съешь же ещё этих мягких французских булок. ΟΔΥΣΣΕΥΣ καὶ τὸ ἄστυ.
今天天气很好，我们去公园。吾輩は猫である。ｶﾞｷﾞ ＡＢＣ１２３ 다람쥐 헌 쳇바퀴에 타고파
مرحبا بالعالم ١٢٣ שָׁלוֹם עוֹלָם नमस्ते दुनिया क़िला বাংলা தமிழ் สวัสดีครับ น้ำ ខ្មែរ
👨‍👩‍👧 🇫🇷 👍🏽 ❤️ 1️⃣ 𝒜𝔅 ▁ ## Ġ""".split("\n")
BLOCKS = [(0x20, 0x7E), (0xA0, 0x24F), (0x300, 0x36F), (0x370, 0x52F), (0x590, 0x6FF),
          (0x900, 0xDFF), (0xE00, 0xFFF), (0x10A0, 0x11FF), (0x1200, 0x137F), (0x1E00, 0x1FFF),
          (0x2000, 0x2BFF), (0x3000, 0x33FF), (0x4E00, 0x9FFF), (0xAC00, 0xD7A3), (0xF900, 0xFFFD),
          (0x1D400, 0x1D7FF), (0x1F300, 0x1F64F), (0x20000, 0x2A6D6)]
GAPS = [" "] * 12 + ["", "", "  ", "   ", "\n", "\r\n", "\t", " \n ", "\u00a0", "\u3000", "\u2028"]
CONTROLS = "\0\x01\x0b\x1f\x7f\x85\xad\u180e\u200b\u200d\ufeff\ufffd\ue000"


def seeded_text(draw, added):
    parts = []
    for _ in range(draw.randrange(12)):
        kind = draw.random()
        if kind < 0.5:
            sentence = draw.choice(SENTENCES)
            start = draw.randrange(len(sentence))
            word = sentence[start:start + draw.randrange(1, 25)]
            parts.append(unicodedata.normalize("NFD", word) if kind < 0.1 else word)
        elif kind < 0.85:
            block = draw.choice(BLOCKS)
            word = (chr(draw.randint(*block)) for _ in range(draw.randrange(1, 7)))
            # Libraries differ about the characters of recent versions of Unicode.
            parts.append("".join(c for c in word if unicodedata.ucd_3_2_0.category(c) != "Cn"
                                 or ord(c) >= 0x1F300))
        elif kind < 0.93 and added:
            parts.append(draw.choice(added))
        elif kind < 0.97:
            parts.append(draw.choice(CONTROLS))
        else:
            parts.append(draw.choice("a0.é日") * draw.randrange(130))
        parts.append(draw.choice(GAPS))
    return "".join(parts)[:draw.choice([None, -1])]


def library(major):
    if major == "0":
        sys.path.insert(0, os.path.join(sys.prefix, "tokenizers-0"))
    import tokenizers
    assert tokenizers.__version__.startswith(major + "."), tokenizers.__version__
    return tokenizers


def byte_offsets(encoding, texts):
    """As Rekindle gives them: the first and last byte, from 1."""
    offsets = []
    for (start, end), which in zip(encoding.offsets, encoding.sequence_ids):
        text = texts[which or 0]
        offsets.append([len(text[:start].encode()) + 1, len(text[:end].encode())])
    return offsets


def offsets_are_sound(tokenizer, definition, text):
    """The library shifts its offsets after two kinds of dropped character, and Rekindle does not."""
    model = definition["model"]
    if "Precompiled" in str(definition["normalizer"]):
        if any(not tokenizer.normalizer.normalize_str("a" + c)[1:] for c in set(text)):
            return False
    if "merges" in model and not model.get("unk_token"):
        return "".join(text.split()) in "".join(tokenizer.decode(tokenizer.encode(text).ids, False).split())
    return True


def tokens(major, path, count):
    tokenizer = library(major).Tokenizer.from_file(path)
    definition = json.load(open(path))
    added = [token["content"] for token in definition["added_tokens"]]
    definition["normalizer"] = str(definition["normalizer"])[:200]
    if major == "0":
        tokenizer.no_padding()
    else:
        tokenizer.padding = tokenizer.truncation = None
        tokenizer = tokenizer.compile()
    draw, cases = random.Random(1), []
    for i in range(int(count)):
        case = {"texts": [seeded_text(draw, added)]}
        if major == "0":
            tokenizer.no_truncation()
            if i % 5 == 0:
                case["texts"].append(seeded_text(draw, added))
            if i % 3 == 0:
                length, side = draw.randrange(8, 60), draw.choice(["left", "right"])
                case["options"] = {"maxLength": length, "truncationSide": side}
                tokenizer.enable_truncation(length, direction=side)
        encoding = tokenizer.encode(*case["texts"])
        case["ids"] = [id + 1 for id in encoding.ids]
        case["typeIds"] = [id + 1 for id in encoding.type_ids]
        case["decoded"] = [tokenizer.decode(encoding.ids, skip) for skip in (True, False)]
        if major == "0":
            tokenizer.no_truncation()
            if all(offsets_are_sound(tokenizer, definition, text) for text in case["texts"]):
                case["offsets"] = byte_offsets(encoding, case["texts"])
        cases.append(case)
    return cases


LLAMA3 = (r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
          r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+")


def made(folder, count):
    t = library("0")
    n, p, d, m = t.normalizers, t.pre_tokenizers, t.decoders, t.models
    draw = random.Random(2)
    corpus = [seeded_text(draw, []) for _ in range(60)]
    pick, flip = draw.choice, lambda: draw.random() < 0.5
    behavior = lambda: pick(["removed", "isolated", "merged_with_previous", "merged_with_next",
                             "contiguous"])
    scheme = lambda: pick(["always", "first", "never"])
    pattern = lambda: pick([" ", "a", "日", "th"] + [t.Regex(source) for source in (
        LLAMA3, r"\s+", r"\d{2}", r"\w+", r"[\p{Han}\p{P}]", r"\bt", r"^\S", r"[^\s\w]+$")])
    for i in range(int(count)):
        normalizers = [n.NFC(), n.NFD(), n.NFKC(), n.NFKD(), n.Lowercase(), n.StripAccents(),
                       n.Nmt(), n.Strip(flip(), flip()), n.Prepend("▁"), n.ByteLevel(),
                       n.Replace(pattern(), pick(["", "▁", "xy"])),
                       n.BertNormalizer(flip(), flip(), pick([None, True, False]), flip())]
        splitters = [p.Whitespace(), p.WhitespaceSplit(), p.BertPreTokenizer(), p.Digits(flip()),
                     p.Punctuation(behavior()), p.CharDelimiterSplit("e"),
                     p.Split(pattern(), behavior(), flip()), p.Split(pattern(), behavior(), flip()),
                     p.ByteLevel(flip(), use_regex=flip()), p.Metaspace("▁", scheme(), flip())]
        decoders = [d.ByteLevel(), d.WordPiece(cleanup=flip()), d.Metaspace("▁", scheme()),
                    d.BPEDecoder(), d.Sequence([d.Replace("▁", " "), d.ByteFallback(), d.Fuse(),
                                                d.Strip(" ", 1, 0)])]
        common = dict(vocab_size=900, special_tokens=["<unk>"], show_progress=False)
        affixes = pick([{}, {}, {"end_of_word_suffix": "</w>"}, {"continuing_subword_prefix": "##"}])
        model, trainer = [
            (m.BPE(unk_token="<unk>", fuse_unk=flip(), ignore_merges=flip(), **affixes),
             t.trainers.BpeTrainer(limit_alphabet=150, **common, **affixes)),
            (m.WordPiece(unk_token="<unk>"), t.trainers.WordPieceTrainer(**common)),
            (m.Unigram(), t.trainers.UnigramTrainer(unk_token="<unk>", **common)),
            (m.WordLevel(unk_token="<unk>"), t.trainers.WordLevelTrainer(**common)),
        ][i % 4]
        tokenizer = t.Tokenizer(model)
        tokenizer.normalizer = n.Sequence(draw.sample(normalizers, draw.randrange(3)))
        tokenizer.pre_tokenizer = p.Sequence(draw.sample(splitters, draw.randrange(3)))
        tokenizer.decoder = pick(decoders)
        tokenizer.train_from_iterator(corpus, trainer)

        definition = json.loads(tokenizer.to_str())
        model, names = definition["model"], ["<0x%02X>" % byte for byte in range(256)]
        if "byte_fallback" in model and not affixes and flip():
            model["byte_fallback"] = True
            if model["type"] == "BPE":
                model["vocab"].update({name: len(model["vocab"]) + k for k, name in enumerate(names)})
            else:
                model["vocab"] += [[name, 0.0] for name in names]
        tokenizer = t.Tokenizer.from_str(json.dumps(definition))
        tokenizer.add_tokens([t.AddedToken(word, single_word=flip(), lstrip=flip(), rstrip=flip(),
                                           normalized=False) for word in ("<Mask>", "fox", "foxes")])
        os.makedirs(f"{folder}/{i}")
        tokenizer.save(f"{folder}/{i}/tokenizer.json")
    return []


def convert(path, folder):
    library("1").Tokenizer.from_file(path).save(folder + "/tokenizer.json")
    return []


def chat(path):
    """With the settings and the additions that transformers gives Jinja."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True,
                                          extensions=["jinja2.ext.loopcontrols"])
    jinja.filters["tojson"] = lambda value, **how: json.dumps(value, ensure_ascii=False, **how)
    cases = json.load(open(path))
    return [jinja.from_string(source).render(cases["variables"]) for source, _ in cases["templates"]]


if __name__ == "__main__":
    json.dump(globals()[sys.argv[1]](*sys.argv[2:]), sys.stdout)
