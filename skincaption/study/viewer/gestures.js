// Turns the wheel, drags, pinches and taps on an element into calls of `zoom`, `pan` and `tap`.
const TAP_SLACK = 5;

function pointIn(element, event) {
  const box = element.getBoundingClientRect();
  return [event.clientX - box.left, event.clientY - box.top];
}

function addGestures(element, { zoom, pan, tap }) {
  const pointers = new Map();
  let travelled = 0;
  element.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoom(Math.exp(-clamp(event.deltaY * (event.ctrlKey ? 10 : 1), -120, 120) / 300), pointIn(element, event));
  }, { passive: false });
  element.ondblclick = (event) => zoom(2, pointIn(element, event));
  element.onpointerdown = (event) => {
    if (event.button) return;
    element.setPointerCapture(event.pointerId);
    travelled = pointers.size ? Infinity : 0;
    pointers.set(event.pointerId, pointIn(element, event));
  };
  element.onpointermove = (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    const now = pointIn(element, event);
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    const gap = (from, to) => Math.hypot(to[0] - from[0], to[1] - from[1]);
    pointers.set(event.pointerId, now);
    travelled += gap(before, now);
    if (other) zoom((gap(now, other) + 1) / (gap(before, other) + 1), other);
    else if (travelled > TAP_SLACK) pan(now[0] - before[0], now[1] - before[1]);
  };
  element.onpointerup = (event) => {
    if (pointers.delete(event.pointerId) && travelled <= TAP_SLACK) tap(pointIn(element, event));
  };
  element.onpointercancel = (event) => pointers.delete(event.pointerId);
}
