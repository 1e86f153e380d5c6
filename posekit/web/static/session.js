// What the page knows, and the way from picture to picture.
//
// A picture is named by [file name, frame]. Its version is {label, draft}: the accepted
// instances, and edits that are not accepted yet; either may be null. An instance is
// {category, id, track, points}. A point is null if absent, else {x, y, hidden, score},
// and has a score for as long as it is the model's.

import { api, clamp, request, same, toast } from "./common.js";
import { outbox } from "./outbox.js";

const POLL_MS = 500, PLAY_MS = 40;
const KEPT_IMAGES = 4;

export const state = {
  project: null, // fixed while the server runs
  labels: null, // what follows from the labels: categories, tracks, accepted, drafts
  model: null,
  review: null, // the results under review: their stretches and strips
  results: null, // the id of those that the server has
  rerun: null,
  checked: new Set(), // the stretches that the person has passed, by their `at`
  playing: null,
  asking: null, // {box} while the model works on a request
  shownAt: 0, // when the picture or its prediction came on screen
  useful: null,
  order: "useful",
  offline: null,
  view: null, // the picture on show: index, picture, image, label, draft, prediction, flags
  moving: false, // another picture is on its way, so this one takes no more edits
  drag: null,
  shown: { names: true, marks: true },
  instances: [], // the working copy of what is on show
  animal: 0,
  keypoint: null,
  pointer: null, // its place on the stage
  hover: null, // the point under it
  tool: null, // "box" or "link"
  undo: [],
  redo: [],
};

const listeners = { change: [], draw: [], picture: [], checked: [], finished: [] };
export const on = (event, listener) => listeners[event].push(listener);
export const emit = (event = "change") => listeners[event].forEach((listener) => listener());

export const chosenAnimal = () => state.instances[state.animal];
export const categoryOf = (instance) => state.labels.categories.find((c) => c.id === instance.category);
export const placed = (instances) => instances.filter((instance) => instance.points.some(Boolean));
export const isPlacing = () => state.keypoint !== null && !chosenAnimal()?.points[state.keypoint];

export function pictureAt(index) {
  const file = state.project.files.findLast((file) => file.first <= index);
  return [file.name, file.frames === null ? null : index - file.first];
}

/** One video's pictures go by their frame numbers, which count from 0. */
export const firstNumber = () => (state.project.files.length === 1 && state.project.files[0].frames ? 0 : 1);

export function titleOf([name, frame]) {
  const short = name.startsWith(state.project.folder) ? name.slice(state.project.folder.length) : name;
  return frame === null ? short : `${short}, frame ${frame}`;
}

export function blankAnimal(category) {
  return { category: category.id, id: null, track: null, points: category.keypoints.map(() => null) };
}

/** Fill the working copy. With nothing to show, a new animal waits for its first click. */
export function show() {
  const { view, labels } = state;
  const category = (chosenAnimal() && categoryOf(chosenAnimal())) ?? labels.categories[0];
  const [wasPlacing, track] = [isPlacing(), chosenAnimal()?.track];
  state.instances = structuredClone(view.draft ?? view.label ?? view.prediction ?? []);
  const blank = !state.instances.length && category;
  if (blank) state.instances.push(blankAnimal(category));
  for (const instance of state.instances) {
    instance.points = categoryOf(instance).keypoints.map((_, k) => instance.points[k] ?? null);
  }
  const tracked = state.instances.findIndex((instance) => track && instance.track === track);
  if (tracked >= 0) state.animal = tracked;
  else if (state.animal >= state.instances.length) state.animal = 0;
  if (blank) state.keypoint = 0;
  else if (wasPlacing || !chosenAnimal()?.points[state.keypoint]) state.keypoint = null;
  state.hover = null;
  state.shownAt = performance.now();
}

/** Take what the server now has of a picture: a revision, and perhaps another tab's version. */
export function adopt(picture, stored) {
  if (!same(picture, state.view?.picture)) return;
  Object.assign(state.view, stored);
  if ("label" in stored) show();
}

// Moving between pictures

const images = new Map();
const trail = [];
let journey = 0, target = 0;

function imageAt(index) {
  const image = images.get(index) ?? request(`pictures/${index}`).then((r) => r.blob()).then(createImageBitmap);
  images.delete(index);
  images.set(index, image);
  if (images.size > KEPT_IMAGES) {
    const [oldest, dropped] = [...images].find(([other]) => other !== state.view?.index);
    images.delete(oldest);
    dropped.then((bitmap) => bitmap.close(), () => {}); // A 4K frame holds 33 MB.
  }
  image.catch((error) => error.status === 422 || images.delete(index));
  return image;
}

