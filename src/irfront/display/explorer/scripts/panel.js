// The panel beside the picture.
// Text from the model reaches the page only as text nodes, never as markup.

const MAX_LISTED = 100;
const MAX_RANKED = 8;
const MAX_OPENED = 1000;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}
const faint = (text) => element("span", { className: "faint" }, text);
const code = (text) => element("code", {}, text);
const row = (...children) => element("div", { className: "row" }, children);
// A long name wraps after a slash, if it has one.
const breakable = (text) => text.split(/(?<=\/)/).map((part) => [part, element("wbr")]);
const link = (text, onclick) => element("button", { className: "link", onclick }, breakable(text));
const section = (title, items) => (items.length ? [element("h3", {}, title), items] : []);
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

function facts(title, pairs) {
  const cells = pairs.map(([key, text]) => [element("dt", {}, key), element("dd", {}, text)]);
  return section(title, cells.length ? [element("dl", {}, cells)] : []);
}

// The first `limit` items, and a link that shows more of them.
function listed(items, show, limit = MAX_LISTED) {
  const [shown, rest] = [items.slice(0, limit).map((item) => show(item)), items.slice(limit)];
  if (!rest.length) return shown;
  const more = row(link(`${rest.length.toLocaleString("en")} more`, () => {
    const opened = listed(rest, show, MAX_OPENED);
    more.replaceWith(...opened);
    opened[0].querySelector("button")?.focus({ preventScroll: true });
  }));
  return [...shown, more];
}

const folded = (caption, content) => element("details", {}, element("summary", {}, caption), content);

function chip(node, text = node.op) {
  return element("span", { className: "chip", style: `--tint:${node.colour}` }, text);
}

function nodeLink(n, before, after) {
  const name = link(nodes[n].name, () => go(placeOfNode(n)));
  return row(before && faint(before), chip(nodes[n]), name, after && [" ", faint(after)]);
}

const valueLink = (v) => row(link(values[v].name, () => go(placeOfValue(v))), " ", faint(roleOf(values[v])));
const roleOf = (value) => (isUnused(value) ? "unused input" : value.role);
const scoredLink = (n) => nodeLink(n, "", colouring().nodes[n][1]);

// A value with links to its producers and users. `own` is the node whose panel it is in.
function valueCard(v, { role, own, users = true } = {}) {
  const value = values[v];
  const remarks = [roleOf(value), value.size, value.range].filter(Boolean).join(", ");
  const highest = Math.max(...(value.histogram ?? []));
  const bar = (n) => element("span", { style: `height:${n && Math.max(3, (100 * n) / highest)}%` });
  return element("div", { className: "value" },
    row(role && faint(`${role} `), element("b", {}, code(value.name))),
    row(code(value.entries ? `${value.type} = ${value.entries}` : value.type), " ", faint(remarks)),
    value.histogram && element("div", { className: "histogram" }, value.histogram.map(bar)),
    [...value.producers].filter((n) => n !== own).map((n) => nodeLink(n, "from ")),
    users && listed([...value.users], (n) => nodeLink(n, "to ")));
}

function nodePanel(n) {
  const node = nodes[n];
  const notes = colourings.slice(0, askedColourings).filter((c) => c.nodes[n]).map((c) => [c.name, c.nodes[n][1]]);
  const attribute = ([name, text, whole]) => [name, whole ? folded(code(text), code(whole)) : code(text)];
  const others = coloured(boxOf(place)?.[1].nodes ?? []).filter((other) => other !== n);
  return [
    element("h2", {}, node.op), element("p", {}, code(node.name)),
    hop?.places.length > 1 && row(faint(`${hop.noun} ${hop.index + 1} of ${hop.places.length}. N shows the next.`)),
    !boxOf(place) && faint("It only computes sizes or constants, so it has no box here."),
    facts("Findings", notes),
    section("Also in this box", listed(others, scoredLink, MAX_RANKED)),
    facts("Attributes", node.attributes.map(attribute)),
    section("Subgraphs", node.bodies.map(({ name, view }) => row(link(name, () => go({ view }))))),
    section("Inputs", listed(node.inputs, ([role, v]) => valueCard(v, { role, users: false }))),
    section("Outputs", listed(outputsOf(n), (v) => valueCard(v, { own: n }))),
    facts("Cost", node.cost), facts("Origin", node.origin),
  ];
}

// `members` in a list for each operator, the longest first.
function byOperator(members) {
  const lists = new Map(members.map((n) => [nodes[n].op, []]));
  for (const n of members) lists.get(nodes[n].op).push(n);
  return [...lists.values()].sort((a, b) => b.length - a.length);
}
const countChip = (members) => chip(nodes[members[0]], `${nodes[members[0]].op} ${members.length}`);

function viewPanel(view) {
  return [
    element("h2", {}, view.title),
    element("p", {}, faint(`${count(view.nodes.length, "node")} `), code(view.scope)),
    view.notes.map((note) => row(faint(note))), facts("Cost", view.cost),
    section("Operators", byOperator(view.nodes).map(countChip)),
  ];
}

function ranking(members) {
  const rows = colouring()?.byOperator
    ? byOperator(members).map((alike) => folded(countChip(alike), listed(alike, scoredLink, MAX_RANKED)))
    : listed(members, scoredLink, MAX_RANKED);
  return section(`${colouring()?.name}: ${count(members.length, "node")}`, rows);
}

function searchPanel(found) {
  const lone = found.values.length ? ` and ${count(found.values.length, "value")}` : "";
  const heading = element("h2", {}, `${count(found.nodes.length, "node")}${lone} found`);
  return [heading, listed(found.values, valueLink), listed(found.nodes, nodeLink)];
}

function placePanel({ view, node, value, box }) {
  if (node !== undefined) return nodePanel(node);
  if (value !== undefined) return valueCard(value);
  if (box === UNBOXED) return [element("h2", {}, "Without a box"), ranking(unboxed(views[view]))];
  if (box === undefined) return [view > 0 && viewPanel(views[view]), ranking(coloured(views[view].nodes))];
  const members = views[view].boxes[box].values;
  return [element("h2", {}, count(members.length, "value")), listed(members, valueCard)];
}

// Shows what the search has `found`, or else the place.
function showPanel(found) {
  const content = found ? searchPanel(found) : placePanel(place);
  byId("details").replaceChildren(...[content].flat(Infinity).filter(Boolean));
  byId("summary").hidden = Boolean(found) || hasSelection(place) || place.view > 0;
  byId("sizes").hidden = !byId("summary").hidden || !byId("example").textContent;
  byId("panel").scrollTop = 0;
}
