// What a mouse, fingers and the keyboard do on the calendar.
//
// A drag in a lane marks out a booking, or changes one's own if it begins on its bar. A drag on the
// axis or through the past moves the view, and so do two fingers, which also zoom it.

import { openBooking, proposeChange } from "./booking_form.js";
import { AXIS_PIXELS } from "./calendar_axis.js";
import {
  canOpen,
  clearDetails,
  openItem,
  showChosen,
  showPlace,
  showProposal,
} from "./calendar_details.js";
import { changedBooking, gripAt, LEAST_DRAG_PIXELS, newBooking } from "./calendar_proposals.js";

const MOUSE_EDGE_PIXELS = 8;
const FINGER_EDGE_PIXELS = 16;
const FINGER_WOBBLE_PIXELS = 10;
// A drag that begins within this share of the width before the present books from now.
const RECENT_SHARE = 0.1;
const CURSORS = {
  pan: "grab",
  book: "crosshair",
  start: "ew-resize",
  end: "ew-resize",
  body: "move",
};

export class CalendarInput {
  constructor(view) {
    this.view = view;
    this.pointers = new Map(); // The places of those that are down, by id.
    this.drag = null;
    const { canvas } = view;
    canvas.addEventListener("pointerdown", event => this.onDown(event));
    canvas.addEventListener("pointermove", event => this.onMove(event));
    canvas.addEventListener("pointerup", event => this.onUp(event));
    canvas.addEventListener("pointercancel", () => this.cancel());
    canvas.addEventListener("mouseleave", () => {
      if (!view.chosen && !this.drag) clearDetails();
    });
    canvas.addEventListener("keydown", event => this.onKey(event));
  }

  // Whether a booking is being marked out or changed, during which the lanes must stay as they are.
  get isProposing() {
    return this.drag !== null && this.drag.kind !== "pan";
  }

  cancel() {
    this.pointers.clear();
    this.endDrag();
  }

  placeOf(event) {
    const box = this.view.canvas.getBoundingClientRect();
    return this.view.placeAt(event.clientX - box.left, event.clientY - box.top);
  }

  // What a drag from here would do: "pan", "book", or move the "start", "end" or "body" of a bar.
  dragFrom(origin, isFinger) {
    const { view } = this;
    const bar = view.barsAt(origin).find(each => each.item.isOwnBooking);
    if (bar) {
      const kind = gripAt(view, bar, origin, isFinger ? FINGER_EDGE_PIXELS : MOUSE_EDGE_PIXELS);
      return { kind, origin, bar };
    }
    const isLongAgo = origin.time < view.now - view.span * RECENT_SHARE || view.end < view.now;
    return { kind: origin.lane && !isLongAgo ? "book" : "pan", origin };
  }

  onDown(event) {
    if (event.button !== 0) return;
    if (event.isPrimary) this.pointers.clear();
    const place = this.placeOf(event);
    this.view.canvas.setPointerCapture(event.pointerId);
    this.pointers.set(event.pointerId, place);
    this.endDrag();
    if (this.pointers.size === 1) this.drag = this.dragFrom(place, event.pointerType === "touch");
    else this.drag = { kind: "pan", origin: place, hasMoved: true };
  }

  onMove(event) {
    const place = this.placeOf(event);
    const { drag } = this;
    if (!drag || !this.pointers.has(event.pointerId)) {
      if (event.pointerType !== "touch") this.hover(place);
      return;
    }
    const least = event.pointerType === "touch" ? FINGER_WOBBLE_PIXELS : LEAST_DRAG_PIXELS;
    drag.hasMoved ||= distance(drag.origin, place) >= least;
    if (!drag.hasMoved) return;
    if (drag.kind === "pan") this.pan(event.pointerId, place);
    else this.propose(this.scrollTowards(place));
  }

