// Exporting, and the notices at the start.

import { $, count, paragraphs } from "./common.js";
import { openWriter } from "./forms.js";
import { state } from "./session.js";

export function openExport() {
  const dialog = $("#export-dialog");
  const { copy } = $("form", dialog).elements;
  const { labels, project, review } = state;
  $("#export-summary").textContent = `${project.path} holds ${count(labels.labelled, "accepted picture")}.`
    + (labels.drafts.length ? ` It leaves out ${count(labels.drafts.length, "draft")}, amber on the timeline, until you accept them.` : "");
  $("#command").textContent = labels.command;
  $("#other-supports").hidden = !review;
  copy.onclick = () => navigator.clipboard.writeText(labels.command).then(() => (copy.textContent = "Copied"));
  copy.textContent = "Copy";
  openWriter(dialog, "export", project.formats);
}

export function showNotices(notices) {
  if (!notices.length || sessionStorage.noticed === location.pathname) return;
  sessionStorage.noticed = location.pathname;
  $("#notice-dialog div").replaceChildren(...paragraphs(notices));
  $("#notice-dialog").showModal();
}
