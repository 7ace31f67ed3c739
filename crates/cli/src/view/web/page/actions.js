// Kill, retry, hold and release.

import { describe, jobPath, send } from "./api.js";
import { button, dialog, h, toast } from "./dom.js";
import { jobs } from "./format.js";
import { hasFailed } from "./parts.js";

/**
 * How many of the jobs each action would change.
 * @param {Job} job
 */
function reach(job) {
  const { state, tally } = job;
  if (!tally) {
    const [kill, hold, release] = [state !== "ended", state === "queued", state === "held"];
    return { kill: Number(kill), hold: Number(hold), release: Number(release), retry: Number(hasFailed(job)) };
  }
  const { queued, held, running, failed } = tally;
  return { kill: queued + held + running, hold: queued, release: held, retry: failed };
}

/** @param {Job} job */
export function actionButtons(job) {
  const { kill, hold, release, retry } = reach(job);
  return [
    release > 0 && button("release", "Release", { "aria-keyshortcuts": "h" }),
    hold > 0 && button("hold", "Hold", { "aria-keyshortcuts": !release && "h" }),
    retry > 0 &&
      button("retry", job.tally ? "Retry the failed…" : "Retry…", { class: "solid", "aria-keyshortcuts": "r" }),
    kill > 0 && button("kill", "Kill…", { class: "danger", "aria-keyshortcuts": "x" }),
  ];
}

/**
 * Asks for the limits of the next attempt, and proposes those among `options`.
 * @param {Job} job
 * @param {string} options
 */
async function askForLimits(job, options) {
  const names = /** @type {const} */ (["memory", "cpus", "pids"]);
  const inputs = names.map((name) => {
    const value = new RegExp(`--${name} (\\S+)`).exec(options)?.[1];
    const kind = { memory: {}, cpus: { type: "number", min: 0.01, step: "any" }, pids: { type: "number", min: 1 } };
    const input = h("input", { name, value, placeholder: job.spec?.[name] ?? "as before", ...kind[name] });
    return h("label", {}, { memory: "Memory", cpus: "CPUs", pids: "Processes" }[name], input);
  });
  const what = job.tally ? `${jobs(job.tally.failed)} of ${job.id}` : job.id;
  const about = h("p", {}, "Each attempt keeps its report and its output. A limit that is left empty stays as it is.");
  const fields = await dialog(`Retry ${what}`, [about, h("div", { class: "fields" }, inputs)], { label: "Retry" });
  if (!fields) return undefined;
  const [memory, cpus, pids] = names.map((name) => String(fields.get(name)).trim() || undefined);
  return { resize: { memory, cpus: cpus && Number(cpus), pids: pids && Number(pids) } };
}

/** @param {Job} job */
async function confirmKill(job) {
  const what = job.tally ? `${jobs(reach(job).kill)} of ${job.id}` : job.id;
  const about = h("p", {}, "A running job gets SIGTERM, its grace, and then SIGKILL. One that waits never starts.");
  return (await dialog(`Kill ${what}?`, about, { label: "Kill", danger: true })) && {};
}

/**
 * Does what a button of a job's page stands for.
 * @param {string} action
 * @param {Job} job
 * @param {string} options What the page advises for the next time.
 */
export async function act(action, job, options) {
  if (action === "copy") return navigator.clipboard.writeText(options).then(() => toast("Copied."));
  const done = { kill: "Told to end", retry: "Queued again", hold: "Held", release: "Released" }[action];
  if (!done) return;
  const fields =
    action === "kill" ? await confirmKill(job) : action === "retry" ? await askForLimits(job, options) : {};
  if (!fields) return;
  try {
    const answer = await send(`${jobPath(job.id)}/${action}`, { method: "POST", body: JSON.stringify(fields) });
    toast(`${done}: ${jobs((await answer.json()).count)}.`);
  } catch (error) {
    toast(describe(error));
  }
  dispatchEvent(new Event("changed"));
}
