// Whatever changes what is shown calls `redraw`. Many calls share one frame, and a hidden tab draws nothing.

let draw = () => {};
let isDue = false;

export function drawWith(callback) {
  draw = callback;
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    draw();
  });
}
