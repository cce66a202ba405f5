// Sends a form as JSON, and shows what is wrong with it at its fields.

import { attachedTo, drop, encoded, tooLarge } from "./attachments.js";
import { bindToShownQuestion, discard, fieldsIn, isEdited, keep, keyOf, leaveFor, questionOf, revert, signOut, touch, wasSent } from "./drafts.js";
import { remove } from "./requests.js";
import { load } from "./live.js";

const SAID_MS = 4000;
const LOST = "There was no answer. Send it again: nothing happens twice.";
const NEW_QUESTION = "A question came while you typed. Press Answer if this is your answer to it, or send it as a new message.";

const said = document.getElementById("said");
const sentence = (text) => text[0].toUpperCase() + text.slice(1);
let saidTimer;

function say(text) {
  said.textContent = text;
  clearTimeout(saidTimer);
  saidTimer = setTimeout(() => (said.textContent = ""), SAID_MS);
}

function valuesOf(form, submitter) {
  const data = new FormData(form, submitter);
  const edited = fieldsIn(form).filter(isEdited).map((field) => field.name);
  const isWanted = (name) => edited.includes(name) || !form.elements[name].matches?.("[data-if-edited]");
  const names = "changesOnly" in form.dataset ? edited : [...data.keys()].filter(isWanted);
  return Object.fromEntries(names.map((name) => [name, data.getAll(name).join(" ")]));
}

function showProblems(form, { error, detail = error, fields = {} } = {}) {
  const own = document.getElementById(`${form.id}-problem`);
  for (const problem of [own, ...form.querySelectorAll(".problem")]) problem?.replaceChildren();
  let first;
  for (const field of fieldsIn(form)) {
    const place = fields[field.name] && document.getElementById(`${field.id}-problem`);
    field.ariaInvalid = place ? "true" : null;
    if (!place) continue;
    place.textContent = sentence(fields[field.name]);
    first ??= field;
  }
  if (first) {
    for (const fold of touch(first)) fold.open = true;
    return first.focus();
  }
  if (!detail) return;
  if (own) own.textContent = detail;
  else say(detail);
}

// People go on typing while a form is on its way. Gives a function that finds what is new.
function watchTyping(form) {
  const sent = fieldsIn(form).map((field) => [field, field.value]);
  return () =>
    sent
      .filter(([field, text]) => field.value !== text)
      .map(([field, text]) => {
        const next = field.matches("[data-enter-sends]") && field.value.startsWith(text);
        return [field, next ? field.value.slice(text.length) : field.value];
      });
}

async function post(form, submitter, files) {
  const asks = form.elements.question;
  if (asks?.value && !submitter?.name && !questionOf(form) && !wasSent(form)) {
    bindToShownQuestion(form);
    return [false, { detail: NEW_QUESTION }];
  }
  if (tooLarge(files)) return [false, { detail: tooLarge(files) }];
  const values = { ...valuesOf(form, submitter), key: keyOf(form) };
  if (asks) values.question = questionOf(form);
  try {
    if (files.length) values.attachments = JSON.stringify(await Promise.all(files.map(encoded)));
    const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(values) };
    const response = await fetch(form.getAttribute("action"), request);
    const reply = await response.json();
    if (asks && response.ok && asks.value === values.question) asks.value = "";
    if (asks && response.status === 409) bindToShownQuestion(form);
    return [response.ok, reply];
  } catch (error) {
    return [false, { detail: error.cause instanceof File ? error.message : LOST }];
  }
}

function showToken(token) {
  const note = document.getElementById("token");
  note.hidden = false;
  note.querySelector("pre").textContent = token;
  note.querySelector("pre").focus();
}

export async function send(form, submitter) {
  if (form.ariaBusy) return;
  const draft = form.closest("[data-draft]") ?? form;
  const region = form.closest("[data-live]");
  const typedSince = watchTyping(form);
  form.ariaBusy = "true";
  const files = attachedTo(form);
  const [ok, reply] = await post(form, submitter, files);
  form.ariaBusy = reply.go ? "true" : null;
  showProblems(form, ok ? {} : reply);
  if (!ok) return;

  const typed = typedSince();
  discard(draft);
  drop(files);
  if (submitter?.name === "inherit") document.getElementsByName(submitter.value).forEach(revert);
  if (reply.token) showToken(reply.token);
  if (reply.signed_out) signOut();
  if (reply.reload) location.reload();
  if (reply.go) leaveFor(reply.go);
  for (const [field, text] of typed) {
    field.value = text;
    keep(field);
  }
  if (reply.go || reply.reload) return;
  if (draft.matches(".gone")) remove(draft);
  if (region?.dataset.live) await load(region);
  if (reply.said) say(reply.said);
  if (form.id === "compose") scrollTo(0, document.documentElement.scrollHeight);
  // What had the focus may have gone with the form.
  const next = document.getElementById("text") ?? document.getElementById("main");
  if (document.activeElement === document.body) next.focus({ preventScroll: true });
}
