"""Writes `fixtures/`: tiny models with random weights, and their vectors by sentence-transformers.

    pip install torch sentence-transformers==6.3.0 transformers==5.27.1
    python make_fixtures.py

Each architecture has a folder, saved by sentence-transformers itself. A case in `cases.json` is one
of those folders with some of its small files changed, and the vectors of some texts.
"""

import json
import shutil
import string
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Normalize,
    Pooling,
    Transformer,
)
from tokenizers.pre_tokenizers import ByteLevel

FIXTURES = Path(__file__).parent / "fixtures"
HIDDEN_SIZE = 24
WORDS = ["the", "parcel", "came", "late", "good", "query", "text", "one", "two"]
LETTERS = [*string.ascii_lowercase, *"TPé東:.,"]

FEW_TEXTS = ["", "The Parcel came late.", " café  東東, [SEP] good "]
MANY_TEXTS = [
    *FEW_TEXTS,
    "one\ntwo\t🎉",
    "one <pad> two <mask> </s> [PAD]",
    # Long enough to reach every one of MPNet's buckets of distance.
    " ".join(WORDS[index * index % 7] for index in range(110)),
]

POOLING = "1_Pooling/config.json"
PROMPTS = "config_sentence_transformers.json"
TRANSFORMER = "sentence_bert_config.json"
TOKENIZER_SETTINGS = "tokenizer_config.json"
MODULES = "modules.json"


@dataclass
class Case:
    name: str
    model: str = "bert"
    # Files to replace, or with None to remove.
    replace: dict[str, Any] = field(default_factory=dict)
    # Keys to set in a file.
    update: dict[str, dict[str, Any]] = field(default_factory=dict)
    prompt_name: str | None = None
    texts: list[str] = field(default_factory=lambda: FEW_TEXTS)


def word_pieces(special_tokens: list[str]) -> dict[str, int]:
    tokens = special_tokens + WORDS + LETTERS + [f"##{letter}" for letter in LETTERS]
    return {token: index for index, token in enumerate(tokens)}


def byte_pairs() -> Any:
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    merges: list[Any] = []
    for word in WORDS:
        marked = f"Ġ{word}"
        for end in range(2, len(marked) + 1):
            if marked[:end] not in tokens:
                tokens.append(marked[:end])
                merges.append((marked[: end - 1], marked[end - 1]))
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return transformers.RobertaTokenizer(vocab=vocabulary, merges=merges)


def unigrams() -> Any:
    special = [(token, 0.0) for token in ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]]
    words = [(f"▁{word}", -2.0) for word in WORDS]
    letters = [(letter, -5.0) for letter in ["▁", *LETTERS]]
    return transformers.XLMRobertaTokenizer(vocab=special + words + letters)


def save_model(name: str, tokenizer: Any, positions: int, dtype: torch.dtype) -> None:
    config = transformers.AutoConfig.for_model(
        name,
        vocab_size=len(tokenizer),
        hidden_size=HIDDEN_SIZE,
        intermediate_size=40,
        num_hidden_layers=2,
        num_attention_heads=3,
        max_position_embeddings=positions,
        # Large enough that ignoring it shows.
        layer_norm_eps=0.01,
    )
    auto_model: Any = transformers.AutoModel
    model = auto_model.from_config(config)
    torch.manual_seed(1)
    # The usual initialisation is so small that attention and activations would hardly matter.
    for key, parameter in model.named_parameters():
        mean = 1.0 if key.endswith("LayerNorm.weight") else 0.0
        deviation = 1.5 if "relative_attention_bias" in key else 0.3
        torch.nn.init.normal_(parameter, mean, deviation)

    folder = FIXTURES / name
    with tempfile.TemporaryDirectory() as plain:
        model.save_pretrained(plain)
        tokenizer.save_pretrained(plain)
        modules = [Transformer(plain), Pooling(HIDDEN_SIZE), Normalize()]
        SentenceTransformer(modules=modules).save(str(folder), create_model_card=False)
    weights = folder / "model.safetensors"
    save_file({key: value.to(dtype) for key, value in load_file(weights).items()}, weights)
    for path in folder.rglob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text())) + "\n")


def old_modules(*classes: str) -> list[dict[str, Any]]:
    """`modules.json` as older versions wrote it."""
    return [
        {
            "idx": index,
            "name": str(index),
            "path": f"{index}_{name}" if index else "",
            "type": f"sentence_transformers.models.{name}",
        }
        for index, name in enumerate(classes)
    ]


