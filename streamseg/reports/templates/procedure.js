const PAGE_SIZE = 60;
const SEEK_OFFSET_SECONDS = 0.002; // from the frame's start, so that rounding cannot select the previous frame
const STATUSES = ["undecided", "accepted", "rejected", "merged"];

const query = (selector) => document.querySelector(selector);
const { review: emptyReview, details, noun, endSeconds, outOfBody } = JSON.parse(query("#data").textContent);
const review = new Review(emptyReview);
const { findings } = review;
const getScore = (finding) => details[finding.id].score;
const getDuration = (finding) => finding.last_seconds - finding.first_seconds + 1 / emptyReview.source.fps;
const getLabel = (finding) => details[finding.id].name ?? `${noun} ${finding.id}`;
function getImages(finding) {
  const element = document.getElementById(`images-${finding.id}`);
  // Without a following node, the element may be only partly parsed.
  const [plain, outlined, first, last] = element?.nextSibling ? JSON.parse(element.textContent) : [];
  return { plain, outlined, first, last };
}

const SORT_KEYS = {
  score: (finding) => -getScore(finding),
  time: (finding) => finding.first_seconds,
  duration: (finding) => -getDuration(finding),
  confidence: (finding) => -details[finding.id].confidence,
  area: (finding) => -details[finding.id].share_of_picture,
};

let video = query("video");
let sorted = []; // every finding, in the grid's order
let listed = []; // those of `sorted` that pass the filters
let selected = null;
let pageIndex = 0;
let playheadSeconds = 0;
const timeline = query("#timeline") && new Timeline(query("#timeline"), findings, getScore, { onSelect: (finding) => select(finding, { scroll: false }), onSeek: seek });

// Playback

function showPlayhead(seconds) {
  playheadSeconds = seconds;
  timeline?.movePlayhead(seconds);
  if (timeline) query("#position").textContent = formatTime(seconds, { tenths: true });
}

function seek(seconds) {
  showPlayhead(Math.max(seconds, 0));
  if (video) video.currentTime = playheadSeconds - video.dataset.start + SEEK_OFFSET_SECONDS;
}

// `timeupdate` fires only about four times a second, so a playing video is read directly.
// With --start, the overlay video begins later than the source.
const getVideoSeconds = () => video.currentTime + Number(video.dataset.start);
const getPlayheadSeconds = () => (video?.readyState ? getVideoSeconds() : playheadSeconds);
const play = () => video?.play().catch(() => {}); // the next key may pause it before it has started

// Selection

function select(finding, { scroll = true } = {}) {
  if (!finding) return;
  const hadCardFocus = document.activeElement.matches(".card");
  selected = finding;
  if (listed.includes(finding)) pageIndex = Math.floor(listed.indexOf(finding) / PAGE_SIZE);
  video?.pause();
  seek(finding.best_seconds);
  render();
  const card = query(".card[aria-current]");
  if (hadCardFocus) card?.focus({ preventScroll: true });
  // On a small screen, scrolling to the card would hide the selected finding's controls.
  if (getComputedStyle(query("#detail")).position === "sticky") card?.scrollIntoView({ block: "nearest" });
  if (scroll) query("#detail").scrollIntoView({ block: "nearest" });
}

function stepInList(direction) {
  const candidates = direction > 0 ? sorted : sorted.toReversed();
  const passing = new Set(listed);
  select(candidates.slice(candidates.indexOf(selected) + 1).find((finding) => passing.has(finding)));
}

function stepInTime(direction) {
  const seconds = getPlayheadSeconds();
  const isAtSelected = selected && seconds >= selected.first_seconds - 0.05 && seconds <= selected.last_seconds + 0.05;
  const compare = (a, b) => direction * (a.first_seconds - b.first_seconds || a.id - b.id);
  const origin = isAtSelected ? selected : { first_seconds: seconds, id: 0 };
  select(listed.toSorted(compare).find((finding) => compare(finding, origin) > 0), { scroll: false });
}

// Rendering

