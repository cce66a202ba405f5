// Wires the page. All listeners are on the document, as elements come and go.

import { discard, dropIfSignedOut, keep, restore, touch } from "./drafts.js";
import { send } from "./forms.js";
import { load, localise, start } from "./live.js";
import { isHeld, remove } from "./requests.js";

const panel = document.getElementById("panel");
const title = document.title;
const on = (type, listener) => document.addEventListener(type, listener, true);

on("submit", (event) => {
  if (event.target.getAttribute("method") !== "post") return;
  event.preventDefault();
  send(event.target, event.submitter);
});

on("input", ({ target }) => keep(target));

on("keydown", (event) => {
  const sends = event.key === "Enter" && !event.shiftKey && !event.isComposing;
  if (!sends || !event.target.matches("[data-enter-sends]")) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});

// What is folded away is fetched when it is unfolded.
on("toggle", ({ target }) => {
  const region = target.open && target.querySelector(":scope > [data-live]");
  if (region) load(region);
});

on("focusin", ({ target }) => touch(target));

on("click", (event) => {
  if (isHeld(event)) return event.preventDefault();
  touch(event.target);
  const dismissed = event.target.closest("[data-dismiss]")?.closest("[data-draft]");
  if (dismissed) {
    discard(dismissed);
    remove(dismissed);
  }
  const link = event.target.closest("a[data-panel]");
  if (!link || !panel || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const part = document.getElementById("part");
  part.replaceChildren("Loading…");
  part.dataset.live = link.getAttribute("href");
  if (!panel.open) panel.showModal();
  load(part);
});

panel?.addEventListener("click", ({ target }) => target === panel && panel.close());
panel?.addEventListener("close", () => delete document.getElementById("part").dataset.live);

on("shown", ({ target }) => {
  if (target.id === "badge") document.title = target.firstChild ? `(${target.firstChild.data}) ${title}` : title;
});

addEventListener("storage", () => dropIfSignedOut() && location.replace("/ui/"));

dropIfSignedOut();
localise(document);
restore(document);
if (document.querySelector("[data-follow]")) scrollTo(0, document.documentElement.scrollHeight);
if (document.body.dataset.changes) start(document.body.dataset.changes);
