// The wheel, drags, clicks and keys, as zooming and panning. The charts and the graph share them.

import { tip } from "./dom.js";

const DRAG_THRESHOLD = 4;
const KEY_ZOOM = 1.5;
const KEY_PAN = 80;
const WHEEL_LINE = 30;

/** `view` has zoom(factor, x, y), pan(x, y), fit(), frame(), click(x, y, event) and hover(x, y, event). */
export function steer(target, view) {
  const place = (event) => {
    const box = target.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  };
  let press = null;

  target.addEventListener("wheel", (event) => {
    event.preventDefault();
    tip();
    const [x, y] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? WHEEL_LINE : 1));
    if (event.shiftKey) view.pan(0, -(y || x));
    else if (Math.abs(x) > Math.abs(y)) view.pan(-x, 0);
    else view.zoom(Math.exp(-y * (event.ctrlKey ? 0.01 : 0.003)), ...place(event)); // a pinch comes with ctrlKey
  }, { passive: false });

  target.addEventListener("pointerdown", (event) => {
    const isOnScrollBar = place(event)[0] > target.clientWidth;
    if (event.button === 0 && !isOnScrollBar) press = { x: event.clientX, y: event.clientY, isDrag: false };
  });
  target.addEventListener("pointermove", (event) => {
    if (!press || !event.buttons) return view.hover(...place(event), event);
    const [x, y] = [event.clientX - press.x, event.clientY - press.y];
    if (!press.isDrag && Math.hypot(x, y) < DRAG_THRESHOLD) return;
    target.setPointerCapture(event.pointerId);
    press = { x: event.clientX, y: event.clientY, isDrag: true };
    tip();
    view.pan(x, y);
  });
  target.addEventListener("pointerup", (event) => {
    if (press && !press.isDrag) view.click(...place(event), event);
    press = null;
  });
  target.addEventListener("pointerleave", () => tip());
  target.addEventListener("dblclick", () => view.frame());

  const zoom = (factor) => view.zoom(factor, target.clientWidth / 2, target.clientHeight / 2);
  const keys = [
    [["w", "+", "="], () => zoom(KEY_ZOOM)],
    [["s", "-"], () => zoom(1 / KEY_ZOOM)],
    [["a", "arrowleft"], () => view.pan(KEY_PAN, 0)],
    [["d", "arrowright"], () => view.pan(-KEY_PAN, 0)],
    [["arrowup"], () => view.pan(0, KEY_PAN)],
    [["arrowdown"], () => view.pan(0, -KEY_PAN)],
    [["0", "home"], () => view.fit()],
    [["f"], () => view.frame()],
    [[","], () => view.step(-1)],
    [["."], () => view.step(1)],
  ];
  target.addEventListener("keydown", (event) => {
    const action = keys.find(([names]) => names.includes(event.key.toLowerCase()))?.[1];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}