function filterAndSort() {
  const getKey = SORT_KEYS[query("#sort").value];
  const [status, minDuration, minScore] = ["#status", "#min-duration", "#min-score"].map((selector) => query(selector)?.value);
  sorted = findings.toSorted((a, b) => getKey(a) - getKey(b));
  listed = sorted.filter(
    (finding) =>
      (!status || review.getStatus(finding) === status) &&
      getDuration(finding) >= Number(minDuration ?? 0) - 1e-4 &&
      getScore(finding) >= Number(minScore),
  );
}

function formatStatus(finding) {
  const status = review.getStatus(finding);
  return status === "merged" ? `merged into ${finding.merged_into}` : status;
}

function createCard(finding) {
  const { score, name, has_images } = details[finding.id];
  const { outlined } = getImages(finding);
  const heading = name ?? `#${finding.id} · ${formatTime(finding.first_seconds)}`;
  const metrics = `score ${score.toFixed(score < 10 ? 2 : 0)}${timeline ? ` · ${getDuration(finding).toFixed(1)} s` : ""}`;
  const card = createElement(
    "button",
    { type: "button", className: "card", id: `finding-${finding.id}`, onclick: () => select(finding) },
    outlined ? createElement("img", { src: outlined, alt: "" }) : createElement("span", { className: "no-image" }, has_images ? "Loading" : "No image"),
    createElement("b", {}, heading),
    createElement("span", {}, metrics),
    createElement("span", { className: "badge" }, formatStatus(finding)),
  );
  card.dataset.status = review.getStatus(finding);
  if (finding === selected) card.setAttribute("aria-current", "true");
  return card;
}

function renderGrid() {
  const pageCount = Math.max(Math.ceil(listed.length / PAGE_SIZE), 1);
  pageIndex = Math.max(Math.min(pageIndex, pageCount - 1), 0);
  query("#grid").replaceChildren(...listed.slice(pageIndex * PAGE_SIZE, (pageIndex + 1) * PAGE_SIZE).map(createCard));
  query("#pages").hidden = pageCount === 1;
  query("#page-number").textContent = `Page ${pageIndex + 1} of ${pageCount}`;
  const hiddenCount = findings.length - listed.length;
  query("#list-count").textContent = `${listed.length} of ${findings.length} listed${hiddenCount ? `, ${hiddenCount} hidden by filters` : ""}`;
  const countStatus = (status) => `${findings.filter((finding) => review.getStatus(finding) === status).length} ${status}`;
  query("#status-counts").textContent = STATUSES.map(countStatus).join(" · ");
}

function renderDetail() {
  const detail = { ...details[selected.id], ...getImages(selected) };
  query("#detail h2").textContent = getLabel(selected);
  query("#detail").dataset.status = review.getStatus(selected);
  query("#detail .badge").textContent = formatStatus(selected);
  const formatCaption = (label, seconds) => (timeline ? `${label} ${formatTime(seconds, { tenths: true })}` : "Outlined");
  const images = [
    [detail.first, formatCaption("First", selected.first_seconds)],
    [detail.plain, "No outline"],
    [detail.outlined, formatCaption("Best", selected.best_seconds)],
    [detail.last, formatCaption("Last", selected.last_seconds)],
  ].filter(([src]) => src);
  const createFigure = ([src, alt]) =>
    createElement(
      "figure",
      {},
      createElement("button", { type: "button", className: "enlarge", title: "Enlarge" }, createElement("img", { src, alt })),
      createElement("figcaption", {}, alt),
    );
  query("#key-frames").replaceChildren(...images.map(createFigure));
  query("#no-image").hidden = detail.has_images;
  const span = [selected.first_seconds, selected.last_seconds].map((seconds) => formatTime(seconds, { tenths: true })).join(" to ");
  query("#metrics").textContent = [
    `Score ${detail.score.toFixed(2)}`,
    ...(timeline ? [`${span}, in ${detail.frames} frames`] : []),
    `confidence ${detail.confidence.toFixed(3)}`,
    `${(100 * detail.share_of_picture).toFixed(1)}% of the view`,
  ].join(" · ");
  query("#note").value = selected.note;
  // The default target is the last earlier finding that is not rejected: a polyp that left the view.
  const isCandidate = (finding) => finding.id < selected.id && review.byId.get(finding.merged_into ?? finding.id).decision !== "rejected";
  query("#merge-target").value = selected.merged_into ?? findings.findLast(isCandidate)?.id ?? "";
}

