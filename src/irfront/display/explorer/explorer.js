// The script of the page that `explore` writes. content.py describes the data.
// Text from the model reaches the page only as text nodes, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const { nodes, values, views, colourings, askedColourings } = JSON.parse(byId("data").textContent);
const [canvas, picture, search] = ["canvas", "picture", "search"].map(byId);
const MAX_LISTED = 100;

for (const value of values) value.users = new Set();
nodes.forEach((node, n) => {
  for (const [, v] of node.inputs) values[v].users.add(n);
  for (const v of node.outputs) values[v].producer = n;
});

// A place is a view, with perhaps a node or a value that is selected in it.
let place = {};
let camera = { x: 0, y: 0, scale: 1 };
const visited = [];

// ---- Panel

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

function listed(items, show, limit = MAX_LISTED) {
  const rest = items.length - limit;
  return [...items.slice(0, limit).map(show), ...(rest > 0 ? [row(faint(`${rest} more`))] : [])];
}

function chip(node, text = node.op) {
  return element("span", { className: "chip", style: `--tint:${node.colour}` }, text);
}

function nodeLink(n, before, after) {
  const name = link(nodes[n].name, () => go({ view: nodes[n].view, node: n }));
  return row(before && faint(before), chip(nodes[n]), name, after && [" ", faint(after)]);
}

function valueCard(v, role, { producer = true, users = true } = {}) {
  const value = values[v];
  const remarks = [value.role, value.size, value.range].filter(Boolean).join(", ");
  const highest = Math.max(...(value.histogram ?? []));
  const bar = (n) => element("span", { style: `height:${n && Math.max(3, (100 * n) / highest)}%` });
  return element("div", { className: "value" },
    row(role && faint(`${role} `), element("b", {}, code(value.name))),
    row(code(value.entries ? `${value.type} = ${value.entries}` : value.type), " ", faint(remarks)),
    value.histogram && element("div", { className: "histogram" }, value.histogram.map(bar)),
    producer && value.producer !== undefined && nodeLink(value.producer, "from "),
    users && listed([...value.users], (n) => nodeLink(n, "to ")));
}

function nodePanel(n) {
  const node = nodes[n];
  const notes = colourings.slice(0, askedColourings).filter((c) => c.nodes[n]).map((c) => [c.name, c.nodes[n][1]]);
  return [
    element("h2", {}, node.op), element("p", {}, code(node.name)),
    !boxOf(place) && faint("It only computes sizes or constants, so it has no box here."),
    facts("Findings", notes),
    facts("Attributes", node.attributes.map(([name, text]) => [name, code(text)])),
    section("Subgraphs", node.bodies.map(([name, view]) => row(link(name, () => go({ view }))))),
    section("Inputs", listed(node.inputs, ([role, v]) => valueCard(v, role, { users: false }))),
    section("Outputs", listed(node.outputs, (v) => valueCard(v, "", { producer: false }))),
    facts("Cost", node.cost), facts("Origin", node.origin),
  ];
}

function viewPanel(view) {
  const operators = new Map();
  for (const node of view.nodes.map((n) => nodes[n])) {
    operators.set(node.op, [node, (operators.get(node.op)?.[1] ?? 0) + 1]);
  }
  const chips = [...operators.values()].sort((a, b) => b[1] - a[1]);
  return [
    element("h2", {}, view.title),
    element("p", {}, faint(`${count(view.nodes.length, "node")} `), code(view.scope)),
    view.notes.map((note) => row(faint(note))), facts("Cost", view.cost),
    section("Operators", chips.map(([node, n]) => chip(node, `${node.op} ${n}`))),
  ];
}

function ranking(view) {
  const scores = colouring()?.nodes ?? {};
  const least = colouring()?.isShare ? 0 : colouring()?.steps[0].score;
  const ranked = view.nodes.filter((n) => scores[n]?.[0] >= least);
  ranked.sort((a, b) => scores[b][0] - scores[a][0] || a - b);
  return section(colouring()?.name, listed(ranked, (n) => nodeLink(n, "", scores[n][1]), 8));
}

function showPanel(found = matches()) {
  const view = views[place.view];
  const isSearching = found && document.activeElement === search;
  const isOverview = place.node === undefined && place.value === undefined;
  let content;
  if (isSearching || (found && isOverview)) {
    content = [element("h2", {}, `${count(found.length, "node")} found`), listed(found, (n) => nodeLink(n))];
  } else if (isOverview) content = [place.view > 0 && viewPanel(view), ranking(view)];
  else content = place.node === undefined ? valueCard(place.value) : nodePanel(place.node);
  byId("details").replaceChildren(...[content].flat(Infinity).filter(Boolean));
  byId("summary").hidden = Boolean(found) || !isOverview || place.view > 0;
  byId("sizes").hidden = !byId("summary").hidden || !byId("example").textContent;
  byId("panel").scrollTop = 0;
}

