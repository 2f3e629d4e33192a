// Says why a hit has its score, and how `auto` judged each engine.

import { element, number, table } from "./ui.dom.js";

/** One side's account of a hit. `selection` is that side's judgment of the engines. */
export function explanation(name, hit, selection = {}) {
  const { ranks, scores, shares = {}, weights = {}, passage } = hit._fusion;
  const engines = Object.keys(shares).sort((one, other) => shares[other] - shares[one]);
  const multiplier = (engine) => weights[engine] * (selection[engine]?.factor ?? 1);
  const rows = engines.map((engine) => [
    engine,
    `#${ranks[engine]}`,
    number(scores[engine]),
    number(multiplier(engine)),
    number(shares[engine]),
  ]);
  // What follows the engines in the wrapper's explanation is the second stage, or the points for absence.
  const rest = hit._explanation?.details.slice(engines.length) ?? [];
  const account = element(
    "div",
    "",
    element("h3", "", `${name}: #${hit.rank}, with a score of ${number(hit._score)}`),
    element("p", "", mainCause(engines, ranks, selection)),
    table(["engine", "rank", "own score", "weight", "adds"], rows),
    ...rest.map(({ description, value }) => element("p", "", `Plus ${number(value)}: ${description}.`)),
  );
  if (passage) account.append(element("p", "", `The model read: ${passage}`));
  return account;
}

function mainCause([best, ...others], ranks, selection) {
  if (best === undefined) return "";
  const source = others.length
    ? `Of the ${others.length + 1} engines that found it, ${best} adds the most, and ranks it #${ranks[best]}.`
    : `It comes from ${best}, which ranks it #${ranks[best]}.`;
  const factor = selection[best]?.factor;
  return factor === undefined ? source : `${source} For this query, that engine's scores count ${number(factor)} times.`;
}

export function selectionTable(selection) {
  const bestFirst = Object.entries(selection).sort(([, one], [, other]) => other.factor - one.factor);
  const rows = bestFirst.map(([engine, { factor, documents, with_word: withWord }]) => {
    const words = Object.entries(withWord).map(([word, count]) => `${word} ${count}`);
    return [engine, number(factor), documents.toLocaleString("en"), words.join(", ")];
  });
  const summary = element("summary", "", "How well each engine suits this query");
  return element("details", "", summary, table(["engine", "factor", "documents", "with each word"], rows));
}
