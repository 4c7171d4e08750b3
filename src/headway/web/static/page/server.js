// Asking the server, and who it takes us for.

import { localised } from "./format.js";
import { currentToken, signedOut, signOut } from "./session.js";

const UNAUTHORIZED = 401;

// The latest answer of /page/caller. It is there before any view is loaded.
export const me = { user: "", admin: false };

// The server answered with an error. `body` is all of that, with its `kind` and its `code`.
export class Refusal extends Error {
  constructor(status, body) {
    super(body.parts ? localised(body.parts) : body.message);
    this.status = status;
    this.body = body;
    this.code = body.code;
    this.earliest = body.earliest;
  }
}

// No whole answer came, so a change that was asked for may or may not have been made.
export class NoAnswer extends Error {
  constructor() {
    super("The server does not answer.");
  }
}

// Send a request, and return its response. A path with no leading slash is below /api/v1.
// Every other option is a parameter of the query: a list is repeated, and an empty one left out.
export async function request(method, path, { body, headers, signal, ...query } = {}) {
  const options = {
    method,
    headers: {
      Authorization: `Bearer ${currentToken()}`,
      "Content-Type": "application/json",
      "Headway-Wording": "page",
      ...headers,
    },
    signal: signal ? AbortSignal.any([signal, signedOut]) : signedOut,
    body: JSON.stringify(body),
    cache: "no-store",
    redirect: "error",
  };
  const response = await answered(fetch(urlOf(path, query), options));
  if (response.status === UNAUTHORIZED) signOut();
  if (!response.ok) throw new Refusal(response.status, await answered(response.json()));
  return response;
}

// Read something, and return the decoded answer.
export async function ask(path, options) {
  const response = await request("GET", path, options);
  return answered(response.json());
}

// Change something, and return the decoded answer.
export async function post(path, options) {
  const response = await request("POST", path, options);
  return answered(response.json());
}

// The sentence to show for anything that was thrown. A fault of the page's own goes to the console.
export function explain(error) {
  if (error instanceof Refusal || error instanceof NoAnswer) return error.message;
  if (signedOut.aborted) return "You are signed out.";
  reportError(error);
  return "Internal error in the page. The browser's console has the details.";
}

export function mayAccess(user) {
  return me.admin || user === me.user;
}

function urlOf(path, query) {
  const search = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) {
      if ((value ?? "") !== "") search.append(name, value);
    }
  }
  const prefix = path.startsWith("/") ? "" : "/api/v1/";
  return `${prefix}${path}?${search}`;
}

// Wait for a step of a request. Any failure but the caller's own abort is a NoAnswer.
async function answered(step) {
  try {
    return await step;
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new NoAnswer();
  }
}