// The nodes whose operator, name or values hold every word; exact matches first.
function matches() {
  const query = search.value.trim().toLowerCase();
  if (!query) return null;
  const words = query.split(/\s+/);
  const found = [[], [], []];
  nodes.forEach((node, n) => {
    const read = node.inputs.map(([, v]) => values[v]).filter((v) => v.producer === undefined);
    const names = [node.op, node.name].map((name) => name.toLowerCase());
    const all = [...names, ...[...read, ...node.outputs.map((v) => values[v])].map((v) => v.name.toLowerCase())];
    const hold = (texts) => words.every((word) => texts.some((text) => text.includes(word)));
    if (hold(all)) found[all.includes(query) ? 0 : hold(names) ? 1 : 2].push(n);
  });
  return found.flat();
}

// ---- Picture

const colouring = () => colourings[byId("colouring").value];
const boxes = () => Object.entries(views[place.view].boxes).map(([id, box]) => [byId(id), box]);

function boxOf({ node, value }) {
  const isIt = (box) => (node === undefined ? value !== undefined && box.value === value : box.node === node);
  return boxes().find(([, box]) => isIt(box))?.[0];
}

function showPicture() {
  picture.replaceChildren(byId("pictures").children[place.view].content.cloneNode(true));
  for (const [shape, box] of boxes()) {
    shape.classList.add("box");
    shape.setAttribute("tabindex", "0");
    shape.setAttribute("role", "button");
    const outline = shape.querySelector("path, polygon");
    outline.classList.add("outline");
    shape.addEventListener("click", () => activate(box));
    if (colouring() && box.nodes.length) colour(shape, outline, box);
  }
  const swatch = (step) => row(element("i", { style: `background:${step.colour}` }), step.label);
  const key = colouring() ? [...colouring().steps.map(swatch), faint(colouring().remark)] : [];
  byId("key").replaceChildren(...key);
}

function colour(shape, outline, box) {
  const { steps, isShare, nodes: scored } = colouring();
  const scores = box.nodes.map((n) => scored[n]?.[0] ?? -Infinity);
  const score = scores.reduce((a, b) => (isShare ? a + Math.max(b, 0) : Math.max(a, b)), isShare ? 0 : -Infinity);
  const step = steps.findLast((each) => score >= each.score);
  outline.style.fill = step?.colour ?? "#f0f2f4";
  outline.setAttribute("stroke", "#747e8b");
  if (!step || (!isShare && scores.length === 1)) return;
  const { x, y } = outline.getBBox();
  const badge = document.createElementNS(shape.namespaceURI, "text");
  for (const [name, value] of Object.entries({ x: x - 4, y: y + 11, class: "badge" })) badge.setAttribute(name, value);
  const flagged = scores.filter((each) => each >= step.score).length;
  badge.textContent = isShare ? `${(100 * score).toFixed(1)}%` : count(flagged, "node");
  shape.append(badge);
}

function refresh() {
  const found = matches();
  const [hits, selected] = [new Set(found), boxOf(place)];
  for (const [shape, box] of boxes()) {
    shape.classList.toggle("selected", shape === selected);
    shape.classList.toggle("match", box.nodes.some((n) => hits.has(n)));
  }
  const crumbs = [element("b", {}, views[place.view].title)];
  for (let view = views[place.view].parent; view !== null; view = views[view].parent) {
    const target = { view };
    crumbs.unshift(link(views[view].title, () => go(target)));
  }
  byId("breadcrumbs").replaceChildren(...crumbs);
  byId("back").disabled = !visited.length;
  showPanel(found);
}

// ---- Camera

function look(changes) {
  camera = { ...camera, ...changes };
  picture.style.transform = `translate(${camera.x}px, ${camera.y}px) scale(${camera.scale})`;
}
const pan = (dx, dy) => look({ x: camera.x + dx, y: camera.y + dy });

function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const scale = Math.min(4, Math.max(0.03, camera.scale * factor));
  const ratio = scale / camera.scale;
  look({ scale, x: x - (x - camera.x) * ratio, y: y - (y - camera.y) * ratio });
}

// Shows the whole picture, or its top if that would take a scale below `least`.
function fit(least = 0) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const [across, down] = [(width - 32) / picture.offsetWidth, (height - 32) / picture.offsetHeight];
  const scale = Math.min(1, Math.max(0.03, 0.8 * least, Math.min(across, Math.max(down, least))));
  const y = Math.max(16, (height - picture.offsetHeight * scale) / 2);
  look({ scale, x: (width - picture.offsetWidth * scale) / 2, y });
}

function reveal(shape) {
  const [box, frame] = [shape.getBoundingClientRect(), canvas.getBoundingClientRect()];
  const shift = (low, high) =>
    box[low] < frame[low] || box[high] > frame[high] ? (frame[low] + frame[high] - box[low] - box[high]) / 2 : 0;
  pan(shift("left", "right"), shift("top", "bottom"));
}

