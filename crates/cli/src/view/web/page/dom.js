// Making and updating elements. No string is ever parsed as markup, and the server's policy forbids it.

/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/**
 * @param {Content} content
 * @returns {(Node | string)[]}
 */
const flat = (content) => (Array.isArray(content) ? content.flatMap(flat) : content ? [content] : []);

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Content} content
 */
function fill(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  element.append(...flat(content));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
export const h = (tag, attributes = {}, ...content) => fill(document.createElement(tag), attributes, content);

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
export const svg = (tag, attributes = {}, ...content) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

/**
 * A message, with what it has between backticks as code.
 * @param {string} message
 */
export const prose = (message) => message.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", {}, part) : part));

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/**
 * Gives `parent` this content, and keeps the nodes that can stay, so that a refresh moves neither the focus nor a
 * selection. An element with a `data-key` only ever becomes one with the same key.
 * @param {Element} parent
 * @param {Content[]} content
 */
export function patch(parent, ...content) {
  const wanted = flat(content).map((node) => (typeof node === "string" ? new Text(node) : node));
  const identities = new Set(wanted.map(identity));
  for (const node of [...parent.childNodes]) if (!identities.has(identity(node))) node.remove();
  wanted.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old || identity(old) !== identity(node)) {
      parent.insertBefore(node, old ?? null);
    } else if (old instanceof Element && node instanceof Element) {
      for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes)
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      patch(old, [...node.childNodes]);
    } else if (old.nodeValue !== node.nodeValue) {
      old.nodeValue = node.nodeValue;
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * A button for `onAction`.
 * @param {string} action
 * @param {string} label
 * @param {Attributes} attributes
 */
export const button = (action, label, attributes = {}) =>
  h("button", { type: "button", "data-key": action, ...attributes }, label);

/**
 * Calls `act` for each click on a button inside `parent`.
 * @param {Element} parent
 * @param {(action: string) => unknown} act
 */
export function onAction(parent, act) {
  parent.addEventListener("click", ({ target }) => {
    const action = target instanceof Element && target.closest("button")?.dataset.key;
    if (action) act(action);
  });
}

/** @type {number | undefined} */
let toastTimer;

/** @param {string} message */
export function toast(message) {
  const element = document.getElementById("toast");
  element?.replaceChildren(...prose(message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element?.replaceChildren(), 6000);
}

/**
 * Shows a dialog. It gives the fields, unless it was dismissed.
 * @param {string} title
 * @param {Content} content
 * @param {{ label: string, danger?: boolean }} [yes]
 * @returns {Promise<FormData | undefined>}
 */
export function dialog(title, content, yes) {
  const no = h("button", { type: "button" }, yes ? "Cancel" : "Close");
  const confirm = yes && h("button", { value: "yes", class: yes.danger ? "danger solid" : "solid" }, yes.label);
  const form = h("form", { method: "dialog" }, h("h2", {}, title), content, h("footer", {}, no, confirm));
  const box = h("dialog", { "aria-label": title }, form);
  no.addEventListener("click", () => box.close());
  document.body.append(box);
  box.showModal();
  box.querySelector("input")?.select();
  return new Promise((resolve) => {
    box.addEventListener("close", () => {
      resolve(box.returnValue === "yes" ? new FormData(form) : undefined);
      box.remove();
    });
  });
}
