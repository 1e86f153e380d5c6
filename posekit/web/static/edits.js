// What a person can do to the animals and points on show.

import { api, clamp, toast } from "./common.js";
import { blankAnimal, categoryOf, chosenAnimal, emit, isPlacing, placed, show, state } from "./session.js";
import { changeProject, commit, commitEdit, cursor } from "./undo.js";

export const DOUBTFUL = 0.5;

export function choose(animal, keypoint = null) {
  Object.assign(state, { animal, keypoint, hover: null });
  emit();
}

export function cycleKeypoint(by) {
  const size = chosenAnimal().points.length;
  choose(state.animal, ((state.keypoint ?? (by > 0 ? -1 : 0)) + by + size) % size);
}

/** Put a point somewhere, which makes it the person's. */
export function put(instance, keypoint, x, y) {
  const { width, height } = state.view.image;
  const inside = (value, size) => Math.round(100 * clamp(value, 0, size - 1)) / 100;
  // Whoever moves the model's point can see it, whatever the model thought.
  const before = instance.points[keypoint];
  const hidden = before?.score === null && before.hidden;
  instance.points[keypoint] = { x: inside(x, width), y: inside(y, height), hidden, score: null };
}

function chooseNextUnplaced() {
  const next = chosenAnimal().points.findIndex((point, k) => k > state.keypoint && !point);
  state.keypoint = next < 0 ? null : next;
}

export function place(x, y) {
  const [instance, keypoint, placing] = [chosenAnimal(), state.keypoint, cursor()];
  // Only a new animal is clicked through in order; elsewhere gaps are meant.
  const inOrder = !instance.points.slice(keypoint).some(Boolean) && instance.points.every((p) => p?.score == null);
  put(instance, keypoint, x, y);
  if (inOrder) chooseNextUnplaced();
  state.hover = { animal: state.animal, keypoint };
  commitEdit(placing);
}

/** Change the point under the pointer, or else the chosen one. */
function changePoint(change, { animal, keypoint } = state.hover ?? state) {
  const instance = state.instances[animal];
  if (!instance?.points[keypoint]) return toast("Point at a keypoint, or choose one, first.");
  change(instance, keypoint, instance.points[keypoint]);
  commitEdit();
}

export const toggleHidden = () => changePoint((_, __, point) => Object.assign(point, { hidden: !point.hidden, score: null }));
export const nudge = (dx, dy) => changePoint((instance, k, { x, y }) => put(instance, k, x + dx, y + dy), state);

export function markAbsent() {
  if (isPlacing()) {
    chooseNextUnplaced();
    return emit();
  }
  changePoint((instance, keypoint) => {
    instance.points[keypoint] = null;
    state.hover = state.keypoint = null;
  });
}

export function dropDoubtful() {
  const { points } = chosenAnimal();
  if (!points.some((point) => (point?.score ?? 1) < DOUBTFUL)) return toast("No point is doubtful.");
  chosenAnimal().points = points.map((point) => ((point?.score ?? 1) < DOUBTFUL ? null : point));
  state.hover = state.keypoint = null;
  commitEdit();
}

export function swapSides() {
  const instance = chosenAnimal();
  const { mirror } = categoryOf(instance);
  if (!mirror) return toast("No keypoint names differ only in left and right.");
  instance.points = mirror.map((other) => instance.points[other]);
  state.hover = state.keypoint = null;
  commitEdit();
}

export function addAnimal(category = categoryOf(chosenAnimal())) {
  state.instances = [...placed(state.instances), blankAnimal(category)];
  choose(state.instances.length - 1, 0);
}

export function removeAnimal() {
  const [gone] = state.instances.splice(state.animal, 1);
  if (gone.points.some(Boolean)) commitEdit();
  if (state.instances.length) choose(0);
  else addAnimal(categoryOf(gone));
}

/** Have the model fill in one animal in a box, or without a box predict the picture anew. */
export async function askModel(box = null) {
  const { view } = state;
  const { category } = chosenAnimal();
  const edits = state.undo.length;
  const asking = (state.asking = { box });
  emit();
  const { instances } = await api("predict", { at: view.index, category, box }).finally(() => {
    if (state.asking === asking) state.asking = null;
    emit();
  });
  if (view !== state.view || state.moving || state.drag || (!box && edits !== state.undo.length)) {
    return toast("The model's prediction came after you had moved on, and was not used.");
  }
  if (!instances.length) return toast("The model found nothing. Press B and drag a box around the animal.");
  state.instances = box ? [...placed(state.instances), ...instances] : instances;
  choose(box ? state.instances.length - 1 : 0);
  commitEdit();
  toast("The model has placed its points.");
}

export async function toggleBone(from, to) {
  const before = categoryOf(chosenAnimal());
  const others = before.skeleton.filter((bone) => !(bone.includes(from) && bone.includes(to)));
  const skeleton = others.length < before.skeleton.length ? others : [...others, [from, to]];
  await changeProject("category", { before, after: { ...before, skeleton } });
}

/** Drop the draft, or else turn the accepted labels back into one. */
export function revert() {
  const { label, draft } = state.view;
  if (!label && !draft) return;
  commit(draft ? { label, draft: null } : { label: null, draft: label });
  toast(draft ? "Your draft was dropped. Undo brings it back." : "This picture is a draft again, and no longer a support.");
  show();
  emit();
}
