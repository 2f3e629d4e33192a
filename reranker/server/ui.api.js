// Requests to the wrapper. A side is `{method, rerank}`, and `rerank` is undefined where the wrapper decides.

export const ROOT = location.pathname.replace(/ui\/?$/, "");
// Characters for private use stand around highlights, so that a fragment needs no parsing as HTML.
export const [MARK_START, MARK_END] = ["\u{10FFF0}", "\u{10FFF1}"];
const HIGHLIGHT = {
  fields: { "*": {} },
  pre_tags: [MARK_START],
  post_tags: [MARK_END],
  fragment_size: 160,
  number_of_fragments: 2,
};
const GRACE = 5; // seconds that a reply may take beyond the wrapper's own timeout

let patience = 20; // seconds, until the wrapper has told its timeout
let recorded = new Set();

/** The reply's JSON. Any failure is an Error with a message for people. */
async function ask(path, body, signal) {
  const late = AbortSignal.timeout(Math.ceil(patience * 1000));
  const options = { signal: signal ? AbortSignal.any([signal, late]) : late };
  if (body) {
    Object.assign(options, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
  }
  let response, text;
  try {
    response = await fetch(location.origin + ROOT + path, options); // without any password that the address has
    text = await response.text();
  } catch {
    throw new Error(late.aborted ? `No reply came in ${Math.round(patience)} seconds.` : "The server cannot be reached.");
  }
  const reply = parsed(text);
  if (response.ok && reply) return reply;
  throw new Error(reply?.error?.reason ?? `The server's reply cannot be read (status ${response.status}).`);
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null; // such as a proxy's error page
  }
}

/** The methods, and what else the wrapper offers. */
export async function loadOffer() {
  const offer = await ask("_fusion/methods");
  patience = offer.timeout + GRACE;
  recorded = new Set(offer.recorded);
  return offer;
}

export async function suggestions(typed) {
  return (await ask(`_fusion/suggest?${new URLSearchParams({ q: typed })}`)).queries;
}

async function search(text, side, body, signal) {
  const reply = await ask("_search", { ...body, ext: { fusion: { text, ...side } } }, signal);
  const hits = reply.hits.hits.map((hit, at) => ({
    ...hit,
    rank: (body.from ?? 0) + at + 1,
    isRecorded: recorded.has(hit._index),
  }));
  return { ...reply.ext.fusion, hits, total: reply.hits.total };
}

/** Hits with their documents, highlights and explanations. */
export async function readHits(text, side, { from, size }, signal) {
  const plain = { from, size, explain: true };
  // The cluster refuses to highlight a very long field, and that must not cost any results.
  const blamesHighlight = (reason) => /highlight/i.test(reason);
  try {
    const list = await search(text, side, { ...plain, highlight: HIGHLIGHT }, signal);
    if (!Object.values(list.failures).some(blamesHighlight)) return list;
  } catch (error) {
    if (!blamesHighlight(error.message)) throw error;
  }
  return search(text, side, plain, signal);
}

/** The first hits, with only what tells them apart. */
export function readRanking(text, side, size, signal) {
  return search(text, side, { size, _source: ["id"] }, signal);
}
