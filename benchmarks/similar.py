"""How often `similar` finds the right cause: `python -m benchmarks.similar`.

The column for all-MiniLM-L6-v2 needs `pip install onnxruntime 'tokenizers>=1' huggingface_hub`, and downloads it.
"""

import tempfile
from collections import Counter
from functools import cache
from importlib.util import find_spec
from typing import Any

from langchain_core.embeddings import Embeddings

from benchmarks.recorded import rows
from benchmarks.table import print_table
from judgment_graph import Workspace
from judgment_graph.ledger.similarity import Neighbours

KNOWN_WORDINGS, K = 20, 5


class MiniLM(Embeddings):
    def __init__(self) -> None:
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        name = "Xenova/all-MiniLM-L6-v2"
        tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
        tokenizer.padding = None
        self._tokenizer = tokenizer.compile()
        self._network = onnxruntime.InferenceSession(hf_hub_download(name, "onnx/model.onnx"))
        self._embed = cache(self._run)

    def _run(self, text: str) -> list[float]:
        ids = list(self._tokenizer.encode(text).ids)[:256]
        inputs = {"input_ids": [ids], "attention_mask": [[1] * len(ids)], "token_type_ids": [[0] * len(ids)]}
        return self._network.run(None, inputs)[0][0].mean(axis=0).tolist()

    def embed_query(self, text: str) -> list[float]:
        return self._embed(text)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(map(self._embed, texts))


def held_out(records: list[Any], embeddings: Embeddings | None) -> float:
    """Through a real ledger: each group's first wordings are codified as separate causes, and the rest are asked."""
    with tempfile.TemporaryDirectory() as folder:
        ledger, seen, group_of, asked = Workspace.init(folder, embeddings=embeddings).ledger, Counter(), {}, []
        for row in records:
            seen[row["group"]] += 1
            if seen[row["group"]] > KNOWN_WORDINGS:
                asked.append(row)
                continue
            fields = dict.fromkeys(("expected_result", "detected_via", "proposed_fix"), "n/a")
            cause = " ".join(row["text"].split())
            ledger.codify(ledger.capture(cause).id, diagnosed_cause=cause, fix_action_type="prompt_patch", **fields)
            group_of[cause] = row["group"]
        hits = sum(row["group"] in {group_of[near.cause] for near in ledger.similar(row["text"], k=K)} for row in asked)
    return hits / len(asked)


def leave_one_out(records: list[Any], embeddings: Embeddings | None) -> float:
    """With the search behind `similar`: each text that has a mate is asked, and its own line is passed over."""
    search, sizes = Neighbours([row["text"] for row in records], embeddings), Counter(row["group"] for row in records)
    hits = [
        row["group"] in [records[n]["group"] for n, _ in search.nearest(row["text"], K + 1) if n != own][:K]
        for own, row in enumerate(records)
        if sizes[row["group"]] > 1
    ]
    return sum(hits) / len(hits)


def main() -> None:
    methods = {"Words (the default)": None} | ({"all-MiniLM-L6-v2": MiniLM()} if find_spec("onnxruntime") else {})
    tasks = (
        ("Banking77, held out", "banking77", held_out),
        ("SPLASH", "splash", leave_one_out),
        ("GitBugs", "gitbugs", leave_one_out),
    )
    table = [
        [label, *(f"{score(rows(f'data/dev/causes_{name}.jsonl'), method):.1%}" for method in methods.values())]
        for label, name, score in tasks
    ]
    print_table(["Right group among five", *methods], table)


if __name__ == "__main__":
    main()
