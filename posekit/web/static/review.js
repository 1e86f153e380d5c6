// A review's progress and its ending: corrected results, or another run of the job.

import { $, api, count } from "./common.js";
import { attempt, openWriter } from "./forms.js";
import { outbox } from "./outbox.js";
import { emit, on, openStretches, refresh, state } from "./session.js";

const dialog = $("#review-dialog");
const { again } = $("form", dialog).elements;
const memory = () => `posekit-checked ${state.project.id} ${state.review.id}`;
const isVideo = () => state.project.files.every(({ frames }) => frames !== null);
const isOutdated = () => state.results !== state.review.id || (started && state.rerun.state === "done");

let renamings = null, started = false;

export async function loadReview() {
  state.review = await api("review");
  state.checked = new Set(JSON.parse(localStorage[memory()] ?? "[]"));
}

export function openEnding() {
  if (state.review) openWriter(dialog, "corrected", state.review.formats);
}

function summary(open) {
  const { review, labels } = state;
  const total = count(review.stretches.length, "flagged stretch").replace(/chs$/, "ches");
  return (open ? `Of ${total} in ${review.name}, you have yet to look at ${open}.` : `You have been through the ${total} of ${review.name}.`)
    + ` You have accepted ${count(labels.accepted.length, "picture")}.`
    + (labels.drafts.length ? ` ${count(labels.drafts.length, "draft")} will be left out until you accept them.` : "");
}

function render() {
  const { review, rerun, labels } = state;
  if (!review || !labels) return;
  const [open, total, running] = [openStretches().length, review.stretches.length, rerun.state === "running"];
  const outdated = !running && isOutdated();
  started ||= running;
  $("#finish").hidden = false;
  $("#finish").classList.toggle("primary", !open || outdated);
  $("#finish").textContent = running ? `${rerun.text}… ${rerun.percent ?? 0}%`
    : outdated ? "New results are ready" : `Checked ${total - open} of ${total} · Finish`;
  $("h2", dialog).textContent = open ? "Finish the review" : "The review is done";
  $("#review-summary").textContent = summary(open);
  again.textContent = running ? "Stop" : outdated ? "Review the new results" : isVideo() ? "Train again and re-track" : "Predict again";
  Object.assign($("progress", dialog), { hidden: !running, value: rerun.percent ?? 0 });
  $("#rerun").textContent = started ? rerun.text : "";
  if (renamings !== null && renamings !== labels.renamings && !outdated) loadReview().then(() => emit());
  renamings = labels.renamings;
}

again.onclick = () => attempt(dialog, async () => {
  if (state.rerun.state === "running") await api("stop", {});
  else if (isOutdated()) return location.replace(location.pathname);
  else await outbox.emptied().then(() => api("rerun", {})).then(() => (started = true));
  await refresh();
}, again);
on("checked", () => state.review && (localStorage[memory()] = JSON.stringify([...state.checked])));
on("finished", openEnding);
on("change", render);
