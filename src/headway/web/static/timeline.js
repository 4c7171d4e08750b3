// Bars over time on a canvas, which can be moved, zoomed and pointed at.
// The report of a simulation and the server's calendar both draw with it.
// An item begins [id, user, promised]. A bar is [item, start, end, first row, rows].

export const AXIS_PIXELS = 24;
const LABEL_PIXELS = 110;
const STEPS = [1, 10, 60, 600, 3600, 21600, 86400, 604800, 2419200, 31449600];

export function elapsed(seconds) {
  const parts = [];
  let rest = Math.round(seconds);
  for (const [unit, size] of [
    ["d", 86400],
    ["h", 3600],
    ["m", 60],
    ["s", 1],
  ]) {
    if (rest >= size) parts.push(Math.floor(rest / size) + unit);
    rest %= size;
  }
  return parts.join("") || "0s";
}

export class Timeline {
  constructor(canvas, rows, first, last) {
    Object.assign(this, { canvas, rows, first, last, start: first, span: last - first });
    Object.assign(this, {
      items: [],
      bars: [],
      leastSpan: 10,
      mostSpan: last - first,
      scrolled: 0,
    });
    this.onPoint = () => {};
    canvas.onpointerdown = event => canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = event => (event.buttons ? this.drag(event) : this.point(event));
    canvas.onwheel = event => {
      if (event.ctrlKey)
        this.zoom(Math.exp(event.deltaY / 300), event.offsetX / canvas.clientWidth);
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
        this.move(event.deltaX / canvas.clientWidth);
      else return;
      event.preventDefault();
    };
    canvas.onkeydown = event => {
      const [closer, further] = [() => this.zoom(0.5), () => this.zoom(2)];
      const action = {
        ArrowLeft: () => this.move(-0.2),
        ArrowRight: () => this.move(0.2),
        "+": closer,
        "=": closer,
        "-": further,
      }[event.key];
      if (action && !(event.ctrlKey || event.metaKey || event.altKey)) {
        event.preventDefault();
        action();
      }
    };
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  show(items, bars, colours) {
    Object.assign(this, { items, bars, colours });
    this.draw();
  }

  get rowPixels() {
    return (this.canvas.clientHeight - AXIS_PIXELS) / this.rows;
  }
  x(time) {
    return ((time - this.start) / this.span) * this.canvas.clientWidth;
  }
  y(row) {
    return AXIS_PIXELS + row * this.rowPixels - this.scrolled;
  }
  timeAt(x) {
    return this.start + (x / this.canvas.clientWidth) * this.span;
  }
  rowAt(y) {
    return (y - AXIS_PIXELS + this.scrolled) / this.rowPixels;
  }

  zoom(factor, around = 0.5) {
    const span = Math.min(Math.max(this.span * factor, this.leastSpan), this.mostSpan);
    this.start += (this.span - span) * around;
    this.span = span;
    this.move(0);
  }

  move(share) {
    this.start = Math.max(
      Math.min(this.start + share * this.span, this.last - this.span),
      this.first,
    );
    this.draw();
  }

  drag(event) {
    this.move(-event.movementX / this.canvas.clientWidth);
  }

  barAt({ offsetX, offsetY }) {
    const [time, row] = [this.timeAt(offsetX), this.rowAt(offsetY)];
    return this.bars.findLast(
      ([, start, end, first, rows]) =>
        start <= time && time < end && first <= row && row < first + rows,
    );
  }

  point(event) {
    const bar = this.barAt(event);
    if (bar) this.onPoint(this.items[bar[0]], bar[1], bar[2]);
  }

  // Each is a time and its label.
  *ticks(least) {
    const unit = STEPS.findLast(step => step <= least) ?? 1;
    const step = Math.min(
      Math.ceil(least / unit) * unit,
      STEPS.find(step => step > least) ?? Infinity,
    );
    for (let since = Math.ceil((this.start - this.first) / step) * step; ; since += step) {
      yield [this.first + since, elapsed(since)];
    }
  }

  draw() {
    const { canvas } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    if (!width) return;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    this.ink = getComputedStyle(canvas).color;
    const ticks = [];
    for (const tick of this.ticks((LABEL_PIXELS * this.span) / width)) {
      if (tick[0] >= this.start + this.span) break;
      ticks.push([this.x(tick[0]), tick[1]]);
    }
    this.drawBehind(pen, ticks);
    // Reading a size from the page for each of many bars would be slow.
    const [perSecond, perRow, top] = [width / this.span, this.rowPixels, this.y(0)];
    // Only a bar that is large enough gives up a pixel to stand apart from the next.
    const inset = pixels => (pixels > 4 ? pixels - 1 : pixels);
    for (const [item, from, until, first, rows] of this.bars) {
      const [left, right] = [
        Math.max((from - this.start) * perSecond, -9),
        Math.min((until - this.start) * perSecond, width + 9),
      ];
      const y = top + first * perRow;
      if (right < left || y > height || y + rows * perRow < 0) continue;
      pen.fillStyle = this.colours[item];
      this.drawBar(pen, this.items[item], left, y, inset(right - left), inset(rows * perRow));
    }
    this.drawInFront(pen);
    pen.clearRect(0, 0, width, AXIS_PIXELS);
    pen.fillStyle = this.ink;
    for (const [x, label] of ticks) {
      pen.fillRect(x, 6, 1, AXIS_PIXELS - 6);
      pen.fillText(label, x + 4, 16);
    }
  }

  drawBehind() {}
  drawBar(pen, _, ...box) {
    pen.fillRect(...box);
  }
  drawInFront() {}
}
