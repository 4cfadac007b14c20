// Elements are built from nodes and never from markup, so any string is only ever text.

export const $ = (id) => document.getElementById(id);

const svgTags = new Set(['svg', 'path', 'rect']);

// h('td.number', {title: '…'}, child, …). The attributes are optional; false children are skipped.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const node = svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  if (classes.length) node.setAttribute('class', classes.join(' '));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

export const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// render changes only what differs, so that focus and selected text survive each refresh.
export function render(parent, ...children) {
  const wanted = present(children);
  wanted.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old) return parent.append(node);
    if (old.isEqualNode(node)) return;
    // A button is replaced, not changed: one pressed for a row must not be released on another's.
    if (old.nodeName !== node.nodeName || !node.attributes || node.nodeName === 'BUTTON') return old.replaceWith(node);
    for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    render(old, ...node.childNodes);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export const button = (label, action, subject = '', kind = '') =>
  h(`button${kind}`, { 'data-action': action, 'data-subject': subject }, label);

export const pill = (tone, label) => h(tone ? `span.pill.${tone}` : 'span.pill', label);

// A heading that starts with # stands over numbers. On a narrow screen each cell shows its own.
export function table(headings, rows) {
  const body = h('tbody', rows);
  for (const cell of body.querySelectorAll('td:not([colspan])')) cell.dataset.label = headings[cell.cellIndex].replace('#', '');
  return h('table', h('thead', h('tr', headings.map((text) => (text[0] === '#' ? h('th.number', text.slice(1)) : h('th', text))))), body);
}
