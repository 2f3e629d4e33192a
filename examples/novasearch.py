"""Repeats the NovaSearch experiment on FedWeb 2013, through OpenSearch.

    python examples/novasearch.py FOLDER

FOLDER has results.csv, topics.tsv, FW13-QRELS-RM.txt and duplicates.txt. The results go into indices named
novasearch-*, on RERANKER_CLUSTER or else on the local node. docs/experiments.md explains the two recipes.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from reranker import evaluate

MEASURES = ["nDCG@20", "nDCG@100", "P@10", "AP", "Bpref"]
# Mourão, Martins and Magalhães, TREC 2013, Table 2. We have its figures for the first three measures only.
PAPER = {
    "rrf": [0.2569, 0.2553, 0.370],
    "isr": [0.1654, 0.1990, 0.310],
    "log_isr": [0.2620, 0.2904, 0.366],
    "logn_isr": [0.2613, 0.2594, 0.368],
    "condorcet": [0.1353, 0.1993, 0.278],
}
RECIPES = {
    "Every repeat votes, and the first duplicate in the qrels counts. In brackets: the paper": (["--repeats"], "qrels"),
    "One vote for each engine, and the first duplicate in the run counts (our defaults)": ([], "run"),
}


def reranker(*arguments: object) -> None:
    done = subprocess.run([sys.executable, "-m", "reranker", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr.strip())


def print_row(name: str, cells: list[str]) -> None:
    print(f"{name:12}" + "".join(f"{cell:18}" for cell in cells).rstrip(), flush=True)


data = Path(os.environ.get("RERANKER_DATA", "../shared/data"))
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", nargs="?", type=Path, default=data / "fedweb13")
parser.add_argument("--prefix", default="novasearch")
options = parser.parse_args()
folder = options.folder
qrels, duplicates = folder / "FW13-QRELS-RM.txt", folder / "duplicates.txt"
engines = ("--indices", f"{options.prefix}-*")

print("FedWeb 2013: the ranks are real, the URLs are stand-ins, and there are no titles.", flush=True)
reranker("index", folder / "results.csv", "--prefix", options.prefix)
with TemporaryDirectory() as scratch:
    run = Path(scratch, "fused.run")
    for title, (flags, order) in RECIPES.items():
        print(f"\n{title}\n")
        print_row("method", MEASURES)
        for method, published in PAPER.items():
            reranker("run", folder / "topics.tsv", *engines, "--method", method, *flags, "-o", run)
            scores = evaluate(qrels, run, MEASURES, duplicates=duplicates, duplicate_order=order)
            cells = [f"{score:.4f}" for score in scores.overall.values()]
            if order == "qrels":  # only this recipe can be compared with the paper
                for at, figure in enumerate(published):
                    cells[at] += f" ({figure:.4f})"
            print_row(method, cells)
