// One side of the page: its list, its score, and how its hits compare with the other side's.

import { readHits, readRanking } from "./ui.api.js";
import { counted, element, note } from "./ui.dom.js";
import { grades, pageOf } from "./ui.grades.js";
import { HitRow } from "./ui.hit.js";
import { findTwin } from "./ui.identity.js";
import { forgetRanking, scoreSide } from "./ui.scores.js";
import { explanation, selectionTable } from "./ui.why.js";

export const PAGE_SIZE = 10;
const COMPARED = 100; // how far down the other side's list a hit is looked for

export class Column {
  rows = [];
  list = null; // the page of hits, once it has come
  other = null; // the column beside it
  #loading = new AbortController();
  #scoring = new AbortController();
  #ranking = null;

  /** `retry()` loads the page again. `follow(column, rank)` goes to a hit on any page. */
  constructor(root, { retry, follow }) {
    Object.assign(this, { root, retry, follow });
  }

  /** Empties the list at once, and gives up any request for it. */
  reset({ query, page }, side, name) {
    this.#loading.abort();
    this.#loading = new AbortController();
    this.#ranking = null;
    Object.assign(this, { query, side, name, from: (page - 1) * PAGE_SIZE, rows: [], list: null });
    for (const part of ["ol", ".notes", ".selection", ".ndcg"]) this.#part(part).replaceChildren();
    this.#part(".results").hidden = !this.isShown;
    this.#part(".name").textContent = name;
    this.#showCount("Searching…", true);
    forgetRanking(query, side);
  }

  get isShown() {
    return Boolean(this.query && this.side.method);
  }

  get hasMore() {
    if (!this.list) return false;
    const { total, hits } = this.list;
    return hits.length === PAGE_SIZE && (total.relation === "gte" || this.from + PAGE_SIZE < total.value);
  }

  async load() {
    if (!this.isShown) return;
    const { signal } = this.#loading;
    try {
      const list = await readHits(this.query, this.side, { from: this.from, size: PAGE_SIZE }, signal);
      if (!signal.aborted) this.#showList(list);
    } catch (error) {
      if (signal.aborted) return;
      this.#showCount("", false);
      this.#part(".notes").append(note(error.message, this.retry));
    }
  }

  async showMoves() {
    if (!this.rows.length || !this.other.list) return;
    const { signal } = this.#loading;
    try {
      for (const row of this.rows) {
        const { twin, depth } = await this.other.locate(row.hit);
        if (signal.aborted) return;
        row.showMove(twin, this.other.name, depth);
      }
    } catch (error) {
      if (!signal.aborted) this.#part(".notes").append(note(`Not all moves are shown. ${error.message}`, this.retry));
    }
  }

  /** `{twin, depth}`: the same page in this side's list, and how far that was searched if it is not there. */
  async locate(hit) {
    const shown = this.rowOf(hit);
    if (shown) return { twin: shown.hit };
    const size = Math.max(COMPARED, this.from + PAGE_SIZE);
    this.#ranking ??= readRanking(this.query, this.side, size, this.#loading.signal);
    const { hits } = await this.#ranking;
    return { twin: findTwin(hit, hits), depth: hits.length };
  }

  rowOf(hit) {
    const twin = findTwin(hit, this.list?.hits ?? []);
    return this.rows.find((row) => row.hit === twin);
  }

  showGrades() {
    grades.learnIds(this.query, this.list?.hits ?? []);
    const topic = grades.topic(this.query);
    for (const row of this.rows) row.showGrade(pageOf(topic, row.hit)?.grade);
  }

  async showScore() {
    this.#scoring.abort();
    this.#scoring = new AbortController();
    const { signal } = this.#scoring;
    const line = this.#part(".ndcg");
    if (!this.side.method) return line.replaceChildren();
    if (!grades.topics.length) return line.replaceChildren(element("span", "score", "Grade some hits to see its nDCG@10."));
    line.replaceChildren("nDCG@10 …");
    try {
      const score = await scoreSide(this.side, signal);
      if (!signal.aborted) line.replaceChildren(...scoreNodes(score, grades.topic(this.query)));
    } catch (error) {
      if (!signal.aborted) line.replaceChildren(`No nDCG@10. ${error.message}`);
    }
  }

  #showList(list) {
    const { total, hits, selection } = list;
    const failures = Object.entries(list.failures).map(([engine, why]) => `${engine} failed: ${why}`);
    const notes = [list.note, ...failures].filter(Boolean);
    if (this.from && !hits.length) notes.push("The results end before this page.");
    this.list = list;
    this.rows = hits.map((hit) => this.#row(hit));
    this.#showCount((total.relation === "gte" ? "at least " : "") + counted(total.value, "result"), false);
    this.#part(".notes").append(...notes.map((text) => note(text)));
    this.#part("ol").start = this.from + 1;
    this.#part("ol").append(...this.rows.map((row) => row.element));
    if (selection) this.#part(".selection").append(selectionTable(selection));
    this.showGrades();
  }

  #row(hit) {
    const isUnrecorded = Boolean(this.list.note);
    const row = new HitRow(hit, {
      explain: async () => [explanation(this.name, hit, this.list.selection), ...(await this.other.#explain(hit))],
      follow: async () => {
        const { twin } = await this.other.locate(hit);
        if (twin) this.follow(this.other, twin.rank);
      },
      grade: isUnrecorded ? undefined : (grade) => grades.toggle(this.query, hit, grade),
    });
    const markTwins = (isOn) => () => {
      const twin = this.other.rowOf(hit);
      for (const own of twin ? [row, twin] : []) own.element.classList.toggle("twin", isOn);
    };
    for (const type of ["mouseenter", "focusin"]) row.element.addEventListener(type, markTwins(true));
    for (const type of ["mouseleave", "focusout"]) row.element.addEventListener(type, markTwins(false));
    return row;
  }

  /** This side's account of a hit from the other side. */
  async #explain(hit) {
    if (!this.isShown) return [];
    const { name, query, side } = this;
    const said = (text) => [element("div", "", element("h3", "", `${name}: ${text}`))];
    try {
      const { twin, depth } = await this.locate(hit);
      if (!twin) return said(`not in its first ${counted(depth, "result")}`);
      if (twin._explanation) return [explanation(name, twin, this.list.selection)];
      const { hits, selection } = await readHits(query, side, { from: twin.rank - 1, size: 1 });
      return findTwin(hit, hits) ? [explanation(name, hits[0], selection)] : said("its list has changed. Search again.");
    } catch (error) {
      return said(error.message);
    }
  }

  #showCount(text, isBusy) {
    this.#part(".count").textContent = text;
    this.#part("ol").setAttribute("aria-busy", isBusy);
  }

  #part(selector) {
    return this.root.querySelector(selector);
  }
}

function scoreNodes({ mean, byTopic, ungraded, hasFailures }, topic) {
  const facts = byTopic.has(topic) ? [`${byTopic.get(topic).toFixed(4)} on this query`] : [];
  facts.push(ungraded ? `${counted(ungraded, "hit")} not graded` : "all hits graded");
  if (hasFailures) facts.push("an engine failed");
  const queries = ` on ${counted(byTopic.size, "query", "queries")}`;
  return ["nDCG@10 ", element("strong", "mean", mean.toFixed(4)), queries, element("span", "score", facts.join(" · "))];
}
