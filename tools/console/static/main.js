// The shell: chooses the view, and polls the server for what every view shows.

import { get } from "./api.js";
import { fill, h, reconcile, setText } from "./dom.js";
import { capital, number } from "./format.js";
import { disconnected, healthOf } from "./health.js";
import { coilView } from "./views/coil.js";
import { historyView } from "./views/history.js";
import { liveView } from "./views/live.js";
import { reviewView } from "./views/review.js";
import { setupView } from "./views/setup.js";

// A view fills `main` and may return {onLive(state), onKey(event)}. One with `onLive` is polled for faster,
// except while it sets `snapshots`.
const VIEWS = { live: liveView, setup: setupView, history: historyView, coil: coilView, review: reviewView };
const QUICK_MS = 500;
const SLOW_MS = 1000;
const PATIENCE_MS = 3000;

const byId = (id) => document.getElementById(id);
let view = {};
let camera = new URLSearchParams(location.search).get("camera");
let [state, heardAt, failure] = [null, performance.now(), null];
let wake = () => {};

async function route() {
  const [, wanted, ...parts] = location.hash.split("/");
  const name = Object.hasOwn(VIEWS, wanted) ? wanted : "live";
  const main = h(`main.${name}`);
  document.querySelector("main").replaceWith(main);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.views.split(" ").includes(name) ? "page" : null;
  }
  view = {};
  try {
    const made = await VIEWS[name](main, parts.map(decodeURIComponent), () => wake());
    if (main.isConnected) view = made ?? {};
  } catch (error) {
    fill(main, h("p.empty", capital(error.message)));
  }
  wake();
}

function showCameras() {
  const cameras = Object.entries(state.cameras).map(([name, pulse]) => ({
    name,
    chosen: name === state.camera,
    ...healthOf(pulse),
  }));
  const button = ({ name, chosen, tone, word }) => {
    const onclick = () => {
      camera = name;
      history.replaceState(null, "", `?${new URLSearchParams({ camera })}${location.hash}`);
      wake();
    };
    return h(`button.${tone}`, { "aria-pressed": chosen, title: word, onclick }, name);
  };
  reconcile(byId("cameras"), cameras.length > 1 ? cameras : [], (one) => [one.name, one.chosen, one.word], button);
  const badge = byId("alarm-badge");
  Object.assign(badge, { hidden: !state.alarm_count, className: state.alarms[0]?.kind ?? "" });
  setText(badge, number(state.alarm_count));
}

/** Runs by the clock too, so that a server that has hung shows as soon as one that has gone. */
function showHealth() {
  setText(byId("clock"), new Date().toLocaleTimeString("sv"));
  const silence = performance.now() - heardAt;
  let health = state && healthOf(state.cameras[state.camera]);
  if (failure || silence > PATIENCE_MS) health = disconnected(silence / 1000, failure ?? "The console's server does not answer.");
  if (!health) return;
  document.body.dataset.health = byId("health").className = byId("banner").className = health.tone;
  setText(byId("health"), health.word);
  setText(byId("banner"), health.banner ?? "");
  byId("banner").hidden = !health.banner || (health.tone === "idle" && !view.onLive);
  document.title = `${health.word} · stripscan`;
}

async function poll() {
  for (;;) {
    const woken = new Promise((resolve) => {
      wake = resolve;
      setTimeout(resolve, view.onLive && !view.snapshots && !document.hidden ? QUICK_MS : SLOW_MS);
    });
    try {
      state = await get("live", { camera }, { signal: AbortSignal.timeout(10 * PATIENCE_MS) });
      camera ??= state.coil && state.camera; // so that it does not jump to whichever camera began a coil last
      showCameras();
      if (!document.hidden) await view.onLive?.(state);
      [heardAt, failure] = [performance.now(), null];
    } catch (error) {
      failure = capital(error.message);
    }
    showHealth();
    await woken;
  }
}

addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  if (!(event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey)) view.onKey?.(event);
});
document.addEventListener("visibilitychange", () => wake());
setInterval(showHealth, 1000);
route();
poll();
