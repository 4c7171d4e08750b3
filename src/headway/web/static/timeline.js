// Bars over time on a canvas, which can be dragged, zoomed and pointed at.
// An item is [id, user, promised]. A bar is [item, start, end, first row, rows].

const AXIS_PIXELS = 22;
const LABEL_PIXELS = 110;
const STEPS = [1, 10, 60, 600, 3600, 21600, 86400, 604800, 2419200, 31449600];

function elapsed(seconds) {
  const parts = [];
  let rest = Math.round(seconds);
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]]) {
    if (rest >= size) parts.push(Math.floor(rest / size) + unit);
    rest %= size;
  }
  return parts.join("") || "0s";
}

class Timeline {
  constructor(canvas, rows, start, end) {
    Object.assign(this, { canvas, rows, first: start, last: end, start, span: end - start });
    this.hues = new Map();
    this.onPoint = () => {};
    canvas.onpointerdown = event => canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = event =>
      event.buttons ? this.move(-event.movementX / canvas.clientWidth) : this.point(event);
    canvas.onwheel = event => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.zoom(Math.exp(event.deltaY / 300), event.offsetX / canvas.clientWidth);
    };
    canvas.onkeydown = event => {
      const action = {
        ArrowLeft: () => this.move(-0.2), ArrowRight: () => this.move(0.2),
        ArrowUp: () => this.zoom(0.5), ArrowDown: () => this.zoom(2),
      }[event.key];
      if (action) { event.preventDefault(); action(); }
    };
    addEventListener("resize", () => this.draw());
  }

  show(items, bars) {
    Object.assign(this, { items, bars, colours: items.map(item => this.colour(item)) });
    this.draw();
  }

  colour([, user, promised]) {
    if (promised) return "#7d8791";
    // The golden angle keeps each new hue far from all before it.
    if (!this.hues.has(user)) this.hues.set(user, (210 + this.hues.size * 137.5) % 360);
    return `hsl(${this.hues.get(user)} 55% 56%)`;
  }

  zoom(factor, around = 0.5) {
    const span = Math.min(Math.max(this.span * factor, 10), this.last - this.first);
    this.start += (this.span - span) * around;
    this.span = span;
    this.move(0);
  }

  move(share) {
    this.start = Math.max(Math.min(this.start + share * this.span, this.last - this.span), this.first);
    this.draw();
  }

  point({ offsetX, offsetY }) {
    const time = this.start + (offsetX / this.canvas.clientWidth) * this.span;
    const row = (offsetY / (this.canvas.clientHeight - AXIS_PIXELS)) * this.rows;
    const bar = this.bars.find(([, start, end, first, rows]) =>
      start <= time && time < end && first <= row && row < first + rows);
    if (bar) this.onPoint(this.items[bar[0]], bar[1], bar[2]);
  }

  draw() {
    const { canvas, start, span } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight - AXIS_PIXELS];
    canvas.width = width * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const [perSecond, perRow] = [width / span, height / this.rows];
    // Only a bar that is large enough gives up a pixel to stand apart from the next.
    const inset = pixels => (pixels > 4 ? pixels - 1 : pixels);
    for (const [item, from, until, first, rows] of this.bars) {
      if (until < start || from > start + span) continue;
      pen.fillStyle = this.colours[item];
      pen.fillRect((from - start) * perSecond, first * perRow, inset((until - from) * perSecond), inset(rows * perRow));
    }
    const least = LABEL_PIXELS / perSecond;
    const unit = STEPS.findLast(step => step <= least) ?? 1;
    const step = Math.min(Math.ceil(least / unit) * unit, STEPS.find(step => step > least) ?? Infinity);
    pen.fillStyle = getComputedStyle(canvas).color;
    pen.font = "12px system-ui, sans-serif";
    const origin = this.first;
    for (let time = origin + Math.ceil((start - origin) / step) * step; time < start + span; time += step) {
      pen.fillRect((time - start) * perSecond, height, 1, AXIS_PIXELS - 4);
      pen.fillText(elapsed(time - origin), (time - start) * perSecond + 4, height + 15);
    }
  }
}
