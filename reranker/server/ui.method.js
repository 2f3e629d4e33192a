// The controls that choose one side's method and its options.

import { element } from "./ui.dom.js";

/** `rrf(k=1)` as its name and options. The wrapper is the judge of whether they are valid. */
function parse(method) {
  const [, name = method, inside = ""] = method.match(/^([\w-]+)\s*(?:\((.*)\))?$/s) ?? [];
  const pairs = inside.split(",").map((pair) => pair.split("=").map((part) => part.replace(/['"]/g, "").trim()));
  return { name: name.toLowerCase(), options: new Map(pairs) };
}

/** The cluster's own search has no second stage, unless one is asked for. */
function reranks(offer, side) {
  return side.rerank ?? (offer.rerank && !offer.baselines.includes(parse(side.method).name));
}

export function sideName(offer, side) {
  return reranks(offer, side) ? `${side.method} + rerank` : side.method;
}

export class MethodControls {
  /** `onchange` is given the side that the controls now describe. */
  constructor(root, offer, onchange) {
    this.offer = offer;
    this.menu = root.querySelector("select");
    this.options = root.querySelector(".options");
    this.rerank = root.querySelector(".rerank input");
    this.description = root.querySelector(".description");
    this.unknown = Object.assign(new Option(), { hidden: true }); // for a name in the address that is not offered
    this.menu.append(...[...offer.methods, ...offer.baselines].map((name) => new Option(name)), this.unknown);
    this.menu.onchange = () => {
      const isServed = this.menu.value === parse(offer.default).name;
      onchange({ method: isServed ? offer.default : this.menu.value });
    };
    this.options.onchange = () => onchange({ ...this.side, method: this.#withOptions() });
    this.rerank.onchange = () => onchange({ ...this.side, rerank: this.rerank.checked });
  }

  show(side) {
    const { name, options } = parse(side.method);
    const known = Object.hasOwn(this.offer.options, name) ? this.offer.options[name] : [];
    // The fields are kept while the method is, so that the one in use keeps the focus.
    if (name !== this.name) this.options.replaceChildren(...known.map(optionField));
    for (const [at, field] of this.#fields().entries()) field.value = options.get(field.name) ?? known[at].default;
    Object.assign(this, { side, name });
    this.unknown.value = this.unknown.text = name;
    this.menu.value = name;
    this.rerank.parentElement.hidden = !(name && (this.offer.rerank || side.rerank));
    this.rerank.checked = reranks(this.offer, side);
    this.description.textContent = Object.hasOwn(this.offer.descriptions, name) ? this.offer.descriptions[name] : "";
  }

  #fields() {
    return [...this.options.querySelectorAll("[name]")];
  }

  #withOptions() {
    const pairs = this.#fields().filter(({ value }) => value).map(({ name, value }) => `${name}=${value}`);
    return pairs.length ? `${this.name}(${pairs})` : this.name;
  }
}

function optionField(option) {
  const field = option.enum
    ? element("select", "", ...option.enum.map((choice) => new Option(choice)))
    : Object.assign(element("input"), { type: "number", step: "any" });
  field.name = option.name;
  return element("label", "", `${option.name} `, field);
}
