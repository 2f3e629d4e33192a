import argparse
import os
from contextlib import ExitStack

from benchmarks import endurance, features, growth, models, quality, relevance, speed, stress, versus
from benchmarks.bench import Bench
from reranker.cli.terminal import say

MODULES = versus, features, speed, relevance, quality, models, growth, stress, endurance
TABLES = {name: table for module in MODULES for name, table in module.TABLES.items()}

parser = argparse.ArgumentParser("python -m benchmarks", description="Prints a Markdown table. Run nothing beside it.")
parser.add_argument("table", nargs="?", choices=TABLES, default="cluster")
parser.add_argument("parts", nargs="*", help="some of the table's functions; default: all")
parser.add_argument("--cluster", help="a URL; default: a local node of its own")
options = parser.parse_args()
header, functions = TABLES[options.table]
parts = {function.__name__: function for function in functions}
if unknown := set(options.parts) - parts.keys():
    parser.error(f"no part {min(unknown)!r}: choose from {', '.join(parts)}")
os.environ.setdefault("RERANKER_HEAP", "4g")

with ExitStack() as stack:
    bench, rows = Bench(stack, options.cluster), []
    for name in options.parts or parts:
        for row in parts[name](bench):
            say("  ".join(row))
            rows.append(row)
for row in (header, ["---"] * len(header), *rows):
    print(f"| {' | '.join(row)} |")
