// Names come from users, so they enter the page as text nodes, and never as HTML.

export const $ = selector => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(child => child !== null && child !== false));
  return made;
}

export const name = text => element("bdi", {}, text);
export const grouped = number => number.toLocaleString("en");
export const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = share => `${Math.round(100 * share)}%`;
export const fileName = source => source.split(/[/\\]/).pop();