function computeWithdrawalSeconds() {
  const start = review.data.caecum_seconds;
  if (start === null) return null;
  const getOverlap = ({ start_seconds, end_seconds }) => Math.max(Math.min(end_seconds, endSeconds) - Math.max(start_seconds, start), 0);
  return Math.max(outOfBody.reduce((seconds, interval) => seconds - getOverlap(interval), endSeconds - start), 0);
}

function renderMarks() {
  const { missed, caecum_seconds } = review.data;
  const createButton = (label, onclick) => createElement("button", { type: "button", onclick }, label);
  const createRow = (label, seconds, remove, ...children) =>
    createElement(
      "li",
      { className: "controls" },
      createButton(`${label} at ${formatTime(seconds, { tenths: true })}`, () => seek(seconds)),
      ...children,
      createButton("Remove", () => update(remove)),
    );
  const rows = missed.map((flag) => {
    const note = createElement("input", { value: flag.note, placeholder: "Note", ariaLabel: "Note", className: "text" });
    note.addEventListener("input", () => storeNote(flag, note.value));
    return createRow("Missed polyp", flag.seconds, () => missed.splice(missed.indexOf(flag), 1), note);
  });
  if (caecum_seconds !== null) rows.unshift(createRow("Caecum", caecum_seconds, () => (review.data.caecum_seconds = null)));
  query("#mark-list").replaceChildren(...rows);
  const withdrawalSeconds = computeWithdrawalSeconds();
  query("#withdrawal dd").textContent = withdrawalSeconds === null ? "–" : formatTime(withdrawalSeconds);
  query("#withdrawal-hint").hidden = withdrawalSeconds !== null;
  timeline.drawMarks(review.data);
}

// Also called by the page itself, as its images are parsed.
function renderImages() {
  renderGrid();
  renderDetail();
}

function render() {
  if (findings.length) {
    filterAndSort();
    selected ??= listed[0] ?? sorted[0];
    renderImages();
  }
  if (!timeline) return;
  const passing = new Set(listed);
  for (const [finding, bar] of timeline.bars) {
    bar.hidden = !passing.has(finding);
    const className = `bar ${review.getStatus(finding)}${finding === selected ? " selected" : ""}`;
    if (bar.className !== className) bar.className = className;
  }
  renderMarks();
}

// Decisions and their storage

let hasUnstoredChanges = false;

function showMessage(text) {
  Object.assign(query("#message"), { textContent: text, hidden: !text });
}

function serializeReview() {
  return JSON.stringify({ ...review.data, withdrawal_seconds: computeWithdrawalSeconds() }, null, 1);
}

function storeReview() {
  try {
    localStorage.setItem(review.storageKey, serializeReview());
    hasUnstoredChanges = false;
  } catch {
    hasUnstoredChanges = true;
    showMessage("This browser cannot store the decisions. Use Save review before you close the report.");
  }
}

function restoreReview() {
  try {
    const text = localStorage.getItem(review.storageKey);
    if (text) review.load(text);
  } catch (error) {
    showMessage(`The decisions stored in this browser were not restored: ${error.message}`);
  }
  render();
}

function storeNote(record, text) {
  record.note = text;
  storeReview();
}

// Apply `change` to the review. If it throws, show the cause and return false.
function update(change, failurePrefix = "") {
  try {
    change();
  } catch (error) {
    showMessage(`${failurePrefix}${error.message}.`);
    return false;
  }
  showMessage("");
  storeReview();
  render();
  return true;
}

function decide(decision) {
  if (selected && update(() => review.decide(selected, decision)) && decision) stepInList(1);
}

function mergeSelected() {
  const text = query("#merge-target")?.value;
  if (text === "") showMessage("Cannot merge: enter the number of the finding to merge into.");
  else if (selected && update(() => review.merge(selected, Number(text)), "Cannot merge: ")) stepInList(1);
}

function saveReview() {
  const href = URL.createObjectURL(new Blob([serializeReview()], { type: "application/json" }));
  createElement("a", { href, download: `${review.data.source.name.replaceAll("/", "_")}.review.json` }).click();
  hasUnstoredChanges = false;
}

