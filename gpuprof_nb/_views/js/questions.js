// Asking the kernel.
import { setText } from "./dom.js";

const SLOW_ANSWER_MS = 700;

// One question of a kind at a time: a drag would otherwise queue hundreds. Only the newest counts.
export class Questions {
  constructor(explorer, take) {
    this.explorer = explorer;
    this.take = take;
    this.wanted = null;
    this.waiting = false;
  }

  ask(question) {
    if (JSON.stringify(question) === JSON.stringify(this.wanted)) return;
    this.wanted = question;
    if (!this.waiting) this.send();
  }

  async send() {
    const { explorer } = this;
    this.waiting = true;
    for (let sent = null; this.wanted && sent !== this.wanted;) {
      sent = this.wanted;
      const slow = setTimeout(() => setText(explorer.status, "waiting for the kernel…"), SLOW_ANSWER_MS);
      const answer = await explorer.run.ask(sent);
      clearTimeout(slow);
      setText(explorer.status, answer.error ?? "");
      if (!answer.error && sent === this.wanted) this.take(answer, sent);
    }
    this.waiting = false;
  }
}

// The nanoseconds to ask for, with a margin so that a short pan stays sharp.
export function withMargin(start, end, elapsed) {
  const margin = (end - start) / 8;
  return [Math.floor(Math.max(0, start - margin)), Math.ceil(Math.min(elapsed, end + margin))];
}
