// What every part of the page uses: elements, colours, messages and the server.

export const $ = (selector, within = document) => within.querySelector(selector);

/** Children are elements or strings, and a string is always text, never markup. */
export function element(tag, attributes = {}, ...children) {
  const node = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (name.startsWith("on")) node[name] = value;
    else if (name === "color" || name.startsWith("--")) node.style.setProperty(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}

/** Neighbours in order are far apart in hue, as in posekit's overlays. */
export const colour = (index) => `hsl(${(index * 137.508) % 360} 90% 66%)`;
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

export const paragraphs = (texts) => texts.map((text) => element("p", {}, text));

let toastTimer;

export function toast(text) {
  Object.assign($("#toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), 2000 + 40 * text.length);
}

/** A failure has a `status`, which is 0 if the server did not answer, and a `reply`. */
export async function request(path, options) {
  const response = await fetch(path, options).catch(() => null);
  if (response?.ok) return response;
  const reply = (await response?.json().catch(() => null)) ?? {};
  const message = reply.error ?? "posekit is not running. Run the same command again.";
  throw Object.assign(new Error(message), { status: response?.status ?? 0, reply });
}

export async function api(path, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  return (await request(`api/${path}`, options)).json();
}
