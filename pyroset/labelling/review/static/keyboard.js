// What each key does. Letters are shortcuts, but they are also what names are typed with.

import { ACTIONS, give, isOffered } from "./actions.js";
import { $ } from "./elements.js";
import { toggleExplanation } from "./explanation.js";
import { columns } from "./grid.js";
import { store } from "./store.js";
import { PAGE_SIZE, TABS, groups, moveTo, open, page, selectAll, selectNone, toggle, view } from "./view.js";

const PAUSE_MILLISECONDS = 500; // longer than between the letters of a word
export const openGroup = number => groups()[number] && open(view.tab, number);
export const turnPage = by => moveTo((page() + by) * PAGE_SIZE);

const ACTION_KEYS = { enter: "accept", k: "keep", u: "unknown", d: "drop", s: "skip", c: "clear", z: "undo", y: "redo", e: "explain" };
const KEYS = {
  a: selectAll,
  q: () => open(TABS[(TABS.indexOf(view.tab) + 1) % TABS.length]),
  "/": () => $("#search").focus(),
  " ": toggle,
  "[": () => openGroup(view.group - 1),
  "]": () => openGroup(view.group + 1),
  escape: () => toggleExplanation(false) || selectNone(),
  pageup: () => turnPage(-1),
  pagedown: () => turnPage(1),
  arrowleft: event => moveTo(view.cursor - 1, event.shiftKey),
  arrowright: event => moveTo(view.cursor + 1, event.shiftKey),
  arrowup: event => moveTo(view.cursor - columns(), event.shiftKey),
  arrowdown: event => moveTo(view.cursor + columns(), event.shiftKey),
};
[..."1234567890"].forEach((digit, index) => {
  KEYS[digit] = () => store.status.digits[index] && give(() => store.status.digits[index]);
});

function commandOf(key, event) {
  if (key === "z" && event?.shiftKey) return ACTIONS.redo;
  if (Object.hasOwn(ACTION_KEYS, key)) return isOffered(ACTION_KEYS[key]) ? ACTIONS[ACTION_KEYS[key]] : undefined;
  return Object.hasOwn(KEYS, key) ? KEYS[key] : undefined;
}

// A key that could start a name waits to see whether one follows. No letter ever labels a whole selection.
export function listenToKeys(acting) {
  let timer = null, lastShortcut = null;
  const mayWait = key => (view.selected.size ? (lastShortcut === "q" ? /^[\deq]$/ : /^[\de]$/) : /^[kudsczeq]$/).test(key);

  function takeWaiting() {
    const { waiting } = store;
    store.waiting = "";
    clearTimeout(timer);
    return waiting;
  }
  function carryOutWaiting() {
    for (const key of takeWaiting()) {
      if (mayWait(key)) acting(commandOf(key) ?? (() => {}))();
      lastShortcut = key;
    }
  }
  for (const kind of ["pointerdown", "beforeunload"]) addEventListener(kind, carryOutWaiting);

  addEventListener("keydown", event => {
    const key = event.key.toLowerCase(), isModified = event.ctrlKey || event.metaKey || event.altKey, { waiting } = store;
    if (!store.status || $("dialog[open]") || key === "shift") return;
    if (["enter", " "].includes(key) && event.target.matches("button, summary")) return;
    if (isModified && !["z", "y", "a", "[", "]"].includes(key)) return; // AltGr types brackets
    if (event.repeat && !/^(arrow|page)/.test(key)) return event.preventDefault(); // a held key must not label on and on
    const goesOn = waiting && (view.selected.size ? key.length === 1 : key === "enter" && new Set(waiting).size > 1);
    if (!isModified && mayWait(event.key) && (!goesOn || key === waiting[0])) {
      store.waiting = takeWaiting() + key;
      timer = setTimeout(acting(carryOutWaiting), PAUSE_MILLISECONDS);
      acting(() => {})();
    } else if (!isModified && (goesOn || /^(\p{L}|dead|process)$/u.test(key))) {
      $("#search").value = takeWaiting();
      $("#search").focus(); // which then receives this key
      return;
    } else {
      carryOutWaiting();
      lastShortcut = null;
      if (!commandOf(key, event)) return;
      acting(commandOf(key, event))(event);
    }
    event.preventDefault();
  });
}
