// What is going on besides the labelling: errors, the scoring of the pool, and a refit with its result.

import { $, counted, element, fileName, grouped, name } from "./elements.js";
import { ask, refresh, showError, store } from "./store.js";

let dismissedRefit = false;

export function drawNotices() {
  $("#offline").hidden = !store.offline;
  $("#offline").textContent = `Labels cannot be saved: ${store.offline}.`;
  $("#error").hidden = !store.error;
  $("#error span").textContent = store.error;
  if (!store.status) return;
  const { run, labels, refit, before_and_after, later_run } = store.status;
  $("#later").hidden = !later_run;
  for (const place of document.querySelectorAll(".later-run")) place.textContent = fileName(later_run ?? "");
  Object.assign($("#run"), { textContent: fileName(run), title: run });
  const learnt = Object.keys(store.queues.learnt).length, more = labels.count ? `learnt, ${grouped(labels.count)} more saved` : "saved and learnt";
  $("#saved").textContent = store.unsaved.size || store.waiting ? "Saving…" : learnt ? `${counted(learnt, "label")} ${more}` : `${counted(labels.count, "label")} saved`;
  $("#file").textContent = labels.file;
  $("#refit").disabled = !labels.count || refit?.state === "running";
  $("#show-comparison").hidden = !before_and_after;
  drawScoring(store.status.scoring, refit?.state === "running");
  drawRefit(refit);
}

function drawScoring({ total, done, is_running, error, ranked }, isPaused) {
  const [bar, text] = $("#scoring").children, progress = `${grouped(done)} of ${counted(total, "image")}`;
  $("#scoring").hidden = !total || !(is_running || error);
  $("#scoring").className = error ? "error" : "";
  Object.assign(bar, { max: total || 1, value: done, hidden: !is_running });
  text.textContent = error
    ? `Scoring stopped after ${progress}: ${error}.`
    : `Scoring the pool: ${progress}${isPaused ? ", paused for the refit." : ranked ? ". You can label meanwhile." : ""}`;
  $("#newer").hidden = ranked <= store.queues.n_scored;
}

function drawRefit(refit) {
  const [bar, text, button, log] = $("#refitting").children, isRunning = refit?.state === "running";
  if (isRunning) dismissedRefit = false;
  $("#refitting").hidden = !isRunning && (refit?.state !== "failed" || dismissedRefit);
  if ($("#refitting").hidden) return;
  $("#refitting").className = isRunning ? "" : "error";
  bar.hidden = !isRunning;
  if (refit.percent === null) bar.removeAttribute("value");
  else bar.value = refit.percent / 100;
  text.textContent = isRunning
    ? `Refitting, ${refit.seconds} s: ${refit.step}`
    : `The refit failed, and your labels are kept: ${refit.step}`;
  button.textContent = isRunning ? "Stop" : "Dismiss";
  log.lastChild.textContent = refit.lines.join("\n");
}

export function showComparison() {
  const { run, before_and_after: measured, warnings } = store.status;
  if (!measured) return;
  const row = (tag, ...cells) => element("tr", {}, ...cells.map(cell => element(tag, {}, cell)));
  const inPoints = share => (100 * share).toFixed(1);
  $("#comparison div").replaceChildren(
    element("p", {}, "The new run is ", name(run), ". Neither model trained on the images that are measured."),
    element("table", {},
      row("th", "Percent", "Before", "After"),
      ...measured.rows.map(([measure, before, after]) => row("td", name(measure), inPoints(before), inPoints(after))),
    ),
    ...measured.notes.map(note => element("p", {}, element("small", {}, note))),
    ...warnings.map(warning => element("p", { className: "warning" }, `Warning: ${warning}`)),
  );
  $("#comparison").showModal();
}

// Gives the status, or nothing if it failed.
async function askOfRuns(path, method = "POST") {
  $("#branching").close();
  await Promise.all(store.unsaved.values());
  const status = await ask(path, { method }).catch(error => showError(`Not done: ${error.message}.`));
  await refresh();
  return status;
}

$("#refit").onclick = async () => {
  const status = await askOfRuns("/refit");
  if (status?.later_run && status.refit?.state !== "running") $("#branching").showModal();
};
$("#branch").onclick = () => askOfRuns("/refit?may_branch=true");
$("#stay").onclick = () => $("#branching").close();
for (const button of document.querySelectorAll(".go-on")) button.onclick = () => askOfRuns("/later-run");
$("#refitting button").onclick = () => {
  dismissedRefit = true;
  if (store.status.refit.state === "running") askOfRuns("/refit", "DELETE");
  else drawNotices();
};
$("#error button").onclick = () => showError(null);
$("#show-comparison").onclick = showComparison;
$("#comparison button").onclick = () => $("#comparison").close();
