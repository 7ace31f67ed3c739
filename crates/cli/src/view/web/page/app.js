// Which page is shown, when it is refreshed, and the keys that work everywhere.

import { describe, hasToken, Refusal, setToken } from "./api.js";
import { dialog, h, patch, prose } from "./dom.js";
import { homePage } from "./home.js";
import { jobPage } from "./job.js";

/** The pause between refreshes is at least this many milliseconds, and `REST` times as long as one takes. */
const REFRESH = 1000;
const REST = 10;

const KEYS = [
  ["j k", "Go to the next or the previous job; Enter opens it"],
  ["/", "Search; Enter opens the job with that id"],
  ["1 … 5", "Show all, running, waiting, failed or succeeded jobs"],
  ["n p", "Go to older or newer jobs"],
  ["u", "Go up to the array or the list"],
  ["x r h", "Kill, retry, hold or release"],
  ["o e", "Show standard output or standard error"],
  ["← →", "Read the values of a chart that has the focus"],
  ["t", "Switch between light and dark"],
];

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const trouble = /** @type {HTMLElement} */ (document.getElementById("trouble"));

/** @type {{ path: string, page: Page } | undefined} */
let shown;
let watching = new AbortController();

/** @param {string} why */
function askForToken(why) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const fields = [h("label", {}, "Token", input), h("button", { class: "solid" }, "Open")];
  const form = h("form", { class: "card login" }, h("h1", {}, "Open your jobs"), h("p", {}, prose(why)), fields);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    setToken(input.value);
    route();
  });
  shown = undefined;
  main.replaceChildren(form);
  input.focus();
}

/**
 * @param {Page} page
 * @param {AbortSignal} signal
 */
async function watch(page, signal) {
  while (!signal.aborted) {
    const began = performance.now();
    try {
      await page.refresh(signal);
      patch(trouble);
    } catch (error) {
      if (signal.aborted) return;
      const status = error instanceof Refusal ? error.status : 0;
      if (status === 401) return askForToken("That token does not work. Each start of `jobcell web` prints a new one.");
      if (status === 404) {
        shown = undefined;
        const back = h("a", { href: "#/", "aria-keyshortcuts": "u" }, "All jobs");
        return main.replaceChildren(h("div", { class: "card empty" }, h("p", {}, prose(describe(error))), back));
      }
      patch(trouble, prose(describe(error)));
      if (!status) console.warn(error);
    }
    const pause = Math.min(Math.max(REFRESH, (performance.now() - began) * REST), 15 * REFRESH);
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) return;
  }
}

/** Shows what the address names, afresh. */
function route() {
  watching.abort();
  watching = new AbortController();
  if (location.hash.startsWith("#token=")) {
    setToken(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/");
  }
  if (!hasToken()) return askForToken("Paste the token that `jobcell web` printed when it started.");
  const id = /^#\/job\/(\w[\w.:-]*)/.exec(location.hash)?.[1];
  if (!id) sessionStorage.setItem("list", location.hash || "#/");
  if (shown?.path !== (id ?? "")) {
    shown = { path: id ?? "", page: id ? jobPage(id) : homePage() };
    document.title = id ? `${id} · jobcell` : "jobcell";
    main.replaceChildren(shown.page.element);
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  watch(shown.page, watching.signal);
}

/** @param {number} step */
function moveFocus(step) {
  const links = [...document.querySelectorAll(".jobs tbody a")];
  const at = document.activeElement ? links.indexOf(document.activeElement) : -1;
  /** @type {HTMLElement | undefined} */ (links[Math.max(at + step, 0)])?.focus();
}

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
    if (key === "Escape") main.focus({ preventScroll: true });
    return;
  }
  const inTable = target instanceof Element && target.closest(".jobs");
  const control = document.querySelector(`[aria-keyshortcuts="${CSS.escape(key)}"]`);
  if (key === "j" || (inTable && key === "ArrowDown")) moveFocus(1);
  else if (key === "k" || (inTable && key === "ArrowUp")) moveFocus(-1);
  else if (control instanceof HTMLInputElement) control.focus();
  else if (control instanceof HTMLElement) control.click();
  else return;
  event.preventDefault();
});

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
document.getElementById("theme")?.addEventListener("click", () => {
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  root.dataset.theme = root.dataset.theme === other ? "" : other;
  localStorage.setItem("theme", root.dataset.theme);
});

document.getElementById("help")?.addEventListener("click", () => {
  /** @param {string} key */
  const cap = (key) => (key === "…" ? key : h("kbd", {}, key));
  const rows = KEYS.map(([keys = "", does]) => [h("dt", {}, keys.split(" ").map(cap)), h("dd", {}, does)]);
  dialog("Keys", h("dl", {}, rows));
});

addEventListener("hashchange", route);
addEventListener("changed", route);
document.addEventListener("visibilitychange", () => !document.hidden && shown && route());
route();
