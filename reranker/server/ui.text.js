// Finds a title and some text in a document of any schema.

import { MARK_END, MARK_START } from "./ui.api.js";
import { element } from "./ui.dom.js";

// Words in a field's name, the most telling first.
const TITLE_WORDS = ["title", "headline", "subject", "heading", "name", "question", "label"];
const TEXT_WORDS = ["snippet", "summary", "abstract", "excerpt", "description", "text", "body", "content"];
const NOT_THE_TITLE = ["author", "user", "owner", "host", "site", "category", "tag", "tags"]; // as in `author.name`
const RECORDED_TEXT = ["title", "snippet"]; // the other columns describe the search
const LONGEST_TITLE = 160;
const LONGEST_TEXT = 280;

/** A map from each field's dotted path to its values, through objects and arrays. */
export function fieldsOf(value, path = "", fields = new Map()) {
  if (Array.isArray(value)) {
    for (const item of value) fieldsOf(item, path, fields);
  } else if (value !== null && typeof value === "object") {
    for (const [name, item] of Object.entries(value)) fieldsOf(item, path ? `${path}.${name}` : name, fields);
  } else if (value !== null && value !== undefined) {
    if (!fields.has(path)) fields.set(path, []);
    fields.get(path).push(value);
  }
  return fields;
}

/** `{title, text}`, with marks around the matches. Either may be empty. */
export function summarize(hit) {
  const fields = textFields(hit);
  const title = titleField(fields);
  const others = fields.filter((field) => field !== title);
  return { title: title ? markedTitle(title) : "", text: bestText(others, hit._fusion.passage) };
}

/** Marked text as nodes. */
export function highlighted(text) {
  const [before, ...parts] = text.split(MARK_START);
  const nodes = parts.flatMap((part) => {
    const [match, ...after] = part.split(MARK_END);
    return [element("mark", "", match), ...after];
  });
  return [before, ...nodes];
}

function textFields(hit) {
  const fields = [];
  const all = fieldsOf(hit._source);
  const highlights = Object.entries(hit.highlight ?? {});
  for (const [path, values] of all) {
    const text = values.filter((value) => typeof value === "string").join(" · ").trim();
    const isLink = text === hit._fusion.url || /^https?:\/\/\S+$/i.test(text);
    if (!text || isLink || (hit.isRecorded && !RECORDED_TEXT.includes(path))) continue;
    // A match in a sub-field, such as `title.english`, is a match in this field's text.
    const ofSubField = highlights.find(([name]) => name.startsWith(`${path}.`) && !all.has(name));
    const fragments = hit.highlight?.[path] ?? ofSubField?.[1] ?? [];
    const words = path.replace(/([a-z])([A-Z])/g, "$1 $2").toLowerCase().split(/[^a-z]+/);
    fields.push({ text, words, fragments: Array.isArray(fragments) ? fragments : [] });
  }
  return fields;
}

/** The field whose name has the first of these words, and the fewest others. */
function named(fields, words) {
  const simplestFirst = fields.toSorted((one, other) => one.words.length - other.words.length);
  return words.map((word) => simplestFirst.find((field) => field.words.includes(word))).find(Boolean);
}

function titleField(fields) {
  const candidates = fields.filter(({ words }) => !words.some((word) => NOT_THE_TITLE.includes(word)));
  const isPhrase = ({ text }) => text.length <= LONGEST_TITLE && /\p{L}\s+\p{L}|\p{Lo}{2}/u.test(text);
  const unnamed = candidates.filter(({ words }) => !words.some((word) => TEXT_WORDS.includes(word)));
  return named(candidates, TITLE_WORDS) ?? unnamed.find(isPhrase);
}

function markedTitle({ text, fragments }) {
  // A fragment may be only one sentence of the title.
  const mark = (title, fragment) => title.replace(unmarked(fragment), () => fragment);
  return fragments.reduce(mark, shortened(text, LONGEST_TITLE));
}

function bestText(fields, passage) {
  const longestFirst = fields.toSorted((one, other) => other.text.length - one.text.length);
  const matched = longestFirst.find(({ fragments }) => fragments.length);
  const main = named(fields, TEXT_WORDS) ?? longestFirst[0];
  const opening = shortened(passage || main?.text || "", LONGEST_TEXT);
  if (!matched) return opening;
  const matches = matched.fragments.map((fragment) => shortened(fragment, 2 * LONGEST_TEXT)).join(" … ");
  const isJustALabel = matched !== main && matched.text.length < 40; // such as a tag, which says little alone
  return isJustALabel ? `${matches} · ${opening}` : matches;
}

function unmarked(fragment) {
  return fragment.replaceAll(MARK_START, "").replaceAll(MARK_END, "");
}

function shortened(text, length) {
  if (text.length <= length) return text;
  return `${text.slice(0, length).replace(/\s+\S{0,20}$|[\uD800-\uDBFF]$/, "")}…`;
}
