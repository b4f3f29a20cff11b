// Moving an element loses its focus and the click in progress, and `clear_output()` may move a view many times a second.
export class Mover {
  constructor(root) {
    this.root = root;
    this.pressed = this.focused = null;
    this.hasMoved = false;
    root.addEventListener("focusin", ({ target }) => (this.focused = target));
    // A removal takes the focus away too, in the same task as the move.
    root.addEventListener("focusout", () => setTimeout(() => root.matches(":focus-within") || (this.focused = null)));
    root.addEventListener("pointerdown", ({ target, button }) => {
      [this.pressed, this.hasMoved] = [button === 0 ? target.closest("button") : null, false];
    });
    root.addEventListener("pointerup", ({ target }) => {
      if (!this.hasMoved || !this.pressed?.contains(target)) return;
      this.pressed.click();
      // Some browsers send the click after all.
      const swallow = (event) => event.stopPropagation();
      root.addEventListener("click", swallow, true);
      setTimeout(() => root.removeEventListener("click", swallow, true));
    });
  }

  moveTo(host) {
    if (this.root.parentNode === host) return;
    host.append(this.root);
    this.hasMoved = true;
    this.focused?.focus({ preventScroll: true });
  }
}
