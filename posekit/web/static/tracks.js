// Saying who is who: in this frame, from here on, or throughout a video.

import { $, element, toast } from "./common.js";
import { animalColour, trackTitle } from "./drawing.js";
import { attempt, openForm } from "./forms.js";
import { chosenAnimal, emit, placed, state } from "./session.js";
import { changeProject, commitEdit } from "./undo.js";

const dialog = $("#track-dialog");
const input = $("[name=track]", dialog);
const isHere = (track) => state.instances.some((instance) => instance.track === track);

/** The known track that a typed name means, also as the page shows it. */
function meant(typed) {
  const { tracks } = state.labels;
  const like = (track) => [track, trackTitle({ track })].some((name) => name.toLowerCase() === typed.toLowerCase());
  return tracks.includes(typed) ? typed : tracks.find(like) ?? typed.replace(/^track (\d+)$/i, "$1");
}

function chooseTrack({ title, help, tracks, typed = true }, action) {
  const use = async (track) => {
    await action(track);
    dialog.close();
  };
  $("h2", dialog).textContent = title;
  $(".quiet", dialog).textContent = help;
  $("#tracks").replaceChildren(...tracks.map((track) => element(
    "button", { type: "button", onclick: () => attempt(dialog, () => use(track)) },
    element("i", { class: "dot", color: animalColour({ track }, 0) }), trackTitle({ track }),
  )));
  input.value = "";
  input.parentElement.hidden = $(".primary", dialog).hidden = !typed;
  openForm(dialog, () => use(meant(input.value.trim()) || null));
  (typed ? input : $("#tracks button")).focus();
}

/** Taking a name that another animal has swaps the two. */
export function nameTrack() {
  const help = "This names the animal in this picture only. An empty name takes it off its track.";
  chooseTrack({ title: "Which animal is this?", help, tracks: state.labels.tracks }, (track) => {
    const instance = chosenAnimal();
    const holder = track && state.instances.find((other) => other !== instance && other.track === track);
    if (holder) holder.track = instance.track;
    if (holder && state.view.reviewed) toast("Only this frame has changed. Swap from here on mends the frames after it.");
    instance.track = track;
    if (placed(state.instances).length) commitEdit();
    else emit();
  });
}

function change(kind, track) {
  const at = state.view.index;
  return async (other) => {
    if (!other) throw new Error("Choose a track, or type a name.");
    const { said } = await changeProject("tracks", { kind, at, track, other });
    toast(`${said} Accept this frame, and the next run keeps it so.`);
  };
}

/** The chosen animal's track and the others, or nothing after saying why not. */
function choices() {
  const { track } = chosenAnimal();
  if (!state.view.reviewed || state.view.picture[1] === null) toast("This is for a video's results, under --review.");
  else if (!track) toast("Choose an animal that has a track first.");
  else return [track, state.labels.tracks.filter((other) => other !== track)];
  return [];
}

export function swapOnwards() {
  const [track, others] = choices();
  if (!track) return;
  if (!others.length) return toast("There is no other track to swap with.");
  const here = others.filter(isHere);
  if (here.length === 1 || others.length === 1) return change("swap", track)(here[0] ?? others[0]);
  const help = "They change names from this frame up to the next labelled one, or the end.";
  chooseTrack({ title: `Swap ${trackTitle({ track })} with which?`, help, tracks: others, typed: false }, change("swap", track));
}

export function joinTrack() {
  const [track, others] = choices();
  if (!track) return;
  const tracks = others.filter((other) => !isHere(other));
  const help = "The whole track takes that name, in the results and in your labels.";
  chooseTrack({ title: `Which animal is ${trackTitle({ track })}?`, help, tracks }, change("join", track));
}
