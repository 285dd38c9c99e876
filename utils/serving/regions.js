// Lines and zones as data. A region is {kind, name, points}, and a point is [x, y] as shares of the frame.
"use strict";

const FEWEST_POINTS = { line: 2, zone: 3 };
const MAX_SHARE = 2;  // as in utils/settings/regions.py: where a file has a larger x, all its xs are pixels; so for y
const inPixels = (region, axis) => region.points.some(point => Math.abs(point[axis]) > MAX_SHARE);
const hasPixels = region => inPixels(region, 0) || inPixels(region, 1);
const rounded = number => Math.round(number * 1e4) / 1e4;

// The frame's width and height, in the region's own units.
const frameFor = (region, size) => [0, 1].map(axis => inPixels(region, axis) ? size[axis] : 1);

// Shares still hold if the camera's size is changed. One that lies far outside the frame cannot be written so.
function convertToShares(region, size) {
  const [width, height] = frameFor(region, size);
  const points = region.points.map(([x, y]) => [rounded(x / width), rounded(y / height)]);
  if (hasPixels(region) && !hasPixels({ points })) region.points = points;
}

function freeName(kind, regions) {
  let number = 1;
  while (regions.some(region => region.name === kind + number)) number++;
  return kind + number;
}

// Above zero if c lies on one side of the line from a to b, and below zero on the other.
const side = (a, b, c) => (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]);
const cross = ([a, b], [c, d]) => side(a, b, c) * side(a, b, d) < 0 && side(c, d, a) * side(c, d, b) < 0;

// Why the server would refuse a region, or "".
function faultOf({ kind, name, points }, regions) {
  if (!name) return `A ${kind} has no name. Give it one.`;
  if (regions.filter(other => other.name === name).length > 1) return `Two are named ${name}. Rename one.`;
  if (kind === "line") return `${points[0]}` === `${points[1]}` ? `Both ends of ${name} are one point. Move one.` : "";
  const sides = points.map((point, index) => [point, points[(index + 1) % points.length]]);
  if (sides.some(one => sides.some(other => cross(one, other)))) return `The sides of ${name} cross. Move a corner.`;
  const doubledArea = sides.reduce((sum, [a, b]) => sum + side([0, 0], a, b), 0);
  return Math.abs(doubledArea) < 1e-9 ? `${name} has no area. Move a corner.` : "";
}

// Always in quotes, so that no name is read as anything but text. YAML allows fewer bare characters than JSON does.
function quoted(name) {
  const escaped = character => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(name).replace(/[\u007f-\u009f\u2028\u2029\ufeff-\uffff]/g, escaped);
}

function regionLines(regions, indent) {
  return ["line", "zone"].flatMap(kind => {
    const own = regions.filter(region => region.kind === kind);
    const pointsText = region => JSON.stringify(region.points).replaceAll(",", ", ");
    const lines = own.map(region => `${indent}  ${quoted(region.name)}: ${pointsText(region)}`);
    return [`${indent}${kind}:${own.length ? "" : " []"}`, ...lines];
  });
}

// With no address in it: the server never tells one, since it may hold a password.
function yamlOf(cameras) {
  const named = cameras.filter(camera => camera.is_named);
  const unnamed = cameras.find(camera => !camera.is_named);
  return [
    "detect:",
    ...(unnamed ? regionLines(unnamed.regions, "  ") : []),
    ...(named.length ? ["  sources:"] : []),
    ...named.flatMap(camera => [`    ${quoted(camera.name)}:`, ...regionLines(camera.regions, "      ")]),
    "",
  ].join("\n");
}
