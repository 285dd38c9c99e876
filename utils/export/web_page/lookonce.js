// A Lookonce detector in the browser. It takes the steps that Python takes, with the constants from model.json.
//
//   import { load } from "./best_web/lookonce.js";
//   const detector = await load();
//   for (const { name, confidence, xyxy } of await detector.detect(file)) console.log(name, confidence, xyxy);

import { InferenceSession, Tensor } from "./onnxruntime.js";
import { clip, cutCrop, networkFloats, range, readPicture, scaleImage } from "./pixels.js";

const FORMAT = 1; // of model.json

/** The detector in this module's folder. */
export async function load() {
  const card = await (await fetchOwn("model.json", { cache: "no-cache" })).json();
  if (card.format !== FORMAT) throw new Error("model.json is from another release of Lookonce. Reload the page.");
  const network = await openNetwork(card.network);
  const look = card.look && { ...card.look, run: await openNetwork(card.look.network) };

  /** The objects in a File, a Blob, ImageData, or an <img>, <video> or <canvas>. The most confident comes first. */
  async function detect(source, { refine = true, ...options } = {}) {
    const isRefined = refine && look;
    const nms = nmsSettings(card, isRefined ? look : card, options);
    const [picture, size] = await readPicture(source);
    if (!isRefined) return firstLook(card, network, scaleImage(picture, size, card.imgsz), size, nms);

    const detailed = scaleImage(picture, size, clip(Math.max(...size), card.imgsz, look.detail * card.imgsz));
    // Weaker objects are kept too, where the second look could raise them above the threshold.
    const loosened = (value) => Math.min(value, Math.max(value ** (1 / (1 - look.mostTrust)), look.lowestConfidence));
    const image = scaleImage(detailed, size, card.imgsz);
    const found = await firstLook(card, network, image, size, { ...nms, conf: nms.conf.map(loosened) });
    await secondLook(card, look, detailed, size, found);
    const passing = found.filter((object) => object.confidence > nms.conf[object.classId] && area(object.xyxy) > 0);
    return suppress(passing, nms); // two loose boxes on one object now coincide
  }

  const { names, colors, keypoints } = card;
  return { detect, names, colors, keypoints, conf: (look ?? card).conf, hasSecondLook: Boolean(look) };
}

/** A call's options, over those of the export. The model has other thresholds with its second look than without. */
function nmsSettings(card, stage, options) {
  const { conf = stage.conf, iou = card.iou, maxDet = card.maxDet, agnostic = card.agnostic, ...others } = options;
  const [unknown] = Object.keys(others);
  if (unknown) throw new Error(`${unknown} is not an option. They are conf, iou, maxDet, agnostic and refine.`);
  const given = conf === "auto" ? stage.thresholds : conf;
  const byClass = Array.isArray(given) ? given : card.names.map(() => given);
  const isShare = (value) => typeof value === "number" && value >= 0 && value <= 1;
  if (byClass.length !== card.names.length || !byClass.every(isShare)) {
    throw new Error('conf takes "auto", a number from 0 to 1, or an array with one for each class.');
  }
  if (!isShare(iou) || !(maxDet >= 1)) throw new Error("iou takes a number from 0 to 1, and maxDet one from 1.");
  return { conf: byClass, iou, maxDet, agnostic, maxCandidates: card.maxCandidates };
}

async function fetchOwn(name, options) {
  const response = await fetch(new URL(name, import.meta.url), options);
  if (!response.ok) throw new Error(`${response.url}: HTTP ${response.status}. Upload all of the export's folder.`);
  return response;
}

/** A function from one image's floats, and its size, to the network's output. */
async function openNetwork(name) {
  const session = await InferenceSession.create(await (await fetchOwn(name)).arrayBuffer());
  return async (floats, [width, height]) => {
    const { output0 } = await session.run({ images: new Tensor(floats, [1, 3, height, width]) });
    return output0;
  };
}

