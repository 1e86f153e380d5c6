// The start.

import "./commands.js";
import { $, api, toast } from "./common.js";
import { showNotices } from "./dialogs.js";
import { editCategory } from "./keypoints.js";
import { outbox } from "./outbox.js";
import "./panels.js";
import "./pointer.js";
import { loadReview } from "./review.js";
import { adopt, emit, firstNumber, go, poll, state } from "./session.js";
import "./timeline.js";
import { settleConflict } from "./undo.js";

addEventListener("unhandledrejection", (event) => {
  toast(event.reason.message);
  if ("status" in event.reason) event.preventDefault(); // A refusal, and no fault of the page's.
});
$("#abandon").onclick = () => confirm("Discard the edits that could not be saved?") && outbox.abandon();
$("#position").onchange = ({ target }) => target.value && go(Math.round(target.value) - firstNumber());
$("#order").onchange = ({ target }) => (state.order = target.value);

const project = (state.project = await api("project"));
if (project.reviewing) await loadReview();
const flagged = state.review?.stretches.length;
state.order = $("#order").value = flagged ? "flagged" : state.review ? "sequence" : "useful";
$("#order [value=flagged]").hidden = !flagged;
outbox.open(project.id, { changed: emit, conflict: settleConflict, saved: adopt });
await go((Number.parseInt(location.hash.slice(1)) || project.start + 1) - 1);
if (state.labels?.categories.length === 0) editCategory(null);
showNotices(project.notices);
poll();
