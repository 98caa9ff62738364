// Where this tab is: its queue, its group, the cursor and the selection.

import { inWords, rememberSelection, store } from "./store.js";

export const TABS = ["suggestions", "groups", "suspects", "labelled"], PAGE_SIZE = 60;
export const view = { tab: TABS[0], group: 0, cursor: 0, selected: new Set(), labelled: [] };

export const isOpen = key => !store.labels.has(key) && !store.unsaved.has(key);
export const labelOf = key => store.labels.get(key) || (store.queues.learnt[key] ?? store.labels.get(key)); // a skip unlearns nothing
export const labelledKeys = () => [...new Set([...[...store.labels.keys()].reverse(), ...Object.keys(store.queues.learnt)])];

// The lists beside the images, as [title, fingerprints].
export function groups() {
  if (view.tab !== "groups") return view.tab === "labelled" ? view.labelled : [];
  const { groups, ungrouped } = store.queues;
  return [...groups.map((keys, number) => [`Group ${number + 1}`, keys]), ...ungrouped.length ? [["In no group", ungrouped]] : []];
}

export const isInGroup = () => view.tab === "groups" && view.group < store.queues.groups.length;
export const keys = () => ["groups", "labelled"].includes(view.tab) ? groups()[view.group]?.[1] ?? [] : store.queues[view.tab];
export const page = () => Math.floor(view.cursor / PAGE_SIZE);
export const keysOnPage = () => keys().slice(page() * PAGE_SIZE, (page() + 1) * PAGE_SIZE);
export const keyAtCursor = () => keys()[view.cursor];

// Once a group is named, only its strays are left. So there, a label never goes to an image that is not selected.
export const targets = () => view.selected.size || isInGroup() ? [...view.selected] : keys().slice(view.cursor, view.cursor + 1);

// A group opens with its unlabelled images selected, so that one name labels it.
export function open(tab, group = 0) {
  if (tab === "labelled" && !group) {
    const all = labelledKeys();
    view.labelled = all.length ? [["All", all], ...Map.groupBy(all, key => inWords(labelOf(key)))] : [];
  }
  Object.assign(view, { tab, group });
  view.cursor = tab === "labelled" ? 0 : Math.max(0, keys().findIndex(isOpen));
  view.selected = new Set(isInGroup() ? keys().filter(key => isOpen(key) && !store.unselected.has(key)) : []);
  history.replaceState(null, "", `#${tab}`);
}

export function select(some, isSelected) {
  for (const key of some) view.selected[isSelected ? "add" : "delete"](key);
  if (isInGroup() && some.length) rememberSelection(some, isSelected);
}

export function moveTo(position, isSelecting = false) {
  const [from, to] = [view.cursor, Math.max(0, Math.min(position, keys().length - 1))];
  if (isSelecting) select(keys().slice(Math.min(from, to), Math.max(from, to) + 1), true);
  view.cursor = to;
}

export const toggle = () => keyAtCursor() && select([keyAtCursor()], !view.selected.has(keyAtCursor()));
export const selectNone = () => select([...view.selected], false);

export function selectAll() {
  const unlabelled = view.tab === "labelled" ? [] : keys().filter(isOpen);
  select(unlabelled.length ? unlabelled : keys(), true);
}

// To the next image that has no label yet, if there is one.
export function advance() {
  const next = view.tab === "labelled" ? -1 : keys().findIndex((key, position) => position >= view.cursor && isOpen(key));
  view.selected.clear();
  moveTo(next >= 0 ? next : view.cursor + 1);
}
