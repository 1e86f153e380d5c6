// The dialog that names a category's keypoints, and renames, moves or removes them.
//
// A keypoint is {name, source}, where `source` is its place before the change, or null.
// A bone joins two such objects, so it stays with them wherever they go.

import { $, count, element, paragraphs } from "./common.js";
import { addAnimal } from "./edits.js";
import { openForm } from "./forms.js";
import { state } from "./session.js";
import { changeProject } from "./undo.js";

const dialog = $("#category-dialog");
const fields = $("form", dialog).elements;
const lines = (text, separator = "\n") => text.split(separator).map((line) => line.trim()).filter(Boolean);

let before, keypoints, bones, unread;

function parseBone(line) {
  for (const { index } of line.matchAll(/[-,]/g)) { // Names may hold a dash themselves.
    const bone = [line.slice(0, index), line.slice(index + 1)].map((name) => keypoints.find((k) => k.name === name.trim()));
    if (bone.every(Boolean)) return bone;
  }
  return null;
}

function readSkeleton() {
  const typed = lines(fields.skeleton.value);
  [bones, unread] = [typed.map(parseBone).filter(Boolean), typed.filter((line) => !parseBone(line))];
}

function consequences() {
  const labels = (k) => count(before.uses[k], "label");
  const kept = keypoints.filter(({ source }) => source !== null);
  const said = before.keypoints.flatMap((name, k) => {
    const now = kept.find(({ source }) => source === k);
    if (!now) return `Removing ${name} deletes it from ${labels(k)}.`;
    return now.name === name ? [] : `${name} becomes ${now.name} in ${labels(k)}.`;
  });
  const moved = keypoints.some(({ source }, k) => source !== null && source !== k);
  if (moved) said.push(`The order changes, and the ${count(kept.reduce((sum, { source }) => sum + before.uses[source], 0), "labelled point")} go with their keypoints.`);
  for (const { name, source } of keypoints) if (source === null && name) said.push(`${name} is new, and absent from every label so far.`);
  return said.length ? [...said, "Undo takes this back."] : [];
}

function changed() {
  bones = bones.filter((bone) => bone.every((keypoint) => keypoints.includes(keypoint)));
  fields.skeleton.value = [...bones.map((bone) => bone.map(({ name }) => name).join(" - ")), ...unread].join("\n");
  $("#consequences").replaceChildren(...paragraphs(before ? consequences() : []));
}

/** Rebuild the list, and put the focus on one control of the row `at`. */
function list(at, control = "input") {
  const rows = keypoints.map((keypoint, k) => {
    const button = (name, sign, label, action) => element("button", { type: "button", name, title: label, "aria-label": label, onclick: action }, sign);
    const move = (to, name) => () => {
      if (!keypoints[to]) return;
      keypoints.splice(to, 0, ...keypoints.splice(k, 1));
      list(to, `[name=${name}]`);
    };
    const oninput = ({ target }) => ((keypoint.name = target.value.trim()), changed());
    return element(
      "li", {},
      element("input", { value: keypoint.name, "aria-label": `Keypoint ${k + 1}`, spellcheck: "false", oninput }),
      element("small", {}, keypoint.source === null ? "new" : String(before.uses[keypoint.source])),
      button("up", "↑", "Move it up", move(k - 1, "up")),
      button("down", "↓", "Move it down", move(k + 1, "down")),
      button("insert", "+", "Insert a keypoint below", () => insert(k + 1)),
      button("remove", "×", "Remove it", () => (keypoints.splice(k, 1), list(Math.min(k, keypoints.length - 1)))),
    );
  });
  $("#known-keypoints ol").replaceChildren(...rows);
  rows[at]?.querySelector(control).focus();
  changed();
}

function insert(at) {
  keypoints.splice(at, 0, { name: "", source: null });
  list(at);
}

async function save() {
  if (before) keypoints = keypoints.filter(({ name, source }) => name || source !== null);
  else {
    const text = fields.keypoints.value.trim();
    keypoints = lines(text, text.includes("\n") ? "\n" : ",").map((name) => ({ name, source: null }));
  }
  if (!before || unread.length) readSkeleton();
  if (unread.length) throw new Error(`The skeleton's line "${unread[0]}" is not two keypoints with a dash between them.`);
  const after = {
    name: fields.title.value.trim() || "animal",
    keypoints: keypoints.map(({ name }) => name),
    skeleton: bones.map((bone) => bone.map((keypoint) => keypoints.indexOf(keypoint))),
  };
  const change = { before, after, sources: keypoints.map(({ source }) => source) };
  const saved = await changeProject("category", change, { undoable: Boolean(before) });
  if (!before) addAnimal(saved);
  dialog.close();
}

/** Edit a category, or with null make one. */
export function editCategory(category) {
  const first = !state.labels.categories.length;
  before = category;
  keypoints = before?.keypoints.map((name, source) => ({ name, source })) ?? [];
  [bones, unread] = [before?.skeleton.map((bone) => bone.map((k) => keypoints[k])) ?? [], []];
  $("h2", dialog).textContent = before ? "Edit the keypoints" : first ? "Name your keypoints" : "New category";
  $("#category-help").textContent = before
    ? "Every label stays with its keypoint, whatever you call it and wherever you move it."
    : "You click them on one picture, and the model offers them on all the others. Names with left and right let it mirror your labels.";
  [fields.title.value, fields.keypoints.value] = [before?.name ?? "", ""];
  $("#first-keypoints").hidden = Boolean(before);
  $("#known-keypoints").hidden = fields.another.hidden = !before;
  fields.save.textContent = first ? "Start labelling" : "Save";
  $("[data-close]", dialog).hidden = first;
  openForm(dialog, save);
  list(0);
  if (!before) fields.keypoints.focus();
}

fields.skeleton.oninput = readSkeleton;
fields.add.onclick = () => insert(keypoints.length);
fields.another.onclick = () => editCategory(null);
