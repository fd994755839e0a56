// Draws `rope`: the lowest and highest signal in each bin against position, with flaws and unjudged stretches.
const canvas = document.getElementById("trace"), pen = canvas.getContext("2d");
const plot = { left: 120, right: canvas.width - 30, top: 50, bottom: canvas.height - 80 };
const ends = [rope.origin, rope.origin + rope.step * rope.low.length].sort((a, b) => a - b);
let [from, to] = ends;

const x = (metres) => plot.left + ((metres - from) / (to - from)) * (plot.right - plot.left);
const y = (level) => plot.bottom - (level / rope.levels) * (plot.bottom - plot.top);

function ticks(low, high, count) {
  const rough = (high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough), values = [];
  for (let k = Math.ceil(low / step); k * step <= high; k++) values.push(+(k * step).toPrecision(12));
  return values;
}

function draw() {
  pen.clearRect(0, 0, canvas.width, canvas.height);
  pen.font = "22px system-ui, sans-serif";
  pen.fillStyle = "#59656f";
  pen.textAlign = "center";
  for (const metres of ticks(from, to, 10)) {
    pen.fillRect(x(metres), plot.bottom, 1, 8);
    pen.fillText(metres, x(metres), plot.bottom + 32);
  }
  pen.fillText("position, m", (plot.left + plot.right) / 2, canvas.height - 12);
  pen.textAlign = "right";
  pen.fillText(rope.unit || "signal", plot.left - 10, 26);
  for (const value of ticks(rope.floor, rope.ceiling, 6))
    pen.fillText(value, plot.left - 10, y(((value - rope.floor) / (rope.ceiling - rope.floor)) * rope.levels) + 7);

  pen.save();
  pen.beginPath();
  pen.rect(plot.left - 8, 0, plot.right - plot.left + 16, plot.bottom);
  pen.clip();
  pen.fillStyle = "#f6dfa6";
  for (const [a, b] of rope.unjudged) pen.fillRect(Math.min(x(a), x(b)), plot.top, Math.max(Math.abs(x(b) - x(a)), 3), plot.bottom);
  pen.fillStyle = "#1f5c8b";
  const width = Math.max(Math.abs(x(rope.step) - x(0)), 1);
  rope.low.forEach((low, bin) => {
    const at = x(rope.origin + (bin + 0.5) * rope.step);
    if (low >= 0 && at > plot.left && at < plot.right)
      pen.fillRect(at - width / 2, y(rope.high[bin]), width, Math.max(y(low) - y(rope.high[bin]), 2));
  });
  pen.fillStyle = "#b3271a";
  pen.textAlign = "center";
  const shown = rope.flaws.filter(([metres]) => metres >= from && metres <= to);
  for (const [metres, label] of shown) {
    pen.fillText("▼", x(metres), plot.top - 4);
    if (shown.length <= 10) pen.fillText(label, x(metres), plot.top - 28);
  }
  pen.restore();
}

function show(start, span) {
  span = Math.min(Math.max(span, 20 * Math.abs(rope.step)), ends[1] - ends[0]);
  from = Math.min(Math.max(start, ends[0]), ends[1] - span);
  to = from + span;
  draw();
}

const share = (pixels) => (pixels * canvas.width) / canvas.clientWidth / (plot.right - plot.left);
canvas.onwheel = (event) => {
  event.preventDefault();
  const at = share(event.offsetX) - plot.left / (plot.right - plot.left), span = (to - from) * (event.deltaY > 0 ? 1.4 : 0.7);
  show(from + at * (to - from - span), span);
};
canvas.onpointermove = (event) => event.buttons && show(from - share(event.movementX) * (to - from), to - from);
canvas.ondblclick = () => show(ends[0], Infinity);
draw();
