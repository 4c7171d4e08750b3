// Keeping a dialog's buttons from being pressed by what was meant for the button that opened it.

// Have a dialog ignore a held Enter, and all but the first click of a double click on a button.
export function ignoreRepeats(dialog) {
  dialog.addEventListener("keydown", event => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  });
  const ignoreSecondClick = event => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  dialog.addEventListener("click", ignoreSecondClick, { capture: true });
}
