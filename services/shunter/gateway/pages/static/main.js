// Wires the page. All listeners are on the document, as elements come and go.

import { attach } from "./attachments.js";
import { discard, dropIfSignedOut, keep, keepEarlyTyping, restore, touch } from "./drafts.js";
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

on("input", ({ target }) => {
  if (target.type !== "file") return keep(target);
  attach(target.files);
  target.value = "";
});

// Text that is copied from a document often comes with a picture of itself.
for (const type of ["dragover", "drop", "paste"]) {
  on(type, (event) => {
    const { types, files } = event.dataTransfer ?? event.clipboardData;
    const isText = type === "paste" && types.includes("text/plain") && types.includes("text/rtf");
    if (isText || !types.includes("Files") || !document.getElementById("compose")) return;
    event.preventDefault();
    if (type !== "dragover") attach(files);
  });
}

on("keydown", (event) => {
  const sends = event.key === "Enter" && !event.shiftKey && !event.isComposing;
  if (!sends || !event.target.matches("[data-enter-sends]")) return;
  event.preventDefault();
  event.target.form.requestSubmit(document.getElementById(event.target.dataset.enterSends));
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
for (const field of document.querySelectorAll("[data-zone]")) field.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
restore(document);
keepEarlyTyping();
if (document.querySelector("[data-follow]")) scrollTo(0, document.documentElement.scrollHeight);
if (document.body.dataset.changes) start(document.body.dataset.changes);
