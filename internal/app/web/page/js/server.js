// Talks to the peernode that served the page. If it wants a key, the browser has asked for it and sends it.

/** @param {unknown} error */
export function messageOf(error) {
  if (error instanceof TypeError || (error instanceof DOMException && error.name === "TimeoutError")) {
    return "The peernode does not answer. Check that it is still running.";
  }
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * @param {string} path
 * @param {RequestInit} init
 */
async function request(path, init) {
  // A relative address would keep any password that was typed in the page's own, which fetch refuses.
  const response = await fetch(new URL(path, location.origin + location.pathname), init);
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `the peernode answered with status ${response.status}`);
}

const getTimeout = 10_000;

/** @param {string} path */
export async function get(path) {
  return (await request(path, { signal: AbortSignal.timeout(getTimeout) })).json();
}

/**
 * @param {string} path
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 */
export function post(path, body = {}, signal) {
  return request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), signal });
}

/**
 * Yields the events of a stream in OpenAI's form. One that ends without [DONE] is an error.
 * @param {Response} response
 */
export async function* events(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("the connection ended in mid-answer");
}
