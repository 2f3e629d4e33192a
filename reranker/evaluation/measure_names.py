"""From the name of a measure, in ir_measures' or trec_eval's spelling, to what computes it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import compress, count

from reranker.errors import InputError, needs_extra, unknown
from reranker.evaluation.judgments import Grades

with needs_extra("eval"):
    import ir_measures
    from ir_measures import Measure

_USUAL = ("nDCG", "AP", "P", "R", "RR", "Bpref", "Rprec", "Judged", "ERR", "alpha_nDCG", "F1", "T11SU")
_SYNONYMS = {"r-precision": "Rprec", "α-ndcg": "alpha_nDCG", "alpha-ndcg": "alpha_nDCG", "recall": "R"}  # noqa: RUF001
_NAMES = {name.lower(): name for name in ir_measures.measures.registry} | _SYNONYMS
_OWN = re.compile(r"(F1|T11SU)(?:\(rel=([1-9]\d*)\))?(?:@([1-9]\d*))?", re.IGNORECASE)
# `ndcg_cut.10` is how trec_eval takes a measure, and `ndcg_cut_10` is how it prints one.
_TREC = re.compile(r"(?P<stem>[a-z_]+?)(?:[._](?P<values>\d[\d.,]*))?", re.IGNORECASE)
_PROVIDERS = [provider for provider in ir_measures.DefaultPipeline.providers if provider.NAME != "ranx"]
_HIGHEST_EXPONENTIAL_GRADE = 13  # trec_eval keeps a counter for every gain up to the highest
_HIGHEST_ERR_GRADE = 4
_DEEPEST_NDEVAL = 20


@dataclass(frozen=True)
class OwnMeasure:
    """A measure that ir_measures lacks, or computes differently from trec_eval, or far more slowly."""

    formula: Callable[[list[bool], int], float]  # takes whether each result is relevant, and how many are in all
    level: int  # the lowest grade that is relevant
    cutoff: int | None = None


def f1(hits: list[bool], relevant: int, cutoff: int | None) -> float:
    """The harmonic mean of P@k and R@k."""
    retrieved = cutoff or len(hits)
    return 2 * sum(hits[:cutoff]) / max(retrieved + relevant, 1)


def t11su(hits: list[bool], relevant: int, cutoff: int | None) -> float:
    """Scaled utility: 2 for a relevant result, -1 for another, floored at -0.5 of the best. TREC 2002 filtering."""
    utility = 3 * sum(hits[:cutoff]) - len(hits[:cutoff])
    return (max(utility / (2 * relevant), -0.5) + 0.5) / 1.5 if relevant else 0.0


def average_precision(hits: list[bool], relevant: int) -> float:
    """It looks at the whole list. To hand that to trec_eval takes longer than all else in scoring a run."""
    return sum(_precisions(hits)) / relevant if relevant else 0.0


def interpolated_precision(hits: list[bool], relevant: int, recall: float) -> float:
    """The best precision at or past a recall. Since version 10, trec_eval rounds that to the nearest document."""
    needed = max(int(recall * relevant + 0.5), 1)
    return max(_precisions(hits)[needed - 1 :], default=0.0)


def _precisions(hits: list[bool]) -> list[float]:
    """The precision at each relevant result."""
    return [found / rank for found, rank in enumerate(compress(count(1), hits), 1)]


def parse_measures(names: Iterable[str], grades: Grades) -> dict[str, Measure | OwnMeasure]:
    """Each measure under the name that it was given. A list such as `P.5,10` gives `P_5` and `P_10`.

    Args:
        names: In ir_measures' or trec_eval's spelling.
        grades: The judgments, as some measures take only small grades.
    """
    measures: dict[str, Measure | OwnMeasure] = {}
    for name in names:
        if own := _OWN.fullmatch(name.strip()):
            cutoff = int(own[3]) if own[3] else None
            formula = f1 if own[1].upper() == "F1" else t11su
            measures[name] = OwnMeasure(partial(formula, cutoff=cutoff), int(own[2] or 1), cutoff)
        else:
            measures |= {label: _computable(label, measure, grades) for label, measure in _read(name).items()}
    return measures


def _read(text: str) -> dict[str, Measure]:
    name = re.split(r"[(@]", text)[0]
    known = _NAMES.get(name.strip().lower())
    if not known:
        return _read_trec_name(text)
    try:
        return {text: ir_measures.parse_measure(known + text[len(name) :])}
    except (ValueError, AssertionError, KeyError, TypeError, AttributeError) as error:
        raise _unreadable(text, error) from None


def _read_trec_name(text: str) -> dict[str, Measure]:
    with needs_extra("eval"):
        import pytrec_eval

    stems = {stem.lower(): stem for stem in pytrec_eval.supported_measures}
    match = _TREC.fullmatch(text.strip())
    if not match or match["stem"].lower() not in stems:
        raise InputError(f"{unknown('measure', re.split('[(@]', text)[0], _USUAL)}, with a cutoff as in nDCG@10")
    stem, values = stems[match["stem"].lower()], match["values"]
    try:
        if values and not re.fullmatch(r"\d+(\.\d+)?(,\d+(\.\d+)?)*", values):  # ir_measures would ignore the rest
            raise ValueError("its numbers are malformed")
        measures = ir_measures.parse_trec_measure(f"{stem}.{values}" if values else stem)
    except ValueError as error:
        raise _unreadable(text, error) from None
    if len(measures) == 1:
        return {text: measures[0]}
    return {f"{stem}_{_as_printed(*measure.params.values())}": measure for measure in measures}


def _as_printed(value: float) -> str:
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def _unreadable(name: str, cause: object) -> InputError:
    why = " ".join(str(cause).split())[:80]
    return InputError(f"cannot use the measure {name!r} ({why}): write it as in P@10, AP(rel=2) or ndcg_cut.10")


def _computable(name: str, measure: Measure, grades: Grades) -> Measure | OwnMeasure:
    """The measure in the form in which we compute it, or an error that says why we cannot."""
    try:
        measure.validate_params()  # type: ignore[no-untyped-call]
    except (ValueError, AssertionError, KeyError, TypeError) as error:
        raise _unreadable(name, error) from None
    if not all(1 <= measure.params.get(option, 1) <= 10**9 for option in ("cutoff", "rel")):
        raise _unreadable(name, "a cutoff or level is not from 1 to a billion")
    if measure.NAME == "IPrec" and not measure["judged_only"]:
        if not 0 <= measure["recall"] <= 1:
            raise _unreadable(name, "a recall level is from 0 to 1")
        return OwnMeasure(partial(interpolated_precision, recall=measure["recall"]), measure["rel"])
    if measure.NAME == "AP" and measure.params.keys() <= {"rel"}:
        return OwnMeasure(average_precision, measure["rel"])
    if measure.params.get("dcg") == "exp-log2":
        measure = _with_exponential_gains(measure, _highest_grade(grades))
    if measure.NAME == "ERR" and _highest_grade(grades) > _HIGHEST_ERR_GRADE:
        raise InputError(f"ERR takes grades up to 4, and these reach {_highest_grade(grades)}: rescale them")
    _check_provider(name, measure)
    return measure


def _with_exponential_gains(measure: Measure, highest: int) -> Measure:
    """In this form trec_eval computes it, with no Perl and at any cutoff."""
    if highest > _HIGHEST_EXPONENTIAL_GRADE:
        raise InputError(f"exponential gain takes grades up to 13, and these reach {highest}: use plain nDCG")
    params = {name: value for name, value in measure.params.items() if name != "dcg"}
    with_gains: Measure = ir_measures.nDCG(**params, gains={grade: 2**grade - 1 for grade in range(highest + 1)})
    return with_gains


def _check_provider(name: str, measure: Measure) -> None:
    if ir_measures.pyndeval.supports(measure):
        lacks_cutoff = "cutoff" in measure.SUPPORTED_PARAMS and "cutoff" not in measure.params
        if lacks_cutoff or measure.params.get("cutoff", 0) > _DEEPEST_NDEVAL or measure.params.get("judged_only"):
            raise InputError(f"{name} is computed by ndeval: give it a cutoff of at most 20, and no judged_only")
    elif not any(provider.supports(measure) and provider.is_available() for provider in _PROVIDERS):
        raise InputError(f"{name} cannot be computed here: check its cutoff and options (ERR also needs Perl)")


def _highest_grade(grades: Grades) -> int:
    return max(max(graded.values()) for graded in grades.values())
