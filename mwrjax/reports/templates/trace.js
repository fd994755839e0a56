// Draws `rope` in lanes that share one position axis: the signal, the broken wires, the area loss and each sensor.
const canvas = document.getElementById("trace"), pen = canvas.getContext("2d");
const BLUE = "#1f5c8b", RED = "#b3271a", GREY = "#59656f";
const ZONES = { corrosion: "#dcc3a9", excluded: "#dfe3e6", unjudged: "#f6dfa6" };
const left = 130, right = canvas.width - 30, gap = 46;

const valueOf = (trace, level) => trace.floor + (level / rope.levels) * (trace.ceiling - trace.floor);
const middleOf = (trace) => {
  const levels = trace.low.flatMap((low, bin) => (low < 0 ? [] : [(low + trace.high[bin]) / 2])).sort((a, b) => a - b);
  return valueOf(trace, levels[levels.length >> 1] ?? 0);
};

// The wires in the reference length that starts at each flaw.
function sums(key, counts) {
  const flaws = rope.flaws.filter(counts);
  return flaws.map((first, index) => {
    let wires = 0, last = first;
    for (let k = index; k < flaws.length && flaws[k].at - first.at <= rope.total.length_m + 1e-9; k++) wires += (last = flaws[k])[key];
    return { from: first.at, to: last.at, wires };
  });
}

const lanes = [{ title: [rope.signal.name, rope.unit].filter(Boolean).join(", "), height: 340, trace: rope.signal }];
if (rope.earlier) {
  const lift = middleOf(rope.signal) - middleOf(rope.earlier);
  lanes[0].behind = { ...rope.earlier, floor: rope.earlier.floor + lift, ceiling: rope.earlier.ceiling + lift };
}
if (rope.total) {
  const bars = [[sums("most", () => true), "#e9b8b1"], [sums("wires", (flaw) => !flaw.guess), RED]];
  const most = bars[0][0].reduce((most, bar) => Math.max(most, bar.wires), rope.total.limit ?? 1);
  lanes.push({ title: `broken wires in ${rope.total.reference}`, height: 150, bars, range: [0, 1.15 * most], limit: rope.total.limit, whole: true });
}
if (rope.area_loss) {
  const range = [Math.min(rope.area_loss.floor, 0), 1.15 * Math.max(rope.area_loss.ceiling, rope.area_limit)];
  lanes.push({ title: "area loss, %", height: 150, trace: rope.area_loss, range, limit: rope.area_limit });
}
const span = Math.max(...rope.sensors.map((trace) => trace.ceiling - trace.floor));
for (const trace of rope.sensors) lanes.push({ name: trace.name, height: 60, trace, range: [trace.floor, trace.floor + span] });
if (rope.sensors.length) lanes.at(-rope.sensors.length).title = `each sensor, on one scale of ${+span.toPrecision(3)} ${rope.unit}`;

let bottom = 44;
for (const lane of lanes) {
  const traces = [lane.trace, lane.behind].filter(Boolean);
  lane.range ??= [Math.min(...traces.map((each) => each.floor)), Math.max(...traces.map((each) => each.ceiling))];
  lane.top = bottom + (lane.title ? gap : 4);
  lane.bottom = bottom = lane.top + lane.height;
  lane.y = (value) => lane.bottom - ((value - lane.range[0]) / (lane.range[1] - lane.range[0])) * lane.height;
}
canvas.height = bottom + 80;

const reach = [rope.signal.origin, rope.signal.origin + rope.signal.step * rope.signal.low.length, ...rope.zones.unjudged.flat()];
const ends = [reach.reduce((a, b) => Math.min(a, b)), reach.reduce((a, b) => Math.max(a, b))];
let [from, to] = ends;
const x = (metres) => left + ((metres - from) / (to - from)) * (right - left);

function ticks(low, high, count) {
  const rough = (high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough), values = [];
  for (let k = Math.ceil(low / step); k * step <= high; k++) values.push(+(k * step).toPrecision(12));
  return values;
}

function label(text, across, down, align, colour = GREY) {
  pen.fillStyle = colour;
  pen.textAlign = align;
  pen.fillText(text, across, down);
}

