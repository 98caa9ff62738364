// What can be done to the images, whether by a key or by a button.

import { toggleExplanation } from "./explanation.js";
import { DROP, SKIPPED, UNKNOWN, label, loadCards, store, takeBack } from "./store.js";
import { advance, isInGroup, keys, moveTo, targets, view } from "./view.js";

export function give(labelOf, ready) {
  if (!targets().length) return;
  label(targets(), labelOf, ready);
  advance();
}

// The cards may not have come yet, or may lie on other pages. An image whose card lacks the field keeps its label.
function giveFromCards(field, cards = store.cards) {
  give(key => cards.get(key)[field] ?? store.labels.get(key) ?? null, loadCards(targets(), cards));
}

let stepping = Promise.resolve(); // one step at a time, or the second would find the first still in its way

async function step(from, to) {
  const changed = new Set(await (stepping = stepping.then(() => takeBack(store[from], store[to]))));
  const here = keys().filter(key => changed.has(key));
  if (!here.length) return;
  moveTo(keys().indexOf(here[0]));
  view.selected = new Set(here.length > 1 || isInGroup() ? here : []);
}

export const ACTIONS = {
  accept: () => giveFromCards("guess"),
  keep: () => giveFromCards("given"),
  unknown: () => give(() => UNKNOWN),
  drop: () => give(() => DROP),
  skip: () => give(() => SKIPPED),
  clear: () => {
    label(targets(), () => null);
    view.selected.clear();
  },
  undo: () => step("undoable", "redoable"),
  redo: () => step("redoable", "undoable"),
  explain: () => toggleExplanation(),
};

export function isOffered(action) {
  if (action === "keep" || action === "drop") return view.tab === "suspects" || view.tab === "labelled";
  return action !== "accept" || !isInGroup(); // there, the guess is "unknown"
}
