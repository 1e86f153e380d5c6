// The commands, with their keys and buttons.

import { accept, forgetAccept } from "./accepting.js";
import { fit, follow, reveal, zoom } from "./camera.js";
import { $, element } from "./common.js";
import { openExport } from "./dialogs.js";
import * as edits from "./edits.js";
import { editCategory } from "./keypoints.js";
import { openEnding } from "./review.js";
import { advance, categoryOf, chosenAnimal, emit, goBack, play, state, step } from "./session.js";
import { joinTrack, nameTrack, swapOnwards } from "./tracks.js";
import { travel } from "./undo.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function useTool(tool) {
  state.tool = state.tool === tool ? null : tool;
  if (tool === "link") state.keypoint = null;
}

const toggle = (what) => (state.shown[what] = !state.shown[what]);
const revealing = (action) => (event) => (action(event), reveal());

// A command is [name, keys, the keys as the help shows them, what it does, action].
const MOVING = [
  ["skip", ["n"], "N", "Skip to the next picture on offer", advance],
  ["back", ["p"], "P", "Back to the picture you came from", goBack],
  ["previous", ["ArrowLeft"], "←", "Previous picture or frame", ({ repeat }) => step(-1, repeat)],
  ["next", ["ArrowRight"], "→", "Next picture or frame", ({ repeat }) => step(1, repeat)],
  ["leap", ["PageUp", "PageDown"], "PgUp PgDn", "Ten back or forward", ({ key, repeat }) => step(key === "PageUp" ? -10 : 10, repeat)],
  ["play", [" "], "Space", "Play or pause", play],
  ["undo", ["Ctrl+z"], "Ctrl+Z", "Undo, on any picture", () => travel("undo", "redo")],
  ["redo", ["Ctrl+Shift+z", "Ctrl+y"], "Ctrl+Y", "Redo", () => travel("redo", "undo")],
  ["category", ["k"], "K", "Edit the keypoints and categories", () => editCategory(chosenAnimal() ? categoryOf(chosenAnimal()) : null)],
  ["export", ["Ctrl+e"], "Ctrl+E", "Export, and the next command", openExport],
  ["finish", ["c"], "C", "Finish a review: save or run again", openEnding],
  ["help", ["?", "Shift+?"], "?", "Show these keys", () => $("#help-dialog").showModal()],
];
const POINTS = [
  ["", [], "Drag", "Move a point"],
  ["", [], "Shift+click", "Put the chosen point here"],
  ["keypoint", ["ArrowUp", "ArrowDown"], "↑ ↓", "Choose a keypoint", revealing(({ key }) => edits.cycleKeypoint(ARROWS[key][1]))],
  ["nudge", Object.keys(ARROWS).map((key) => `Shift+${key}`), "Shift+arrow", "Move it by one pixel", ({ key }) => edits.nudge(...ARROWS[key])],
  ["hidden", ["h"], "H, right click", "Hidden or visible", edits.toggleHidden],
  ["absent", ["x", "Delete", "Backspace"], "X, Delete", "Absent", edits.markAbsent],
  ["doubtful", ["d"], "D", "Make the doubtful points absent", edits.dropDoubtful],
  ["swap", ["m"], "M", "Swap left and right", edits.swapSides],
  ["link", ["l"], "L", "Draw the skeleton", () => useTool("link")],
  ["cancel", ["Escape"], "Esc", "Stop placing, boxing or drawing", () => Object.assign(state, { tool: null, keypoint: null })],
  ["", [], "Wheel, pinch", "Zoom"],
  ["", [], "Two fingers", "Pan, as dragging the picture does"],
  ["scale", ["+", "Shift++", "=", "-"], "+ −", "Zoom in or out", ({ key }) => zoom(key === "-" ? 1 / 1.4 : 1.4)],
  ["zoom", ["z"], "Z", "Zoom to the animal, and follow it", follow],
  ["fit", ["f"], "F", "Fit the whole picture", () => fit()],
  ["names", ["s"], "S", "Show or hide the names", () => toggle("names")],
  ["marks", ["v"], "V", "Show or hide all points", () => toggle("marks")],
];
const ANIMALS = [
  ["accept", ["Enter"], "Enter", "Accept the picture, and go on", accept],
  ["empty", ["Shift+Enter"], "Shift+Enter", "Accept it as holding no animal", (event) => accept(event, { empty: true })],
  ["revert", ["r"], "R", "Drop the draft, or take back Accept", edits.revert],
  ["add", ["a"], "A", "Add an animal by clicking its points", () => edits.addAnimal()],
  ["box", ["b"], "B", "Add one by a box, for the model to fill", () => useTool("box")],
  ["predict", ["g"], "G", "Predict again, with every keypoint", () => edits.askModel()],
  ["animal", ["e"], "E", "Choose the next animal", revealing(() => edits.choose((state.animal + 1) % state.instances.length))],
  ["", [], "Shift+drag", "Move a whole animal"],
  ["track", ["t"], "T", "Name its track in this picture", nameTrack],
  ["onwards", ["w"], "W", "Swap two tracks from here on", swapOnwards],
  ["join", ["j"], "J", "Join its track to another", joinTrack],
  ["remove", ["Shift+x", "Shift+Delete", "Shift+Backspace"], "Shift+X", "Delete it", edits.removeAnimal],
];
const GROUPS = { "Labelling": ANIMALS, "Points and view": POINTS, "Pictures and files": MOVING };
export const COMMANDS = Object.values(GROUPS).flat();
const REPEATING = new Set(["previous", "next", "leap", "keypoint", "nudge", "scale"]);

