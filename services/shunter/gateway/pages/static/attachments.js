// The files that go with a message. They are chosen, dropped or pasted, and last until it is sent.

import { newKey } from "./drafts.js";

let files = [];

function show() {
  const items = files.map((file) => {
    const button = Object.assign(document.createElement("button"), { type: "button", className: "plain", textContent: "Remove" });
    button.ariaLabel = `Remove ${file.name}`;
    button.onclick = () => drop([file]);
    const item = document.createElement("li");
    item.append(file.name, " ", button);
    return item;
  });
  document.getElementById("attached").replaceChildren(...items);
  newKey(document.getElementById("compose"));
  document.getElementById("compose-problem").textContent = tooLarge(files);
}

// Says so if the files can't go with one message. It is asked before any is read.
export function tooLarge(some) {
  const limit = Number(document.getElementById("files")?.dataset.limit);
  const total = some.reduce((sum, file) => sum + file.size, 0);
  if (!some.length || total <= limit) return "";
  const largest = some.toSorted((one, other) => other.size - one.size)[0];
  const size = (bytes) => `${(bytes / 1e6).toLocaleString("en", { maximumFractionDigits: 1 })} MB`;
  return `${largest.name} has ${size(largest.size)}, and a message's files may have ${size(limit)} in all. Remove it, or attach a smaller one.`;
}

// Every pasted picture is called image.png.
function freeName(name) {
  const isTaken = (each) => files.some((file) => file.name === each);
  let free = name;
  for (let n = 2; isTaken(free); n++) free = name.replace(/(\.[^.]*)?$/, `-${n}$1`);
  return free;
}

export function attach(more) {
  for (const file of more) files.push(new File([file], freeName(file.name)));
  show();
}

export function drop(some) {
  files = files.filter((file) => !some.includes(file));
  if (some.length) show();
}

export const attachedTo = (form) => (form.id === "compose" ? [...files] : []);

export function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, data: reader.result.split(",")[1] ?? "" });
    reader.onerror = () => reject(new Error(`${file.name} can't be read. Remove it, and send again.`, { cause: file }));
    reader.readAsDataURL(file);
  });
}
