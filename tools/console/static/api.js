// Talks to the server.

const TIMEOUT_MS = 60000;

export function url(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return `api/${path}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
}

export const coilPath = (inspection) => `coils/${encodeURIComponent(inspection)}`;
export const defectPath = (inspection, number) => `${coilPath(inspection)}/defects/${number}`;
export const coilLink = (inspection, number) => `#/coil/${encodeURIComponent(inspection)}${number ? `/${number}` : ""}`;

export async function request(path, query, options = {}) {
  // Resolved by hand, as fetch refuses a page's address that holds a user name.
  const address = new URL(url(path, query), location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options }).catch(() => {
    throw new Error("The console's server does not answer.");
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

export const get = async (path, query, options) => (await request(path, query, options)).json();

export const post = (path, body = {}) =>
  get(path, {}, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
