// The graph as data.py describes it, its edges, and the search.
// Nodes, values and views refer to each other by index: `n` is a node's, and `v` a value's.

const byId = (id) => document.getElementById(id);
const { nodes, values, views, colourings, askedColourings } = JSON.parse(byId("data").textContent);
const [canvas, picture, search] = ["canvas", "picture", "search"].map(byId);

const inputsOf = (n) => nodes[n].inputs.map(([, v]) => v);
const outputsOf = (n) => nodes[n].outputs.filter((v) => v !== null);
const resultsOf = (n) => nodes[n].bodies.flatMap((body) => body.results);

// What a subgraph gives is used by the node that holds it, and that node gives the subgraph its inputs.
for (const value of values) {
  value.users = new Set();
  value.producers = new Set(value.holder === undefined ? [] : [value.holder]);
}
nodes.forEach((_, n) => {
  for (const v of [...inputsOf(n), ...resultsOf(n)]) values[v].users.add(n);
  for (const v of outputsOf(n)) values[v].producers.add(n);
});
// An output of an If or a Loop also comes from the nodes inside. Results and outputs end alike.
for (const { bodies, outputs } of nodes) {
  for (const { results } of bodies) {
    outputs.forEach((v, k) => {
      const [inner] = values[results[k + results.length - outputs.length]]?.producers ?? [];
      if (v !== null && inner !== undefined) values[v].producers.add(inner);
    });
  }
}

const isUnused = (value) => value.role === "input" && !value.users.size;

// The nodes whose operator, name or values hold every word, exact matches first,
// and the values that match but touch no node. Null if nothing is searched for.
function matches() {
  const query = search.value.trim().toLowerCase();
  if (!query) return null;
  const words = query.split(/\s+/);
  const lower = (texts) => texts.map((text) => text.toLowerCase());
  const hold = (texts) => words.every((word) => texts.some((text) => text.includes(word)));
  const ranks = [[], [], []];
  nodes.forEach((node, n) => {
    const given = inputsOf(n).filter((v) => !values[v].producers.size);
    const names = lower([node.op, node.name]);
    const all = [...names, ...lower([...given, ...outputsOf(n)].map((v) => values[v].name))];
    if (hold(all)) ranks[all.includes(query) ? 0 : hold(names) ? 1 : 2].push(n);
  });
  const isLoneMatch = (value) =>
    !value.users.size && !value.producers.size &&
    hold(lower([value.name, isUnused(value) ? "unused inputs" : ""]));
  return { nodes: ranks.flat(), values: [...values.keys()].filter((v) => isLoneMatch(values[v])) };
}
