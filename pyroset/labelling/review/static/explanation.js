// The panel with the heat map and the nearest training images. It follows the cursor.

import { $, element, name, percent } from "./elements.js";
import { ask, store } from "./store.js";
import { keyAtCursor } from "./view.js";

const panel = $("#explanation");
let isWanted = false, shown = null, isLoading = false;

export function toggleExplanation(wanted = !isWanted) {
  const hasChanged = isWanted !== wanted;
  [isWanted, shown] = [wanted, null];
  return hasChanged;
}

// One request at a time, since a held arrow key would queue up many passes of the encoder.
export async function drawExplanation() {
  const key = keyAtCursor(), card = store.cards.get(key);
  panel.hidden = !isWanted || !key;
  if (panel.hidden || (card && card === shown)) return;
  panel.replaceChildren(element("p", {}, "Explaining…"));
  shown = null;
  if (isLoading || !card) return;
  isLoading = true;
  const content = await ask(`/explanations/${key}`).then(
    found => explained(card, found),
    error => [element("p", { className: "error" }, `No explanation: ${error.message}.`)],
  );
  [isLoading, shown] = [false, card];
  panel.replaceChildren(...content);
  $("#grid .cursor")?.scrollIntoView({ block: "nearest" });
  drawExplanation();
}

const figure = (src, caption, title = "") =>
  element("figure", { title }, element("img", { src, alt: "" }), element("figcaption", {}, caption));

function explained(card, { sentence, scene, picture, heat_map, classes, nearest }) {
  const asSuspect = () => [
    "It is labelled ", element("b", {}, name(card.given)), `, but to a model that never saw it, it ${card.reason}.`,
  ];
  const likeliest = classes.flatMap(([label, share], index) => [index ? ", " : "Likeliest, if it is known: ", name(label), ` ${percent(share)}`]);
  return [
    scene ? figure(scene, "The box in its scene") : figure(picture, "The image"),
    heat_map ? figure(heat_map, "Heat: red is oddest") : element("p", {}, "This model has no heat maps."),
    element("div", {},
      element("p", {}, element("small", {}, name(card.source))),
      element("p", {}, ...card.given === null ? [sentence] : asSuspect()),
      card.given === null && element("p", {}, ...likeliest),
      element("h3", {}, "Nearest training images"),
      nearest
        ? element("div", { className: "nearest" }, ...nearest.map(x => figure(x.picture, name(x.label), x.source)))
        : element("p", {}, "This run does not keep them."),
    ),
  ];
}
