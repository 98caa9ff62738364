// The panel with the heat map and the nearest training images. It follows the cursor.

import { $, element, fileName, name, percent } from "./elements.js";
import { ask, store } from "./store.js";
import { keyAtCursor } from "./view.js";

const panel = $("#explanation");
const close = element("button", {}, "Close");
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
  panel.replaceChildren(close, element("p", {}, "Explaining…"));
  shown = null;
  if (isLoading || !card) return;
  isLoading = true;
  const content = await ask(`/explanations/${key}`).then(
    found => explained(card, found),
    error => [element("p", { className: "error" }, `No explanation: ${error.message}.`)],
  );
  [isLoading, shown] = [false, card];
  panel.replaceChildren(close, ...content);
  $("#grid .cursor")?.scrollIntoView({ block: "nearest" });
  drawExplanation();
}

const figure = (src, ...caption) => element("figure", {}, element("img", { src, alt: "" }), element("figcaption", {}, ...caption));

function explained(card, { sentence, scene, picture, heat_map, heat_key, classes, nearest }) {
  const key = element("span", { className: "heat-key" });
  key.style.backgroundImage = `linear-gradient(to right, ${heat_key})`;
  const noHeat = heat_key ? ". No place in it is odd enough for a heat map" : "";
  const asSuspect = () => [
    "It is labelled ", element("b", {}, name(card.given)), `, but to a model that never saw it, it ${card.reason}.`,
  ];
  const likeliest = classes.flatMap(([label, share], index) => [index ? ", " : "Likeliest, if it is known: ", name(label), ` ${percent(share)}`]);
  return [
    figure(scene ?? picture, scene ? "The box in its scene" : "The image", heat_map ? "" : noHeat),
    ...heat_map ? [figure(heat_map, "A little odd ", key, " very odd")] : [],
    element("div", {},
      element("p", {}, element("small", {}, name(card.source))),
      element("p", {}, ...card.reason ? asSuspect() : [sentence]),
      !card.reason && element("p", {}, ...likeliest),
      element("h3", {}, "Nearest training images"),
      nearest
        ? element("div", { className: "nearest" }, ...nearest.map(x => figure(x.picture, element("b", {}, name(x.label)), " ", name(fileName(x.source)))))
        : element("p", {}, "This run does not keep them."),
    ),
  ];
}
