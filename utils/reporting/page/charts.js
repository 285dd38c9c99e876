// Elements and charts. Text only ever becomes a text node, so no name can be markup.
const PALETTE = ["#228be6", "#e8590c", "#2f9e44", "#be4bdb", "#e64980", "#1098ad", "#f59f00", "#74b816", "#7950f2", "#868e96"];

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children.flat(2).filter(child => child || child === 0));
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const fixed = (value, digits = 3) => (value == null ? "–" : value.toFixed(digits));
const percent = value => (Number.isFinite(value) ? `${Math.round(100 * value)}%` : "–");
const whole = value => value.toLocaleString("en");
const dot = color => html("span", { class: "dot", style: `background:${color}` });
const note = text => html("p", { class: "soft" }, text);
const card = (title, ...children) => html("div", { class: "card" }, html("h3", {}, title), ...children);
const grid = (...children) => html("div", { class: "grid" }, ...children);

function commandBox(text, id) {
  const [code, copy] = [html("code", id ? { id } : {}, text), html("button", { "aria-label": "Copy the command" }, "Copy")];
  copy.onclick = () => {
    getSelection().selectAllChildren(code);  // so that it can be copied by hand, where the browser refuses
    navigator.clipboard?.writeText(code.textContent).catch(() => {});
  };
  return html("div", { class: "command" }, code, copy);
}

// Each series is [name, [[x, y], ...]].
function lineChart(title, series, xTitle, yTop) {
  const [width, height, left, bottom] = [380, 230, 36, 34];
  const points = series.flatMap(([, line]) => line);
  const xStep = niceStep(Math.max(...points.map(point => point[0]), 1));
  const yStep = niceStep(yTop || Math.max(...points.map(point => point[1]), 0.01));
  const ticks = (step, axis, least) => {
    const most = least || Math.max(...points.map(point => point[axis]), step);
    return Array.from({ length: Math.ceil(most / step - 1e-9) + 1 }, (_, index) => +(index * step).toPrecision(6));
  };
  const [xs, ys] = [ticks(xStep, 0), ticks(yStep, 1, yTop)];
  const x = value => left + (value / xs.at(-1)) * (width - left - 14);
  const y = value => height - bottom - (value / ys.at(-1)) * (height - bottom - 8);
  const chart = svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title}: ${series.map(([name]) => name).join(", ")}, by ${xTitle}` },
    ys.map(value => [
      svg("line", { x1: left, x2: x(xs.at(-1)), y1: y(value), y2: y(value), stroke: "var(--line)" }),
      svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, value),
    ]),
    xs.map(value => svg("text", { x: x(value), y: height - bottom + 15, "text-anchor": "middle" }, value)),
    svg("text", { x: (width + left) / 2, y: height - 3, "text-anchor": "middle" }, xTitle),
    series.map(([, line], index) => [
      svg("polyline", { points: line.map(([a, b]) => [x(a), y(b)]).join(" "), fill: "none", stroke: PALETTE[index], "stroke-width": 1.8 }),
      ...(line.length < 30 ? line.map(([a, b]) => svg("circle", { cx: x(a), cy: y(b), r: 2.8, fill: PALETTE[index] })) : []),
    ]));
  return [chart, html("div", { class: "legend" }, series.map(([name], index) => html("span", {}, dot(PALETTE[index]), name.slice(0, 30))))];
}

function niceStep(most) {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  return power * [1, 2, 5, 10].find(factor => factor * power * 5 >= most - 1e-9);
}

// Each row is [name, value, text, colour].
function bars(rows, most = Math.max(...rows.map(row => row[1]), 1e-9)) {
  return html("div", { class: "bars" }, rows.map(([name, value, text, color]) => [
    html("span", {}, name),
    html("i", { style: `width:${(100 * (value || 0)) / most}%;background:${color || PALETTE[0]}` }),
    html("output", {}, text),
  ]));
}

function table(titles, rows, attributes = {}) {
  const cell = value => (value instanceof HTMLTableCellElement ? value : html("td", {}, value));
  return html("div", { class: "scroll", tabindex: 0 }, html("table", attributes,
    html("thead", {}, html("tr", {}, titles.map(title => html("th", {}, html("span", {}, title))))),
    html("tbody", {}, rows.map(row => html("tr", {}, row.map(cell))))));
}
