// Accepting a picture, which the model then learns from. So nothing unseen may pass.

import { toast } from "./common.js";
import { trackTitle } from "./drawing.js";
import { ask } from "./forms.js";
import { advance, emit, placed, show, state } from "./session.js";
import { commit } from "./undo.js";

const DOUBLE_PRESS_MS = 500;

let last = { at: -Infinity, steps: 0 };

/** Whether the model has yet to say what it finds on this untouched picture. */
export const awaitsGuess = () => Boolean(state.asking) || (state.view.awaited && !state.view.label && !state.view.draft);

/** Any other command shows that the next Accept is meant. */
export const forgetAccept = () => (last.at = -Infinity);

function distance(one, other) {
  const apart = one.points.flatMap((p, k) => (p && other.points[k] ? Math.hypot(p.x - other.points[k].x, p.y - other.points[k].y) : []));
  return one.category === other.category && apart.length ? apart.reduce((a, b) => a + b) / apart.length : Infinity;
}

function identityDoubts(label) {
  const { view, labels } = state;
  const doubts = new Map(); // One for each track is enough.
  const tracked = view.picture[1] !== null && labels.tracks.length && Math.max(label.length, labels.tracks.length) > 1;
  if (tracked && label.some(({ track }) => !track)) doubts.set(null, "An animal has no track, though others in these labels do.");
  for (const { frame, instances } of tracked ? view.neighbours : []) {
    for (const other of instances.filter(({ track }) => track && !doubts.has(track))) {
      const own = label.find(({ track }) => track === other.track);
      const nearer = own && label.find((one) => 2 * distance(one, other) < distance(own, other));
      if (!own && !doubts.has(null)) doubts.set(other.track, `Frame ${frame} has ${trackTitle(other)}, and this one does not.`);
      else if (nearer?.track) doubts.set(other.track, `The animal that is ${trackTitle(nearer)} here is ${trackTitle(other)} in frame ${frame}.`);
    }
  }
  return [...doubts.values()];
}

export async function accept(event, { empty = false } = {}) {
  const { view } = state;
  const repeated = event.detail > 1 || (event.timeStamp - last.at < DOUBLE_PRESS_MS && last.steps === state.undo.length);
  if (repeated || event.timeStamp < state.shownAt) return;
  if (awaitsGuess()) return toast("The model's prediction is on its way. Look at it before you accept.");
  const label = structuredClone(placed(state.instances));
  if (!label.length && !empty) return toast("There are no points here. Accept as empty says that there is no animal.");
  const doubts = identityDoubts(label);
  if (doubts.length && !(await ask("Check the identities", doubts, "Accept anyway", "Go back"))) return;
  if (view !== state.view) return;
  for (const point of label.flatMap((instance) => instance.points)) if (point) point.score = null;
  commit({ label, draft: null });
  last = { at: performance.now(), steps: state.undo.length };
  show();
  emit();
  return advance();
}
