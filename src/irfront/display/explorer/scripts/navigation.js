// Moves from place to place.
// A place is a view, and perhaps what is selected in it: a `node`, a `value`, or a `box` of several.

let place = {};
// The `box` of a place that lists the coloured nodes without one.
const UNBOXED = "none";
// After a step along an edge: all the `places` that it could lead to, and the `index` of this one.
let hop = null;

const hasSelection = ({ node, value, box }) => (node ?? value ?? box) !== undefined;
const hasBox = (view, test) => Object.values(views[view].boxes).some(test);

// Both stay in `view` if that has a box for it.
function placeOfNode(node, view = place.view) {
  return { view: hasBox(view, (box) => box.node === node) ? view : nodes[node].view, node };
}
function placeOfValue(value, view = place.view) {
  return { view: hasBox(view, (box) => box.values?.includes(value)) ? view : 0, value };
}

function show(next, restoredCamera, nextHop = null) {
  const isNewView = next.view !== place.view;
  [place, hop] = [next, nextHop];
  if (isNewView) showPicture();
  if (restoredCamera) look(restoredCamera);
  else if (isNewView) fit(0.8);
  const selected = boxOf(place)?.[0];
  (selected ?? canvas).focus({ preventScroll: true });
  if (selected) reveal(selected);
  refresh();
}

function go(next, nextHop) {
  if (urlOf(next) !== urlOf(place)) visits.add(next);
  show(next, null, nextHop);
}

// The node that gives a box its mark or its colour. It may be in a later block of a repeat,
// or in a subgraph, where it goes before the nodes around it.
function causeOf(box) {
  const hits = new Set(matches()?.nodes);
  const found = box.nodes.filter((n) => hits.has(n));
  if (found.length) return found[0];
  const [top, ...others] = coloured(box.nodes);
  const holds = (outer, n) => nodes[outer].bodies.some(({ view }) => views[view].nodes.includes(n));
  return others.reduce((cause, n) => (scoreOf(n) === scoreOf(top) && holds(cause, n) ? n : cause), top);
}

function activate(id) {
  const box = views[place.view].boxes[id];
  const { view, node, values: members } = box;
  const cause = causeOf(box);
  const holdsCause = (inner) => cause === undefined || views[inner].nodes.includes(cause);
  if (members) go(members.length > 1 ? { view: place.view, box: id } : { view: place.view, value: members[0] });
  else if (view !== undefined && holdsCause(view)) go({ view });
  else if (cause !== undefined && cause !== node) go(placeOfNode(cause));
  else if (node === place.node && nodes[node].bodies.length) go({ view: nodes[node].bodies[0].view });
  else go({ view: place.view, node });
}

// Goes to the first producer or user of the box that has the focus, or else of the selection.
function follow(noun) {
  const focused = document.activeElement !== boxOf(place)?.[0] && views[place.view].boxes[document.activeElement.id];
  const { node, view, value, box, values: listedValues } = focused || { ...place, view: undefined };
  const from = node === undefined ? (views[view]?.nodes ?? []) : [node];
  const own = listedValues ?? views[place.view].boxes[box]?.values ?? (value === undefined ? [] : [value]);
  const isUp = noun === "Producer";
  const edges = from.flatMap((n) => (isUp ? [...inputsOf(n), ...resultsOf(n)] : outputsOf(n)));
  const inside = new Set(from);
  const ends = [...own, ...edges].flatMap((v) => [...values[v][isUp ? "producers" : "users"]]);
  const ports = edges.filter((v) => values[v].role === (isUp ? "input" : "output"));
  const places = [
    ...[...new Set(ends)].filter((n) => !inside.has(n)).map((n) => placeOfNode(n)),
    ...[...new Set(ports)].map((v) => placeOfValue(v)),
  ];
  if (places.length) go(places[0], { noun, places, index: 0 });
}

function followNext() {
  if (!hop) return;
  const index = (hop.index + 1) % hop.places.length;
  go(hop.places[index], { ...hop, index });
}

function escape() {
  const { parent } = views[place.view];
  if (hasSelection(place)) go({ view: place.view });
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
  const shapes = [...picture.querySelectorAll(".box:not(.edge)")];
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
