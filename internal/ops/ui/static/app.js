// Polls the proxy, and carries out what the operator asks.

import * as api from './api.js';
import { button, h, present, render } from './dom.js';
import { figures, record } from './figures.js';
import { clock, plural } from './format.js';
import * as views from './views.js';

const pollMilliseconds = 1000;
const recentShipments = 12;

const $ = (id) => document.getElementById(id);

// What the page shows. `asked` numbers the refreshes, so that a slow one cannot undo a later one.
const state = { status: null, entries: [], shipments: [], asked: 0, shown: 0 };

async function refresh() {
  const turn = ++state.asked;
  const get = (route, params) => api.call('GET', [route], params, 5000);
  const segment = $('segment').value.trim();
  // The proxy cannot filter shipments by a part of a name, so ask for more and filter here.
  const limit = $('filter').value ? 0 : recentShipments;
  let show;
  try {
    const [status, quarantine, history] = await Promise.all([get('status'), get('quarantine'), get('shipments', { segment, limit })]);
    show = () => {
      Object.assign(state, { status, entries: quarantine.entries ?? [], shipments: history.shipments ?? [] });
      status.tables ??= [];
      record(status);
      draw();
    };
  } catch (error) {
    show = () => (error.status === 401 || error.status === 403 ? askToSignIn(error) : drawUnreachable(error));
  }
  if (turn < state.shown) return;
  state.shown = turn;
  show();
}

function draw() {
  const { status } = state;
  const filter = $('filter').value.trim().toLowerCase();
  const matching = (list) => list.filter((item) => item.table.toLowerCase().includes(filter));
  document.title = `${views.verdicts[status.verdict].title} · chproxy-wal`;
  $('about').textContent = `${status.version} on ${location.host}, started ${clock(status.started)}`;
  $('sign-in').hidden = true;
  $('sign-out').hidden = !api.signedIn();
  $('dashboard').hidden = false;
  $('dashboard').classList.remove('stale');
  render($('verdict'), views.verdict(status));
  render($('figures'), figures(status));
  render($('endpoints'), views.endpoints(status));
  render($('tables'), views.tables(matching(status.tables), status.endpoints, filter));
  render($('quarantine'), views.quarantine(matching(state.entries)));
  render($('shipments'), views.shipments(matching(state.shipments).slice(0, recentShipments), filter || $('segment').value));
}

function drawUnreachable(error) {
  document.title = 'No answer · chproxy-wal';
  $('dashboard').classList.add('stale');
  const age = state.status ? ` The figures below are from ${clock(state.status.time)}.` : '';
  render($('verdict'), views.banner('attention', 'The proxy does not answer', `${error.message}.${age}`));
}

function askToSignIn(error) {
  document.title = 'Sign in · chproxy-wal';
  $('sign-in-error').textContent = api.signedIn() || error.status === 403 ? `Refused: ${error.message}.` : '';
  api.signOut();
  render($('verdict'));
  $('dialog').close();
  $('dashboard').hidden = $('sign-out').hidden = true;
  $('sign-in').hidden = false;
  $('sign-in').elements.user.focus();
}

function openDialog(title, content, ...buttons) {
  $('dialog').replaceChildren(...present([
    h('h2', { id: 'dialog-title' }, title), content, h('p.error', { id: 'dialog-error', role: 'alert' }),
    h('footer', buttons, button('Close', 'close')),
  ]));
  if (!$('dialog').open) $('dialog').showModal();
  $('dialog').querySelector('footer').lastChild.focus();
}

let toastTimer;
function toast(text) {
  $('dialog').close();
  Object.assign($('toast'), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => { $('toast').hidden = true; }, 8000);
}

const actions = {
  close: () => $('dialog').close(),
  signOut: api.signOut,
  async flush() {
    await api.call('POST', ['flush'], { timeout: '10s' });
    toast('Every row acknowledged so far is confirmed or in quarantine.');
  },
  async pause(table) {
    await api.call('POST', ['tables', table, 'pause']);
    toast(`Shipping to ${table} is paused. Inserts are still accepted.`);
  },
  async resume(table) {
    await api.call('POST', ['tables', table, 'resume']);
    toast(`Shipping to ${table} has resumed.`);
  },
  showTable: (name) => openDialog(name, views.tableDetail(state.status.tables.find((t) => t.table === name))),
  async showShipment(queryID) {
    const known = state.shipments.find((s) => s.query_id === queryID);
    const { shipments } = await api.call('GET', ['shipments'], { table: known.table, segment: known.segment, parts: 1 });
    openDialog(`Shipment to ${known.table}`, views.shipmentDetail(shipments?.find((s) => s.query_id === queryID) ?? known));
  },
  async showEntry(id) {
    const entry = await api.call('GET', ['quarantine', id]);
    openDialog(`In quarantine for ${entry.table}`, views.entryDetail(entry),
      button('Drop…', 'askToDrop', id, '.danger'), button('Export', 'export', id),
      views.replayable(entry) && button('Replay', 'replay', id, '.primary'));
  },
  async replay(id) {
    const typed = $('dialog').open ? $('rename').value : '';
    const renames = typed.split(',').map((pair) => ['rename', pair.trim()]).filter(([, pair]) => pair);
    const moved = await api.call('POST', ['quarantine', id, 'replay'], renames);
    toast(moved.entries ? `${plural(moved.rows, 'row')} queued again. What is still refused comes back to quarantine.` : 'That entry is gone already.');
  },
  async export(id) {
    const reply = await api.request('GET', ['quarantine', id, 'export'], [], 600_000);
    const href = URL.createObjectURL(await reply.blob());
    h('a', { href, download: `quarantine-${id}.txt` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  },
  askToDrop: (id) => openDialog('Drop this entry for good?',
    h('p', 'This may be the only copy of its rows. Export it first if you might need them.'), button('Drop', 'drop', id, '.danger')),
  async drop(id) {
    const moved = await api.call('DELETE', ['quarantine', id]);
    toast(`${plural(moved.rows, 'row')} dropped.`);
  },
};

document.addEventListener('click', async ({ target }) => {
  const { action, subject } = target.dataset;
  if (!action) return;
  target.disabled = true;
  try {
    await actions[action](subject);
  } catch (error) {
    if ($('dialog').open) $('dialog-error').textContent = error.message;
    else toast(`That failed: ${error.message}`);
  }
  target.disabled = false;
  refresh();
});

$('sign-in').addEventListener('submit', (event) => {
  event.preventDefault();
  const { user, secret } = event.target.elements;
  api.signIn(user.value.trim(), secret.value);
  secret.value = '';
  refresh();
});

for (const id of ['filter', 'segment']) $(id).addEventListener('input', refresh);

async function poll() {
  try {
    if ($('sign-in').hidden) await refresh();
  } finally {
    setTimeout(poll, pollMilliseconds);
  }
}
poll();
