// Asking the server, and who it takes us for.

import { localised } from "./format.js";

export const token = new URLSearchParams(location.search).get("token") ?? "";
export const me = { user: "", admin: false };

export class Refusal extends Error {
  constructor(status, { message, earliest, parts }) {
    super(parts ? localised(parts) : message);
    Object.assign(this, { status, earliest });
  }
}

export async function request(method, path, { body, signal, ...query } = {}) {
  const search = new URLSearchParams(
    Object.entries(query).filter(([, value]) => (value ?? "") !== ""),
  );
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const url = `${path.startsWith("/") ? "" : "/api/v1/"}${path}?${search}`;
  const response = await fetch(url, {
    method,
    headers,
    signal,
    body: JSON.stringify(body),
    cache: "no-store",
  });
  if (!response.ok) throw new Refusal(response.status, await response.json());
  return response;
}

export const ask = async (path, query) => (await request("GET", path, query)).json();
export const mayAccess = user => me.admin || user === me.user;
