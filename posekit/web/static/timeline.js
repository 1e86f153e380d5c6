// The strips of time: one of the labels, drafts and open flags, and one for each track.

import { $, clamp, element } from "./common.js";
import { animalColour, trackTitle } from "./drawing.js";
import { go, on, openStretches, pictureAt, state, titleOf } from "./session.js";

const timeline = $("#timeline");
let drawn = "", strips = null;

/** Clear a canvas, let `paint` draw ticks on it, and mark the picture on show. */
function drawStrip(canvas, paint) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const [context, style] = [canvas.getContext("2d"), getComputedStyle(canvas)];
  context.scale(devicePixelRatio, devicePixelRatio);
  const tick = (pen, first, { last = first, of = state.project.total, top = 0, bottom = 1, least = 2 } = {}) => {
    const slot = width / of;
    const thickness = Math.max((last - first + 1) * slot - (slot > 4), least);
    context.fillStyle = style.getPropertyValue(pen);
    context.fillRect(Math.min(first * slot, width - thickness), top * height, thickness, (bottom - top) * height);
  };
  paint(tick);
  context.fillStyle = style.getPropertyValue("--text");
  context.fillRect(clamp((state.view.index + 0.5) * width / state.project.total - 1, 0, width - 2), 0, 2, height);
}

function drawTrack(canvas, { scores, flags }) {
  drawStrip(canvas, (tick) => {
    const of = scores.length;
    scores.forEach((score, at) => score !== null && score >= 0 && tick("--score", at, { of, top: 1 - clamp(score, 0.1, 1), least: 1 }));
    scores.forEach((score, at) => score !== null && score < 0 && tick("--gap", at, { of }));
    for (const index of flags) tick("--bad", index, { bottom: 0.35 });
  });
}

function draw() {
  const { labels, view, review } = state;
  if (!view) return;
  const now = String([labels.version, view.index, timeline.clientWidth, devicePixelRatio, state.checked.size]);
  if (now === drawn && strips === review?.strips) return;
  if (strips !== review?.strips) $("#strips").replaceChildren(...(review?.strips ?? []).map(row));
  [drawn, strips] = [now, review?.strips];
  drawStrip(timeline, (tick) => {
    for (const { first, last } of openStretches()) tick("--bad", first, { last, bottom: 0.35 });
    for (const index of labels.accepted) tick("--good", index, { top: 0.5 });
    for (const index of labels.drafts) tick("--doubt", index, { top: 0.5 });
  });
  document.querySelectorAll("#strips canvas").forEach((canvas, at) => drawTrack(canvas, strips[at]));
}

function row(strip, index) {
  const name = strip.track ? trackTitle(strip) : "results";
  const canvas = scrubbable(element("canvas", { "aria-label": name }), () => strip.flags);
  return element("div", { class: "strip" }, element("span", { color: animalColour(strip, index), title: name }, name), canvas);
}

let wanted = null;

/** Pictures arrive slower than the pointer moves, so only the last wish is kept. */
async function scrubTo(index) {
  const busy = wanted !== null;
  wanted = index;
  for (let shown = null; !busy && shown !== wanted;) await go((shown = wanted), { back: true });
  if (!busy) wanted = null;
}

/** A click or a drag goes there. One of the `marks` close by wins, as it may be too thin to hit. */
function scrubbable(canvas, marks) {
  const slot = () => canvas.clientWidth / state.project.total;
  const under = ({ offsetX }) => clamp(Math.floor(offsetX / slot()), 0, state.project.total - 1);
  canvas.onpointerdown = (event) => {
    if (!state.view || event.button) return;
    canvas.setPointerCapture(event.pointerId);
    state.playing = null;
    const near = slot() < 3 ? marks().find((index) => Math.abs(index * slot() - event.offsetX) < 3) : undefined;
    go(near ?? under(event));
  };
  canvas.onpointermove = (event) => {
    if (!state.view) return;
    canvas.title = titleOf(pictureAt(under(event)));
    if (canvas.hasPointerCapture(event.pointerId) && event.movementX) scrubTo(under(event));
  };
  return canvas;
}

scrubbable(timeline, () => [...state.labels.drafts, ...state.labels.accepted, ...openStretches().map(({ at }) => at)]);
new ResizeObserver(draw).observe(timeline);
on("change", draw);
