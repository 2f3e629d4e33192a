// The search page. Every action writes the address, and `show` then draws the page from the address alone.

import { addressQuery, readAddress, writeAddress } from "./ui.address.js";
import { loadOffer, suggestions } from "./ui.api.js";
import { Column, PAGE_SIZE } from "./ui.column.js";
import { counted, note } from "./ui.dom.js";
import { downloadQrels, downloadTopics } from "./ui.files.js";
import { GRADES, grades } from "./ui.grades.js";
import { handleKey } from "./ui.keys.js";
import { MethodControls, sideName } from "./ui.method.js";

const find = (selector) => document.querySelector(selector);
const box = find("#q");
const columns = [find("#a"), find("#b")].map((section) => {
  section.append(find("template").content.cloneNode(true));
  section.querySelector(".choice span").textContent = section.getAttribute("aria-label");
  return new Column(section, { retry: show, follow });
});
find("#b select").append(new Option("nothing", ""));
[columns[0].other, columns[1].other] = [columns[1], columns[0]];
let offer = null;
let controls = [];
let state = null;
let latest = 0;

/** Whether the methods are known. If they cannot be read, the next action tries again. */
async function start() {
  find("#problem").replaceChildren();
  try {
    const loaded = await loadOffer();
    if (offer) return true;
    offer = loaded;
  } catch (error) {
    if (!offer) find("#problem").replaceChildren(note(error.message, show));
    return false;
  }
  find("#problem").replaceChildren();
  controls = columns.map(({ root }, at) => {
    return new MethodControls(root, offer, (side) => go({ sides: state.sides.with(at, side), page: 1 }));
  });
  suggest();
  return true;
}

/** Resolves to whether the lists that it asked for are the ones on the page. */
async function show() {
  const turn = ++latest;
  if (!(offer || (await start())) || turn !== latest) return false;
  state = readAddress(offer);
  document.title = state.query ? `${state.query} · reranker` : "reranker";
  state.sides.forEach((side, at) => {
    controls[at].show(side);
    columns[at].reset(state, side, sideName(offer, side));
  });
  showPaging();
  const loads = columns.map((column) => column.load().then(showPaging));
  for (const column of columns) column.showScore();
  await Promise.all(loads);
  if (turn !== latest) return false;
  for (const column of columns) column.showMoves();
  return true;
}

function go(change) {
  writeAddress({ ...state, ...change });
  return show();
}

/** Puts the focus on a hit, after turning to its page. */
async function follow(column, rank) {
  const page = Math.ceil(rank / PAGE_SIZE);
  if (page === state.page || (await go({ page }))) column.rows[(rank - 1) % PAGE_SIZE]?.element.focus();
}

async function submit(event) {
  event.preventDefault();
  const typed = box.value;
  if (!typed.trim()) return;
  const isShown = await go({ query: typed.trim(), page: 1 });
  // The keys for hits do not work in the box, so leave it, unless the next query is being typed.
  const isIdle = box.value === typed && find("form").contains(document.activeElement);
  if (isShown && isIdle) columns[0].rows[0]?.element.focus({ preventScroll: true });
}

function showPaging() {
  find("#previous").hidden = state.page === 1;
  find("#next").hidden = !columns.some((column) => column.hasMore);
  find("#page").textContent = state.page > 1 ? `Page ${state.page}` : "";
}

async function turnPage(by) {
  scrollTo(0, 0);
  if (await go({ page: state.page + by })) columns[0].rows[0]?.element.focus({ preventScroll: true });
}

function showGrades() {
  const count = grades.topics.flatMap(({ pages }) => pages).length;
  const tally = `${counted(count, "grade")} on ${counted(grades.topics.length, "query", "queries")}`;
  const place = grades.isSaved ? "kept in this browser" : "which this browser cannot keep: download them before you leave";
  const invitation = `Grade hits from 0 (${GRADES[0]}) to ${GRADES.length - 1} (${GRADES.at(-1)}).`;
  find("#graded").textContent = count ? `${tally}, ${place}.` : invitation;
  for (const button of find("#files").children) button.disabled = !count;
  for (const column of state ? columns : []) {
    column.showGrades();
    column.showScore();
  }
}

async function suggest() {
  if (!offer?.recorded.length) return;
  const typed = box.value;
  const queries = await suggestions(typed).catch(() => []); // the search itself reports what is wrong
  if (typed === box.value) find("datalist").replaceChildren(...queries.map((query) => new Option("", query)));
}

find("form").addEventListener("submit", submit);
find("#previous").addEventListener("click", () => turnPage(-1));
find("#next").addEventListener("click", () => turnPage(1));
find("#topics").addEventListener("click", () => downloadTopics(grades.topics));
find("#qrels").addEventListener("click", () => downloadQrels(grades.topics));
find("#clear").addEventListener("click", () => {
  if (confirm("Remove all grades from this browser? This cannot be undone.")) grades.clear();
});
box.addEventListener("input", suggest);
grades.addEventListener("change", showGrades);
document.addEventListener("keydown", handleKey);
addEventListener("popstate", () => {
  box.value = addressQuery();
  show();
});

box.value = addressQuery() || box.value;
showGrades();
show();
