// Which nodes the chosen colouring marks, and how that shows on their boxes.

const colouring = () => colourings[byId("colouring").value];
const scoreOf = (n) => colouring()?.nodes[n]?.[0] ?? -Infinity;
const byScore = (a, b) => scoreOf(b) - scoreOf(a) || a - b;

// Those of `members` that add to a colour, the highest first.
function coloured(members) {
  if (!colouring()) return [];
  const least = colouring().isShare ? 0 : colouring().steps[0].score;
  return members.filter((n) => scoreOf(n) >= least).sort(byScore);
}

// The coloured nodes of a view that no box stands for.
function unboxed(view) {
  const boxed = new Set(Object.values(view.boxes).flatMap((box) => box.nodes));
  return coloured(view.nodes.filter((n) => !boxed.has(n)));
}

function colour(shape, outline, box, counts) {
  const { steps, isShare } = colouring();
  const scores = coloured(box.nodes).map(scoreOf);
  const score = isShare ? scores.reduce((a, b) => a + b, 0) : scores[0];
  const step = steps.findLast((each) => score >= each.score);
  outline.style.fill = step?.colour ?? "#f0f2f4";
  outline.setAttribute("stroke", "#747e8b");
  if (step && isShare) addBadge(shape, outline, `${(100 * score).toFixed(1)}%`);
  else if (step && counts) addBadge(shape, outline, scores.length.toLocaleString("en"));
}

// A badge sits on the top edge of its box and within its width, where no other box can be.
function addBadge(shape, outline, label) {
  const [badge, pill, text] = ["g", "rect", "text"].map((tag) => document.createElementNS(shape.namespaceURI, tag));
  const set = (target, attributes) => Object.entries(attributes).forEach((entry) => target.setAttribute(...entry));
  const { x, y, width } = outline.getBBox();
  const length = 6 + 5.2 * label.length;
  set(badge, { class: "badge" });
  set(pill, { x: x + width - length, y: y - 7, width: length, height: 11, rx: 5 });
  set(text, { x: x + width - 3, y: y + 1.7 });
  text.textContent = label;
  badge.append(pill, text);
  shape.append(badge);
}

function showKey(view) {
  if (!colouring()) return byId("key").replaceChildren();
  const swatch = (step) => row(element("i", { style: `background:${step.colour}` }), step.label);
  const rest = unboxed(view).length;
  const others = link(`+ ${count(rest, "node")} without a box`, () => go({ view: place.view, box: UNBOXED }));
  byId("key").replaceChildren(...colouring().steps.map(swatch), ...(rest ? [others] : []), faint(colouring().remark));
}