// One line through the lowest and highest value of each pixel column, broken where there is no value.
function drawTrace(lane, trace, colour) {
  pen.strokeStyle = colour;
  pen.beginPath();
  let column = null, joined = false;
  const flush = () => {
    if (!column) return;
    pen[joined ? "lineTo" : "moveTo"](column.at, lane.y(valueOf(trace, column.low)));
    pen.lineTo(column.at, lane.y(valueOf(trace, column.high)));
    [column, joined] = [null, true];
  };
  const margin = Math.abs(x(trace.step) - x(0));
  trace.low.forEach((low, bin) => {
    const at = Math.round(x(trace.origin + (bin + 0.5) * trace.step)), high = trace.high[bin];
    if (column?.at !== at || low < 0) flush();
    if (low < 0 || at < left - margin || at > right + margin) joined = false;
    else column = { at, low: Math.min(low, column?.low ?? low), high: Math.max(high, column?.high ?? high) };
  });
  flush();
  pen.stroke();
}

function drawLane(lane) {
  if (lane.title) label(lane.title, left, lane.top - (lane === lanes[0] ? 66 : 10), "left");
  if (lane.name) label(lane.name.replace(/\s*[([].*/, ""), left - 10, lane.bottom - 20, "right");
  else for (const value of ticks(...lane.range, lane.height / 45))
    if (!lane.whole || Number.isInteger(value)) label(value, left - 10, lane.y(value) + 7, "right");
  pen.save();
  pen.beginPath();
  pen.rect(left, lane.top - 2, right - left, lane.height + 4);
  pen.clip();
  const block = (a, b, top, least) => pen.fillRect(x(a) - least / 2, top, x(b) - x(a) + least, lane.bottom - top);
  for (const [kind, colour] of Object.entries(ZONES)) {
    pen.fillStyle = colour;
    for (const [a, b] of rope.zones[kind]) block(a, b, lane.top, 4);
  }
  pen.fillStyle = "#d8dde1";
  pen.fillRect(left, lane.bottom, right - left, 2);
  pen.lineWidth = 1.5;
  if (lane.behind) drawTrace(lane, lane.behind, "#b4bcc2");
  if (lane.trace) drawTrace(lane, lane.trace, BLUE);
  for (const [bars, colour] of lane.bars ?? []) {
    pen.fillStyle = colour;
    for (const bar of bars) block(bar.from, bar.to, lane.y(bar.wires), 6);
  }
  if (lane.limit) {
    pen.fillStyle = RED;
    for (let at = left; at < right; at += 20) pen.fillRect(at, lane.y(lane.limit) - 1, 12, 2);
  }
  pen.restore();
  if (lane.limit) label(`limit ${lane.limit}`, right, lane.top - 10, "right", RED);
}

function draw() {
  pen.clearRect(0, 0, canvas.width, canvas.height);
  pen.font = "22px system-ui, sans-serif";
  lanes.forEach(drawLane);
  for (const metres of ticks(from, to, 10)) {
    label(metres, x(metres), bottom + 34, "center");
    pen.fillRect(x(metres), bottom, 1, 10);
  }
  label("position, m", (left + right) / 2, canvas.height - 12, "center");
  const shown = rope.flaws.filter((flaw) => flaw.at >= from && flaw.at <= to), tip = lanes[0].top - 4;
  pen.strokeStyle = pen.fillStyle = RED;
  pen.lineWidth = 2;
  for (const flaw of shown) {
    const size = Math.min(4 + 4 * Math.sqrt(flaw.wires || 1), 22), at = x(flaw.at);
    pen.beginPath();
    for (const [across, down] of [[0, 0], [-size, -1.5 * size], [size, -1.5 * size]]) pen.lineTo(at + across, tip + down);
    pen.closePath();
    flaw.guess ? pen.stroke() : pen.fill();
    if (flaw.wires && shown.length <= 40) label(flaw.wires, at, tip - 1.5 * size - 6, "center", RED);
  }
}

function show(start, length) {
  length = Math.min(Math.max(length, 20 * Math.abs(rope.signal.step)), ends[1] - ends[0]);
  from = Math.min(Math.max(start, ends[0]), ends[1] - length);
  to = from + length;
  draw();
}

const share = (pixels) => (pixels * canvas.width) / canvas.clientWidth / (right - left);
canvas.onwheel = (event) => {
  event.preventDefault();
  const at = share(event.offsetX) - left / (right - left), length = (to - from) * (event.deltaY > 0 ? 1.4 : 0.7);
  show(from + at * (to - from - length), length);
};
canvas.onpointermove = (event) => event.buttons && show(from - share(event.movementX) * (to - from), to - from);
canvas.ondblclick = () => show(ends[0], Infinity);
draw();
