// Changes and their undoing.
//
// A step on one picture is {picture, version, after, cursor}: the version to go back to,
// the one that this tab left, and the point that was being placed. A step that spans
// pictures is {step}, a number by which the server knows it.

import { api, same } from "./common.js";
import { ask } from "./forms.js";
import { outbox } from "./outbox.js";
import { blankAnimal, categoryOf, chosenAnimal, emit, go, isPlacing, placed, refresh, show, state, titleOf } from "./session.js";

const versionOf = ({ label, draft, keypoints }) => ({ label, draft, keypoints });
export const cursor = () => (isPlacing() ? { animal: state.animal, keypoint: state.keypoint, category: chosenAnimal().category } : null);

/** What a version means, whether it comes from this tab or from the server. */
const work = ({ label, draft }) => [label, draft].map((instances) => instances?.map(({ category, track, points }) =>
  [category, track, points.flatMap((p, k) => (p ? [k, p.x, p.y, p.hidden, p.score] : []))]));

function write(version) {
  outbox.put(state.view.picture, state.view.revision, version);
  Object.assign(state.view, version);
}

function remember(step) {
  state.undo.push(step);
  state.redo = [];
}

export function commit({ label, draft }, placing = cursor()) {
  const [before, after] = [versionOf(state.view), structuredClone({ label, draft, keypoints: state.view.keypoints })];
  if (!same(before, after)) {
    remember({ picture: state.view.picture, version: before, after, cursor: placing });
    write(after);
  }
  emit();
}

/** Save the working copy. Only accepting lets the model's points into the labels. */
export function commitEdit(placing = cursor()) {
  const { label, draft } = state.view;
  const instances = placed(state.instances);
  const predicted = instances.some((instance) => instance.points.some((p) => p?.score != null));
  if (label && !draft && !predicted && instances.length) commit({ label: instances, draft: null }, placing);
  else commit({ label, draft: instances }, placing);
}

/** Have the server change many pictures at once, and return its reply. */
export async function changeProject(path, body, { undoable = true } = {}) {
  await outbox.emptied();
  const reply = await api(path, body);
  if (undoable) remember({ step: reply.step });
  await refresh();
  return reply;
}

const prefersMine = (picture) => ask(
  "This picture was changed elsewhere",
  [`Another tab or program saved ${titleOf(picture)} after this tab had. Nothing has been overwritten. Whichever version you choose, Undo brings back the other.`],
  "Use this tab's", "Keep the saved version",
);

/** Whether to save this tab's version. The other one goes where Undo finds it. */
export async function settleConflict(picture, mine, theirs) {
  const keepMine = await prefersMine(picture);
  state.undo.push(keepMine ? { picture, version: theirs, after: mine } : { picture, version: mine, after: theirs });
  return keepMine;
}

let travelling = Promise.resolve();

/** Undo or redo one step. Quick presses wait their turn. */
export function travel(from, to) {
  travelling = travelling.catch(() => {}).then(() => takeStep(state[from], state[to])).finally(emit);
  return travelling;
}

async function takeStep(from, to) {
  const step = from.at(-1);
  if (!step || state.moving) return;
  if ("step" in step) {
    await outbox.emptied();
    from.pop();
    to.push(await api("undo", step));
    return refresh();
  }
  if (!same(step.picture, state.view.picture)) {
    const [name, frame] = step.picture;
    const file = state.project.files.find((file) => file.name === name);
    if (!(await go(file.first + (frame ?? 0)))) return;
  }
  const now = versionOf(state.view);
  if (!same(work(now), work(step.after))) {
    const keepMine = await prefersMine(step.picture);
    step.after = now;
    return keepMine && takeStep(from, to); // It may have changed again meanwhile.
  }
  from.pop();
  to.push({ picture: step.picture, version: now, after: step.version, cursor: cursor() });
  write(step.version);
  show();
  if (!step.cursor) return;
  const { animal, keypoint } = step.cursor;
  if (!state.instances[animal]) state.instances.push(blankAnimal(categoryOf(step.cursor)));
  Object.assign(state, { animal: Math.min(animal, state.instances.length - 1), keypoint });
}
