// What a hit is called in runs, and whether two hits are one page.

/** Its id in a run, and then the other links of its page. Empty if it has no key. */
export function idsOf(hit) {
  const { url, links } = hit._fusion;
  const ownId = hit.isRecorded ? hit._source?.id : undefined;
  return [...new Set([ownId, url, ...links].filter(Boolean))];
}

/** The hit among `hits` that is the same document, or else the same page. */
export function findTwin(hit, hits) {
  const ids = idsOf(hit);
  return (
    hits.find((other) => other._index === hit._index && other._id === hit._id) ??
    hits.find((other) => idsOf(other).some((id) => ids.includes(id)))
  );
}
