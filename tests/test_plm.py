"""Embedding with real models, which are downloaded. Requires the plm extra."""

from pathlib import Path

import numpy as np
import pytest
from loopback import dask_cluster

from kit import cluster
from kit.features import embed, protein_embeddings
from kit.io import read_fasta

torch = pytest.importorskip("torch", reason="needs the plm extra")
transformers = pytest.importorskip("transformers", reason="needs the plm extra")

ESM, T5 = "facebook/esm2_t6_8M_UR50D", "google-t5/t5-small"
SEQUENCES = ["MKTAYIAKRSFVK", "MG", "MKTAYIAKRSFVKGGHHLLPPEEDD"]


def test_esm2_gives_the_published_embeddings(real_data):
    directory = real_data / "cafa"
    records = read_fasta(directory / "Test (Targets)/testsuperset.fasta")
    records = records[records["sequence"].str.len() < 300][:12]
    ids, rows = (
        np.load(directory / f"embeddings/esm2_t6_8M/test_{n}.npy") for n in ("ids", "embeds")
    )
    expected = rows[[list(ids).index(name) for name in records["id"]]]
    np.testing.assert_allclose(embed(records["sequence"], ESM, Path()), expected, atol=5e-3)


def test_t5_in_a_padded_batch_matches_one_sequence_at_a_time():
    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(T5),
        transformers.T5EncoderModel.from_pretrained(T5),
    )
    sequences = ["MKTAIAKRSFVK", "MG", "GGHHLLPPEEDD"]  # each letter is one token
    for sequence, actual in zip(sequences, embed(sequences, T5, Path()), strict=True):
        tokens = tokenizer(" ".join(sequence), return_tensors="pt")
        with torch.no_grad():
            np.testing.assert_allclose(actual, model(**tokens)[0][0, :-1].mean(0), atol=1e-4)


def test_windows_are_averaged_and_an_interrupted_call_resumes(monkeypatch):
    original_call, batches = protein_embeddings._Encoder.__call__, []

    def interrupt_second_batch(encoder, windows):
        batches.append(windows)
        if len(batches) == 2:
            raise KeyboardInterrupt
        return original_call(encoder, windows)

    monkeypatch.setattr(protein_embeddings._Encoder, "__call__", interrupt_second_batch)
    with pytest.raises(KeyboardInterrupt):
        embed(SEQUENCES, ESM, Path(), window=13, batch=13)
    actual = embed(SEQUENCES, ESM, Path(), window=13, batch=13)
    assert batches.count(batches[0]) == 1 and len(batches) == 5
    halves = embed([SEQUENCES[2][:12], SEQUENCES[2][12:]], ESM, Path("other"))
    np.testing.assert_allclose(actual[2], np.average(halves, 0, [12, 13]), atol=1e-4)


def test_batches_on_a_cluster_give_the_local_embeddings(tmp_path):
    pytest.importorskip("distributed")
    with dask_cluster(tmp_path) as (address, _), cluster.using(address):
        actual = embed(SEQUENCES, ESM, Path("remote"), batch=13)
    np.testing.assert_allclose(actual, embed(SEQUENCES, ESM, Path("local"), batch=13), atol=1e-5)
