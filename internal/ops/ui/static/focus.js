// Keeps the keyboard's place when a refresh replaces or removes the button that had it.

let last;

document.addEventListener('focusin', ({ target }) => {
  const section = target.closest('section');
  if (section) last = { target, section };
});

export function restoreFocus() {
  if (!last || last.target.checkVisibility() || document.querySelector('dialog[open]')) return;
  const { action, subject } = last.target.dataset;
  const related = [...last.section.querySelectorAll('button')].filter((b) => subject && b.dataset.subject === subject);
  (related.find((b) => b.dataset.action === action) ?? related[0] ?? last.section).focus({ preventScroll: true });
}
