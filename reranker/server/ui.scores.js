// A side's nDCG@10 on the graded queries, as trec_eval computes it.

import { readRanking } from "./ui.api.js";
import { grades, pageOf } from "./ui.grades.js";

const CUTOFF = 10;
const rankings = new Map(); // by query and side. They last for this visit only, as the indices may change.

/** `{mean, byTopic, ungraded, hasFailures}`. `ungraded` counts the hits in the top tens that have no grade. */
export async function scoreSide(side, signal) {
  const score = { byTopic: new Map(), ungraded: 0, hasFailures: false };
  for (const topic of grades.topics) {
    signal.throwIfAborted();
    const list = await ranking(topic.text, side); // one at a time, to spare the cluster
    const hits = list.note ? [] : list.hits; // a run has no results for a query that was never recorded
    grades.learnIds(topic.text, hits);
    const pages = hits.map((hit) => pageOf(topic, hit));
    score.byTopic.set(topic, ndcg(pages, topic.pages));
    score.ungraded += pages.filter((page) => !page).length;
    score.hasFailures ||= Object.keys(list.failures).length > 0;
  }
  return { ...score, mean: sum([...score.byTopic.values()]) / score.byTopic.size };
}

/** Makes the next score read this query's list again. */
export function forgetRanking(query, side) {
  rankings.delete(keyOf(query, side));
}

function ranking(query, side) {
  const key = keyOf(query, side);
  if (!rankings.has(key)) {
    const reading = readRanking(query, side, CUTOFF);
    rankings.set(key, reading);
    reading.catch(() => rankings.delete(key));
  }
  return rankings.get(key);
}

function keyOf(query, side) {
  return JSON.stringify([query, side.method, side.rerank]);
}

function ndcg(ranked, graded) {
  const gains = ranked.map((page, at) => (page && ranked.indexOf(page) === at ? page.grade : 0));
  const ideal = dcg(graded.map(({ grade }) => grade).sort((one, other) => other - one));
  return ideal && dcg(gains) / ideal;
}

function dcg(gains) {
  return sum(gains.slice(0, CUTOFF).map((gain, at) => gain / Math.log2(at + 2)));
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
