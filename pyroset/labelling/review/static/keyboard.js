// What each key does. Letters are shortcuts, but they are also what names are typed with.

import { ACTIONS, give, isOffered } from "./actions.js";
import { $ } from "./elements.js";
import { toggleExplanation } from "./explanation.js";
import { columns } from "./grid.js";
import { store } from "./store.js";
import { PAGE_SIZE, TABS, groups, isInGroup, moveTo, open, page, selectAll, selectNone, toggle, view } from "./view.js";

const PAUSE_MILLISECONDS = 700; // longer than between the letters of a word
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

export const isNamingGroup = () => isInGroup() && view.selected.size > 0;

function commandOf(key, event) {
  if (key === "z" && event.shiftKey) return ACTIONS.redo;
  if (key === "y" && !event.ctrlKey && !event.metaKey) return undefined;
  if (Object.hasOwn(ACTION_KEYS, key)) return isOffered(ACTION_KEYS[key]) ? ACTIONS[ACTION_KEYS[key]] : undefined;
  return Object.hasOwn(KEYS, key) ? KEYS[key] : undefined;
}

// A letter starts a name if it is no shortcut, or if a group is waiting for its name. A shortcut that saves nothing,
// but would send that name to other images or cut it short, waits to see whether a word follows.
export function listenToKeys(acting) {
  let waiting = null;
  function stopWaiting(isCarriedOut) {
    const was = waiting;
    waiting = null;
    clearTimeout(was?.timer);
    if (isCarriedOut) was?.command();
    return was?.letter ?? "";
  }
  addEventListener("pointerdown", () => stopWaiting(true));
  addEventListener("keydown", event => {
    const key = event.key.toLowerCase(), isModified = event.ctrlKey || event.metaKey || event.altKey;
    if (!store.status || $("dialog[open]") || key === "shift") return;
    if (["enter", " "].includes(key) && event.target.matches("button, summary")) return;
    if (isModified && !["z", "y", "a", "[", "]"].includes(key)) return; // AltGr types brackets
    const isLetter = !isModified && /^(\p{L}|dead|process)$/u.test(key);
    const isOfName = () => isLetter && (!commandOf(key, event) || isNamingGroup());
    const start = stopWaiting(!isOfName() || key === waiting?.letter.toLowerCase());
    const command = commandOf(key, event), isOfWord = start && start.toLowerCase() !== key && isOfName();
    if (isLetter && !isOfWord && (isNamingGroup() ? "eq" : "a").includes(key)) {
      waiting = { letter: event.key, command: acting(command), timer: setTimeout(stopWaiting, PAUSE_MILLISECONDS, true) };
    } else if (isOfName()) {
      $("#search").value = isOfWord ? start : "";
      return $("#search").focus(); // which then receives this letter
    } else if (!command) {
      return;
    } else if (!event.repeat || /^(arrow|page)/.test(key)) { // a held key must not label on and on
      acting(command)(event);
    }
    event.preventDefault();
  });
}
