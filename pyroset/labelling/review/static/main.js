// Draws the page, and says what each click does.

import { ACTIONS, give, isOffered } from "./actions.js";
import { drawClasses, onClassChosen } from "./classes.js";
import { $, counted } from "./elements.js";
import { drawExplanation, toggleExplanation } from "./explanation.js";
import { drawQueue } from "./grid.js";
import { listenToKeys, openGroup, turnPage } from "./keyboard.js";
import { drawNotices, showComparison } from "./notices.js";
import { changes, keepFresh, loadQueues, showError, store } from "./store.js";
import { TABS, isInGroup, keyAtCursor, keys, moveTo, open, selectAll, selectNone, targets, toggle, view } from "./view.js";

function draw() {
  drawNotices();
  if (!store.status) return;
  drawQueue();
  drawClasses();
  drawExplanation();
  const count = targets().length, without = count ? "Label the outlined image" : isInGroup() ? "Select images to label" : "Nothing to label";
  $("#target").textContent = view.selected.size ? `Label ${counted(count, "selected image")}` : without;
  $("#last-step").textContent = store.lastStep;
  $("#actions").classList.toggle("naming", view.selected.size > 0);
  $("#search").placeholder = view.selected.size ? "Type their class" : "/  Find or add a class";
  const possible = { undo: store.undoable.length, redo: store.redoable.length, explain: keyAtCursor() ?? "" };
  for (const button of $("#actions").children) {
    button.hidden = !isOffered(button.dataset.action);
    button.disabled = !(possible[button.dataset.action] ?? count);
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
onClick("#actions", ({ dataset: { action } }, event) => (event.detail < 2 || /^(un|re)do$/.test(action)) && ACTIONS[action]());
onClick("#select-all", () => view.selected.size ? selectNone() : selectAll());
onClick("#explanation", target => target.matches("button") && toggleExplanation(false));
onClick("#pager", button => turnPage(button.previousElementSibling ? 1 : -1));
onClick("#newer", showNewRanking);
onClick("#grid", (target, event) => {
  const isExplaining = target.matches("button");
  moveTo(keys().indexOf(target.closest("figure").id), event.shiftKey && !isExplaining);
  if (isExplaining) toggleExplanation(true);
  else if (!event.shiftKey) toggle();
});
onClassChosen(acting(chosen => give(() => chosen)));
listenToKeys(acting);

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
changes.addEventListener("changed elsewhere", ({ detail }) => {
  for (const key of [...detail, ...isInGroup() ? store.unselected : []]) view.selected.delete(key);
});
changes.addEventListener("refitted", showComparison);
for (const dialog of document.querySelectorAll("dialog")) dialog.onclose = () => $("#grid").focus({ preventScroll: true });
$("#refit").addEventListener("click", () => $("#grid").focus({ preventScroll: true }));
keepFresh();
