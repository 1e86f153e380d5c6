// Clicks, drags and the wheel on the picture.

import { camera, extent, toPicture, toScreen, zoom } from "./camera.js";
import { $, clamp, toast } from "./common.js";
import { askModel, choose, place, put, toggleBone, toggleHidden } from "./edits.js";
import { chosenAnimal, emit, isPlacing, placed, state } from "./session.js";
import { commitEdit } from "./undo.js";

const REACH = 11; // screen pixels within which a point can be grabbed
const SLACK = 3; // screen pixels that a click may move without becoming a drag
const GESTURE_MS = 150; // between two steps of one scroll

const stage = $("#stage");
const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

function pointerOf(event) {
  const { left, top } = stage.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}

function pointNear(pointer) {
  let [best, least] = [null, REACH];
  if (!state.shown.marks) return null;
  state.instances.forEach((instance, animal) => instance.points.forEach((point, keypoint) => {
    // Of points that lie on each other, the chosen one wins.
    const favour = animal === state.animal && keypoint === state.keypoint ? 2 : 0;
    const away = point ? distance(toScreen(point), pointer) - favour : Infinity;
    if (away < least) [best, least] = [{ animal, keypoint }, away];
  }));
  return best;
}

function press(event) {
  document.activeElement.blur();
  state.playing = null;
  if (!state.view?.image || state.moving || !chosenAnimal() || state.drag) return;
  const start = pointerOf(event);
  const hit = event.button === 1 || state.tool === "box" ? null : pointNear(start);
  if (event.button === 2 || event.ctrlKey) return (state.hover = hit) && toggleHidden();
  const points = hit && structuredClone(state.instances[hit.animal].points);
  state.drag = { start, hit, points, camera: { ...camera }, whole: event.shiftKey || event.altKey, main: event.button === 0 };
  stage.setPointerCapture(event.pointerId);
}

function move(event) {
  const [pointer, { drag }] = [pointerOf(event), state];
  if (!drag) {
    Object.assign(state, { pointer, hover: pointNear(pointer) });
    return emit("draw");
  }
  drag.moved ||= distance(pointer, drag.start) > SLACK;
  if (!drag.moved) return;
  const [dx, dy] = [pointer.x - drag.start.x, pointer.y - drag.start.y];
  if (drag.hit) {
    const { animal, keypoint } = drag.hit;
    drag.points.forEach((point, k) => {
      if (!point || !(drag.whole || k === keypoint)) return;
      put(state.instances[animal], k, point.x + dx / camera.scale, point.y + dy / camera.scale);
    });
    // A slip while clicking through a new animal is mended without losing one's place.
    if (!isPlacing() || animal !== state.animal) Object.assign(state, drag.hit);
  } else if (state.tool === "box" && drag.main) drag.box = pointer;
  else Object.assign(camera, { x: drag.camera.x + dx, y: drag.camera.y + dy, mode: "free" });
  emit("draw");
}

function release() {
  const done = state.drag;
  if (!done) return;
  state.drag = null;
  if (done.box) {
    const { x, y, width, height } = extent([done.start, done.box].map(toPicture));
    state.tool = null;
    askModel([x, y, width, height]);
  } else if (done.moved && done.hit) commitEdit();
  else if (!done.moved && done.main) click(done);
  emit();
}

function click({ start, hit, whole }) {
  const { x, y } = toPicture(start);
  const { width, height } = state.view.image;
  if (state.tool === "link") {
    if (hit?.animal !== state.animal) return;
    if (![null, hit.keypoint].includes(state.keypoint)) toggleBone(state.keypoint, hit.keypoint);
    choose(hit.animal, hit.keypoint);
  } else if (state.tool === "box") toast("Drag from one corner of the animal to the other.");
  else if (isPlacing() || (whole && state.keypoint !== null)) {
    if (x >= -0.5 && y >= -0.5 && x < width && y < height) place(x, y);
  } else if (hit) choose(hit.animal, hit.keypoint);
  else if (placed([chosenAnimal()]).length) choose(state.animal);
}

let gesture = { pans: false, until: 0 };

/** A mouse's wheel turns in whole notches, and straight up or down. Two fingers do not. */
function isTrackpad({ deltaMode, deltaX, deltaY, wheelDeltaY, timeStamp }) {
  const notched = deltaMode !== 0 || (!deltaX && wheelDeltaY !== 0 && wheelDeltaY % 120 === 0 && wheelDeltaY !== -3 * deltaY);
  gesture = { pans: timeStamp < gesture.until ? gesture.pans : !notched, until: timeStamp + GESTURE_MS };
  return gesture.pans;
}

function wheel(event) {
  event.preventDefault();
  if (!state.view?.image || state.drag) return;
  if (!event.ctrlKey && isTrackpad(event)) {
    Object.assign(camera, { x: camera.x - event.deltaX, y: camera.y - event.deltaY, mode: "free" });
    return emit("draw");
  }
  // A pinch arrives as small steps with Ctrl held.
  const steps = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 5 : 1);
  zoom(Math.exp(-clamp(steps, -150, 150) / 500), pointerOf(event));
}

Object.assign(stage, { onpointerdown: press, onpointermove: move, onpointerup: release, onpointercancel: release });
stage.onpointerleave = () => ((state.hover = state.pointer = null), emit("draw"));
stage.oncontextmenu = (event) => event.preventDefault();
stage.addEventListener("wheel", wheel, { passive: false });