const holds = ({ first, last }, index) => first <= index && index <= last;

/** The flagged stretches that the person has not yet dealt with, the costliest first. */
export const openStretches = () => state.review?.stretches.filter((stretch) =>
  !state.checked.has(stretch.at) && !state.labels.accepted.includes(stretch.at)) ?? [];

/** The picture that Accept and Skip lead to from `index`, or null if none is left. */
export function upcoming(index = state.view.index) {
  const { total } = state.project;
  const done = new Set(state.labels?.accepted);
  const open = (other) => other !== null && other !== index && !done.has(other) && !outbox.pending(pictureAt(other))?.label;
  if (state.order === "flagged") return (state.labels && openStretches().find((stretch) => !holds(stretch, index))?.at) ?? null;
  if (state.order === "useful" && open(state.useful)) return state.useful;
  for (let step = 1; step < total; step++) {
    if (open((index + step) % total)) return (index + step) % total;
  }
  return null;
}

/** Ask about a picture, which also tells the model what to work on. */
async function status(index) {
  const [asked, picture] = [performance.now(), pictureAt(index)];
  const query = new URLSearchParams({ at: index, known: state.labels?.version ?? -1 });
  if (state.order !== "useful") query.set("then", upcoming(index) ?? index);
  const reply = await api(`status?${query}`);
  if (outbox.savedSince(picture, asked)) return status(index); // Already out of date.
  Object.assign(state, { model: reply.model, useful: reply.useful, results: reply.results, rerun: reply.rerun, offline: null });
  if (reply.labels && !(reply.labels.version < state.labels?.version)) state.labels = reply.labels;
  return { ...reply.view, ...outbox.pending(picture), index, picture };
}

export async function go(index, { back = false } = {}) {
  target = index = clamp(index, 0, state.project.total - 1);
  const own = ++journey;
  state.moving = true;
  try {
    const shown = await imageAt(index).then((image) => ({ image }), (error) => ({ problem: error.message }));
    const view = await status(index);
    if (own !== journey) return false;
    if (!back && state.view && state.view.index !== index) trail.push(state.view.index);
    state.view = { ...view, ...shown };
    state.tool = null;
    history.replaceState(null, "", `#${index + 1}`);
    show();
    emit("picture");
    return true;
  } catch (error) {
    state.offline = error;
    return false;
  } finally {
    if (own === journey) state.moving = false;
    emit();
  }
}

/** Every press counts, but a held key goes no faster than pictures arrive. */
export const step = (by, held) => (held && state.moving) || go((state.moving ? target : state.view.index) + by);
export const goBack = () => trail.length && go(trail.pop(), { back: true });

export async function play() {
  const own = (state.playing = state.playing ? null : {});
  while (own && state.playing === own && state.view.index + 1 < state.project.total) {
    const pause = new Promise((resolve) => setTimeout(resolve, PLAY_MS));
    if (!(await go(state.view.index + 1, { back: true }))) break;
    await pause;
  }
  if (state.playing === own) state.playing = null;
  emit();
}

export function advance() {
  if (state.moving) return;
  // Only this passes a stretch. Playing or scrubbing through it is no look.
  for (const stretch of openStretches()) if (holds(stretch, state.view.index)) state.checked.add(stretch.at);
  emit("checked");
  const next = upcoming();
  if (next !== null) return go(next);
  if (state.order === "flagged") emit("finished");
  else toast("No other picture is left to label.");
}

/** Take in a newer prediction, and what other tabs have saved. */
export async function refresh() {
  const { view } = state;
  try {
    const fresh = await status(view.index);
    if (view === state.view && !state.moving && !state.drag) {
      const shown = (v) => v.draft ?? v.label ?? v.prediction;
      const changed = !same(shown(view), shown(fresh)) || !same(view.keypoints, fresh.keypoints);
      const first = !placed(state.instances).length;
      Object.assign(view, fresh);
      if (changed) show();
      if (changed && first) emit("picture");
      const next = upcoming();
      if (next !== null) imageAt(next);
    }
  } catch (error) {
    state.offline = error;
  }
  emit();
}

export async function poll() {
  if (!document.hidden && !state.moving) await (state.view ? refresh() : go(state.project.start));
  setTimeout(poll, POLL_MS);
}
