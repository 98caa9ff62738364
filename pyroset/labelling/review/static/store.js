// The page's copy of the server's state. A label shows here only once it is on disk.

import { counted } from "./elements.js";

export const UNKNOWN = "unknown", DROP = "(drop)", SKIPPED = "";
const POLL_MILLISECONDS = 1000, SMALL_BODY = 2000, CARDS_PER_REQUEST = 200;

export const store = {
  status: null,
  queues: { n_scored: 0, suggestions: [], groups: [], ungrouped: [], suspects: [], learnt: {} },
  unselected: new Set(), // what was taken out of a group's selection
  labels: new Map(), // by fingerprint, the latest last
  cards: new Map(),
  unsaved: new Map(), // by fingerprint, the request in flight
  undoable: [],
  redoable: [],
  lastStep: "",
  waiting: "", // keys that are not yet known to be shortcuts
  offline: null,
  error: null,
};
export const changes = new EventTarget();
const announce = (kind = "change", detail = null) => changes.dispatchEvent(new CustomEvent(kind, { detail }));
let labelsVersion = null, polled = Promise.resolve(), selecting = Promise.resolve();

export async function ask(path, options) {
  const answer = await fetch(path, options).catch(() => {
    throw new Error(`the server does not answer; start pyroset review again on ${store.status?.run ?? "the run"}`);
  });
  const content = await answer.json().catch(() => ({ error: `the server failed with status ${answer.status}` }));
  if (!answer.ok) throw new Error(content.error);
  return content;
}

export function showError(message) {
  store.error = message;
  announce();
}

export async function loadCards(keys, cards = store.cards) {
  const missing = keys.filter(key => !cards.has(key));
  for (let start = 0; start < missing.length; start += CARDS_PER_REQUEST) {
    const query = new URLSearchParams(missing.slice(start, start + CARDS_PER_REQUEST).map(key => ["key", key]));
    for (const [key, card] of Object.entries(await ask(`/cards?${query}`))) cards.set(key, card);
  }
  return missing.length > 0;
}

export async function loadQueues() {
  store.queues = await ask("/queues");
  store.cards = new Map(); // a labelled image that was not found before may have been scored since
}

async function readStatus() {
  const before = store.status, status = await ask("/status"), isNewRun = before?.run !== status.run;
  const isReopened = before?.opening !== status.opening;
  if (isReopened || (status.labels.version !== labelsVersion && !store.unsaved.size)) await readLabels();
  if (isReopened) {
    await loadQueues();
    if (isNewRun) Object.assign(store, { undoable: [], redoable: [], lastStep: "" });
  } else if (before.auditing.is_running && !status.auditing.is_running) {
    store.queues.suspects = (await ask("/queues")).suspects;
  }
  store.status = status;
  if (isReopened) announce("opened");
  if (isNewRun && status.refit?.state === "done" && before) announce("refitted");
}

async function readLabels() {
  await selecting;
  const known = labelsVersion, earlier = store.labels, { version, labels, unselected } = await ask("/labels");
  if (labelsVersion !== known) return void (labelsVersion = null); // a label was saved meanwhile, so this answer may lack it
  [labelsVersion, store.labels, store.unselected] = [version, new Map(Object.entries(labels)), new Set(unselected)];
  announce("changed elsewhere", Object.keys(labels).filter(key => labels[key] !== earlier.get(key)));
}

export function refresh() {
  polled = polled.then(readStatus).then(() => null, error => error.message).then(offline => {
    store.offline = offline;
    announce();
  });
  return polled;
}

export async function keepFresh() {
  await refresh();
  setTimeout(keepFresh, POLL_MILLISECONDS);
}

// `keepalive` lets a request outlive a reload.
function post(path, content) {
  const body = JSON.stringify(content), headers = { "Content-Type": "application/json" };
  return ask(path, { method: "POST", headers, body, keepalive: body.length < SMALL_BODY });
}

export function rememberSelection(keys, isSelected) {
  for (const key of keys) store.unselected[isSelected ? "delete" : "add"](key);
  selecting = selecting
    .then(() => post("/selection", Object.fromEntries(keys.map(key => [key, isSelected]))))
    .catch(error => showError(`The selection is not saved: ${error.message}.`));
}

export const inWords = label => label === SKIPPED ? "skipped" : label === DROP ? "dropped" : label ?? "no label";

// Once `ready`, each image gets `labelOf` its fingerprint. Gives the labels before and after, or null if it failed.
function save(keys, labelOf, ready) {
  const earlier = new Set(keys.map(key => store.unsaved.get(key))); // only requests about the same image wait
  const send = () => post("/labels", Object.fromEntries(keys.map(key => [key, labelOf(key)])));
  const request = Promise.all([...earlier, ready]).then(send).then(({ before, after }) => {
    for (const [key, label] of Object.entries(after.labels)) {
      store.labels.delete(key);
      if (label !== null) store.labels.set(key, label);
    }
    labelsVersion = before.version === labelsVersion ? after.version : `stale at ${after.version}`;
    const given = new Set(Object.entries(after.labels).map(([key, label]) =>
      !label && store.queues.learnt[key] ? `still learnt as ${inWords(store.queues.learnt[key])}` : inWords(label)));
    store.lastStep = `Saved for ${counted(keys.length, "image")}: ${[...given].slice(0, 3).join(", ")}${given.size > 3 ? "…" : ""}`;
    store.error = null;
    return { before: before.labels, after: after.labels };
  }, error => {
    store.error = `Not saved: ${error.message}.`;
    return null;
  }).finally(() => {
    for (const key of keys) if (store.unsaved.get(key) === request) store.unsaved.delete(key);
    announce();
    refresh();
  });
  for (const key of keys) store.unsaved.set(key, request);
  return request;
}

export function label(keys, labelOf, ready) {
  if (!keys.length) return;
  store.undoable.push(save(keys, labelOf, ready));
  store.redoable = [];
}

// Takes back the last of `steps`, and adds that to `reversed`. Gives the fingerprints of the images that changed.
// One that another tab has changed since is left.
export async function takeBack(steps, reversed) {
  while (steps.length) {
    const step = await steps.pop();
    if (!step) continue;
    await Promise.all(store.unsaved.values());
    await refresh();
    const keys = Object.keys(step.after).filter(key => (store.labels.get(key) ?? null) === step.after[key]);
    const done = keys.length && await save(keys, key => step.before[key]);
    if (!keys.length) showError("Not undone: another tab has changed that label since.");
    else (done ? reversed : steps).push(done ?? step);
    return done ? keys : [];
  }
  return [];
}

addEventListener("beforeunload", event => store.unsaved.size && event.preventDefault());
