// Pans and zooms the picture.

let camera = { x: 0, y: 0, scale: 1 };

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
  // The top of a picture that is too wide may well be off its centre.
  const first = picture.querySelector(".node");
  if (first) reveal(first);
}

function reveal(shape) {
  const [box, frame] = [shape.getBoundingClientRect(), canvas.getBoundingClientRect()];
  const shift = (low, high) =>
    box[low] < frame[low] || box[high] > frame[high] ? (frame[low] + frame[high] - box[low] - box[high]) / 2 : 0;
  pan(shift("left", "right"), shift("top", "bottom"));
}
