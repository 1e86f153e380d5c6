// The picture on a canvas, and its points in SVG above it.

import { camera, extent, toScreen } from "./camera.js";
import { $, clamp, colour, element } from "./common.js";
import { DOUBTFUL } from "./edits.js";
import { categoryOf, chosenAnimal, isPlacing, on, state } from "./session.js";

const MOST_NAMED = 24;
const SMALLEST_NAMED = 140; // screen pixels; names would bury a smaller animal

const stage = $("#stage");
let frame = null;

function redraw() {
  frame ??= requestAnimationFrame(() => {
    frame = null;
    paint();
    $("#marks").replaceChildren(...(state.view?.image && state.shown.marks ? marks() : []));
    const aiming = state.tool === "box" || (isPlacing() && !state.drag?.moved);
    stage.className = state.asking ? "waiting" : state.drag?.moved && state.drag.hit ? "dragging" : aiming ? "aiming" : state.hover ? "over" : "";
  });
}

let painted = [];

function paint() {
  const [canvas, image, ratio] = [$("#picture"), state.view?.image, devicePixelRatio];
  const now = [image, camera.x, camera.y, camera.scale, stage.clientWidth * ratio, stage.clientHeight * ratio];
  if (now.every((value, i) => value === painted[i])) return;
  painted = now;
  [canvas.width, canvas.height] = now.slice(-2);
  if (!image) return;
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  context.imageSmoothingEnabled = camera.scale < 12;
  context.imageSmoothingQuality = "medium";
  const { x, y } = toScreen({ x: -0.5, y: -0.5 });
  context.drawImage(image, x, y, image.width * camera.scale, image.height * camera.scale);
}

/** An animal keeps its track's colour from frame to frame. */
export function animalColour(instance, index) {
  const track = state.labels.tracks.indexOf(instance.track);
  return colour(1.5 + (track < 0 ? state.labels.tracks.length + index : track));
}

export const trackTitle = ({ track }) => (/^\d+$/.test(track) ? `track ${track}` : track);

function marks() {
  const groups = state.instances.map(drawAnimal);
  groups.push(...groups.splice(state.animal, 1), ...names());
  if (state.drag?.box) groups.push(element("svg:rect", { class: "box", ...extent([state.drag.start, state.drag.box]) }));
  if (state.asking?.box) {
    const [x, y, width, height] = state.asking.box;
    groups.push(element("svg:rect", { class: "box waiting", ...extent([{ x, y }, { x: x + width, y: y + height }].map(toScreen)) }));
  }
  if (isPlacing() && state.pointer && !state.drag && !state.tool) {
    const { x, y } = state.pointer;
    groups.push(element("svg:text", { class: "next", x: x + 14, y: y + 26 }, categoryOf(chosenAnimal()).keypoints[state.keypoint]));
  }
  return groups;
}

function drawAnimal(instance, index) {
  const category = categoryOf(instance);
  const spots = instance.points.map((point) => point && toScreen(point));
  const chosen = index === state.animal;
  const group = element("svg:g", { class: !chosen && "other", color: animalColour(instance, index) });
  if (!spots.some(Boolean)) return group;
  const box = extent(spots.filter(Boolean));
  // Dots shrink where they would hide a small or crowded animal.
  const radius = clamp(Math.max(box.width, box.height) / Math.sqrt(spots.length) / 9, isPlacing() && chosen ? 3.5 : 2.5, 5);
  for (const [a, b] of category.skeleton.map((bone) => bone.map((k) => spots[k]))) {
    if (a && b) group.append(element("svg:line", { class: "bone", stroke: "currentColor", x1: a.x, y1: a.y, x2: b.x, y2: b.y }));
  }
  instance.points.forEach((point, k) => {
    if (!point) return;
    const { x, y } = spots[k];
    const ring = (kind, r) => element("svg:circle", { class: kind, cx: x, cy: y, r });
    const reach = 1.3 * radius;
    const shape = (attributes) => point.hidden
      ? element("svg:path", { ...attributes, d: `M${x - reach} ${y}L${x} ${y - reach}L${x + reach} ${y}L${x} ${y + reach}Z` })
      : element("svg:circle", { ...attributes, cx: x, cy: y, r: radius });
    if (chosen && k === state.keypoint) group.append(ring("chosen", radius + 7));
    if (chosen && k === state.drag?.hit?.keypoint && state.drag.moved) return group.append(ring("point", 2));
    const predicted = point.score !== null;
    if (predicted) group.append(shape({ class: "edge" }));
    if (predicted && point.score < DOUBTFUL) group.append(ring("doubt", radius + 4));
    group.append(shape({ class: predicted ? "point prediction" : "point", color: colour(k), "data-keypoint": k }));
  });
  const top = spots.find((spot) => spot?.y === box.y);
  if (instance.track) group.append(element("svg:text", { class: "track", x: top.x, y: top.y - 22 }, trackTitle(instance)));
  return group;
}

/** The names that fit beside their points; those in use always do. */
function names() {
  const all = chosenAnimal()?.points ?? [];
  const inUse = [state.hover, state].filter(Boolean);
  const spots = all.filter(Boolean).map(toScreen);
  const { width, height } = extent(spots);
  const roomy = state.shown.names && all.length <= MOST_NAMED && Math.max(width, height) >= SMALLEST_NAMED;
  const others = roomy ? all.map((_, keypoint) => ({ animal: state.animal, keypoint })) : [];
  const taken = spots.map(({ x, y }) => ({ x: x - 4, y: y + 4, width: 8 }));
  const named = new Set();
  return [...inUse, ...others].flatMap((which) => {
    const instance = state.instances[which.animal];
    const point = instance?.points[which.keypoint];
    if (!point || named.has(point)) return [];
    const text = categoryOf(instance).keypoints[which.keypoint];
    const [spot, width] = [toScreen(point), 6.5 * text.length];
    const places = [[11, -7], [11, 16], [-11 - width, -7], [-11 - width, 16]].map(([dx, dy]) => ({ x: spot.x + dx, y: spot.y + dy, width }));
    const clear = (a) => taken.every((b) => Math.abs(a.y - b.y) > 12 || a.x > b.x + b.width || b.x > a.x + a.width);
    const where = places.find(clear) ?? (inUse.includes(which) && places[0]);
    if (!where) return [];
    taken.push(where);
    named.add(point);
    return element("svg:text", { x: where.x, y: where.y }, text);
  });
}

$("#brightness").oninput = ({ target }) => ($("#picture").style.filter = `brightness(${2 ** target.value})`);
on("draw", redraw);
on("change", redraw);
