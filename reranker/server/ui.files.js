// The grades as the topics and qrels that `reranker eval` and `tune` read. JSON lines hold any text unchanged.

import { element } from "./ui.dom.js";
import { sameQuery } from "./ui.grades.js";

const COPY_SEPARATOR = " | ";
const FNV_OFFSET = 0xcbf29ce484222325n;
const FNV_PRIME = 0x100000001b3n;
const utf8 = (text) => [...new TextEncoder().encode(text)];

export function downloadTopics(topics) {
  download("topics.jsonl", topics.map((topic) => ({ query_id: topicId(topic, topics), query: topic.text })));
}

export function downloadQrels(topics) {
  const rows = topics.flatMap((topic) => {
    const id = topicId(topic, topics);
    return topic.pages.map((page) => ({ query_id: id, query: topic.text, ...judgment(page) }));
  });
  download("qrels.jsonl", rows);
}

/** `copies` are the page's other ids. Whichever a run has first gets the grade. */
function judgment({ ids, grade }) {
  const [id, ...others] = new Set([...ids, ...ids.map(asInTrecRun)]);
  const copies = others.filter((other) => !other.includes(COPY_SEPARATOR)).join(COPY_SEPARATOR);
  return { doc_id: id, grade, ...(copies && { copies }) };
}

/** A TREC run percent-encodes the white space in an id. */
function asInTrecRun(id) {
  return id.replace(/[\p{White_Space}\x1c-\x1f]/gu, encodeURIComponent);
}

/** The recorded id, if a run can hold it. Else a hash of the text, so that files from several browsers can be joined. */
function topicId(topic, topics) {
  const isUsable = /^[^\s#]\S*$/.test(topic.id ?? "") && topics.find(({ id }) => id === topic.id) === topic;
  if (isUsable) return topic.id;
  const step = (hash, byte) => BigInt.asUintN(64, (hash ^ BigInt(byte)) * FNV_PRIME);
  return `q${utf8(sameQuery(topic.text)).reduce(step, FNV_OFFSET).toString(36)}`;
}

function download(name, rows) {
  const file = new Blob(rows.map((row) => `${JSON.stringify(row)}\n`), { type: "application/jsonl" });
  const link = Object.assign(element("a"), { href: URL.createObjectURL(file), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
