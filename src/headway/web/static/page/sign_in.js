// The form that takes a token, and the empty page behind it.

import { byId } from "./dom.js";
import { overTls, remember } from "./session.js";

const LASTING_TOKEN_PREFIX = "hw_";
const TOKEN = /^[\w.-]+$/;

// A copy of the page from before any data was loaded.
const emptyBody = document.body.cloneNode(true);

export function showSignIn() {
  byId("sign-in").hidden = false;
  byId("sign-in").onsubmit = submit;
  byId("sign-in-token").focus();
  document.title = "Sign in · Headway";
}

export function hideSignIn() {
  byId("sign-in").hidden = true;
}

// Drop all that was shown. A reload would do that too, but would run the page of whoever refused
// the token, and that may be another program which has taken the port.
export function clearPage() {
  document.body.replaceWith(emptyBody);
  showSignIn();
  showProblem("That token is no longer valid, or was not copied whole.");
}

function submit(event) {
  event.preventDefault();
  const text = byId("sign-in-token").value.trim();
  const address = URL.canParse(text) ? new URL(text) : null;
  const token = address ? (address.searchParams.get("token") ?? "") : text;
  const problem = problemWith(token, address);
  if (problem) {
    showProblem(problem);
    return;
  }
  remember(token);
  location.reload();
}

// A token is not sent to a port that it was not made for, where someone else may be listening.
function problemWith(token, address) {
  if (!TOKEN.test(token)) return "There is no token in that. Paste the whole address.";
  if (address && address.port !== location.port) {
    return `That address is for ${address.host}, and this page is not. Open it in the address bar.`;
  }
  if (!overTls && token.startsWith(LASTING_TOKEN_PREFIX) && token.includes(".")) {
    return "That token is for the cluster's https address, and is not safe to use here.";
  }
  return null;
}

function showProblem(text) {
  byId("sign-in-problem").textContent = text;
  byId("sign-in-problem").hidden = false;
}
