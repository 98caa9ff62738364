// Where this tab is: its queue, its group, the cursor and the selection.

import { store } from "./store.js";

export const TABS = ["suggestions", "groups", "suspects", "labelled"], PAGE_SIZE = 60;
export const view = { tab: TABS[0], group: 0, cursor: 0, selected: new Set(), labelled: [] };

export const isOpen = key => !store.labels.has(key) && !store.unsaved.has(key);

// The rejected images that are in no group come last, as if they were one.
export function groups() {
  const { groups, ungrouped } = store.queues;
  return ungrouped.length ? [...groups, ungrouped] : groups;
}

export function keys() {
  if (view.tab === "groups") return groups()[view.group] ?? [];
  return view.tab === "labelled" ? view.labelled : store.queues[view.tab];
}

export const page = () => Math.floor(view.cursor / PAGE_SIZE);
export const keysOnPage = () => keys().slice(page() * PAGE_SIZE, (page() + 1) * PAGE_SIZE);
export const keyAtCursor = () => keys()[view.cursor];
export const targets = () => view.selected.size ? [...view.selected] : keys().slice(view.cursor, view.cursor + 1);

// A group opens with its unlabelled images selected, so that one name labels it.
export function open(tab, group = 0) {
  Object.assign(view, { tab, group, labelled: [...store.labels.keys()].reverse() });
  view.cursor = Math.max(0, keys().findIndex(isOpen));
  view.selected = new Set(tab === "groups" && group < store.queues.groups.length ? keys().filter(isOpen) : []);
  history.replaceState(null, "", `#${tab}`);
}

export function moveTo(position, isSelecting = false) {
  const [from, to] = [view.cursor, Math.max(0, Math.min(position, keys().length - 1))];
  if (isSelecting) for (const key of keys().slice(Math.min(from, to), Math.max(from, to) + 1)) view.selected.add(key);
  view.cursor = to;
}

export function toggle() {
  if (keyAtCursor() && !view.selected.delete(keyAtCursor())) view.selected.add(keyAtCursor());
}

export function selectAllOrNone() {
  const unlabelled = keys().filter(isOpen);
  view.selected = new Set(view.selected.size ? [] : unlabelled.length ? unlabelled : keys());
}

// To the next image that has no label yet, if there is one.
export function advance() {
  const next = keys().findIndex((key, position) => position >= view.cursor && isOpen(key));
  view.selected.clear();
  moveTo(next >= 0 ? next : view.cursor + 1);
}
