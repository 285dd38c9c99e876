// From a picture to a network's input. An image is {width, height, data}, with four bytes for each pixel: RGBA.
// Scaling is done here, as OpenCV does it. A canvas scales differently in each browser, and that moves the boxes.

const LONGEST_CANVAS = 4096; // phones refuse larger ones, so the browser shrinks a picture to this first

/** The upright image, and the [width, height] of the original. */
export async function readPicture(source) {
  const bitmap = await createImageBitmap(source, { colorSpaceConversion: "none" }); // training ignores colour profiles
  const size = [bitmap.width, bitmap.height];
  const [width, height] = fittedSize(size, Math.min(Math.max(...size), LONGEST_CANVAS));
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return [context.getImageData(0, 0, width, height), size];
}

/** `size` is the original's, of which `image` may be a reduced copy. */
export function scaleImage(image, size, longSide) {
  const [width, height] = fittedSize(size, longSide);
  if (width === image.width && height === image.height) return image;
  const taps = Math.max(image.width, image.height) > longSide ? shrinkingTaps : enlargingTaps;
  return resample(image, taps(image.width, width), taps(image.height, height));
}

/** A square crop of a frame, [left, top, width, height]. `copies` holds the image, and gains its halved copies. */
export function cutCrop(copies, frame, side, padValue) {
  const halvings = Math.floor(Math.log2(Math.max(Math.min(frame[2], frame[3]) / side, 1)));
  while (copies.length <= halvings && Math.min(copies.at(-1).width, copies.at(-1).height) > 1) {
    const last = copies.at(-1);
    const halving = (length) => shrinkingTaps(length - (length % 2), Math.floor(length / 2));
    copies.push(resample(last, halving(last.width), halving(last.height)));
  }
  const level = Math.min(halvings, copies.length - 1);
  const [left, top, width, height] = frame.map((value) => value / 2 ** level);
  const taps = (start, length) => range(side).map((index) => linearTap(start + ((index + 0.5) * length) / side));
  return resample(copies[level], taps(left, width), taps(top, height), padValue);
}

/** (3, height, width) floats from 0 to 1, with the image at `left` and `top` and padding around it. */
export function networkFloats(image, [width, height], [left, top] = [0, 0], padValue = 0) {
  const { data, width: columns, height: rows } = image;
  const floats = new Float32Array(3 * height * width).fill(padValue / 255);
  for (let channel = 0; channel < 3; channel++) {
    for (let y = 0; y < rows; y++) {
      const start = (channel * height + top + y) * width + left;
      for (let x = 0; x < columns; x++) floats[start + x] = data[4 * (y * columns + x) + channel] / 255;
    }
  }
  return floats;
}

export const range = (count) => [...Array(count).keys()];
export const clip = (value, low, high) => Math.min(Math.max(value, low), high);

function fittedSize(size, longSide) {
  const roundToEven = (value) => (value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value)); // as Python does
  return size.map((side) => Math.max(roundToEven(side * (longSide / Math.max(...size))), 1));
}

// A tap says how one new row or column is mixed: from the old one at `first` and those after it, by `weights`.

/** Each is the mean of what it covers. */
function shrinkingTaps(length, count) {
  const step = length / count;
  return range(count).map((index) => {
    const [start, end] = [index * step, Math.min((index + 1) * step, length)];
    const first = Math.floor(start);
    const share = (offset) => (Math.min(first + offset + 1, end) - Math.max(first + offset, start)) / step;
    return { first, weights: range(Math.ceil(end) - first).map(share).map(Math.fround) };
  });
}

function enlargingTaps(length, count) {
  return range(count).map((index) => linearTap(clip(((index + 0.5) * length) / count, 0.5, length - 0.5)));
}

/** Between the two pixels whose centres lie around this place. */
function linearTap(place) {
  const first = Math.floor(place - 0.5);
  const share = place - 0.5 - first;
  return { first, weights: [1 - share, share] };
}

/** What lies outside the image counts as `padValue`. */
function resample({ data, width, height }, columnTaps, rowTaps, padValue = 0) {
  const result = new Uint8ClampedArray(4 * columnTaps.length * rowTaps.length);
  // The array rounds a tie to the even value. So does OpenCV, except where it halves an image: there it rounds up.
  const nudge = [columnTaps, rowTaps].every((taps) => taps[0].weights[0] === 0.5) ? 0.01 : 0;
  let target = 0;
  for (const { first: top, weights: rowWeights } of rowTaps) {
    for (const { first: left, weights: columnWeights } of columnTaps) {
      let red = padValue + nudge;
      let green = red;
      let blue = red;
      const bottom = Math.min(top + rowWeights.length, height);
      const right = Math.min(left + columnWeights.length, width);
      for (let y = Math.max(top, 0); y < bottom; y++) {
        for (let x = Math.max(left, 0); x < right; x++) {
          const weight = rowWeights[y - top] * columnWeights[x - left];
          const source = 4 * (y * width + x);
          red += weight * (data[source] - padValue);
          green += weight * (data[source + 1] - padValue);
          blue += weight * (data[source + 2] - padValue);
        }
      }
      result[target] = red;
      result[target + 1] = green;
      result[target + 2] = blue;
      target += 4;
    }
  }
  return { data: result, width: columnTaps.length, height: rowTaps.length };
}
