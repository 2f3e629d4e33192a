// The keyboard. Each key does what a control of the hit in focus does.

const CONTROLS = {
  w: ".open-why",
  d: ".open-document",
  o: ".move:not([hidden])",
  0: "[data-grade='0']",
  1: "[data-grade='1']",
  2: "[data-grade='2']",
  3: "[data-grade='3']",
};

export function handleKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const row = event.target.closest("li");
  if (event.key === "/") document.querySelector("#q").select();
  else if (event.key === "j") step(row, 1);
  else if (event.key === "k") step(row, -1);
  else if (row && event.key in CONTROLS && !event.repeat) row.querySelector(CONTROLS[event.key])?.click();
  else return;
  event.preventDefault();
}

/** From the end of the first list, this goes on into the second. */
function step(row, by) {
  const rows = [...document.querySelectorAll("main li")];
  rows[row ? rows.indexOf(row) + by : 0]?.focus();
}
