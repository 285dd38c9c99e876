// Objects, their points and their captions, as SVG in an image's own pixels.
function rectangle([left, top, right, bottom], stroke, attributes, title) {
  const shape = { x: left, y: top, width: Math.max(right - left, 1), height: Math.max(bottom - top, 1) };
  return svg("rect", { ...shape, stroke, "stroke-width": 2, ...attributes }, title && svg("title", {}, title));
}

// `lines` are an object's shape, each as x and y in turn, and then its keypoints. With none, it is the box.
function outline(box, lines, stroke, attributes, title) {
  if (!lines?.length) return rectangle(box, stroke, attributes, title);
  const d = lines.filter(line => !isPoint(line)).map(line => `M${line.join(" ")}`).join("");
  return svg("path", { d, stroke, "stroke-width": 2, ...attributes }, title && svg("title", {}, title));
}

const isPoint = line => line.length === 3;  // x, y, and whether it is seen
const pointColor = number => PALETTE[number % PALETTE.length];

// The keypoints of a detection and of its label, either of which may be absent. A labelled point is scored even if the model doubts it.
function pointPairs(foundLines, labelLines) {
  const [found, labelled] = [foundLines, labelLines].map(lines => lines?.filter(isPoint) ?? []);
  return data.findings.points.map(({ name }, number) => {
    const label = labelled[number]?.[2] ? labelled[number] : null;
    const point = label || found[number]?.[2] ? found[number] : null;
    return { name, color: pointColor(number), label, point, error: label && point && Math.hypot(point[0] - label[0], point[1] - label[1]) };
  }).filter(({ label, point }) => label || point);
}

// A labelled point is a ring and the model's a dot. The line between them is the error.
function pointMarks(pairs, unit) {
  return pairs.map(({ name, color, label, point, error }) => svg("g", { class: "point", stroke: color, "stroke-width": unit / 7 },
    svg("title", {}, error == null ? name : `${name}: ${fixed(error, 0)} px off`),
    label && point && svg("line", { x1: label[0], y1: label[1], x2: point[0], y2: point[1] }),
    label && svg("circle", { cx: label[0], cy: label[1], r: unit / 2.2, fill: "#fff6" }),
    point && svg("circle", { cx: point[0], cy: point[1], r: unit / 3.5, fill: color, stroke: "#000", "stroke-width": unit / 14 })));
}

// For `captions`.
function pointNames(pairs, unit) {
  return pairs.map(({ name, label, point }) => {
    const [x, y] = label ?? point;
    return [[x + unit / 2, y - unit / 4, x, y], name.slice(0, 24), "#fff"];
  });
}

// Each item is [box, text, colour]. A caption takes the first place by its box that is free and in view, if any is.
function captions(items, [viewLeft, viewTop, viewRight, viewBottom], unit) {
  const taken = [];
  return items.flatMap(([[left, top, , bottom], text, fill]) => {
    const width = 0.6 * unit * text.length;
    const x = Math.max(Math.min(left, viewRight - width), viewLeft);
    const isFree = y => y - unit >= viewTop && y <= viewBottom &&
      taken.every(([otherX, otherY, otherWidth]) => Math.abs(y - otherY) > 1.2 * unit || x > otherX + otherWidth || otherX > x + width);
    const y = [top - unit / 4, bottom + unit, top + unit, bottom - unit / 4, top - 1.5 * unit, bottom + 2.3 * unit].find(isFree);
    if (y === undefined) return [];
    taken.push([x, y, width]);
    return [svg("text", { x, y, fill, textLength: width, "font-size": unit, "stroke-width": unit / 6 }, text)];
  });
}
