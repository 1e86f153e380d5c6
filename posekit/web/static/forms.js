// What the dialogs share: forms that show their errors, and questions.

import { $, api, element, paragraphs } from "./common.js";
import { outbox } from "./outbox.js";

/** Run `action` for a dialog, which shows what that throws. Until then, `control` is busy. */
export async function attempt(dialog, action, control = dialog) {
  if (control.ariaBusy === "true") return;
  [control.ariaBusy, $(".error", dialog).textContent] = ["true", ""];
  await action().catch((error) => ($(".error", dialog).textContent = error.message));
  control.ariaBusy = "false";
}

export function openForm(dialog, submit) {
  $(".error", dialog).textContent = "";
  $("form", dialog).onsubmit = (event) => (event.preventDefault(), attempt(dialog, submit));
  if (!dialog.open) dialog.showModal();
}

/** A form that has the server write a file at `path`, in one of the `formats`. */
export function openWriter(dialog, path, formats) {
  const [{ format }, written] = [$("form", dialog).elements, $(".written", dialog)];
  if (!format.length) format.append(...Object.entries(formats).map(([value, title]) => element("option", { value }, title)));
  written.replaceChildren();
  openForm(dialog, async () => {
    written.replaceChildren(...paragraphs(["Writing…"]));
    const reply = await outbox.emptied().then(() => api(path, { format: format.value })).finally(() => written.replaceChildren());
    written.replaceChildren(...paragraphs([`Wrote ${reply.path}`, ...reply.notes]));
  });
}

/** Whether the person says `yes`. Esc says `no`, which is the safe answer. */
export function ask(title, texts, yes, no) {
  // The focus is on the text, so that a habitual Enter chooses neither.
  const text = element("div", { tabindex: -1, autofocus: "" }, ...paragraphs(texts));
  const button = (name, answer, kind) => element("button", { class: kind, onclick: () => dialog.close(answer) }, name);
  const actions = element("div", { class: "actions" }, button(yes, "yes"), button(no, "no", "primary"));
  const dialog = element("dialog", {}, element("h2", {}, title), text, actions);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => (dialog.remove(), resolve(dialog.returnValue === "yes"));
  });
}

for (const button of document.querySelectorAll("[data-close]")) button.onclick = () => button.closest("dialog").close();
