// One hit in a list.

import { button, element, number } from "./ui.dom.js";
import { GRADES } from "./ui.grades.js";
import { idsOf } from "./ui.identity.js";
import { fieldsOf, highlighted, summarize } from "./ui.text.js";

export class HitRow {
  /**
   * `explain()` resolves to the nodes that say why it is here, and `follow()` goes to it on the other side.
   * `grade(value)` is absent where grades would be of no use.
   */
  constructor(hit, { explain, follow, grade }) {
    const { title, text } = summarize(hit);
    const { url, links } = hit._fusion;
    this.hit = hit;
    this.move = Object.assign(button("move", "", follow), { hidden: true });
    this.element = element("li", "", element("div", "heading", titleOf(hit, title), this.move));
    this.element.tabIndex = -1;
    if (title && url) this.element.append(element("p", "link", links.length ? `${url} and ${links.length} more` : url));
    const why = disclosure("why", "Why", explain);
    const whole = disclosure("document", "Document", () => [wholeDocument(hit)]);
    const actions = element("div", "actions", why.toggle, whole.toggle);
    if (grade) actions.append(gradeButtons(hit, grade));
    this.element.append(element("p", "text", ...highlighted(text)), ranksOf(hit), actions, why.panel, whole.panel);
  }

  /** `twin` is this hit on the side called `name`, if it is among that side's first `depth`. */
  showMove(twin, name, depth) {
    const { kind, text } = movement(this.hit.rank, twin?.rank, depth);
    Object.assign(this.move, { className: `move ${kind}`, textContent: text, hidden: false });
    this.move.title = `Compared with ${name}`;
    this.move.setAttribute("aria-label", `${text}, compared with ${name}`);
  }

  showGrade(grade) {
    for (const choice of this.element.querySelectorAll("[data-grade]")) {
      choice.setAttribute("aria-pressed", choice.dataset.grade === String(grade));
    }
  }
}

function movement(rank, otherRank, depth) {
  if (otherRank === undefined) return { kind: "up", text: `▲ from past #${depth}` };
  if (otherRank > rank) return { kind: "up", text: `▲ ${otherRank - rank} from #${otherRank}` };
  if (otherRank < rank) return { kind: "down", text: `▼ ${rank - otherRank} from #${otherRank}` };
  return { kind: "same", text: "same rank" };
}

/** Only an http(s) address becomes a link. */
function titleOf(hit, title) {
  const { url } = hit._fusion;
  const nodes = highlighted(title || url || `${hit._index}/${hit._id}`);
  if (!/^https?:\/\//i.test(url)) return element("span", "title", ...nodes);
  return Object.assign(element("a", "title", ...nodes), { href: url });
}

function ranksOf(hit) {
  const bestFirst = Object.entries(hit._fusion.ranks).sort(([, one], [, other]) => one - other);
  const ranks = bestFirst.map(([engine, rank]) => element("span", "rank", `${engine} #${rank}`));
  return element("p", "", ...ranks, element("span", "score", number(hit._score)));
}

/** A button, and the panel that it opens and fills. */
function disclosure(name, label, content) {
  const panel = Object.assign(element("div", `panel ${name}`), { hidden: true, tabIndex: 0 });
  const toggle = button(`open-${name}`, label, async () => {
    panel.hidden = !panel.hidden;
    toggle.setAttribute("aria-expanded", !panel.hidden);
    if (panel.hidden) return;
    panel.replaceChildren("Loading…");
    panel.replaceChildren(...(await content()));
  });
  toggle.setAttribute("aria-expanded", false);
  return { toggle, panel };
}

function wholeDocument(hit) {
  const fields = [["_index", [hit._index]], ["_id", [hit._id]], ...fieldsOf(hit._source)];
  if (hit._fusion.links.length) fields.push(["other links of this page", hit._fusion.links]);
  const entries = fields.flatMap(([path, values]) => {
    const separator = typeof values[0] === "string" ? "\n" : ", ";
    return [element("dt", "", path), element("dd", "", values.join(separator))];
  });
  return element("dl", "", ...entries);
}

function gradeButtons(hit, grade) {
  // A run calls such a hit by its place, which is another hit's under another method.
  if (!idsOf(hit).length) return element("span", "ungradable", "No key, so it cannot be graded");
  const choices = GRADES.map((meaning, value) => {
    const choice = Object.assign(button("", String(value), () => grade(value)), { title: meaning });
    choice.dataset.grade = value;
    choice.setAttribute("aria-label", `Grade ${value}: ${meaning}`);
    return choice;
  });
  return Object.assign(element("span", "grades", ...choices), { role: "group", ariaLabel: "Grade" });
}
