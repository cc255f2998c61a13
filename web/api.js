// Requests to the server. Paths are relative, so the page also works under a proxy's prefix.

import { apiKey, askForKey } from "./api_key.js";

export class ApiError extends Error {
  /** @param {string} message @param {number} [status]  0 if there was no response */
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

/** @param {Response} response */
async function errorOf(response) {
  const body = await response.json().catch(() => null);
  const fallback = `The server answered ${response.status} ${response.statusText}`.trim() + ".";
  return new ApiError(String(body?.error?.message ?? fallback), response.status);
}

/** Asks for a key on a 401, until one works or the user gives up.
 * @param {string} path @param {RequestInit} [options] */
async function request(path, options = {}) {
  for (;;) {
    const key = apiKey();
    const headers = new Headers(options.body ? { "Content-Type": "application/json" } : {});
    // A header is bytes, and the server compares those of UTF-8.
    const bytes = String.fromCharCode(...new TextEncoder().encode(key));
    if (key) headers.set("Authorization", `Bearer ${bytes}`);
    const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
      throw new ApiError("The server cannot be reached. Is it still running?");
    });
    if (response.ok) return response;
    const error = await errorOf(response);
    if (error.status !== 401 || (key === apiKey() && !(await askForKey()))) throw error;
  }
}

/** @param {string} path @returns {Promise<any>} */
export async function getJson(path) {
  return (await request(path)).json();
}

/** @param {Response} response @returns {AsyncGenerator<string>} until it ends or breaks */
async function* linesOf(response) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value } = await reader.read().catch(() => ({ value: undefined }));
    if (value === undefined) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop() ?? "";
    yield* lines;
  }
}

/**
 * @param {object} body @param {AbortSignal} signal
 * @returns {AsyncGenerator<any>} the chunks of a chat completion; it throws unless all arrive
 */
export async function* streamChat(body, signal) {
  const options = { method: "POST", body: JSON.stringify({ ...body, stream: true }), signal };
  for await (const line of linesOf(await request("v1/chat/completions", options))) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw new ApiError(String(chunk.error.message));
    yield chunk;
  }
  throw new ApiError("The connection to the server was lost before the reply ended.");
}
