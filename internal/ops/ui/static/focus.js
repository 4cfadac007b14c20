// Keeps the keyboard's place when a refresh replaces or removes the button that had it.

let last;

document.addEventListener('focusin', ({ target }) => {
  const section = target.closest('section');
  if (section) last = { target, section };
});

// The first click of two may move the page, and the second would then take the focus elsewhere.
let pressedButton = false;
document.addEventListener('mousedown', (press) => {
  if (press.detail === 1) pressedButton = 'action' in press.target.dataset;
  else if (pressedButton) press.preventDefault();
});

export function restoreFocus() {
  if (!last || last.target.checkVisibility() || document.querySelector('dialog[open]')) return;
  const { action, subject } = last.target.dataset;
  const related = [...last.section.querySelectorAll('button')].filter((b) => subject && b.dataset.subject === subject);
  (related.find((b) => b.dataset.action === action) ?? related[0] ?? last.section).focus({ preventScroll: true });
}
