// What people have typed and not sent. It outlasts updates and reloads, for as long as the tab.

const FIELDS = "input:not([type=hidden], [type=file]), textarea, select";

let page = location.pathname + location.search;

const place = (element) => `${page}#${element.id}`;
const isBox = (field) => field.type === "checkbox";

export function fieldsIn(root) {
  return [...root.querySelectorAll(FIELDS)];
}

export function isEdited(field) {
  if (isBox(field)) return field.checked !== field.defaultChecked;
  return field.value !== original(field);
}

function original(field) {
  if (!field.options) return field.defaultValue;
  const options = [...field.options];
  return (options.find((option) => option.defaultSelected) ?? options[0])?.value ?? "";
}

export function holdsTyping(element) {
  return fieldsIn(element).some((field) => !isBox(field) && isEdited(field));
}

export function keep(field) {
  if (!field.id || !field.closest("[data-draft]")) return;
  newKey(field.form);
  if (field.id === "text" && field.form.elements.question) noteQuestion(field);
  field.toggleAttribute("data-edited", isEdited(field));
  if (!isEdited(field)) sessionStorage.removeItem(place(field));
  else sessionStorage.setItem(place(field), JSON.stringify(isBox(field) ? field.checked : field.value));
}

const questionPlace = (form) => `${place(form)}-question`;

// A message answers only the question that was shown when it was begun.
function noteQuestion(field) {
  if (!isEdited(field)) sessionStorage.removeItem(questionPlace(field.form));
  else if (sessionStorage.getItem(questionPlace(field.form)) === null) bindToShownQuestion(field.form);
}

export const questionOf = (form) => sessionStorage.getItem(questionPlace(form)) ?? "";

export function bindToShownQuestion(form) {
  sessionStorage.setItem(questionPlace(form), form.elements.question.value);
  newKey(form);
}

// Marks the folds around an element as the reader's own, and gives them.
export function touch(element) {
  const fold = element.parentElement?.closest("details");
  if (!fold) return [];
  fold.dataset.touched = "";
  return [fold, ...touch(fold)];
}

export function restore(root) {
  for (const field of fieldsIn(root)) {
    const kept = field.id && sessionStorage.getItem(place(field));
    if (!kept) continue;
    field[isBox(field) ? "checked" : "value"] = JSON.parse(kept);
    field.toggleAttribute("data-edited", isEdited(field));
    for (const fold of touch(field)) fold.open = true;
  }
}

// A page shows, and takes typing, before its script has come and listens.
export function keepEarlyTyping() {
  for (const field of fieldsIn(document).filter(isEdited)) {
    if (sessionStorage.getItem(place(field)) === null) keep(field);
  }
}

// Stays the same until the draft changes, so that the gateway acts once on a form sent twice.
export function keyOf(form) {
  const key = sessionStorage.getItem(place(form)) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  sessionStorage.setItem(place(form), key);
  return key;
}

export const wasSent = (form) => sessionStorage.getItem(place(form)) !== null;

// Another draft needs another key.
export const newKey = (form) => sessionStorage.removeItem(place(form));

// Puts one field back, and leaves the rest of its form as it is.
export function revert(field) {
  const others = fieldsIn(field.form).filter((each) => each !== field && isEdited(each));
  const property = (each) => (isBox(each) ? "checked" : "value");
  const typed = others.map((each) => [each, each[property(each)]]);
  field.form.reset();
  for (const [each, value] of typed) each[property(each)] = value;
  keep(field);
}

export function discard(draft) {
  const forms = draft.matches("form") ? [draft] : [...draft.querySelectorAll("form")];
  for (const element of [...forms, ...fieldsIn(draft)]) sessionStorage.removeItem(place(element));
  for (const form of forms) {
    sessionStorage.removeItem(questionPlace(form));
    form.reset();
  }
  for (const field of fieldsIn(draft)) field.removeAttribute("data-edited");
}

// Signing out leaves a new mark, and each tab drops what was typed under an older one: at once if
// it is open here, or else when it comes back.
const SIGNED_OUT = "signed-out";

export function signOut() {
  localStorage.setItem(SIGNED_OUT, crypto.getRandomValues(new Uint32Array(2)).join("-"));
  dropIfSignedOut();
}

export function dropIfSignedOut() {
  const mark = localStorage.getItem(SIGNED_OUT);
  if (mark === sessionStorage.getItem(SIGNED_OUT)) return false;
  sessionStorage.clear();
  if (mark) sessionStorage.setItem(SIGNED_OUT, mark);
  for (const form of document.forms) form.reset();
  return true;
}

// What is typed from now on is for the page that is about to open.
export function leaveFor(url) {
  page = url;
  location.assign(url);
}
