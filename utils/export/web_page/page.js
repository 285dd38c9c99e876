// The export's own page: a photo or the camera, with what the detector finds drawn on it.

const LONGEST_DRAWN = 1600; // pixels
const element = (id) => document.getElementById(id);
const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });

let detector;
let photo = null; // the File that is shown while the camera is off
let latestCall = 0; // of show()

function say(text, failed = false) {
  element("status").textContent = text;
  element("status").classList.toggle("failed", failed);
}

/** The same function, whose errors appear on the page. */
function reporting(action) {
  return (...values) => action(...values).catch((error) => say(error.message ?? String(error), true));
}

async function start() {
  if (location.protocol === "file:") {
    throw new Error(
      "Browsers run no model from a page that is opened as a file. Put this folder on any static host, " +
        "or run “python -m http.server --bind 127.0.0.1” in it and open http://127.0.0.1:8000.",
    );
  }
  detector = await (await import("./lookonce.js")).load();
  element("by-class").checked = Array.isArray(detector.conf);
  element("conf").value = Math.min(...[detector.conf].flat());
  element("look-label").hidden = !detector.hasSecondLook;
  element("controls").disabled = false;
  showConfidence();
  say("Choose a photo or drop one here, or start the camera.");

  element("choose").onclick = () => element("photo").click();
  element("photo").onchange = (event) => openPhoto(event.target.files[0]);
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    openPhoto(event.dataTransfer.files[0]);
  };
  element("camera").onclick = () => (video.srcObject ? stopCamera() : runCamera());
  element("conf").oninput = element("by-class").oninput = showConfidence;
  element("conf").onchange = element("by-class").onchange = element("look").onchange = () => openPhoto(photo);
}

function showConfidence() {
  const slider = element("conf");
  slider.disabled = element("by-class").checked;
  slider.nextElementSibling.value = slider.disabled ? "" : slider.valueAsNumber.toFixed(2);
}

const openPhoto = reporting(async (file) => {
  if (!file) return;
  stopCamera();
  photo = file;
  element("photo").value = ""; // so that the same file can be chosen again
  say("Looking…");
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none" }).catch(() => {
    element("picture").hidden = true;
    element("counts").replaceChildren();
    throw new Error(`${file.name}: this browser cannot read it as an image. Use a JPEG, a PNG or a WebP.`);
  });
  if (photo === file) await show(bitmap); // another may have been chosen meanwhile
});

const runCamera = reporting(async () => {
  if (!navigator.mediaDevices) throw new Error("Browsers give the camera only to a page on https:// or localhost.");
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } }).catch((error) => {
    throw new Error(`The camera did not start (${error.message}). Check that this page may use it.`);
  });
  stopCamera(); // a second click may have started one meanwhile
  photo = null;
  video.srcObject = stream;
  element("camera").textContent = "Stop the camera";
  try {
    await video.play();
    while (video.srcObject === stream) {
      if (!stream.active) throw new Error("The camera has stopped. Check its connection, and start it again.");
      await show(await createImageBitmap(video));
      await new Promise(requestAnimationFrame); // lets the page draw and take clicks, and rests in a hidden tab
    }
  } catch (error) {
    if (video.srcObject !== stream) return; // it was stopped on purpose
    stopCamera();
    throw error;
  }
});

function stopCamera() {
  for (const track of video.srcObject?.getTracks() ?? []) track.stop();
  video.srcObject = null;
  element("camera").textContent = "Start the camera";
}

async function show(bitmap) {
  const [call, began] = [++latestCall, performance.now()];
  const ownThresholds = Array.isArray(detector.conf) ? undefined : "auto"; // those of the export, if it was given some
  const conf = element("by-class").checked ? ownThresholds : element("conf").valueAsNumber;
  const found = await detector.detect(bitmap, { conf, refine: element("look").checked });
  if (call === latestCall) {
    say(`${found.length} found in ${Math.round(performance.now() - began)} ms`);
    draw(bitmap, found);
    listCounts(found);
  }
  bitmap.close();
}

function draw(bitmap, found) {
  const canvas = element("picture");
  const longSide = Math.max(bitmap.width, bitmap.height);
  const zoom = Math.min(LONGEST_DRAWN / longSide, 1);
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * zoom));
  const context = Object.assign(canvas, { width, height, hidden: false }).getContext("2d");
  context.scale(zoom, zoom);
  context.drawImage(bitmap, 0, 0);
  const textHeight = Math.max(longSide / 50, 11);
  Object.assign(context, { font: `${textHeight}px system-ui`, textBaseline: "top", lineWidth: textHeight / 7 });

  for (const { name, classId, confidence, xyxy, keypoints } of [...found].reverse()) {
    const [left, top, right, bottom] = xyxy;
    context.strokeStyle = context.fillStyle = detector.colors[classId];
    context.strokeRect(left, top, right - left, bottom - top);
    if (keypoints) drawKeypoints(context, keypoints);
    const caption = `${name} ${confidence.toFixed(2)}`;
    const captionTop = Math.max(top - textHeight, 0);
    context.fillRect(left, captionTop, context.measureText(caption).width, textHeight);
    context.fillStyle = "black";
    context.fillText(caption, left, captionTop);
  }
}

function drawKeypoints(context, points) {
  const isSeen = ([, , confidence]) => confidence >= detector.keypoints.confident;
  for (const [x, y] of points.filter(isSeen)) {
    context.beginPath();
    context.arc(x, y, 2 * context.lineWidth, 0, 2 * Math.PI);
    context.fill();
  }
  const limbs = detector.keypoints.skeleton.map((pair) => pair.map((index) => points[index]));
  for (const ends of limbs.filter((limb) => limb.every(isSeen))) {
    context.beginPath();
    for (const [x, y] of ends) context.lineTo(x, y);
    context.stroke();
  }
}

function listCounts(found) {
  const items = detector.names.flatMap((name, classId) => {
    const count = found.filter((object) => object.classId === classId).length;
    if (!count) return [];
    const item = Object.assign(document.createElement("li"), { textContent: `${name}: ${count}` });
    item.style.borderColor = detector.colors[classId];
    return [item];
  });
  element("counts").replaceChildren(...items);
}

reporting(start)();
