// The bars and the side panel, which show the state and change nothing by themselves.

import { awaitsGuess } from "./accepting.js";
import { reveal } from "./camera.js";
import { $, colour, count, element } from "./common.js";
import { animalColour, trackTitle } from "./drawing.js";
import { DOUBTFUL, choose } from "./edits.js";
import { outbox } from "./outbox.js";
import { categoryOf, chosenAnimal, firstNumber, go, isPlacing, on, pictureAt, placed, state, titleOf } from "./session.js";

const MODEL_STATES = { loading: "model loading…", working: "model working…", ready: "", failed: "no model" };
const drawn = new Map();

/** Rebuild a part only when what it shows has changed, so that clicks and focus survive. */
function part(selector, shows, build) {
  const text = JSON.stringify(shows);
  if (drawn.get(selector) === text) return;
  drawn.set(selector, text);
  $(selector).replaceChildren(...build().filter(Boolean));
  $(`${selector} [aria-current]`)?.scrollIntoView({ block: "nearest" });
}

function standing({ label, draft, prediction, reviewed }) {
  if (draft) return ["draft", label ? "Changes not accepted yet" : "Draft, not accepted yet"];
  if (label) return ["accepted", label.length ? "Accepted" : "Accepted as empty"];
  if (prediction?.length) return ["prediction", reviewed ? "Result under review" : "The model's prediction"];
  return ["none", "Not labelled"];
}

function hint() {
  const { view, tool } = state;
  if (!view.image) return ["Press N to skip this picture."];
  if (!chosenAnimal()) return ["Press K to name your keypoints."];
  if (state.asking) return ["The model is placing its points…"];
  if (tool === "box") return ["Drag a box around an animal, and the model fills in its points. Esc cancels."];
  if (tool === "link") return ["Click one point after another to join or part them. Esc ends."];
  if (isPlacing()) {
    const name = element("b", {}, categoryOf(chosenAnimal()).keypoints[state.keypoint]);
    const untouched = !view.draft && !view.label && !placed(state.instances).length;
    if (untouched && view.prediction) return ["The model found nothing. Press B to box the animal, or click ", name, "."];
    if (untouched && view.awaited) return ["A prediction is on its way. You can also click ", name, " now."];
    return ["Click ", name, ". Press X to leave it out."];
  }
  if (view.label && !view.draft) return ["Changes here go straight into your labels."];
  return ["Drag what is wrong, then press Enter. Over a point, H marks it hidden and X absent."];
}

function keypointRow(name, point, k) {
  const score = point?.score ?? null;
  const doubtful = (score ?? 1) < DOUBTFUL ? " doubtful" : "";
  const dot = `dot${score === null ? "" : " prediction"}${point?.hidden ? " covered" : ""}`;
  const onclick = () => (choose(state.animal, k), reveal());
  return element(
    "li", { "aria-current": k === state.keypoint, class: !point && "absent", title: name, onclick },
    element("i", { class: dot, color: colour(k) }),
    element("span", { class: "name" }, name),
    point?.hidden && element("small", {}, "hidden"),
    score !== null && element("span", { class: `bar${doubtful}`, "--share": `${100 * score}%` }),
    element("small", {}, score !== null ? score.toFixed(2) : point ? "" : "–"),
  );
}

function errors() {
  const { checks, problem } = state.model;
  const line = (...children) => element("p", {}, ...children);
  if (problem) return [line(element("span", { class: "error" }, problem)), line("You can go on clicking points yourself.")];
  if (!checks.length) return [line("After three accepted animals, each is predicted from the others, and the error shows here.")];
  return checks.flatMap((check) => [
    line(element("strong", {}, `${check.pixels.toFixed(1)} px`), ` ${check.percent.toFixed(1)}% of the ${checks.length > 1 ? check.category : "animal"}'s size`),
    line(
      `With ${count(check.supports, "label")}`,
      check.earlier && `; it was ${check.earlier.percent.toFixed(1)}% with ${check.earlier.supports}`,
      `. Worst: ${check.worst}.`,
    ),
    ...check.suspects.map(({ index, keypoints }) => {
      const onclick = (event) => (event.preventDefault(), go(index));
      return line("Check ", element("a", { href: "#", onclick }, titleOf(pictureAt(index))), `: ${keypoints.join(", ")}`);
    }),
  ]);
}

