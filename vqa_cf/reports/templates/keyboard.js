// Turns keys into clicks on the review's buttons, and lets one click through at a time.
const SETTLE_MS = 150;

function keyName(event) {
  // By place on the keyboard, since shift changes what a digit types.
  const digit = /^(?:Digit|Numpad)([1-9])$/.exec(event.code);
  return digit ? (event.shiftKey ? "shift-" : "") + digit[1] : event.key.toLowerCase();
}

function serve(root, model, signal) {
  let drawnAt = -Infinity;
  const visible = (selector) => [...root.querySelectorAll(selector)].find((e) => e.offsetParent);
  const editor = () => visible(".vqa-editor textarea");
  const focus = () => (editor() ?? root).focus({ preventScroll: !editor() });

  function onClick(event) {
    const button = event.target.closest(".vqa-action");
    if (!button) return;
    const hasty = event.detail > 1 || performance.now() - drawnAt < SETTLE_MS;
    if (root.classList.contains("vqa-waiting") || (hasty && button.matches(".vqa-decides"))) {
      event.stopPropagation();
    } else {
      root.classList.add("vqa-waiting");
      // Leaving a text box sends its value, which must reach Python before the click does.
      root.focus({ preventScroll: true });
    }
  }

  function onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const name = keyName(event);
    if (editor()) {
      if (event.target !== editor() || event.shiftKey || !["enter", "escape"].includes(name)) return;
    } else if (event.target.matches("input, select, textarea")) {
      return;
    }
    const button = visible(`.vqa-key-${CSS.escape(name)}`);
    if (!button) return;
    event.preventDefault();
    event.stopPropagation();
    if (!event.repeat) button.click();
  }

  function onTurn() {
    // Each widget takes its new state in a promise of its own, so let them all finish.
    setTimeout(() => {
      drawnAt = performance.now();
      root.classList.remove("vqa-waiting");
      if (root.contains(document.activeElement)) focus();
      if (editor() && document.activeElement === editor()) editor().select();
    });
  }

  root.tabIndex = 0;
  root.dataset.lmSuppressShortcuts = "true";
  root.addEventListener("click", onClick, { capture: true, signal });
  root.addEventListener("keydown", onKey, { capture: true, signal }); // text boxes stop bubbling
  model.on("change:turn", onTurn);
  signal.addEventListener("abort", () => model.off("change:turn", onTurn));
  root.classList.add("vqa-keys");
  // In a notebook, the focus belongs to the cell that the user is typing in.
  if (document.body.dataset.voila) focus();
}

function render({ model, el }) {
  const stop = new AbortController();
  // A view is rendered before it is put in its box.
  const timer = setInterval(() => {
    const root = el.closest(".vqa-review");
    if (!root?.offsetParent) return;
    clearInterval(timer);
    serve(root, model, stop.signal);
  }, 50);
  return () => {
    clearInterval(timer);
    stop.abort();
  };
}

export default { render };
