
// Charts, drawn at the size of their element. The legend reads out the point under the pointer.

const MARGIN = { left: 64, right: 20, top: 8, bottom: 22 };
const SPANS = [120, 480, 1200, 3600, 14400, 43200, 86400];
const pointers = new Map();

function trackPointer(chart, redraw) {
  chart.addEventListener("pointermove", (event) => {
    pointers.set(chart, event.clientX - chart.getBoundingClientRect().left);
    redraw();
  });
  chart.addEventListener("pointerleave", () => {
    pointers.delete(chart);
    redraw();
  });
}

// Clears a card's chart and draws its axes. `ticks` are [x, label] pairs.
function plot(card, { from, to, ticks, top, label }) {
  const chart = card.querySelector(".chart");
  const { width, height } = chart.getBoundingClientRect();
  const x = (value) => MARGIN.left + (Math.max(value - from, 0) / (to - from)) * (width - MARGIN.left - MARGIN.right);
  const y = (value) => height - MARGIN.bottom - (value / top) * (height - MARGIN.top - MARGIN.bottom);
  const text = (left, down, anchor, words) => chart.append(svg("text", { x: left, y: down, "text-anchor": anchor }, words));
  const trace = (points) => "M" + points.map(([at, value]) => `${x(at).toFixed(1)},${y(value).toFixed(1)}`).join("L");
  const path = (className, d) => chart.append(svg("path", { class: className, d }));

  chart.replaceChildren();
  for (const value of [0, 1, 2, 3, 4].map((quarter) => (top * quarter) / 4)) {
    chart.append(svg("line", { class: "grid", x1: x(from), x2: x(to), y1: y(value), y2: y(value) }));
    text(MARGIN.left - 8, y(value) + 4, "end", label(value));
  }
  const every = Math.ceil((ticks.length * 56) / Math.max(x(to) - x(from), 1));
  for (const [at, words] of ticks.filter((_, index) => index % every === 0)) text(x(at), height - 4, "middle", words);

  return {
    band: (colour, upper, lower) => path(`area ${colour}`, `${trace([...upper, ...lower.toReversed()])}Z`),
    line(colour, points) {
      path(`wash ${colour}`, `${trace([[points[0][0], 0], ...points, [points.at(-1)[0], 0]])}Z`);
      path(`line ${colour}`, trace(points));
    },
    // Each rule rises to its own label, the furthest highest, so that no rule crosses a label.
    marks(marks) {
      const leftward = marks.some(([at]) => x(to) - x(at) < 80);
      marks.sort(([first], [second]) => (leftward ? first - second : second - first));
      marks.forEach(([at, words], row) => {
        const height = y(0) - 24 - 18 * row;
        chart.append(svg("line", { class: "mark", x1: x(at), x2: x(at), y1: y(0), y2: height }));
        text(x(at) + (leftward ? -5 : 5), height + 9, leftward ? "end" : "start", words);
      });
    },
    empty: (words) => text((x(from) + x(to)) / 2, y(top * 0.625) + 4, "middle", words),
    pointedAt(points) {
      if (!pointers.has(chart) || points.length === 0) return undefined;
      const distance = (point) => Math.abs(x(point.at) - pointers.get(chart));
      const nearest = points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
      chart.append(svg("line", { class: "mark", x1: x(nearest.at), x2: x(nearest.at), y1: y(0), y2: y(top) }));
      return nearest;
    },
    legend(...entries) {
      const spans = entries.filter(Boolean).map(([words, colour]) => html("span", colour, words));
      show(card.querySelector(".legend"), ...spans);
    },
  };
}

// A young node's data would be a sliver of the span that was chosen, so the axis grows with its age.
const fitSpan = (span, uptime) => SPANS.find((seconds) => seconds >= Math.min(span, uptime));

function timeAxis(span) {
  const ticks = [0, 1, 2, 3, 4].map((quarter) => (quarter - 4) * (span / 4));
  const words = (at) => (span > 3600 ? `${-at / 3600} h` : span > 120 ? `${-at / 60} min` : `${-at} s`);
  return { from: -span, to: 0, ticks: ticks.map((at) => [at, at === 0 ? "now" : `−${words(at)}`]) };
}

const ago = (point) => point && [`${duration(-point.at)} ago`];

function drawThroughput(card, rates, span) {
  const sources = ["memory", "disk", "peer", "origin"].filter((name) => name !== "peer" || rates.some((rate) => rate.peer));
  const top = 2 ** Math.ceil(Math.log2(Math.max(4096, ...rates.map((rate) => rate.total))));
  const chart = plot(card, { ...timeAxis(span), top, label: (value) => `${bytes(value)}/s` });
  const points = rates.length ? [{ ...rates[0], at: rates[0].from }, ...rates] : [];
  let lower = points.map((point) => [point.at, 0]);
  for (const source of rates.length ? sources : []) {
    const upper = lower.map(([at, below], index) => [at, below + points[index][source]]);
    chart.band(source, upper, lower);
    lower = upper;
  }
  if (!rates.some((rate) => rate.total)) chart.empty("No reads in this time");
  const pointed = chart.pointedAt(rates);
  chart.legend(ago(pointed), ...sources.map((name) => [pointed ? `${name} ${bytes(pointed[name])}/s` : name, name]));
}

function drawHitRatio(card, rates, span) {
  const chart = plot(card, { ...timeAxis(span), top: 1, label: percent });
  // An idle time has no ratio, and breaks the line.
  const runs = [[]];
  for (const rate of rates) {
    if (rate.hitRatio === null) runs.push([]);
    else if (runs.at(-1).length) runs.at(-1).push([rate.at, rate.hitRatio]);
    else runs.at(-1).push([rate.from, rate.hitRatio], [rate.at, rate.hitRatio]);
  }
  for (const run of runs.filter((run) => run.length)) chart.line("memory", run);
  if (!rates.some((rate) => rate.total)) chart.empty("No reads in this time");
  const pointed = chart.pointedAt(rates);
  chart.legend(ago(pointed), [pointed ? percent(pointed.hitRatio) : "of bytes served", "memory"]);
}

function drawCurve(card, advice, capacity) {
  const points = advice.curve.map((point) => ({ ...point, at: Math.log2(point.capacity_bytes) }));
  const [from, to] = points.length ? [Math.floor(points[0].at), Math.floor(points.at(-1).at) + 1] : [24, 30];
  const ticks = Array.from({ length: to - from + 1 }, (_, index) => [from + index, bytes(2 ** (from + index))]);
  const chart = plot(card, { from, to, ticks, top: 1, label: percent });
  if (points.length === 0) {
    chart.empty("No reads yet");
  } else {
    chart.line("disk", [...points.map((point) => [point.at, point.hit_ratio]), [to, points.at(-1).hit_ratio]]);
    const marks = [[Math.log2(capacity), "this cache"]];
    if (advice.verdict !== "not_enough_reads") marks.push([Math.log2(advice.enough_bytes), "enough"]);
    chart.marks(marks.filter(([at]) => at >= from && at <= to));
  }
  const pointed = chart.pointedAt(points);
  chart.legend([pointed ? `${percent(pointed.hit_ratio)} at ${bytes(pointed.capacity_bytes)}` : "starting empty", "disk"]);
}