async function loadReview({ target }) {
  const [file] = target.files;
  const text = await file.text();
  target.value = ""; // so that selecting the same file again fires `change`
  update(() => {
    new Review(structuredClone(review.data)).load(text);
    if (!review.hasChanges() || confirm(`Replace this report's decisions with those of ${file.name}?`)) review.load(text);
  }, `Cannot load ${file.name}: `);
}

// Input

function turnPage(direction) {
  pageIndex += direction;
  renderGrid();
}

function flagMissedPolyp() {
  const seconds = getPlayheadSeconds();
  if (review.data.missed.some((flag) => flag.seconds === seconds)) return;
  review.data.missed.push({ seconds, note: "" });
  review.data.missed.sort((a, b) => a.seconds - b.seconds);
}

function playSelected() {
  if (selected) seek(selected.first_seconds);
  play();
}

const ACTIONS = {
  earlier: () => stepInTime(-1),
  later: () => stepInTime(1),
  previous: () => stepInList(-1),
  next: () => stepInList(1),
  accept: () => decide("accepted"),
  reject: () => decide("rejected"),
  reset: () => decide(null),
  merge: mergeSelected,
  play: playSelected,
  flag: () => timeline && update(flagMissedPolyp),
  caecum: () => timeline && update(() => (review.data.caecum_seconds = getPlayheadSeconds())),
  zoomIn: () => timeline?.zoomBy(2),
  zoomOut: () => timeline?.zoomBy(0.5),
  previousPage: () => turnPage(-1),
  nextPage: () => turnPage(1),
  save: saveReview,
  load: () => query("#review-file").click(),
  togglePlayback: () => (video.paused ? play() : video.pause()),
};
const KEY_BINDINGS = {
  ...{ arrowleft: "earlier", arrowright: "later", k: "previous", j: "next", enter: "play", " ": "togglePlayback" },
  ...{ a: "accept", r: "reject", u: "reset", m: "merge", f: "flag", c: "caecum", "+": "zoomIn", "=": "zoomIn", "-": "zoomOut" },
};

function getKeyAction(event) {
  const { target, key } = event;
  if (event.altKey || event.ctrlKey || event.metaKey || query("dialog[open]")) return null;
  if (target.id === "merge-target" && key === "Enter") return "merge";
  if (target.matches("input, select") || (key === " " && !video)) return null;
  if (key === "Enter" && target.matches("a, summary, button:not(.card[aria-current])")) return null;
  return KEY_BINDINGS[key.toLowerCase()];
}

// In the capture phase, because a focused video handles the arrows and Space itself. Buttons click on keyup.
for (const type of ["keydown", "keyup"]) {
  const handleKey = (event) => {
    const action = getKeyAction(event);
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    const isRepeatable = ["earlier", "later", "previous", "next", "zoomIn", "zoomOut"].includes(action);
    if (type === "keydown" && (isRepeatable || !event.repeat)) ACTIONS[action]();
  };
  addEventListener(type, handleKey, { capture: true });
}
for (const button of document.querySelectorAll("[data-action]")) button.addEventListener("click", ACTIONS[button.dataset.action]);
query("#review-file").addEventListener("change", loadReview);
query("#note")?.addEventListener("input", ({ target }) => storeNote(selected, target.value));
query("#note")?.addEventListener("keydown", ({ key, target }) => ["Enter", "Escape"].includes(key) && target.blur());
query("#filters")?.addEventListener("input", ({ target }) => {
  if (target.matches("select")) target.blur(); // a focused list would take the next shortcut as a search
  [pageIndex, selected] = [0, null];
  render();
});
addEventListener("storage", ({ key }) => key === review.storageKey && restoreReview()); // from another tab
addEventListener("beforeunload", (event) => hasUnstoredChanges && event.preventDefault());

if (video) {
  const handleVideoError = () => {
    query("video").hidden = true;
    query("#no-video").hidden = false;
    video = null;
  };
  video.addEventListener("timeupdate", () => video && showPlayhead(getVideoSeconds()));
  // Chromium's native controls take the focus on a click, and then pass no key event on. Tab still reaches them.
  video.addEventListener("focus", () => video.matches(":focus-visible") || query(".player").focus({ preventScroll: true }));
  video.addEventListener("error", handleVideoError);
  if (video.error) handleVideoError();
}
restoreReview();
