// A click that was meant for one request must not answer another.

const HOLD_MS = 1000;
const REQUEST = ".ask";
let timer;

export const holdsRequest = (node) => Boolean(node.matches?.(REQUEST) || node.querySelector?.(REQUEST));

// After one has come or gone, none takes an answer for a moment.
export function holdAnswers() {
  const set = (value) => {
    for (const button of document.querySelectorAll(`${REQUEST} form button`)) button.ariaDisabled = value;
  };
  set("true");
  clearTimeout(timer);
  timer = setTimeout(set, HOLD_MS, null);
}

// A key goes to the button that has the focus, which never passes to another request.
export const isHeld = (click) => click.detail > 0 && click.target.closest(`${REQUEST} [aria-disabled]`);

// A request leaves its room empty while others wait below, so that none slides under the pointer.
export function remove(node) {
  if (node.matches?.(REQUEST) && node.matches(`:has(~ ${REQUEST})`)) {
    const gap = Object.assign(document.createElement("p"), { className: "vacated", textContent: "This no longer waits." });
    gap.style.height = `${node.offsetHeight}px`;
    node.replaceWith(gap);
  } else node.remove();
  if (holdsRequest(node)) holdAnswers();
}

export const keepsRoom = (node) => Boolean(node.matches?.(`.vacated:has(~ ${REQUEST})`));