const canEdit = () => state.view?.image && chosenAnimal() && !state.moving && !state.drag;

function run(command, event) {
  const [name, , , , action] = command;
  if (name !== "play") state.playing = null;
  if (!["accept", "empty"].includes(name)) forgetAccept();
  if (MOVING.includes(command) ? !state.view || state.drag : !canEdit()) return;
  action(event);
  emit();
}

addEventListener("keydown", (event) => {
  const { target, key } = event;
  if ($("dialog[open]") || event.altKey) return;
  const left = target.closest("dialog"); // It keeps the focus for a moment after it closes.
  if (!left && target.matches("input, select")) return ["Enter", "Escape"].includes(key) && target.blur();
  if (!left && target.matches("button, a") && ["Enter", " "].includes(key)) return;
  const chord = `${event.ctrlKey || event.metaKey ? "Ctrl+" : ""}${event.shiftKey ? "Shift+" : ""}${key.length === 1 ? key.toLowerCase() : key}`;
  const command = COMMANDS.find(([, keys]) => keys.includes(chord));
  if (!command) return;
  event.preventDefault();
  if (!event.repeat || REPEATING.has(command[0])) run(command, event);
});
// A clicked control leaves the keys to the picture.
addEventListener("mousedown", (event) => {
  if (!event.target.closest("button, a") || event.target.closest("dialog")) return;
  document.activeElement.blur();
  event.preventDefault();
});
addEventListener("change", ({ target }) => target.closest("dialog") || target.blur());

for (const button of document.querySelectorAll("[data-do]")) {
  const command = COMMANDS.find(([name]) => name === button.dataset.do);
  button.title = `${button.ariaLabel ?? command[3]} (${command[2]})`;
  button.onclick = ({ detail, timeStamp }) => run(command, { detail, timeStamp, key: button.dataset.key });
}
$("#category").onchange = ({ target }) => canEdit() && edits.addAnimal(categoryOf({ category: Number(target.value) }));
$("#keys").append(...Object.entries(GROUPS).map(([title, commands]) => element(
  "div", {}, element("h3", {}, title),
  ...commands.map(([, , keys, text]) => element("p", {}, element("kbd", {}, keys), text)),
)));

