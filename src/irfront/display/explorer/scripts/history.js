// Remembers the places that were visited: in the URL, or in a list if the page is in a notebook.

const isInline = window.self !== window.top;

// The URL names nodes and values, so that a bookmark outlasts the page. Namesakes get a number.
function keysOf(items) {
  const seen = new Map();
  return items.map(({ name }) => {
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return seen.get(name) > 1 ? `${name}\t${seen.get(name)}` : name;
  });
}
const [nodeKeys, valueKeys] = [nodes, values].map(keysOf);

function urlOf({ view, node, value, box }) {
  const fields = { view, node: nodeKeys[node], value: valueKeys[value], box, colour: colouring()?.name ?? "" };
  return `#${new URLSearchParams(Object.entries(fields).filter(([, field]) => field !== undefined))}`;
}

// The place that the URL names. What this page lacks is ignored. It also sets the colouring.
function readUrl() {
  const fields = new URLSearchParams(location.hash.slice(1));
  if (fields.has("colour")) byId("colouring").value = colourings.findIndex((c) => c.name === fields.get("colour"));
  const view = Math.max(0, views.findIndex((_, k) => String(k) === fields.get("view")));
  const [node, value] = [nodeKeys.indexOf(fields.get("node")), valueKeys.indexOf(fields.get("value"))];
  const box = fields.get("box");
  if (node >= 0) return placeOfNode(node, fields.has("view") ? view : nodes[node].view);
  if (value >= 0) return placeOfValue(value, view);
  const isList = box === UNBOXED || (Object.hasOwn(views[view].boxes, box) && views[view].boxes[box].values);
  return isList ? { view, box } : { view };
}

const browserVisits = {
  canGoBack: () => Boolean(history.state?.hasPrevious),
  back: () => browserVisits.canGoBack() && history.back(),
  update: () => history.replaceState({ ...history.state, camera }, "", urlOf(place)),
  add(next) {
    browserVisits.update();
    history.pushState({ hasPrevious: true }, "", urlOf(next));
  },
};

// A frame shares its history with the notebook around it.
const earlier = [];
const inlineVisits = {
  canGoBack: () => earlier.length > 0,
  back: () => inlineVisits.canGoBack() && show(...earlier.pop()),
  update() {},
  add: () => earlier.push([place, camera]),
};

const visits = isInline ? inlineVisits : browserVisits;
