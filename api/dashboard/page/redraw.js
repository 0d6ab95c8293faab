// Turns any number of changes into one render for each frame.

let draw = () => {};
let isDue = false;

/** @param {() => void} render */
export function drawWith(render) {
  draw = render;
  draw();
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  // A hidden tab gets no frames, and its title must still tell of trouble.
  (document.hidden ? setTimeout : requestAnimationFrame)(() => {
    isDue = false;
    draw();
  });
}

/** For what takes the focus, so that no key that is typed next goes astray. */
export const drawNow = () => draw();
