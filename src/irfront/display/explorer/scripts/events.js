// Connects the keys, the mouse and the controls, and shows the first place.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEYS = {
  "/": () => search.select(), "+": () => zoom(1.25), "=": () => zoom(1.25), "-": () => zoom(0.8),
  0: () => fit(), Backspace: visits.back, Escape: escape,
  p: () => follow("Producer"), u: () => follow("User"), n: followNext,
};

document.addEventListener("keydown", (event) => {
  const { target } = event;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (event.ctrlKey || event.metaKey || event.altKey || target === byId("colouring")) return;
  const results = [...byId("details").querySelectorAll("summary, button:not(details:not([open]) *)")];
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
  else if (box && (key === "Enter" || key === " ")) activate(target.id);
  else if (KEYS[key]) KEYS[key]();
  else return;
  event.preventDefault();
});

// The second click of a double click must not act on a box that the first has brought there.
let clicked = null;
picture.addEventListener("click", ({ target, detail }) => {
  const shape = target.closest(".box");
  if (!shape || (detail > 1 && shape !== clicked)) return;
  clicked = shape;
  activate(shape.id);
});

// In a notebook the wheel scrolls the notebook, except while the page is in use.
const setIdle = (isIdle) => document.body.classList.toggle("idle", isInline && isIdle);
for (const type of ["pointerdown", "focusin"]) document.addEventListener(type, () => setIdle(false));
window.addEventListener("blur", () => setIdle(true));
setIdle(true);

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
  if (document.body.classList.contains("idle")) return;
  event.preventDefault();
  const frame = canvas.getBoundingClientRect();
  const factor = Math.exp(-Math.max(-25, Math.min(25, event.deltaY)) / 100);
  if (event.ctrlKey || event.metaKey) zoom(factor, event.clientX - frame.x, event.clientY - frame.y);
  else pan(-event.deltaX, -event.deltaY);
}, { passive: false });
picture.addEventListener("focusin", ({ target }) => press || reveal(target));

for (const type of ["input", "focus"]) search.addEventListener(type, () => refresh({ listsMatches: true }));
byId("back").onclick = visits.back;
byId("zoom-in").onclick = KEYS["+"];
byId("zoom-out").onclick = KEYS["-"];
byId("fit").onclick = KEYS[0];
byId("colouring").append(...colourings.map((c, value) => element("option", { value }, `Colour: ${c.name}`)));
byId("colouring").value = askedColourings ? 0 : -1;
byId("colouring").onchange = () => {
  visits.update();
  showPicture();
  refresh();
};

function showUrl() {
  const next = readUrl();
  place = {}; // The colouring may differ, so even the same view is drawn anew.
  show(next, history.state?.camera);
}

if (isInline) {
  // Not `show`, which would take the focus from the notebook.
  place = { view: 0 };
  showPicture();
  refresh();
  // A notebook may lay out the frame only later, and until then no box has a size.
  new ResizeObserver(() => {
    if (visits.canGoBack()) return;
    showPicture();
    refresh({ listsMatches: document.activeElement === search });
    fit(0.8);
  }).observe(canvas);
} else {
  window.addEventListener("popstate", showUrl);
  showUrl();
}
