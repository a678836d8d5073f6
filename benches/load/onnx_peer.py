"""Embeds the `body` of every row of a CSV file with onnxruntime, and prints the number of rows.

The model is all-MiniLM-L6-v2 in fp32. As sentence-transformers does, this cuts a text at 256
tokens, so it does the same work as pramen only for texts that are no longer than that.
"""

import argparse
import csv
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from numpy.typing import NDArray
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
DIMENSIONS = 384
MAX_TOKENS = 256
BATCH_TEXTS = 32
# A batch of 32 long texts does not fit in the cache, and is a quarter slower than one at a time.
BATCH_TOKENS = 400


def model_file(name: str) -> str:
    """The path of one of the model's files. Only the first run asks the hub."""
    try:
        return str(hf_hub_download(MODEL, name, local_files_only=True))
    except LocalEntryNotFoundError:
        return str(hf_hub_download(MODEL, name))


def open_session() -> onnxruntime.InferenceSession:
    """A session that computes on the calling thread, so that no idle thread spins."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(
        model_file("onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
    )


def embed_batch(
    session: onnxruntime.InferenceSession, batch: list[list[int]]
) -> NDArray[np.float32]:
    """The normalised mean of each text's token states."""
    ids = np.zeros((len(batch), max(map(len, batch))), dtype=np.int64)
    mask = np.zeros_like(ids)
    for row, tokens in enumerate(batch):
        ids[row, : len(tokens)] = tokens
        mask[row, : len(tokens)] = 1
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    states = session.run(None, inputs)[0]
    sums = np.einsum("btd,bt->bd", states, mask.astype(np.float32))
    vectors: NDArray[np.float32] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return vectors


def batches(lengths: list[int], max_tokens: int) -> Iterator[list[int]]:
    """The rows of each batch. They are sorted by length, so that little is padded."""
    order = sorted(range(len(lengths)), key=lambda row: lengths[row], reverse=True)
    start = 0
    while start < len(order):
        size = max(1, min(BATCH_TEXTS, max_tokens // lengths[order[start]]))
        yield order[start : start + size]
        start += size


def embed(
    session: onnxruntime.InferenceSession,
    tokenizer: Tokenizer,
    texts: list[str],
    batch_tokens: int,
) -> NDArray[np.float32]:
    """One vector for each text. Each core runs one batch at a time."""
    tokens = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    vectors = np.empty((len(texts), DIMENSIONS), dtype=np.float32)

    def run(rows: list[int]) -> None:
        vectors[rows] = embed_batch(session, [tokens[row] for row in rows])

    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(run, batches([len(ids) for ids in tokens], batch_tokens)))
    return vectors


def open_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer.from_file(model_file("tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    return tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a CSV file with the columns id and body")
    parser.add_argument("--batch-tokens", type=int, default=BATCH_TOKENS)
    arguments = parser.parse_args()

    csv.field_size_limit(sys.maxsize)
    with open(arguments.file, newline="", encoding="utf-8") as file:
        texts = [row["body"] for row in csv.DictReader(file)]
    vectors = embed(open_session(), open_tokenizer(), texts, arguments.batch_tokens)
    print(f"vectors\n{len(vectors)}")


if __name__ == "__main__":
    main()
