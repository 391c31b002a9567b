const getElement = (id) => document.getElementById(id);
const canvas = getElement("frame");
const HTTP_ERROR_MESSAGES = { 403: "wrong or missing token", 410: "ended", 503: "too many viewers" };

function showStatus(state, status) {
  getElement("state").textContent = state;
  getElement("state").className = state === "running" ? "running" : "";
  getElement("fps").textContent = status?.fps ?? "–";
  getElement("latency").textContent = status?.latency_ms ?? "–";
  getElement("analysed").textContent = status?.analysed_share == null ? "–" : `${Math.round(100 * status.analysed_share)}%`;
  getElement("polyps").textContent = status?.polyps ?? "–";
}

// Clear the canvas, because a stale frame could be mistaken for live video.
function clearFrame(state) {
  showStatus(state);
  canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
}

async function showNextFrame(after) {
  // The token stays in the fragment, which browsers never send or log.
  const response = await fetch(`frame.jpg?after=${after}`, {
    headers: { Authorization: `Bearer ${location.hash.slice(1)}` },
    signal: AbortSignal.timeout(2000),
  });
  if (response.status === 204) {
    clearFrame("no signal");
    return after;
  }
  if (!response.ok) throw new Error("refused", { cause: HTTP_ERROR_MESSAGES[response.status] });
  const status = JSON.parse(response.headers.get("X-Status"));
  const bitmap = await createImageBitmap(await response.blob());
  [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  bitmap.close();
  showStatus(status.state, status);
  return status.number;
}

(async () => {
  for (let number = 0; ; ) {
    try {
      number = await showNextFrame(number);
    } catch (error) {
      // The server exits after it has reported the end, so later connection errors are expected.
      const hasEnded = getElement("state").textContent === "ended";
      clearFrame(error.cause ?? (hasEnded ? "ended" : "disconnected"));
      await new Promise((resume) => setTimeout(resume, 1000));
    }
  }
})();