function showSaving() {
  const waiting = outbox.entries.length;
  const problem = (waiting && outbox.problem) || state.offline;
  if (problem?.status === 403 && !$("#expired-dialog").open) $("#expired-dialog").showModal();
  const saving = !waiting ? "saved" : problem ? "failed" : "saving";
  $("#saved").dataset.saving = saving;
  $("#saved").textContent = { saved: "All changes saved", saving: "Saving…", failed: "Not saved" }[saving];
  $("#trouble").hidden = !problem;
  $("#abandon").hidden = !(waiting && problem?.status); // Only what posekit has refused.
  $("#trouble span").textContent = waiting
    ? `${problem?.message} This browser holds your edits to ${count(waiting, "picture")}, and will save them as soon as it can.`
    : `${problem?.message} All your edits are saved.`;
}

function showAnimals() {
  const { instances, animal, keypoint, labels } = state;
  const instance = chosenAnimal();
  part("#animals", [instances.map((i) => [i.track, i.category]), animal, labels.tracks, labels.categories], () =>
    instances.map((other, index) => element(
      "button", { "aria-current": index === animal, onclick: () => (choose(index), reveal()) },
      element("i", { class: "dot", color: animalColour(other, index) }),
      trackTitle(other) ?? `${categoryOf(other).name} ${index + 1}`,
    )));
  part("#keypoints", [instance, keypoint, labels.categories], () =>
    instance ? categoryOf(instance).keypoints.map((name, k) => keypointRow(name, instance.points[k], k)) : []);
  part("#category", labels.categories, () => labels.categories.map((c) => element("option", { value: c.id }, c.name)));
  $("#animals-title").textContent = instances.length > 1 ? `${instances.length} animals` : "Animals";
  $("#category").hidden = labels.categories.length < 2;
  if (document.activeElement !== $("#category")) $("#category").value = instance?.category;
  $("#identities").hidden = !state.view.reviewed || state.view.picture[1] === null;
}

function render() {
  showSaving();
  const { view, labels, project, model } = state;
  if (!view) return;
  const [kind, words] = standing(view);
  const empty = !placed(state.instances).length;
  document.title = `${titleOf(view.picture)} · posekit label`;
  $("#name").textContent = titleOf(view.picture);
  $("#standing").textContent = words;
  $("#standing").dataset.standing = kind;
  $("#undo").disabled = !state.undo.length;
  $("#redo").disabled = !state.redo.length;
  $("#accept").disabled = !view.image || empty || awaitsGuess();
  $("#empty").disabled = !view.image || !empty || awaitsGuess();
  $("#revert").disabled = !view.draft && !view.label;
  $("#revert").textContent = view.label && !view.draft ? "Unaccept" : "Drop draft";
  $("#play").textContent = state.playing ? "Pause" : "Play";
  $("#cancel").hidden = !state.tool && !isPlacing();
  const pressed = { names: state.shown.names, points: state.shown.marks, box: state.tool === "box", link: state.tool === "link" };
  for (const [id, value] of Object.entries(pressed)) $(`#${id}`).ariaPressed = value;
  for (const part of document.querySelectorAll(".reviewing")) part.hidden = !state.review;
  Object.assign($("#unreadable"), { hidden: !view.problem, textContent: view.problem ?? "" });
  Object.assign($("#flags"), { hidden: !view.flags.length || Boolean(view.label), textContent: view.flags.slice(0, 3).join("\n") });
  if (document.activeElement !== $("#position")) $("#position").value = view.index + firstNumber();
  $("#total").textContent = `of ${project.total.toLocaleString("en")}`;
  $("#progress").textContent = [
    `${labels.accepted.length.toLocaleString("en")} accepted`,
    labels.drafts.length && count(labels.drafts.length, "draft"),
  ].filter(Boolean).join(", ");
  $("#model").textContent = MODEL_STATES[model.state];
  $("#hint").replaceChildren(...hint());
  $("#checks").hidden = Boolean(state.review) && !model.checks.length && !model.problem;
  part("#errors", [model.checks, model.problem], errors);
  showAnimals();
}

on("change", render);
