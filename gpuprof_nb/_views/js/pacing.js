// When to draw a running profile. Every update is kept, but a page that is short of time draws only the newest.
const BEHIND_MS = 250;
const GAP_MS = 40; // between updates that are not waiting in line
const FREE_MS = 50; // up to this, the time of a drawing is mostly waiting for the screen
const LONGEST_REST_MS = 2000;

const nextFrame = () => new Promise(requestAnimationFrame);

export class Pacer {
  constructor(draw) {
    this.draw = draw;
    this.leastDelay = Infinity; // from the profile's clock to the page's
    this.restUntil = 0;
    this.isDrawing = this.isDue = false;
  }

  updated(elapsedMs) {
    const delay = performance.now() - elapsedMs;
    this.leastDelay = Math.min(this.leastDelay, delay);
    this.isDue = true;
    this.schedule(delay - this.leastDelay > BEHIND_MS ? GAP_MS : 0);
  }

  schedule(leastWait) {
    clearTimeout(this.timer);
    if (!this.isDue || this.isDrawing) return;
    const wait = Math.max(leastWait, this.restUntil - performance.now());
    if (wait > 0) this.timer = setTimeout(() => this.drawNow(), wait);
    else this.drawNow();
  }

  // The cell may need the same cores, so a slow drawing is followed by a rest twice as long.
  async drawNow() {
    const began = performance.now();
    this.isDue = false;
    this.draw(); // if it throws, the next update tries again
    this.isDrawing = true;
    for (let frames = 0; frames < 2; frames++) await nextFrame(); // Bokeh's, and the one after
    const now = performance.now();
    this.restUntil = now + Math.min(LONGEST_REST_MS, 2 * (now - began - FREE_MS));
    this.isDrawing = false;
    this.schedule(GAP_MS);
  }
}

// Acts at once, or else when a period has passed since the last time. The last request is never lost.
export class Throttle {
  constructor(act, periodMs) {
    Object.assign(this, { act, periodMs, isResting: false, isDue: false });
  }

  request() {
    if ((this.isDue = this.isResting)) return;
    this.isResting = true;
    setTimeout(() => {
      this.isResting = false;
      if (this.isDue) this.request();
    }, this.periodMs);
    this.act();
  }
}
