// The box that a log scrolls in. It stays at the end until the user scrolls up or selects text.

import { byId } from "./dom.js";

const NEAR_END_PX = 20;
const UPWARD_KEYS = ["ArrowUp", "PageUp", "Home"];

const box = byId("log");
let isFollowing = true;
let lastScrollTop = 0;

// The Range that the user has selected in the log or is starting to, or else null.
export function selectedRange() {
  const selection = getSelection();
  if (!selection.rangeCount) return null;
  if (selection.isCollapsed && !box.querySelector(".terminal:active")) return null;
  const range = selection.getRangeAt(0);
  return range.intersectsNode(box) ? range : null;
}

// Whether moving the text or replacing it would disturb the user.
export function isBeingRead() {
  return !isFollowing || selectedRange() !== null;
}

export function keepAtEnd() {
  if (!isBeingRead()) box.scrollTop = box.scrollHeight;
  lastScrollTop = box.scrollTop;
  byId("log-end").hidden = isAtEnd();
}

// The box then has a `follow` event.
export function followEnd() {
  isFollowing = true;
  keepAtEnd();
  box.dispatchEvent(new Event("follow"));
}

// Stop following, and bring the top of an element to the top of the box.
export function scrollTo(element) {
  isFollowing = false;
  box.scrollTop += element.getBoundingClientRect().top - box.getBoundingClientRect().top;
  lastScrollTop = box.scrollTop;
}

function isAtEnd() {
  return box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_END_PX;
}

// A log that grows also leaves the end, so only a move upwards stops the following.
box.addEventListener("scroll", () => {
  if (box.scrollTop === lastScrollTop) return;
  const isUpwards = box.scrollTop < lastScrollTop;
  if (isUpwards && !isAtEnd()) isFollowing = false;
  lastScrollTop = box.scrollTop;
  byId("log-end").hidden = isAtEnd();
  if (!isUpwards && isAtEnd() && !isFollowing) followEnd();
});

// A key scrolls smoothly, and a return to the end before it has come far would call that off.
box.addEventListener("keydown", event => {
  if (UPWARD_KEYS.includes(event.key) && box.scrollTop > 0) isFollowing = false;
});

byId("log-end").addEventListener("click", () => {
  getSelection().removeAllRanges();
  followEnd();
  box.focus();
});

// A block of lines gets its real height only once it is in sight.
new ResizeObserver(keepAtEnd).observe(byId("log-attempts"));
