// Makes an element like its newer rendering, and leaves alone all that is the reader's own:
// what they type, select, focus and unfold. idiomorph 0.8 and morphdom 2.7 replace a text that has
// grown, and so drop the selection in an answer that is still streaming.

import { holdsTyping, isEdited, restore } from "./drafts.js";
import { holdAnswers, holdsRequest, keepsRoom, remove } from "./requests.js";

// The page's script sets these, so a rendering knows nothing of them. A fold opens and closes
// with the work that it shows, until the reader has touched it.
const OWN = ["aria-invalid", "aria-busy", "aria-disabled", "data-edited", "data-touched"];
const isOwn = (element, name) => OWN.includes(name) || (name === "open" && "touched" in element.dataset);

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) {
      // Appending keeps a selection in text that is still growing.
      if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
      else old.data = fresh.data;
    }
    return;
  }
  const outdated = Number(fresh.getAttribute("data-seq")) < Number(old.getAttribute("data-seq"));
  if (outdated || old.hasAttribute("data-own") || (old.options && isEdited(old))) return;
  if (old.isEqualNode(fresh)) return;
  morphAttributes(old, fresh);
  morphChildren(old, fresh);
}

function morphAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (isOwn(old, name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

const idOf = (node) => node.getAttribute?.("id") ?? null;
const kindOf = (node) => idOf(node) ?? `<${node.nodeName}>`;

function morphChildren(old, fresh) {
  const unused = Map.groupBy(old.childNodes, kindOf);
  const pairs = [...fresh.childNodes].map((node) => [unused.get(kindOf(node))?.shift(), node]);
  const kept = new Set();
  for (const node of [...unused.values()].flat()) {
    if (node.nodeType === Node.ELEMENT_NODE && holdsTyping(node)) {
      node.classList.add("gone");
      kept.add(node);
    } else if (!keepsRoom(node)) remove(node);
  }
  for (const gap of old.querySelectorAll(":scope > .vacated")) {
    if (keepsRoom(gap)) kept.add(gap);
    else gap.remove();
  }

  // A node that is moved loses its focus, so those with an id stay, and the others go round them.
  let next = old.firstChild;
  for (const [match, node] of pairs) {
    while (kept.has(next)) next = next.nextSibling;
    if (match && idOf(match)) {
      for (let ahead = next; ahead && (ahead === match || !idOf(ahead) || kept.has(ahead)); ahead = ahead.nextSibling) {
        if (ahead === match) next = match;
      }
    }
    if (match && match === next) next = next.nextSibling;
    else old.insertBefore(match ?? node, next);
    if (match) morph(match, node);
    else if (node.nodeType === Node.ELEMENT_NODE) restore(node);
    if (!match && holdsRequest(node)) holdAnswers();
  }
}
