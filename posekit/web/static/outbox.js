// Edits on their way to the disk. Each stays in the browser's storage until the server
// has written it, so that it outlives a reload, a killed server or a full disk.

import { api } from "./common.js";

const RETRY_MS = 1500;
const TAB = crypto.randomUUID();

// An entry is {picture, revision, versions}: the revision that its edits began from,
// then the version being sent and, after it, the newest.
const entries = [];
const savedAt = new Map();
let prefix, handlers, sending = false;

export const outbox = {
  entries,
  problem: null,

  /** Take over what earlier tabs left unsaved. Sending a version twice does no harm. */
  open(projectId, given) {
    [prefix, handlers] = [`posekit ${projectId} `, given];
    const left = Object.keys(localStorage).filter((key) => key.startsWith(prefix));
    entries.push(...left.flatMap((key) => JSON.parse(localStorage[key])));
    if (remember()) left.forEach((key) => localStorage.removeItem(key));
    addEventListener("beforeunload", (event) => entries.length && event.preventDefault());
    send();
  },

  put(picture, revision, version) {
    const entry = find(picture);
    if (entry) entry.versions[1] = version;
    else entries.push({ picture, revision, versions: [version] });
    remember();
    send();
  },

  /** Give up on edits that the server keeps refusing. */
  abandon() {
    entries.splice(0, Infinity, ...entries.filter((entry) => !entry.refused));
    remember();
  },

  /** Wait until the server has every edit. */
  async emptied() {
    while (entries.length) {
      if (outbox.problem) throw new Error("Some edits are not saved yet. Try again when they are.");
      await new Promise((resolve) => setTimeout(resolve, 30));
    }
  },

  pending: (picture) => find(picture)?.versions.at(-1),
  savedSince: (picture, time) => savedAt.get(String(picture)) >= time,
};

const find = (picture) => entries.findLast((entry) => String(entry.picture) === String(picture));
const take = (entry) => (entries.includes(entry) ? entries.splice(entries.indexOf(entry), 1) : []);

function remember() {
  try {
    if (entries.length) localStorage[prefix + TAB] = JSON.stringify(entries);
    else localStorage.removeItem(prefix + TAB);
    return true;
  } catch {
    return false; // The browser's storage is full too; this tab still holds the edits.
  }
}

async function send() {
  if (sending) return;
  sending = true;
  while (entries.length) {
    const entry = entries[0];
    try {
      await deliver(entry);
      [outbox.problem, entry.refused] = [null, false];
      if (!entry.versions.length) take(entry);
      remember();
    } catch (error) {
      [outbox.problem, entry.refused] = [error, error.status > 0];
      entries.push(...take(entry)); // One picture's trouble must not hold up the others.
    }
    handlers.changed();
    if (outbox.problem) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
  sending = false;
}

async function deliver(entry) {
  const { picture, versions } = entry;
  try {
    const saved = await api("save", { picture, base: entry.revision, ...versions[0] });
    entry.revision = saved.revision;
    versions.shift();
    savedAt.set(String(picture), performance.now());
    handlers.saved(picture, saved);
  } catch (error) {
    if (error.status !== 409) throw error;
    const { revision, label, draft } = error.reply;
    const keepMine = await handlers.conflict(picture, versions.at(-1), { label, draft });
    entry.revision = revision;
    entry.versions = keepMine ? versions.slice(-1) : [];
    if (!keepMine) handlers.saved(picture, { revision, label, draft });
  }
}
