// The first page: the agent's capacity and all jobs.

import { get } from "./api.js";
import { h, patch, prose } from "./dom.js";
import { bytes, count } from "./format.js";
import { JobList } from "./list.js";
import { meter, swatch, tallyBar, total } from "./parts.js";

/**
 * @param {string} name
 * @param {(value: number) => string} show
 * @param {{ used?: number, reserved: number, whole: number }} amounts
 */
function gauge(name, show, { used, reserved, whole }) {
  const figure = h(
    "p",
    { class: "figure" },
    show(used ?? reserved),
    h("small", {}, ` ${used === undefined ? "" : "in use "}of ${show(whole)}`),
  );
  const legend = [used !== undefined && swatch("running", "in use"), swatch("reserved", `${show(reserved)} reserved`)];
  const bar = meter(whole, ["reserved", reserved], ["running", used ?? 0]);
  return h("section", { class: "card" }, h("h2", {}, name), figure, bar, h("ul", { class: "legend" }, legend));
}

/** @returns {Page} */
export function homePage() {
  const [notices, cards, list] = [h("div"), h("div", { class: "gauges" }), new JobList("")];
  return {
    element: h("div", { class: "stack" }, h("h1", { class: "unseen" }, "Jobs"), notices, cards, list.element),
    async refresh(signal) {
      /** @type {Overview} */
      const { agent, tally } = await get("overview", signal);
      await list.look(tally, signal);
      const { capacity, used } = agent;
      const { load, memory } = list.inUse();
      const figure = h("p", { class: "figure" }, count(total(tally)));
      patch(
        cards,
        gauge("CPUs", count, { used: Math.round(load * 10) / 10, reserved: used.cpus, whole: capacity.cpus }),
        gauge("Memory", bytes, { used: memory, reserved: used.memory_bytes, whole: capacity.memory_bytes }),
        capacity.gpus > 0 && gauge("GPUs", count, { reserved: used.gpus, whole: capacity.gpus }),
        h("section", { class: "card wide" }, h("h2", {}, "Jobs"), figure, tallyBar(tally)),
      );
      const drained = agent.draining ? ["The agent is drained: no job starts until `jobcell drain --off`."] : [];
      const said = [...drained, ...agent.notices].map((notice) => h("p", { class: "notice" }, prose(notice)));
      patch(notices, said);
      await list.refresh(tally, signal);
    },
  };
}
