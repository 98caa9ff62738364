// What each key and click does.

import { allClasses, drawClasses, onClassChosen } from "./classes.js";
import { $, counted } from "./elements.js";
import { drawExplanation, toggleExplanation } from "./explanation.js";
import { columns, drawQueue } from "./grid.js";
import { drawNotices, showComparison } from "./notices.js";
import { DROP, SKIPPED, UNKNOWN, changes, keepFresh, label, loadCards, loadQueues, showError, store, undo } from "./store.js";
import { PAGE_SIZE, TABS, advance, groups, keys, moveTo, open, page, selectAllOrNone, targets, toggle, view } from "./view.js";

function give(labelOf, ready) {
  label(targets(), labelOf, ready);
  advance();
}

// The cards may not have come yet, or may lie on other pages.
const giveFromCards = (field, cards = store.cards) => give(key => cards.get(key)[field], loadCards(targets(), cards));

let undoing = Promise.resolve(); // one step at a time, or the second would find the first still in its way

const ACTIONS = {
  accept: () => giveFromCards("guess"),
  keep: () => view.tab === "suspects" && giveFromCards("given"),
  unknown: () => give(() => UNKNOWN),
  drop: () => view.tab === "suspects" && give(() => DROP),
  skip: () => give(() => SKIPPED),
  clear: () => {
    label(targets(), () => null);
    view.selected.clear();
  },
  undo: async () => {
    const undone = new Set(await (undoing = undoing.then(undo))), here = keys().filter(key => undone.has(key));
    if (!here.length) return;
    moveTo(keys().indexOf(here[0]));
    view.selected = new Set(here.length > 1 ? here : []);
  },
  explain: () => toggleExplanation(),
};

const openGroup = number => view.tab === "groups" && groups()[number] && open("groups", number);
const turnPage = by => moveTo((page() + by) * PAGE_SIZE);
const KEYS = {
  enter: ACTIONS.accept,
  k: ACTIONS.keep,
  u: ACTIONS.unknown,
  d: ACTIONS.drop,
  s: ACTIONS.skip,
  c: ACTIONS.clear,
  z: ACTIONS.undo,
  e: ACTIONS.explain,
  a: () => { view.selected.clear(); selectAllOrNone(); },
  q: () => open(TABS[(TABS.indexOf(view.tab) + 1) % TABS.length]),
  "/": () => $("#search").focus(),
  " ": toggle,
  "[": () => openGroup(view.group - 1),
  "]": () => openGroup(view.group + 1),
  escape: () => toggleExplanation(false) || view.selected.clear(),
  pageup: () => turnPage(-1),
  pagedown: () => turnPage(1),
  arrowleft: event => moveTo(view.cursor - 1, event.shiftKey),
  arrowright: event => moveTo(view.cursor + 1, event.shiftKey),
  arrowup: event => moveTo(view.cursor - columns(), event.shiftKey),
  arrowdown: event => moveTo(view.cursor + columns(), event.shiftKey),
};
[..."1234567890"].forEach((digit, index) => {
  KEYS[digit] = () => index < allClasses().length && give(() => allClasses()[index]);
});

function draw() {
  drawNotices();
  if (!store.status) return;
  drawQueue();
  drawClasses();
  drawExplanation();
  const count = targets().length;
  $("#target").textContent = view.selected.size ? `Label ${counted(count, "selected image")}` : count ? "Label the outlined image" : "Nothing to label";
  for (const button of $("#actions").children) {
    const { action } = button.dataset;
    button.hidden = ["keep", "drop"].includes(action) && view.tab !== "suspects";
    button.disabled = action === "undo" ? !store.undoable.length : !count;
  }
}

const acting = action => async (...given) => {
  if (!store.status) return;
  try {
    await action(...given);
  } catch (error) {
    showError(`Not done: ${error.message}.`);
  }
  draw();
};

// The focus goes back to the images, or the next Enter would press the same button again.
function onClick(selector, action) {
  $(selector).addEventListener("click", acting(event => {
    const target = event.target.closest("button, figure");
    if (event.detail) $("#grid").focus({ preventScroll: true });
    return target && action(target, event);
  }));
}

async function showNewRanking() {
  await loadQueues();
  if (view.tab === "suggestions" || view.tab === "groups") open(view.tab);
}

onClick("#tabs", button => open(button.dataset.tab));
onClick("#groups", button => openGroup(Number(button.value)));
onClick("#actions", button => ACTIONS[button.dataset.action]());
onClick("#select-all", selectAllOrNone);
onClick("#pager", button => turnPage(button.previousElementSibling ? 1 : -1));
onClick("#newer", showNewRanking);
onClick("#grid", (figure, event) => {
  moveTo(keys().indexOf(figure.id), event.shiftKey);
  if (!event.shiftKey) toggle();
});
onClassChosen(acting(chosen => give(() => chosen)));

addEventListener("keydown", event => {
  const key = event.key.toLowerCase(), isPressingButton = ["enter", " "].includes(key) && event.target.matches("button, summary");
  const isShortcut = (event.ctrlKey || event.metaKey || event.altKey) && !["z", "[", "]"].includes(key); // AltGr types brackets
  if (!Object.hasOwn(KEYS, key) || isPressingButton || isShortcut || $("#comparison").open) return;
  event.preventDefault();
  if (!event.repeat || /^(arrow|page)/.test(key)) acting(KEYS[key])(event); // a held key must not label on and on
});

let isFetchingRanking = false;
changes.addEventListener("change", async () => {
  draw();
  // A newer ranking never moves images from under someone who is looking at them.
  const isLooking = ["suggestions", "groups"].includes(view.tab) && keys().length;
  if (store.status?.scoring.ranked > store.queues.n_scored && !isLooking && !isFetchingRanking) {
    isFetchingRanking = true;
    await acting(showNewRanking)();
    isFetchingRanking = false;
  }
});
changes.addEventListener("opened", () => {
  open(TABS.find(tab => `#${tab}` === location.hash) ?? (store.status.scoring.total ? "suggestions" : "suspects"));
});
changes.addEventListener("refitted", showComparison);
$("#comparison").onclose = () => $("#grid").focus({ preventScroll: true });
$("#refit").addEventListener("click", () => $("#grid").focus({ preventScroll: true }));
keepFresh();