// ---- Navigation

function show(next, restored) {
  const isNewView = next.view !== place.view;
  place = next;
  if (isNewView) showPicture();
  if (restored) look(restored);
  else if (isNewView) fit(0.8);
  const selected = boxOf(place);
  (selected ?? canvas).focus({ preventScroll: true });
  if (selected) reveal(selected);
  refresh();
}

function go(next) {
  if (JSON.stringify(next) !== JSON.stringify(place)) visited.push([place, camera]);
  show(next);
}

function back() {
  if (visited.length) show(...visited.pop());
}

function activate({ view, node, value }) {
  const bodies = nodes[node]?.bodies ?? [];
  if (view !== undefined) go({ view });
  else if (node === place.node && bodies.length) go({ view: bodies[0][1] });
  else go({ view: place.view, node, value });
}

function escape() {
  const { parent } = views[place.view];
  if (place.node !== undefined || place.value !== undefined) go({ view: place.view });
  else if (search.value) clearSearch();
  else if (parent !== null) go({ view: parent });
}

function clearSearch() {
  search.value = "";
  canvas.focus({ preventScroll: true });
  refresh();
}

// Moves the focus to the nearest box in a direction, or to the first box.
function step(dx, dy) {
  const centre = (shape) => {
    const box = shape.getBoundingClientRect();
    return [box.x + box.width / 2, shape.classList.contains("cluster") ? box.y : box.y + box.height / 2];
  };
  const shapes = boxes().map(([shape]) => shape);
  const from = shapes.includes(document.activeElement) && centre(document.activeElement);
  const distance = (shape) => {
    const [x, y] = centre(shape);
    if (!from) return y;
    const ahead = (x - from[0]) * dx + (y - from[1]) * dy;
    const aside = Math.abs((x - from[0]) * dy + (y - from[1]) * dx);
    return ahead > 4 ? ahead + aside * (dx ? 3 : 0.3) : Infinity;
  };
  const ahead = shapes.filter((shape) => distance(shape) < Infinity);
  ahead.sort((a, b) => distance(a) - distance(b))[0]?.focus({ preventScroll: true });
}

// ---- Events

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEYS = {
  "/": () => search.select(), "+": () => zoom(1.25), "=": () => zoom(1.25), "-": () => zoom(0.8),
  0: () => fit(), Backspace: back, Escape: escape,
};

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target === byId("colouring")) return;
  const results = [...byId("details").querySelectorAll("button")];
  const [dx, dy] = ARROWS[key] ?? [];
  const box = views[place.view].boxes[target.id];
  if (target === search) {
    if (key === "Enter") results[0]?.click();
    else if (key === "ArrowDown") results[0]?.focus();
    else if (key === "Escape") clearSearch();
    else return;
  } else if (dy && results.includes(target)) (results[results.indexOf(target) + dy] ?? target).focus();
  else if (ARROWS[key] && event.shiftKey) pan(-80 * dx, -80 * dy);
  else if (ARROWS[key]) step(dx, dy);
  else if (box && (key === "Enter" || key === " ")) activate(box);
  else if (KEYS[key]) KEYS[key]();
  else return;
  event.preventDefault();
});

let press = null;
canvas.addEventListener("pointerdown", (event) => (press = event));
canvas.addEventListener("pointermove", (event) => {
  if (!press || !event.buttons) return;
  const [dx, dy] = [event.clientX - press.clientX, event.clientY - press.clientY];
  if (!canvas.hasPointerCapture(event.pointerId) && Math.hypot(dx, dy) < 4) return;
  // The capture also keeps the end of a drag from counting as a click on a box.
  canvas.setPointerCapture(event.pointerId);
  press = event;
  pan(dx, dy);
});
document.addEventListener("pointerup", () => (press = null));
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const frame = canvas.getBoundingClientRect();
  const factor = Math.exp(-Math.max(-25, Math.min(25, event.deltaY)) / 100);
  if (event.ctrlKey || event.metaKey) zoom(factor, event.clientX - frame.x, event.clientY - frame.y);
  else pan(-event.deltaX, -event.deltaY);
}, { passive: false });
picture.addEventListener("focusin", ({ target }) => press || reveal(target));

search.addEventListener("input", refresh);
search.addEventListener("focus", () => search.value && refresh());
byId("back").onclick = back;
byId("zoom-in").onclick = KEYS["+"];
byId("zoom-out").onclick = KEYS["-"];
byId("fit").onclick = KEYS[0];
byId("colouring").append(...colourings.map((c, value) => element("option", { value }, `Colour: ${c.name}`)));
byId("colouring").value = askedColourings ? 0 : -1;
byId("colouring").onchange = () => {
  showPicture();
  refresh();
};

// Not `show`, which would take the focus from a notebook.
place = { view: 0 };
showPicture();
refresh();
// A notebook may give the frame its size only later.
new ResizeObserver(() => visited.length || fit(0.8)).observe(canvas);
