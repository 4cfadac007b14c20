// Polls the proxy, draws its replies, and hands clicks to the actions.

import { actions } from './actions.js';
import * as api from './api.js';
import { drawDialog, toast } from './dialog.js';
import { $, render } from './dom.js';
import { figures, record } from './figures.js';
import { restoreFocus } from './focus.js';
import { clock, sentence } from './format.js';
import { filter, matching, state } from './state.js';
import * as views from './views.js';

const pollMilliseconds = 1000;
const doubleClick = { milliseconds: 700, pixels: 10 };

// Refreshes are numbered, so that a slow one cannot undo a later one.
let asked = 0;
let shown = 0;

async function refresh() {
  const turn = ++asked;
  const get = (route, params) => api.call('GET', [route], params, 5000);
  const segment = $('segment').value.trim();
  // One more than is shown tells whether there are more.
  const search = { segment, search: segment ? '' : filter(), limit: state.limits.shipments + 1 };
  let show;
  try {
    const [status, { entries }, history] = await Promise.all([get('status'), get('quarantine'), get('shipments', search)]);
    show = () => {
      Object.assign(state, { status, entries: entries ?? [], history });
      record(status);
      draw();
    };
  } catch (error) {
    show = () => (error.status === 401 || error.status === 403 ? askToSignIn(error) : drawUnreachable(error));
  }
  if (turn < shown) return;
  shown = turn;
  show();
}

let places = new Map();

// While the pointer is over the tables they keep their places, so that a click hits the one that was aimed at.
function inOrder(tables) {
  if (!$('tables').matches(':hover')) places = new Map(tables.map((t, i) => [t.table, i]));
  return tables.toSorted((a, b) => (places.get(a.table) ?? places.size) - (places.get(b.table) ?? places.size));
}

function draw() {
  const { status, limits } = state;
  const tables = matching(inOrder(status.tables));
  const entries = matching(state.entries);
  document.title = `${views.verdicts[status.verdict].title} · chproxy-wal`;
  $('about').textContent = `${status.version} on ${location.host}, started ${clock(status.started)}`;
  $('sign-in').hidden = true;
  $('sign-out').hidden = !api.signedIn();
  $('dashboard').hidden = false;
  $('dashboard').classList.remove('stale');
  $('replay-all').hidden = !entries.some(views.safeToReplay);
  render($('verdict'), views.verdict(status));
  render($('links'), views.links(tables, entries));
  render($('figures'), figures(status));
  render($('endpoints'), views.endpoints(status));
  render($('tables'), views.tables(tables, limits.tables, status.endpoints, filter()));
  render($('quarantine'), views.quarantine(entries, limits.quarantine, filter()));
  render($('shipments'), views.shipments(state.history, limits.shipments, filter() || $('segment').value.trim()));
  drawDialog();
  restoreFocus();
}

function drawUnreachable(error) {
  document.title = 'No answer · chproxy-wal';
  $('sign-in-error').textContent = '';
  $('dashboard').classList.add('stale');
  const age = $('dashboard').hidden ? '' : ` The figures below are from ${clock(state.status.time)}.`;
  render($('verdict'), views.banner('attention', 'The proxy does not answer', views.plain(`${sentence(error.message)} The page keeps trying.${age}`)));
}

function askToSignIn(error) {
  const wrong = api.signedIn() ? 'Wrong user, password or token.' : '';
  document.title = 'Sign in · chproxy-wal';
  $('sign-in-error').textContent = error.status === 403 ? sentence(error.message) : wrong;
  api.signOut();
  render($('verdict'));
  $('dialog').close();
  $('dashboard').hidden = $('sign-out').hidden = true;
  $('sign-in').hidden = false;
  $('sign-in').elements[wrong ? 'secret' : 'user'].focus();
}

let lastClick;

// The first click may have moved another button under the pointer. One by the keyboard has no detail.
function repeatsLastClick(click) {
  const last = lastClick;
  lastClick = click;
  return click.detail > 1 || (click.detail === 1 && last && click.timeStamp - last.timeStamp < doubleClick.milliseconds
    && Math.hypot(click.clientX - last.clientX, click.clientY - last.clientY) < doubleClick.pixels);
}

// Not the button's disabled, which would take the focus from it.
const running = new Set();

document.addEventListener('click', async (click) => {
  const { action, subject } = click.target.dataset;
  const key = `${action} ${subject}`;
  if (!action || repeatsLastClick(click) || running.has(key)) return;
  running.add(key);
  document.body.classList.add('busy');
  try {
    await actions[action](subject);
  } catch (error) {
    if ($('dialog').open) $('dialog-error').textContent = sentence(error.message);
    else toast(`That failed. ${sentence(error.message)}`);
  }
  running.delete(key);
  document.body.classList.toggle('busy', running.size > 0);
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
    if ($('sign-in').hidden || api.signedIn()) await refresh();
  } finally {
    setTimeout(poll, pollMilliseconds);
  }
}
poll();