  onUp(event) {
    if (!this.pointers.delete(event.pointerId) || this.pointers.size > 0) return;
    const { drag } = this;
    const { proposal } = this.view;
    this.endDrag();
    if (!drag) return;
    if (!drag.hasMoved) this.click(drag.origin, event.pointerType === "touch");
    else if (proposal && drag.kind === "book") openBooking(proposal.terms);
    else if (proposal && Object.keys(proposal.terms).length > 0) {
      proposeChange(drag.bar.item.id, proposal.terms);
    }
  }

  onKey(event) {
    if (event.key === "Escape") {
      this.cancel();
      this.choose([]);
    } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      this.chooseNext(event.key === "ArrowDown" ? 1 : -1);
    } else if (event.key === "Enter" && this.view.chosen) {
      event.preventDefault();
      openItem(this.view.chosen.item);
    }
  }

  endDrag() {
    this.drag = null;
    if (!this.view.proposal) return;
    this.view.proposal = null;
    this.view.draw();
    clearDetails();
  }

  hover(place) {
    const [bar] = this.view.barsAt(place);
    const { kind } = this.dragFrom(place, false);
    const isLink = kind === "book" && bar && canOpen(bar.item);
    this.view.canvas.style.cursor = isLink ? "pointer" : CURSORS[kind];
    if (!this.view.chosen) showPlace(place, bar);
  }

  // The view follows the middle of the pointers, and zooms as two of them part or close.
  pan(id, place) {
    const { view, pointers } = this;
    const before = pointers.get(id);
    const other = [...pointers.values()].find(each => each !== before);
    pointers.set(id, place);
    view.board.scrollTop -= (place.y - before.y) / pointers.size;
    view.move((before.x - place.x) / pointers.size / view.width);
    if (other && distance(place, other) > 0) {
      const middle = (place.x + other.x) / 2;
      view.zoom(distance(before, other) / distance(place, other), middle / view.width);
    }
  }

  // A drag above or below the lanes in view scrolls them, and covers only rows that can be seen.
  scrollTowards(place) {
    const { view } = this;
    const y = Math.min(Math.max(place.y, AXIS_PIXELS), view.height - 1);
    view.board.scrollTop += (place.y - y) / 4;
    view.measure();
    return view.placeAt(place.x, y);
  }

  propose(place) {
    const { view } = this;
    const { kind, origin, bar } = this.drag;
    view.chosen = null;
    if (kind === "book") view.proposal = newBooking(view, origin, place);
    else view.proposal = changedBooking(view, bar, kind, origin, place);
    view.draw();
    if (view.proposal) showProposal(view.proposal, bar?.item);
    else clearDetails();
  }

  // A finger cannot hover, so a tap describes a bar where a click would open it.
  click(place, isFinger) {
    const bars = this.view.barsAt(place);
    if (!isFinger && bars.length > 0 && canOpen(bars[0].item)) {
      openItem(bars[0].item);
      return;
    }
    this.choose(bars.slice(0, 2), place.gpu);
    if (bars.length === 0) showPlace(place);
  }

  choose(bars, gpu) {
    this.view.chosen = bars[0] ?? null;
    this.view.draw();
    if (bars.length > 0) showChosen(bars, gpu);
    else clearDetails();
  }

  // Go through the bars of the time in view, from the top lane to the bottom one.
  chooseNext(direction) {
    const { view } = this;
    const bars = view.chart.bars.filter(bar => view.showsTimes(bar));
    bars.sort((a, b) => a.top - b.top || a.start - b.start);
    const present = bars.indexOf(view.chosen);
    const bar = present < 0 ? bars.find(each => view.showsPixels(each)) : bars[present + direction];
    if (!bar) return;
    const above = AXIS_PIXELS - view.y(bar.top);
    const below = view.y(bar.top + bar.height) - view.height;
    if (above > 0) view.board.scrollTop -= above;
    else if (below > 0) view.board.scrollTop += below;
    view.measure();
    this.choose([bar], view.placeAt(0, view.y(bar.top + bar.height / 2)).gpu);
  }
}

function distance(one, other) {
  return Math.hypot(one.x - other.x, one.y - other.y);
}
