// The page of the cameras: it asks the server for totals and pictures, and keeps the YAML up to date.
"use strict";

const PAUSE_MS = 250;  // between two rounds of requests
const byId = id => document.getElementById(id);
const views = [];
let token = "";

class Refused extends Error {}

async function ask(route) {
  const response = await fetch(route, { headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (response.status === 401) {
    byId("login").hidden = false;
    throw new Refused(token ? "That token is wrong. Give the one that the server was started with." : "This server needs its token.");
  }
  if (!response.ok) throw new Refused((await response.json()).detail);
  return response;
}

function showRegions() {
  const cameras = views.map(view => view.camera);
  const everyRegion = cameras.flatMap(camera => camera.regions);
  const kindFault = ({ name, kind }) =>
    everyRegion.some(other => other.name === name && other.kind !== kind) ? `${name} names a line and a zone. Rename one.` : "";
  const faults = cameras.flatMap(({ name, regions }) =>
    regions.map(region => faultOf(region, regions) || kindFault(region)).filter(Boolean).map(fault => `${name}: ${fault}`));
  byId("fault").textContent = faults[0] ?? "";
  byId("yaml").value = faults.length ? "" : yamlOf(cameras);
  byId("copy").disabled = faults.length > 0;
  byId("copy").textContent = "Copy";
  for (const view of views) {
    view.drawRegions();
    view.listRegions();
  }
}

// At first, and whenever a camera has sent its first frame, which tells its size.
async function loadRegions() {
  const cameras = await (await ask("regions")).json();
  if (!views.length) {
    const shared = cameras.find(camera => !camera.is_named)?.regions;  // sources with no name have the same ones
    views.push(...cameras.map(camera => new CameraView(camera.is_named ? camera : { ...camera, regions: shared }, showRegions)));
    byId("cameras").append(...views.map(view => view.element));
    byId("settings").hidden = false;
  }
  for (const { camera } of views) {
    camera.size = cameras.find(other => other.name === camera.name)?.size;
    if (camera.size && camera.is_named) camera.regions.forEach(region => convertToShares(region, camera.size));
  }
  showRegions();
}

async function update() {
  const report = await (await ask("counts")).json();
  const stateOf = view => report.sources[view.camera.name];
  const names = Object.keys(report.sources);
  if (views.length && (names.length !== views.length || !views.every(stateOf))) return location.reload();  // other cameras
  if (!views.length || views.some(view => !view.camera.size && stateOf(view).frames)) await loadRegions();
  await Promise.all(views.map(async view => {
    const state = stateOf(view), box = view.element.getBoundingClientRect();
    view.showCounts(state, report.counts_by_source[view.camera.name]);
    const isInSight = box.bottom > 0 && box.top < innerHeight;
    if (!state.frames || state.frames === view.shownFrames || (view.shownFrames && !isInSight)) return;
    view.showPicture(await (await ask(`frame?source=${encodeURIComponent(view.camera.name)}`)).blob());
    view.shownFrames = state.frames;
  }));
}

// A server that was started again may count what was drawn here.
async function markCounted() {
  const cameras = await (await ask("regions")).json();
  for (const { camera } of views) {
    const counted = cameras.find(other => other.name === camera.name)?.regions ?? [];
    for (const region of camera.regions) {
      region.isEdited &&= !counted.some(other => other.name === region.name && `${other.points}` === `${region.points}`);
    }
  }
}

async function keepUpdating() {
  const status = byId("status");
  try {
    if (!document.hidden && byId("login").hidden) {
      await update();
      if (status.textContent) await markCounted();
      status.textContent = "";
    }
  } catch (error) {
    status.textContent = error instanceof Refused ? error.message : "The server gives no answer. Trying again.";
  }
  setTimeout(keepUpdating, PAUSE_MS);
}

byId("login").onsubmit = event => {
  event.preventDefault();
  token = byId("token").value.trim().replace(/[^!-~]/g, "?");  // no header can hold those, so it is wrong anyway
  byId("login").hidden = true;
};
byId("copy").onclick = async () => {
  byId("yaml").select();
  // Over plain HTTP from another machine, a page has only the older way.
  const isCopied = await navigator.clipboard?.writeText(byId("yaml").value).then(() => true, () => false) || document.execCommand("copy");
  byId("copy").textContent = isCopied ? "Copied" : "Press Ctrl-C";
};
document.onkeydown = event => {
  const drawing = views.filter(view => view.draft);
  if (event.key === "Escape") drawing.forEach(view => view.setDraft(null));
  if (event.key === "Enter" && drawing.length) {
    event.preventDefault();  // the button that began the zone would begin another
    drawing.forEach(view => view.finishDraft());
  }
};
keepUpdating();
