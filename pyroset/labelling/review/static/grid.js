// The images of one page, the tabs above them, and the list of groups.

import { $, element, fileName, grouped, name, percent } from "./elements.js";
import { DROP, SKIPPED, loadCards, store } from "./store.js";
import { PAGE_SIZE, groups, isOpen, keyAtCursor, keys, keysOnPage, page, view } from "./view.js";

const HINTS = {
  suggestions: "The images whose labels would teach most, best first.",
  groups: "Images that may be a new class, the most typical first. Unselect any that do not belong, and name the rest.",
  suspects: "Training images whose label may be wrong, worst first.",
  labelled: "Labels and skips that this run has not learnt from, the latest first.",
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
    labelled: store.labels.size,
  };
  for (const tab of $("#tabs").children) {
    tab.ariaCurrent = String(tab.dataset.tab === view.tab);
    tab.lastChild.textContent = grouped(counts[tab.dataset.tab]);
  }
}

function drawGroups() {
  const list = $("#groups");
  list.hidden = view.tab !== "groups" || !groups().length;
  if (list.hidden) return;
  if (drawnGroups !== store.queues) {
    drawnGroups = store.queues;
    list.replaceChildren(...groups().map((members, number) => element("button", { value: number },
      element("b", {}, members === store.queues.ungrouped ? "In no group" : `Group ${number + 1}`),
      element("small"),
      element("span", {}, ...members.slice(0, 3).map(key => element("img", { src: `/images/${key}`, alt: "", loading: "lazy" }))),
    )));
  }
  groups().forEach((members, number) => {
    const button = list.children[number], left = members.filter(isOpen).length;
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
  image.onerror = () => image.alt = "This image cannot be shown";
  return element("figure", { id: key, role: "option" }, image, element("b", { className: "label" }), element("figcaption"));
}

function fillCard(figure, key) {
  const [, badge, caption] = figure.children, card = store.cards.get(key), label = store.labels.get(key);
  figure.ariaSelected = String(view.selected.has(key));
  figure.classList.toggle("cursor", key === keyAtCursor());
  figure.classList.toggle("unsaved", store.unsaved.has(key));
  badge.hidden = label === undefined;
  badge.classList.toggle("aside", label === SKIPPED || label === DROP);
  badge.textContent = badge.title = label === SKIPPED ? "skipped" : label === DROP ? "dropped" : label ?? "";
  if (!card || caption.firstChild) return;
  const source = element("small", { title: card.source }, element("bdi", {}, fileName(card.source)));
  if (card.confidence === null) return caption.append(element("p", {}, "Not found in the pool"), source);
  const share = element("span", {}, percent(card.confidence));
  share.title = card.given === null ? "The model's confidence" : "The probability that the label is wrong";
  if (card.given !== null) caption.append(element("p", { className: "given" }, element("i", {}, "labelled"), name(card.given)));
  caption.append(element("p", { className: "guess" }, element("i", {}, "guess"), name(card.guess), share), source);
}