/** Letterbox, network and NMS. `size` is the original's, in whose pixels the objects are given. */
async function firstLook(card, network, image, size, nms) {
  const scaled = [image.width, image.height];
  const padded = scaled.map((side) => Math.ceil(side / card.stride) * card.stride);
  const shift = scaled.map((side, axis) => (card.centered ? (padded[axis] - side) / 2 : 0));
  const toOriginal = (value, axis) => ((value - shift[axis]) * size[axis]) / scaled[axis];
  const { data, dims } = await network(networkFloats(image, padded, shift.map(Math.floor), card.padValue), padded);

  // The output is (1, fields, cells): cx, cy, w, h, each class's score, and each keypoint's x, y and confidence.
  const [cellCount, classCount] = [dims[2], card.names.length];
  const field = (index, cell) => data[index * cellCount + cell];
  const candidates = [];
  for (let cell = 0; cell < cellCount; cell++) {
    let classId = 0;
    for (let other = 1; other < classCount; other++) {
      if (field(4 + other, cell) > field(4 + classId, cell)) classId = other;
    }
    const confidence = field(4 + classId, cell);
    if (!(confidence > nms.conf[classId])) continue;

    const edge = (axis, sign) => toOriginal(field(axis, cell) + (sign * field(2 + axis, cell)) / 2, axis);
    const xyxy = clipBox([edge(0, -1), edge(1, -1), edge(0, 1), edge(1, 1)], size);
    const object = { name: card.names[classId], classId, confidence, xyxy };
    if (card.keypoints) {
      object.keypoints = range(card.keypoints.count).map((point) => {
        const [x, y, seen] = range(3).map((offset) => field(4 + classCount + 3 * point + offset, cell));
        return [toOriginal(x, 0), toOriginal(y, 1), seen];
      });
    }
    if (area(xyxy) > 0) candidates.push(object);
  }
  return suppress(candidates, nms);
}

/** Cut the most confident objects out closely, and let a small network move and rescore each. It changes `found`. */
async function secondLook(card, look, image, size, found) {
  const isWorthIt = (object) => object.confidence > look.lowestConfidence && look.classes.includes(object.classId);
  const scale = [image.width / size[0], image.height / size[1]];
  const cropSize = [look.cropSide, look.cropSide];
  const copies = [image];
  for (const object of found.filter(isWorthIt).slice(0, look.mostCrops)) {
    const { xyxy, classId, keypoints = [] } = object;
    const sides = range(2).map((axis) => Math.max(xyxy[axis + 2] - xyxy[axis], look.shortestSide));
    const spans = sides.map((side) => side * (1 + 2 * look.margin));
    const corner = range(2).map((axis) => (xyxy[axis] + xyxy[axis + 2] - spans[axis]) / 2);
    const frame = [...corner, ...spans].map((value, index) => value * scale[index % 2]);
    const crop = cutCrop(copies, frame, look.cropSide, card.padValue);
    const { data } = await look.run(networkFloats(crop, cropSize), cropSize);

    // The output has x, y, x² and y² in the crop, for each of the four sides and each keypoint. Then come the scores.
    const variance = (point, axis) => Math.max(data[4 * point + 2 + axis] - data[4 * point + axis] ** 2, 0);
    const share = (ownVariance) => look.detectorSpread ** 2 / (look.detectorSpread ** 2 + ownVariance);
    const seenAt = (point, axis) => corner[axis] + data[4 * point + axis] * spans[axis];

    // Each side moves as far towards what was seen as that is sure.
    const [x1, y1, x2, y2] = range(4).map((side) => seenAt(side, side % 2));
    const seenBox = [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
    const sideShares = range(4).map((side) => share(variance(side, side % 2)));
    object.xyxy = clipBox(xyxy.map((value, side) => between(value, seenBox[side], sideShares[side])), size);
    let sureness = average(sideShares, [1, 1, 1, 1]);
    if (keypoints.length) {
      const shares = keypoints.map((_, index) => share(variance(4 + index, 0) + variance(4 + index, 1)));
      for (const [index, point] of keypoints.entries()) {
        for (const axis of [0, 1]) point[axis] = between(point[axis], seenAt(4 + index, axis), shares[index]);
      }
      sureness = average(shares, keypoints.map(([, , seen]) => seen + 1e-6));
    }
    const score = data[4 * (4 + keypoints.length) + classId] * Math.min(sureness / look.fullSureness, 1) ** 2;
    object.confidence = object.confidence ** (1 - look.trust[classId]) * score ** look.trust[classId];
  }
}

/** Greedy non-maximum suppression. */
function suppress(candidates, { iou, maxDet, agnostic, maxCandidates }) {
  const kept = [];
  for (const object of candidates.sort((a, b) => b.confidence - a.confidence).slice(0, maxCandidates)) {
    const removes = (rival) => (agnostic || rival.classId === object.classId) && overlap(rival.xyxy, object.xyxy) > iou;
    if (kept.length < maxDet && !kept.some(removes)) kept.push(object);
  }
  return kept;
}

/** IoU. */
function overlap(a, b) {
  const shared = area([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
  return shared / (area(a) + area(b) - shared);
}

const area = (xyxy) => Math.max(xyxy[2] - xyxy[0], 0) * Math.max(xyxy[3] - xyxy[1], 0);
const clipBox = (xyxy, size) => xyxy.map((value, index) => clip(value, 0, size[index % 2]));
const between = (before, after, share) => before + share * (after - before);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const average = (values, weights) => sum(values.map((value, index) => value * weights[index])) / sum(weights);
