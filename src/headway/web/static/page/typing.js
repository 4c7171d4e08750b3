// Acting on what is typed, once the typing pauses or Enter is pressed.

const PAUSE_MS = 300;

// Watch the fields in `element`, and return a function that drops what is still to be applied.
//
// `apply(isSameStep)` puts their values in the address, and returns whether that changed. Edits of
// one field in a row are the same step of the history, so that Back undoes a whole search.
export function watchTyping(element, apply) {
  let timer;
  // The field that the latest step was made for, as long as it keeps the focus.
  let stepField = null;

  function applyNow(field) {
    clearTimeout(timer);
    if (!apply(field === stepField)) return;
    stepField = field === document.activeElement && field.matches("input") ? field : null;
  }

  element.addEventListener("input", ({ target }) => {
    clearTimeout(timer);
    if (target.matches("select")) applyNow(target);
    else timer = setTimeout(applyNow, PAUSE_MS, target);
  });
  element.addEventListener("keydown", ({ key, target }) => {
    if (key === "Enter" && target.matches("input")) applyNow(target);
  });
  element.addEventListener("focusout", () => {
    stepField = null;
  });

  return () => {
    clearTimeout(timer);
    stepField = null;
  };
}
