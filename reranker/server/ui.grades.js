// The grades, kept in the browser. A topic is `{text, id, pages}`, and a page `{ids, grade}`, with every id that it
// has been seen under. `id` is the recorded query's own, if it has one.

import { ROOT } from "./ui.api.js";
import { idsOf } from "./ui.identity.js";

export const GRADES = ["not relevant", "related", "relevant", "perfect"];
const KEY = `reranker grades ${ROOT}`; // wrappers under different prefixes have different documents

/** The form in which queries are compared: letter case and spacing aside. */
export function sameQuery(text) {
  return text.normalize().toLowerCase().trim().split(/\s+/).join(" ");
}

export function pageOf(topic, hit) {
  const ids = idsOf(hit);
  return topic?.pages.find((page) => page.ids.some((id) => ids.includes(id)));
}

/** Fires "change" when a grade changes, here or in another tab. */
class Grades extends EventTarget {
  topics = stored();
  isSaved = true;

  constructor() {
    super();
    addEventListener("storage", ({ key }) => {
      if (key !== KEY && key !== null) return;
      this.topics = stored();
      this.dispatchEvent(new Event("change"));
    });
  }

  topic(query) {
    const wanted = sameQuery(query);
    return this.topics.find(({ text }) => sameQuery(text) === wanted);
  }

  /** Gives a hit a grade, or takes it away if the hit has that one. */
  toggle(query, hit, grade) {
    if (!this.topic(query)) this.topics.push({ text: query, pages: [] });
    const topic = this.topic(query);
    const page = pageOf(topic, hit);
    if (hit.isRecorded) topic.id ??= hit._source.query_id;
    if (!page) topic.pages.push({ ids: idsOf(hit), grade });
    else if (page.grade === grade) topic.pages = topic.pages.filter((other) => other !== page);
    else page.grade = grade;
    this.topics = this.topics.filter(({ pages }) => pages.length);
    this.#save();
    this.dispatchEvent(new Event("change"));
  }

  /** Notes the ids under which these hits show graded pages, so that a run with any of them gets the grade. */
  learnIds(query, hits) {
    const topic = this.topic(query);
    if (!topic) return;
    const before = JSON.stringify(topic);
    for (const hit of hits) joinPages(topic, idsOf(hit));
    if (JSON.stringify(topic) !== before) this.#save();
  }

  clear() {
    this.topics = [];
    this.#save();
    this.dispatchEvent(new Event("change"));
  }

  #save() {
    try {
      localStorage.setItem(KEY, JSON.stringify(this.topics));
      this.isSaved = true;
    } catch {
      this.isSaved = false; // storage is full or forbidden
    }
  }
}

/** Pages that turn out to be one keep the higher grade, as in `reranker eval`. */
function joinPages(topic, ids) {
  const [page, ...others] = topic.pages.filter((own) => own.ids.some((id) => ids.includes(id)));
  if (!page) return;
  page.ids = [...new Set([...page.ids, ...ids, ...others.flatMap((other) => other.ids)])];
  page.grade = Math.max(page.grade, ...others.map((other) => other.grade));
  topic.pages = topic.pages.filter((own) => !others.includes(own));
}

function stored() {
  try {
    return JSON.parse(localStorage.getItem(KEY)).filter(({ text, pages }) => text && pages.length);
  } catch {
    return []; // there are none yet, or storage is forbidden
  }
}

export const grades = new Grades();
