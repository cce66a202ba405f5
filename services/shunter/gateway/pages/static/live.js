// Keeps the page current. An element with data-live is fetched from there again: when a topic in
// its data-on has changed, every data-every seconds, and at most once in data-pace milliseconds.

import { morph } from "./morph.js";

const RETRY_MS = 2000;
const PATIENCE_MS = 30_000;
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

const states = new WeakMap();
const trouble = document.getElementById("trouble");
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const regions = (selector = "") => [...document.querySelectorAll(`[data-live]${selector}`)];

function stateOf(region) {
  if (!states.has(region)) states.set(region, { asked: 0, shown: 0, at: Date.now() });
  return states.get(region);
}

export function localise(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = TIME.format(new Date(time.dateTime));
}

export async function load(region) {
  const state = stateOf(region);
  const [number, url] = [++state.asked, region.dataset.live];
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!response.ok) throw new Error((await response.json()).detail, { cause: response.status });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (number > state.shown && region.dataset.live === url) {
      state.shown = number;
      localise(page);
      show(region, page.getElementById(region.id));
    }
    state.trouble = null;
  } catch (error) {
    if (error.cause === 401) state.trouble = "You are signed out. Reload the page to sign in: what you typed is kept.";
    else state.trouble = error.cause ? error.message : "The connection is lost. Trying again…";
  }
  state.at = Date.now();
  const message = regions().map((each) => stateOf(each).trouble).find(Boolean) ?? "";
  if (trouble.textContent !== message) trouble.textContent = message;
  trouble.hidden = !message;
}

function show(region, fresh) {
  const root = document.documentElement;
  const follows = region.closest("[data-follow]") && root.scrollHeight - scrollY - innerHeight < 80;
  const before = new Set(regions());
  morph(region, fresh);
  // A new region may have missed a change between its rendering and now.
  for (const each of regions("[data-on]")) if (!before.has(each)) refresh(each);
  if (follows) scrollTo(0, root.scrollHeight);
  region.dispatchEvent(new Event("shown", { bubbles: true }));
}

export async function refresh(region) {
  const state = stateOf(region);
  state.due = true;
  if (state.busy || (document.hidden && !("always" in region.dataset))) return;
  state.busy = true;
  while (state.due && region.isConnected && region.dataset.live) {
    const began = Date.now();
    state.due = false;
    await load(region);
    // What takes long to render is asked for less often.
    await sleep(Math.max(region.dataset.pace ?? 50, Math.min(Date.now() - began, RETRY_MS)));
  }
  state.busy = false;
}

function changed(topics) {
  for (const region of regions("[data-on]")) {
    if (!topics || region.dataset.on.split(" ").some((topic) => topics.includes(topic))) refresh(region);
  }
}

function tick() {
  for (const region of regions()) {
    const state = stateOf(region);
    const every = state.trouble ? RETRY_MS : region.dataset.every * 1000;
    if (!state.busy && (state.due || Date.now() - state.at >= every)) refresh(region);
  }
}

export function start(changes) {
  new BroadcastChannel(changes).onmessage = ({ data }) => changed(data);
  new (globalThis.SharedWorker ?? Worker)(new URL("bell.js", import.meta.url), { name: changes });
  changed(null);
  setInterval(tick, 500);
  document.addEventListener("visibilitychange", tick);
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
}
