// The list of classes, which typing narrows down or adds to.

import { $, element, name } from "./elements.js";
import { UNKNOWN, store } from "./store.js";

const search = $("#search"), list = $("#classes");
const folded = text => text.normalize("NFC").toLowerCase();
let highlighted = 0, drawn = "";

function allClasses() {
  const { digits, classes, new_classes } = store.status;
  return [...new Set([...digits.filter(label => label !== null), ...classes, ...new_classes])];
}

// An exact match, then those that start with what is typed, then those that hold it, and last, a new class.
function options() {
  const typed = search.value.trim(), wanted = folded(typed);
  if (!typed) return allClasses().map(label => ({ label }));
  const rank = label => label === typed ? 0 : folded(label) === wanted ? 1 : folded(label).startsWith(wanted) ? 2 : 3;
  const matches = [...allClasses(), UNKNOWN].filter(label => folded(label).includes(wanted)).sort((a, b) => rank(a) - rank(b));
  const found = matches.map(label => ({ label }));
  return matches.length && rank(matches[0]) < 2 ? found : [...found, { label: typed, isNew: true }];
}

const isInDoubt = () => options().length > 1 && options().at(-1).isNew;

export function drawClasses() {
  $("#doubt").hidden = !isInDoubt();
  const shown = options(), isTyping = document.activeElement === search, { digits } = store.status;
  if (drawn !== (drawn = JSON.stringify([shown, search.value, digits, store.status.new_classes]))) {
    list.replaceChildren(...shown.map(({ label, isNew }) => element("button", { value: label, className: isNew ? "new" : "" },
      element("kbd", { className: search.value || !digits.includes(label) ? "unused" : "" }, String((digits.indexOf(label) + 1) % 10)),
      isNew ? "New class: " : null,
      name(label),
      store.status.new_classes.includes(label) && element("small", {}, "new"),
    )));
  }
  [...list.children].forEach((button, index) => button.classList.toggle("highlighted", isTyping && index === highlighted));
}

export function onClassChosen(choose) {
  function finish(label) {
    search.value = "";
    $("#grid").focus({ preventScroll: true });
    if (label) choose(label);
    drawClasses();
  }
  function highlight(index) {
    highlighted = Math.max(-1, Math.min(index, options().length - 1));
    drawClasses();
    list.children[highlighted]?.scrollIntoView({ block: "nearest" });
  }
  // The second click of a double one would label the next image.
  list.onclick = event => event.target.closest("button") && finish(event.detail < 2 && event.target.closest("button").value);
  // "Lime" may be the start of "Limes", or a new class, so Enter takes neither until one is chosen.
  search.oninput = search.onfocus = () => highlight(search.value.trim() && !isInDoubt() ? 0 : -1);
  search.onblur = drawClasses;
  search.onkeydown = event => {
    event.stopPropagation();
    if (event.isComposing) return;
    if (event.key === "Enter" && !event.shiftKey && highlighted < 0 && isInDoubt()) return;
    if (event.key === "Enter") finish(event.shiftKey ? search.value.trim() : options()[highlighted]?.label);
    else if (event.key === "Escape") finish(null);
    else if (event.key === "ArrowDown" || event.key === "ArrowUp") highlight(highlighted + (event.key === "ArrowDown" ? 1 : -1));
    else return;
    event.preventDefault();
  };
}
