// The picture of the current view, and the breadcrumbs above it.

// Each shape that can be clicked, with its data.
const boxes = () => Object.entries(views[place.view].boxes).map(([id, box]) => [byId(id), box]);

// The shape and the data of what is selected in the current view, if that has a box.
function boxOf({ node, value, box: id }) {
  return boxes().find(([shape, box]) => {
    if (node !== undefined) return box.node === node;
    return value === undefined ? shape.id === id : box.values?.includes(value);
  });
}

function showPicture() {
  picture.replaceChildren(byId("pictures").children[place.view].content.cloneNode(true));
  // Where each box is one node, a count would say nothing.
  const counts = boxes().some(([, box]) => box.nodes.length > 1);
  for (const [shape, box] of boxes()) {
    shape.classList.add("box");
    shape.setAttribute("tabindex", "0");
    shape.setAttribute("role", "button");
    const outline = shape.querySelector("path, polygon");
    outline.classList.add("outline");
    if (colouring() && box.nodes.length) colour(shape, outline, box, counts);
  }
  showKey(views[place.view]);
}

// Renews the marks on the boxes, the breadcrumbs and the panel.
function refresh({ listsMatches = false } = {}) {
  const found = matches();
  const [hits, selected] = [new Set(found?.nodes), boxOf(place)?.[0]];
  for (const [shape, box] of boxes()) {
    const holdsValue = box.values?.some((v) => found?.values.includes(v)) ?? false;
    shape.classList.toggle("selected", shape === selected);
    shape.classList.toggle("match", holdsValue || box.nodes.some((n) => hits.has(n)));
  }
  const crumbs = [];
  for (let view = place.view; view !== null; view = views[view].parent) {
    const target = { view };
    crumbs.unshift(link(views[view].title, () => go(target)));
  }
  byId("breadcrumbs").replaceChildren(...crumbs);
  byId("back").disabled = !visits.canGoBack();
  showPanel(listsMatches && found);
}
