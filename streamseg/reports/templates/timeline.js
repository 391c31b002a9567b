function formatTime(seconds, { tenths = false } = {}) {
  const total = Math.floor(Math.max(seconds, 0) * 10 + 1e-4);
  const [hours, minutes, whole] = [total / 36000, (total / 600) % 60, (total / 10) % 60].map(Math.floor);
  const pad = (value) => String(value).padStart(2, "0");
  return `${hours ? `${hours}:${pad(minutes)}` : minutes}:${pad(whole)}${tenths ? `.${total % 10}` : ""}`;
}

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// A track that zooms inside a scrolling viewport. A bar's height is its finding's score.
class Timeline {
  static TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];
  static MIN_TICK_PIXELS = 64;
  static MIN_VISIBLE_SECONDS = 5;
  static TAP_RADIUS_PIXELS = 22;

  constructor(track, findings, getScore, { onSelect, onSeek }) {
    Object.assign(this, { track, viewport: track.parentElement, duration: Number(track.dataset.duration), zoom: 1, seconds: 0 });
    const maxScore = findings.reduce((maximum, finding) => Math.max(maximum, getScore(finding)), 1e-6);
    this.bars = new Map();
    for (const finding of findings) {
      const title = `${finding.id}, at ${formatTime(finding.first_seconds)}`;
      const bar = this.createSpan("bar", finding.first_seconds, finding.last_seconds, { title });
      bar.style.setProperty("--height", Math.sqrt(getScore(finding) / maxScore));
      this.bars.set(finding, bar);
    }
    track.querySelector("#bars").append(...this.bars.values());

    track.addEventListener("click", (event) => {
      const { left, width } = track.getBoundingClientRect();
      const seconds = ((event.clientX - left) / width) * this.duration;
      const radius = (Timeline.TAP_RADIUS_PIXELS / width) * this.duration;
      const finding = event.target.closest("#ticks") ? null : this.findNearest(seconds, radius, event.target);
      if (finding) onSelect(finding);
      else onSeek(seconds);
    });
    const zoomAtPointer = (event) => {
      if (!event.ctrlKey) return; // also set by a touchpad's pinch
      event.preventDefault();
      this.zoomBy(2 ** (-event.deltaY / 100), event.clientX - this.viewport.getBoundingClientRect().left);
    };
    this.viewport.addEventListener("wheel", zoomAtPointer, { passive: false });
    this.viewport.addEventListener("scroll", () => this.drawTicks());
    new ResizeObserver(() => this.drawTicks()).observe(track);
  }

  createSpan(className, start, end, properties) {
    const span = createElement("span", { className, ...properties });
    span.style.cssText = `--from:${start / this.duration};--length:${(end - start) / this.duration}`;
    return span;
  }

  findNearest(seconds, radius, target) {
    let nearest = null;
    for (const [finding, bar] of this.bars) {
      if (bar === target) return finding;
      const distance = Math.max(finding.first_seconds - seconds, seconds - finding.last_seconds, 0);
      if (!bar.hidden && distance < radius) [nearest, radius] = [finding, distance];
    }
    return nearest;
  }

  // Keep the time at `anchorPixels` in position. Without it, centre the playhead.
  zoomBy(factor, anchorPixels) {
    const { viewport, track } = this;
    const fraction = anchorPixels === undefined ? this.seconds / this.duration : (viewport.scrollLeft + anchorPixels) / track.offsetWidth;
    this.zoom = Math.max(Math.min(this.zoom * factor, this.duration / Timeline.MIN_VISIBLE_SECONDS), 1);
    track.style.width = `${this.zoom * 100}%`;
    viewport.scrollLeft = fraction * track.offsetWidth - (anchorPixels ?? viewport.clientWidth / 2);
  }

  drawTicks() {
    const { scrollLeft, clientWidth } = this.viewport;
    const secondsPerPixel = this.duration / (this.track.offsetWidth || 1);
    const minStep = Timeline.MIN_TICK_PIXELS * secondsPerPixel;
    const step = Timeline.TICK_SECONDS.find((seconds) => seconds >= minStep) ?? 3600 * Math.ceil(minStep / 3600);
    const end = Math.min((scrollLeft + clientWidth) * secondsPerPixel, this.duration);
    const ticks = [];
    for (let seconds = Math.floor((scrollLeft * secondsPerPixel) / step) * step; seconds < end; seconds += step) {
      ticks.push(this.createSpan("tick", seconds, seconds, { textContent: formatTime(seconds) }));
    }
    this.track.querySelector("#ticks").replaceChildren(...ticks);
  }

  drawMarks({ missed, caecum_seconds }) {
    const marks = missed.map(({ seconds }) => this.createSpan("missed", seconds, seconds));
    if (caecum_seconds !== null) marks.push(this.createSpan("caecum", caecum_seconds, caecum_seconds));
    this.track.querySelector("#marks").replaceChildren(...marks);
  }

  movePlayhead(seconds) {
    this.seconds = seconds;
    const fraction = Math.min(seconds / this.duration, 1);
    this.track.querySelector("#playhead").style.setProperty("--from", fraction);
    const offset = fraction * this.track.offsetWidth - this.viewport.scrollLeft;
    if (offset < 0 || offset > this.viewport.clientWidth) this.viewport.scrollLeft += offset - this.viewport.clientWidth / 2;
  }
}
