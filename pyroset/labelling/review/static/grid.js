// The images of one page, the tabs above them, and the list of groups.

import { $, element, fileName, grouped, name, percent } from "./elements.js";
import { DROP, SKIPPED, inWords, loadCards, store } from "./store.js";
import { PAGE_SIZE, groups, isOpen, keyAtCursor, keys, keysOnPage, labelOf, labelledKeys, page, view } from "./view.js";

const HINTS = {
  suggestions: "The images whose labels would teach most, best first.",
  groups: "Images that may be a new class, the most typical first. Unselect any that do not belong, and name the rest.",
  suspects: "Training images whose label may be wrong, worst first.",
  labelled: "Your labels, the latest first. To rename a class, open it, select all and give the new name.",
};
let drawnCards = null, drawnKeys = "", drawnGroups = null, scrolledTo = null;

export const columns = () => getComputedStyle($("#grid")).gridTemplateColumns.split(" ").length;

export function drawQueue() {
  drawTabs();
  drawGroups();
  drawBar();
  drawCards();
}

function drawTabs() {
  const { suggestions, groups, suspects } = store.queues;
  const counts = {
    suggestions: suggestions.filter(isOpen).length,
    groups: groups.length,
    suspects: suspects.filter(isOpen).length,
    labelled: labelledKeys().length,
  };
  for (const tab of $("#tabs").children) {
    tab.ariaCurrent = String(tab.dataset.tab === view.tab);
    tab.lastChild.textContent = grouped(counts[tab.dataset.tab]);
  }
}

function drawGroups() {
  const list = $("#groups"), source = view.tab === "groups" ? store.queues : view.labelled;
  list.hidden = !groups().length;
  if (list.hidden) return;
  if (drawnGroups !== (drawnGroups = source)) {
    list.replaceChildren(...groups().map(([title, members], number) => element("button", { value: number },
      element("b", {}, name(title)),
      element("small"),
      element("span", {}, ...members.slice(0, 3).map(key => element("img", { src: `/images/${key}`, alt: "", loading: "lazy" }))),
    )));
  }
  groups().forEach(([, members], number) => {
    const button = list.children[number], left = view.tab === "groups" ? members.filter(isOpen).length : members.length;
    button.ariaCurrent = String(number === view.group);
    button.children[1].textContent = left < members.length ? `${grouped(left)} of ${grouped(members.length)} left` : grouped(left);
  });
}

function drawBar() {
  const total = keys().length, first = page() * PAGE_SIZE, [previous, range, next] = $("#pager").children;
  $("#bar").hidden = !total;
  $("#hint").textContent = keys() === store.queues.ungrouped ? "Rejected images that lie between groups, or alone." : HINTS[view.tab];
  $("#select-all").textContent = view.selected.size ? "Select none" : "Select all";
  range.textContent = `${grouped(first + 1)}–${grouped(Math.min(first + PAGE_SIZE, total))} of ${grouped(total)}`;
  previous.disabled = !first;
  next.disabled = first + PAGE_SIZE >= total;
  $("#empty").hidden = total > 0;
  $("#empty").textContent = whyEmpty();
}

function whyEmpty() {
  const { scoring, auditing } = store.status;
  if (view.tab === "labelled") return "Nothing is labelled yet.";
  if (view.tab === "suspects") {
    if (auditing.error) return `The training images cannot be shown: ${auditing.error}.`;
    return auditing.is_running ? "Reading the training images…" : "No training label stands out as wrong.";
  }
  if (!scoring.total) return "This queue needs a pool of unlabelled images. Give one after the run, when you start pyroset review.";
  if (scoring.is_running) return view.tab === "groups" && scoring.ranked ? "No image is rejected so far." : "Scoring the pool…";
  if (scoring.error) return "The pool could not be scored.";
  return scoring.ranked ? "The model rejects no image of the pool." : "The pool holds no readable image that the run has not used already.";
}

function drawCards() {
  const shown = keysOnPage(), grid = $("#grid");
  if (drawnKeys !== shown.join() || drawnCards !== store.cards) {
    [drawnKeys, drawnCards] = [shown.join(), store.cards];
    grid.replaceChildren(...shown.map(newCard));
  }
  loadCards(shown).then(isNew => isNew && drawCards(), () => {}); // the next status tells why, and tries again
  shown.forEach((key, index) => fillCard(grid.children[index], key));
  grid.setAttribute("aria-activedescendant", keyAtCursor() ?? "");
  if (scrolledTo !== (scrolledTo = keyAtCursor())) grid.querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
}

function newCard(key) {
  const image = element("img", { src: `/images/${key}`, alt: "", draggable: false });
  image.onerror = () => image.alt = store.status.scoring.is_running ? "Not found so far" : "This image cannot be found";
  const explain = element("button", { tabIndex: -1, ariaLabel: "Explain this image" }, "Why?");
  return element("figure", { id: key, role: "option" }, image, element("b", { className: "label" }), element("figcaption"), explain);
}

function fillCard(figure, key) {
  const [, badge, caption] = figure.children, card = store.cards.get(key), label = labelOf(key);
  figure.ariaSelected = String(view.selected.has(key));
  figure.classList.toggle("cursor", key === keyAtCursor());
  figure.classList.toggle("unsaved", store.unsaved.has(key));
  badge.hidden = view.tab === "labelled" ? label === undefined : !store.labels.has(key);
  badge.classList.toggle("aside", label === SKIPPED || label === DROP);
  badge.textContent = badge.hidden ? "" : inWords(label);
  if (!card || caption.firstChild) return;
  const line = (title, text) => element("p", {}, element("i", {}, title), " ", name(text));
  const meaning = card.reason ? "that its label is wrong" : "that the guess is right";
  if (card.given !== null) caption.append(line(key in store.queues.learnt ? "learnt as" : "labelled", inWords(card.given)));
  if (card.guess !== null) caption.append(line("guess", card.guess), element("small", {}, `${percent(card.probability)} likely ${meaning}`));
  caption.append(element("small", {}, name(fileName(card.source))));
}