def pooling_cases() -> list[Case]:
    unnormalised = old_modules("Transformer", "Pooling")
    prompt = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    modes = list(Pooling.POOLING_MODES)
    flags = ["lasttoken", "weightedmean_tokens", "mean_sqrt_len_tokens", "mean_tokens"]
    flags += ["max_tokens", "cls_token"]

    def case(name: str, settings: dict[str, Any], prompts: dict[str, Any] | None = None) -> Case:
        pooling = {"word_embedding_dimension": HIDDEN_SIZE, **settings}
        return Case(
            name,
            replace={MODULES: unnormalised, POOLING: pooling},
            update={PROMPTS: prompts or {}},
        )

    return [
        *(case(f"pooling mode {mode}", {"pooling_mode": mode}) for mode in modes),
        case("pooling flag cls", {"pooling_mode_cls_token": True}),
        case("no pooling flag set", {"pooling_mode_cls_token": False}),
        case("every pooling flag", {f"pooling_mode_{flag}": True for flag in flags}),
        case("mode overrides flag", {"pooling_mode": "max", "pooling_mode_cls_token": True}),
        case("prompt not pooled", {"pooling_mode": modes[::-1], "include_prompt": False}, prompt),
        case("no prompt to leave out", {"include_prompt": False}),
    ]


def cases() -> list[Case]:
    prompts = {"prompts": {"query": "query: ", "text": "te"}, "default_prompt_name": "query"}
    old_layout = {
        MODULES: old_modules("Transformer", "Pooling", "Normalize"),
        POOLING: {"word_embedding_dimension": HIDDEN_SIZE, "pooling_mode_mean_tokens": True},
        TRANSFORMER: {"max_seq_length": 128, "do_lower_case": False},
        PROMPTS: None,
        "2_Normalize/config.json": None,
    }
    marker_only = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    architectures = ["bert", "mpnet", "roberta", "xlm-roberta"]
    return [
        *(Case(name, name, texts=MANY_TEXTS) for name in architectures),
        *pooling_cases(),
        Case("old layout", replace=old_layout),
        *(
            Case(f"activation {name}", update={"config.json": {"hidden_act": name}})
            for name in ["gelu_new", "gelu_pytorch_tanh", "relu"]
        ),
        Case("default prompt", update={PROMPTS: prompts}),
        Case("named prompt", update={PROMPTS: prompts}, prompt_name="text", texts=["xt one"]),
        Case("prompt in byte pairs", "roberta", update={PROMPTS: prompts}),
        Case("truncated", update={PROMPTS: {"truncate_dim": 10}}),
        Case("lower case", "xlm-roberta", update={TRANSFORMER: {"do_lower_case": True}}),
        Case("cased", update={TOKENIZER_SETTINGS: {"do_lower_case": False}}),
        Case(
            "accents kept, Chinese not split",
            update={TOKENIZER_SETTINGS: {"strip_accents": False, "tokenize_chinese_chars": False}},
        ),
        Case("prefix space", "roberta", update={TOKENIZER_SETTINGS: {"add_prefix_space": True}}),
        Case(
            "no split at white space",
            "xlm-roberta",
            update={"tokenizer.json": {"pre_tokenizer": marker_only}},
        ),
    ]


def run(case: Case) -> dict[str, Any]:
    """The case, with what sentence-transformers gives for it."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(shutil.copytree(FIXTURES / case.model, Path(temporary) / "model"))
        for file, content in case.replace.items():
            (folder / file).unlink(missing_ok=True)
            if content is not None:
                (folder / file).write_text(json.dumps(content))
        for file, changes in case.update.items():
            path = folder / file
            path.write_text(json.dumps(json.loads(path.read_text()) | changes))
        model = SentenceTransformer(str(folder), model_kwargs={"dtype": torch.float32})
        vectors = model.encode(case.texts, prompt_name=case.prompt_name)
    rounded = [[round(float(value), 6) for value in vector] for vector in vectors]
    return asdict(case) | {"vectors": rounded}


def main() -> None:
    shutil.rmtree(FIXTURES, ignore_errors=True)
    bert = word_pieces(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    mpnet = word_pieces(["<s>", "<pad>", "</s>", "[UNK]", "<mask>"])
    save_model("bert", transformers.BertTokenizer(vocab=bert), 300, torch.float32)
    save_model("mpnet", transformers.MPNetTokenizer(vocab=mpnet), 130, torch.float16)
    save_model("roberta", byte_pairs(), 130, torch.bfloat16)
    save_model("xlm-roberta", unigrams(), 130, torch.float16)
    lines = [json.dumps(run(case), separators=(",", ":")) for case in cases()]
    (FIXTURES / "cases.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
