// A field for a local date and time. Times are seconds since 1970.
//
// Where the clocks go back, an hour's times occur twice, and a second control asks which is meant.
// Where they go forward, an hour's times do not occur at all.

import { h } from "./dom.js";
import { DAY, MINUTE, offsetAt, offsetName } from "./local_time.js";

// What is wrong with the value of a `control`, in words for the user.
export class FieldError extends Error {
  constructor(control, message) {
    super(message);
    this.control = control;
  }
}

export class TimeField {
  #given;

  constructor(title, input, choice) {
    this.title = title;
    this.input = input;
    this.choice = choice;
    input.addEventListener("input", () => this.#offerChoice());
  }

  set(time) {
    this.#given = time;
    this.input.value = localText(time);
    this.#offerChoice();
    this.choice.value = startOfMinute(time);
  }

  // The time that the field shows, if it shows exactly one. A time that was set keeps its seconds.
  get time() {
    const times = timesOf(this.input.value);
    const meant = times.length > 1 ? times.find(x => String(x) === this.choice.value) : times[0];
    return meant === startOfMinute(this.#given) ? this.#given : meant;
  }

  // The same, or a FieldError.
  read() {
    if (this.time !== undefined) return this.time;
    const { title, input, choice } = this;
    if (Number.isNaN(asIfUtc(input.value))) {
      throw new FieldError(input, `${title} needs a date and a time.`);
    }
    const clock = input.value.slice(-"00:00".length);
    if (choice.hidden) {
      const cause = `There is no ${clock} on that day, since the clocks go forward then.`;
      throw new FieldError(input, `${cause} Choose another time for ${title}.`);
    }
    const cause = `${clock} comes twice on that day, since the clocks go back then.`;
    throw new FieldError(choice, `${cause} Choose which is meant for ${title}.`);
  }

  set disabled(isDisabled) {
    this.input.disabled = isDisabled;
    this.choice.disabled = isDisabled;
  }

  #offerChoice() {
    const [first, second] = timesOf(this.input.value);
    this.choice.hidden = second === undefined;
    if (this.choice.hidden) return;
    this.choice.replaceChildren(
      h("option", { value: "" }, "Which one?"),
      h("option", { value: first }, `The first (${offsetName(first)})`),
      h("option", { value: second }, `The second (${offsetName(second)})`),
    );
  }
}

// The times, earliest first, at which the local clocks show a text such as 2030-01-31T14:00.
function timesOf(text) {
  const wall = asIfUtc(text);
  if (Number.isNaN(wall)) return [];
  const offsets = new Set([offsetAt(wall - DAY), offsetAt(wall + DAY)]);
  return [...offsets].map(offset => wall - offset).filter(time => time + offsetAt(time) === wall);
}

function localText(time) {
  const wall = new Date((time + offsetAt(time)) * 1000);
  return wall.toISOString().slice(0, "2030-01-31T14:00".length);
}

function asIfUtc(text) {
  return /^\d{4}-/.test(text) ? Date.parse(`${text}Z`) / 1000 : NaN;
}

function startOfMinute(time) {
  return Math.floor(time / MINUTE) * MINUTE;
}
