// A canvas that shows a span of time, and can be moved and zoomed.
// `TimeCanvas` is the base of the server's calendar, and of the `Timeline` in a simulation's report.
// The report has this file inline, so it imports nothing.

const LABEL_PIXELS = 110;
const AXIS_PIXELS = 24;
const UNIT_SECONDS = { d: 86400, h: 3600, m: 60, s: 1 };
const TICK_SECONDS = [1, 10, 60, 600, 3600, 21600, 86400, 604800, 2419200, 31449600];

// Write a duration such as `1d2h30m`.
export function elapsed(seconds) {
  const parts = [];
  let rest = Math.round(seconds);
  for (const [unit, size] of Object.entries(UNIT_SECONDS)) {
    if (rest >= size) parts.push(Math.floor(rest / size) + unit);
    rest %= size;
  }
  return parts.join("") || "0s";
}

// It shows `span` seconds from `start`, between `first` and `last`. A subclass has `paint(pen)`.
export class TimeCanvas {
  constructor(canvas, { first, last, leastSpan, mostSpan }) {
    this.canvas = canvas;
    this.first = first;
    this.last = last;
    this.leastSpan = leastSpan;
    this.mostSpan = mostSpan;
    this.start = first;
    this.span = mostSpan;
    this.measure();
    canvas.addEventListener("wheel", event => this.onWheel(event), { passive: false });
    canvas.addEventListener("keydown", event => this.onKey(event));
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  get end() {
    return this.start + this.span;
  }

  x(time) {
    return ((time - this.start) / this.span) * this.width;
  }

  timeAt(x) {
    return this.start + (x / this.width) * this.span;
  }

  // `around` is the share of the width whose time stays where it is.
  zoom(factor, around = 0.5) {
    const span = Math.min(Math.max(this.span * factor, this.leastSpan), this.mostSpan);
    this.start += (this.span - span) * around;
    this.span = span;
    this.move(0);
  }

  // Go on by a share of the width, or back if it is negative.
  move(share) {
    const start = this.start + share * this.span;
    this.start = Math.max(Math.min(start, this.last - this.span), this.first);
    this.draw();
  }

  onWheel(event) {
    if (event.ctrlKey) {
      this.zoom(Math.exp(event.deltaY / 300), event.offsetX / this.width);
      event.preventDefault();
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      this.move(event.deltaX / this.width);
      event.preventDefault();
    }
  }

  onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "ArrowLeft") this.move(-0.2);
    else if (event.key === "ArrowRight") this.move(0.2);
    else if (event.key === "+" || event.key === "=") this.zoom(0.5);
    else if (event.key === "-") this.zoom(2);
    else return;
    event.preventDefault();
  }

  // Sizes are read once for each frame, since reading them for each of many bars would be slow.
  measure() {
    this.width = this.canvas.clientWidth;
    this.height = this.canvas.clientHeight;
  }

  draw() {
    this.measure();
    if (!this.width) return;
    this.canvas.width = this.width * devicePixelRatio;
    this.canvas.height = this.height * devicePixelRatio;
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    this.paint(pen);
  }
}

// Only a bar that is large enough gives up a pixel to stand apart from the next.
export function inset(pixels) {
  return pixels > 4 ? pixels - 1 : pixels;
}

// A simulated schedule. To keep a report small, each bar is [item, start, end, first row, rows].
export class Timeline extends TimeCanvas {
  constructor(canvas, rows, first, last) {
    super(canvas, { first, last, leastSpan: 10, mostSpan: last - first });
    this.rows = rows;
    this.items = [];
    this.bars = [];
    this.colours = [];
    this.onPoint = () => {};
    canvas.onpointerdown = event => canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = event => {
      if (event.buttons) this.move(-event.movementX / this.width);
      else this.point(event);
    };
  }

  // There is a colour for each item.
  show(items, bars, colours) {
    this.items = items;
    this.bars = bars;
    this.colours = colours;
    this.draw();
  }

  get rowPixels() {
    return (this.height - AXIS_PIXELS) / this.rows;
  }

  point(event) {
    const time = this.timeAt(event.offsetX);
    const row = (event.offsetY - AXIS_PIXELS) / this.rowPixels;
    for (const [item, start, end, firstRow, rows] of this.bars) {
      if (start <= time && time < end && firstRow <= row && row < firstRow + rows) {
        this.onPoint(this.items[item], start, end);
        return;
      }
    }
  }

  paint(pen) {
    const { rowPixels } = this;
    for (const [item, start, end, firstRow, rows] of this.bars) {
      const left = Math.max(this.x(start), -9);
      const right = Math.min(this.x(end), this.width + 9);
      if (right < left) continue;
      const top = AXIS_PIXELS + firstRow * rowPixels;
      pen.fillStyle = this.colours[item];
      pen.fillRect(left, top, inset(right - left), inset(rows * rowPixels));
    }
    this.paintAxis(pen);
  }

  paintAxis(pen) {
    const least = (LABEL_PIXELS * this.span) / this.width;
    const unit = TICK_SECONDS.findLast(each => each <= least) ?? 1;
    const nextUnit = TICK_SECONDS.find(each => each > least) ?? Infinity;
    const step = Math.min(Math.ceil(least / unit) * unit, nextUnit);
    pen.fillStyle = getComputedStyle(this.canvas).color;
    const firstTick = Math.ceil((this.start - this.first) / step) * step;
    for (let since = firstTick; this.first + since < this.end; since += step) {
      const x = this.x(this.first + since);
      pen.fillRect(x, 6, 1, AXIS_PIXELS - 6);
      pen.fillText(elapsed(since), x + 4, 16);
    }
  }
}
