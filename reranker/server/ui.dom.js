// Builds elements. Strings become text nodes, so nothing from a document or a reply is ever read as HTML.

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function button(className, text, onclick) {
  return Object.assign(element("button", className, text), { type: "button", onclick });
}

/** A message, with a button if trying again may help. */
export function note(message, retry) {
  const made = element("p", "", message);
  if (retry) made.append(" ", button("retry", "Try again", retry));
  return made;
}

export function table(headings, rows) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  return element("table", "", row("th", headings), ...rows.map((cells) => row("td", cells)));
}

/** Four significant digits, or nothing for a value that is absent. */
export function number(value) {
  return typeof value === "number" ? String(Number(value.toPrecision(4))) : "";
}

export function counted(count, one, many = `${one}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
}
