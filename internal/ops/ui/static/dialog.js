// The one dialog, and the message that follows an action.

import { $, button, h, present, render } from './dom.js';

let content;

// view is called again at each refresh, so that what the dialog says stays true.
export function openDialog(title, view, ...buttons) {
  content = view;
  $('dialog').replaceChildren(...present([
    h('h2', { id: 'dialog-title' }, title), h('div', { id: 'dialog-content' }, view()), h('p.error', { id: 'dialog-error', role: 'alert' }),
    h('footer', buttons, button('Close', 'close')),
  ]));
  if (!$('dialog').open) $('dialog').showModal();
  $('dialog').querySelector('footer').lastChild.focus();
}

export function drawDialog() {
  if ($('dialog').open) render($('dialog-content'), content());
}

let toastTimer;
export function toast(text) {
  $('dialog').close();
  Object.assign($('toast'), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => { $('toast').hidden = true; }, 8000);
}
