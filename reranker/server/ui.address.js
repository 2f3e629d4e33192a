// The address holds what the page shows: `?q=tea&a=rrf(k=1)&a_rerank=false&b=isr&page=2`.

const SIDES = ["a", "b"];

/** `{query, page, sides}`. A side whose method is empty is not shown. */
export function readAddress(offer) {
  const given = new URLSearchParams(location.search);
  const methods = [given.get("a") || offer.default, given.get("b") ?? defaultRival(offer)];
  const sides = SIDES.map((name, at) => {
    const rerank = given.get(`${name}_rerank`);
    return { method: methods[at].trim(), rerank: rerank === null ? undefined : rerank !== "false" };
  });
  return { query: addressQuery(), page: Math.max(parseInt(given.get("page"), 10) || 1, 1), sides };
}

export function addressQuery() {
  return (new URLSearchParams(location.search).get("q") ?? "").trim();
}

/** Adds a step to the history, unless nothing has changed. */
export function writeAddress({ query, page = 1, sides }) {
  const params = new URLSearchParams(sides ? "" : location.search);
  params.set("q", query);
  sides?.forEach(({ method, rerank }, at) => {
    params.set(SIDES[at], method);
    if (rerank !== undefined) params.set(`${SIDES[at]}_rerank`, rerank);
  });
  params.delete("page");
  if (page > 1) params.set("page", page);
  if (`?${params}` !== location.search) history.pushState(null, "", `?${params}`);
}

function defaultRival(offer) {
  return [...offer.baselines, "isr", "rrf"].find((method) => method !== offer.default);
}
