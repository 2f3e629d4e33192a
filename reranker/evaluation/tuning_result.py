"""What tuning found: its table, its verdict, and the config to serve."""

import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from reranker.config import Config
from reranker.evaluation.config_secrets import hide_secrets
from reranker.evaluation.significance import p_statement
from reranker.evaluation.tables import data_frame
from reranker.formats.text import PathLike, replacing

log = logging.getLogger(__name__)

Choice = Literal["untuned", "rrf", "engine", "tuned"]


@dataclass(frozen=True)
class TuningRow:
    """One line of the table."""

    setting: str
    value: float
    p: float | None = None  # of the paired t-test against the default. None for the default, and rows for reference.
    chosen: bool = False


@dataclass(frozen=True)
class Tuning:
    """What `tune` found. The figures in its table are means over queries that had no part in the choice."""

    measure: str
    queries: int
    tuned: float
    rrf: float
    best_engine: float
    best_engine_name: str
    p: float  # of the paired t-test of `tuned` against `untuned`
    holds_up: bool  # whether what the config has is significantly better than `untuned`
    all_engines: float | None  # what tuning reaches with no `max_engines`
    rrf_of_kept: float | None  # what plain RRF reaches with `max_engines`
    config: Config
    untuned: float  # the default method, over as many engines as tuning had: `auto` for live engines, else RRF
    choice: Choice  # the row that the config comes from
    description: str  # what the config has, in words
    beats_chance: bool  # False if no setting is better than a random order. The config then stays untuned.
    rows: list[TuningRow]
    fitted: float  # the config's score on all the queries, which it has learned from
    served: dict[str, float] = field(default_factory=dict)  # the same by real searches, for each stage. Not for files.

    @property
    def verdict(self) -> str:
        """What was chosen, and how sure that is."""
        chosen = next(row for row in self.rows if row.chosen)
        if not self.beats_chance:
            return (
                f"No setting is better than a random order, so the differences are noise and the config keeps "
                f"{chosen.setting}. Check that the judgments belong to these results."
            )
        if chosen.p is None:
            return f"Nothing is better, so the config keeps {chosen.setting}."
        gain = f"{chosen.value - self.untuned:+.4f} in {self.measure} over the default, {p_statement(chosen.p)}"
        doubt = "" if self.holds_up else " That gain may be chance: judge more queries to be sure."
        return f"Chose {self.description}: {gain}.{doubt}"

    def save(self, path: PathLike) -> None:
        """Writes the config as TOML, with the table and the verdict as comments. Secrets give way to variables."""
        notes = [
            f"{self.measure}, cross-validated over {self.queries} queries",
            *(f"{row.value:.4f} {row.setting}" for row in self.rows),
            self.verdict,
        ]
        comments = "".join(f"# {_printable(note)}\n" for note in notes)
        settings, variables = hide_secrets(msgspec.to_builtins(self.config))
        settings = {"version": 1, "method": self.config.method} | settings
        with replacing(Path(path)) as file:
            file.write(comments.encode() + msgspec.toml.encode(settings))
        for variable, place in variables.items():
            log.warning("the secret in %s is not written to %s: set %s to it before you serve", place, path, variable)

    def to_frame(self) -> Any:
        """The table as a pandas frame: `setting`, `value`, `p` and `chosen`."""
        return data_frame(map(asdict, self.rows))


def _printable(text: str) -> str:
    """An engine's name must not end a comment."""
    return "".join(char if char.isprintable() else " " for char in text)
