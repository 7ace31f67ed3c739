// Requests to the server. The token is kept for this origin, which includes the port.

/** An answer that says no. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => localStorage.getItem("token") !== null;

/** @param {string} token */
export const setToken = (token) => localStorage.setItem("token", encodeURIComponent(token.trim()));

/** @typedef {Record<string, string | number | boolean | undefined>} Fields */

/**
 * A query without the fields that are empty.
 * @param {Fields} fields
 */
export function query(fields) {
  const given = Object.entries(fields).filter(([, value]) => value !== undefined && value !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {string} id */
export const jobPath = (id) => `jobs/${encodeURIComponent(id)}`;

/**
 * @param {string} path
 * @param {RequestInit} options
 */
export async function send(path, options = {}) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(`/v1/${path}`, { ...options, headers });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ message: response.statusText }));
  throw new Refusal(response.status, problem.message);
}

/**
 * @template T
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {Promise<T>}
 */
export const get = async (path, signal) => (await send(path, { signal })).json();

/** @param {unknown} error */
export const describe = (error) =>
  error instanceof Refusal ? error.message : "There is no answer. Is `jobcell web` still running?";
