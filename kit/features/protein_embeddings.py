"""Embed proteins with a protein language model. Requires the `plm` extra."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from kit.cluster.executors import map_jobs
from kit.fingerprint.hashing import digest, hash_file
from kit.io.files import mark_in_use

MODELS = {
    "prot_t5": "Rostlab/prot_t5_xl_half_uniref50-enc",
    "prot_bert": "Rostlab/prot_bert",
    "esm2": "facebook/esm2_t33_650M_UR50D",
    "ankh": "ElnaggarLab/ankh-large",
}
_RESIDUES = "ACDEFGHIKLMNPQRSTVWYX"


def embed(
    sequences: Iterable[str], model: str, cache: Path, window: int = 1022, batch: int = 8192
) -> np.ndarray:
    """Embed proteins as the mean over their residues of the model's last hidden layer.

    Parameters
    ----------
    sequences : iterable of str
        Amino acid sequences.
    model : str
        A key of `MODELS`, a name on the Hugging Face Hub, or a directory. It runs on a GPU if
        one is available.
    cache : Path
        The cache directory. Each batch is saved when it completes, so an interrupted call resumes.
    window : int
        A longer sequence is split into equal windows of at most this many residues.
    batch : int
        The number of residues per batch, including padding. Windows are batched by length.

    Returns
    -------
    ndarray of float32, of shape (n_sequences, hidden_size)
    """
    name = MODELS.get(model, model)
    name = str(Path(name).resolve()) if Path(name).is_dir() else name
    version = _get_model_version(name)
    sequence_windows = [_split_windows(sequence.upper(), window) for sequence in sequences]
    path = cache / f"plm-{digest(version, hash_file(__file__))}.sqlite"
    with mark_in_use(cache), closing(sqlite3.connect(path, timeout=600)) as database:
        database.execute("CREATE TABLE IF NOT EXISTS means (residues TEXT PRIMARY KEY, mean BLOB)")
        cached = {residues for (residues,) in database.execute("SELECT residues FROM means")}
        batches = list(_iter_batches(set().union(*sequence_windows) - cached, batch))
        results = _embed_batches(name, version, batches)
        for rows in tqdm(results, "embedding", len(batches), unit="batch", mininterval=10):
            with database:
                database.executemany("INSERT OR REPLACE INTO means VALUES (?, ?)", rows)
        return np.array([_load_embedding(database, windows) for windows in sequence_windows])


def _load_embedding(database: sqlite3.Connection, windows: list[str]) -> np.ndarray:
    """Average the cached embeddings of a sequence's windows, weighted by length."""
    query = "SELECT mean FROM means WHERE residues = ?"
    blobs = (database.execute(query, [window]).fetchone()[0] for window in windows)
    means = [np.frombuffer(blob, np.float32) for blob in blobs]
    return np.average(means, axis=0, weights=list(map(len, windows))).astype(np.float32)


def _split_windows(sequence: str, max_length: int) -> list[str]:
    """Split a sequence into the fewest windows of equal length, to within one residue."""
    if not sequence:
        raise ValueError("sequences contains an empty sequence, which has no embedding.")
    length, count = len(sequence), -(-len(sequence) // max_length)
    return [sequence[i * length // count : (i + 1) * length // count] for i in range(count)]


def _iter_batches(windows: set[str], max_residues: int) -> Iterator[list[str]]:
    longest_first, start = sorted(windows, key=lambda window: (-len(window), window)), 0
    while start < len(longest_first):
        size = max(1, max_residues // len(longest_first[start]))
        yield longest_first[start : start + size]
        start += size


def _embed_batches(name: str, version: str, batches: list[list[str]]) -> Iterator[Any]:
    """Yield each batch's rows in order of completion, locally or on the cluster."""
    try:
        yield from map_jobs(
            _embed_batch, (name, version), batches, libraries=("torch", "transformers")
        )
    finally:
        _load_encoder.cache_clear()


def _embed_batch(name: str, version: str, windows: list[str]) -> list[tuple[str, bytes]]:
    means = _load_encoder(name, version)(windows)
    return [(window, mean.tobytes()) for window, mean in zip(windows, means, strict=True)]


@lru_cache(1)
def _load_encoder(name: str, version: str) -> "_Encoder":
    if _get_model_version(name) != version:
        raise ValueError(
            f"A worker has a different version of {name}. Install the same one on every worker."
        )
    return _Encoder(name)


def _get_model_version(name: str) -> str:
    try:
        import transformers
    except ImportError:
        raise ImportError(
            "embed requires the plm extra. Run: pip install 'kaggle-kit[plm]'"
        ) from None
    files = sorted(Path(name).glob("*")) if Path(name).is_dir() else []
    commit = getattr(transformers.AutoConfig.from_pretrained(name), "_commit_hash", None)
    return digest(name, commit, list(map(hash_file, files)))


class _Encoder:
    """An ESM, BERT or T5 encoder that takes one token per residue."""

    def __init__(self, name: str) -> None:
        import torch
        import transformers

        is_t5 = transformers.AutoConfig.from_pretrained(name).model_type == "t5"
        model_class = transformers.T5EncoderModel if is_t5 else transformers.AutoModel
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = model_class.from_pretrained(name).float().to(self.device).eval()

        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        vocabulary, self.pad_id = tokenizer.get_vocab(), tokenizer.pad_token_id
        # ProtT5 was trained on space-separated residues, so its tokens start with U+2581.
        self.token_ids = {
            code: vocabulary.get(f"\u2581{code}", vocabulary.get(code, tokenizer.unk_token_id))
            for code in _RESIDUES
        }
        special_ids = tokenizer("").input_ids  # T5 has an end token but no start token.
        self.prefix, self.suffix = special_ids[:-1], special_ids[-1:]

    def __call__(self, windows: list[str]) -> np.ndarray:
        import torch

        start, lengths = len(self.prefix), list(map(len, windows))
        ids = np.full((len(windows), start + max(lengths) + 1), self.pad_id)
        for row, window in zip(ids, windows, strict=True):
            residue_ids = map(self.token_ids.get, re.sub(f"[^{_RESIDUES}]", "X", window))
            row[: start + len(window) + 1] = [*self.prefix, *residue_ids, *self.suffix]
        tokens = torch.as_tensor(ids, device=self.device)
        with torch.inference_mode():
            states = self.model(input_ids=tokens, attention_mask=tokens != self.pad_id)[0]
            means = [states[i, start : start + length].mean(0) for i, length in enumerate(lengths)]
        return torch.stack(means).cpu().numpy()
