// What each button does. A button names its action and its subject: a table, an entry or a shipment.

import * as api from './api.js';
import * as details from './details.js';
import { openDialog, toast } from './dialog.js';
import { $, button, h } from './dom.js';
import { plural, rowsText } from './format.js';
import { findTable, matching, pageSize, state } from './state.js';
import { replayable, safeToReplay, shipmentKey } from './views.js';

const movedText = (moved) => rowsText(moved.rows, moved.uncounted);
const total = (entries) => ({
  rows: entries.reduce((sum, e) => sum + e.rows, 0),
  uncounted: entries.reduce((sum, e) => sum + (e.uncounted ?? 0), 0),
});

// destination reads the dialog's fields for another table and for renamed columns.
function destination() {
  const typed = (id) => ($('dialog').open && $(id)?.value.trim()) || '';
  return [['into', typed('into')], ...typed('rename').split(',').map((pair) => ['rename', pair.trim()])].filter(([, value]) => value);
}

// The entries that the open dialog is about. Those that come later are not what the operator agreed to.
let chosen = [];

async function replay(ids) {
  const params = destination();
  const moved = [];
  for (const id of ids) moved.push(await api.call('POST', ['quarantine', id, 'replay'], params));
  toast(moved.some((m) => m.entries) ? `${movedText(total(moved))} queued again. What is still refused comes back to quarantine.` : 'That is gone already.');
}

async function setAside(table, params) {
  const moved = await api.call('POST', ['tables', table, 'set-aside'], params);
  toast(`${movedText(moved)} of ${table} moved to ${new URLSearchParams(params).get('into') ?? 'quarantine'}.`);
}

export const actions = {
  close: () => $('dialog').close(),
  signOut: api.signOut,
  showMore(list) {
    state.limits[list] += pageSize;
  },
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
  showTable: (name) => openDialog(name, () => details.table(findTable(name))),
  askToSetAsideAll: (name) => openDialog(`Move the queue of ${name}?`, () => details.queue(findTable(name)), button('Move', 'setAsideAll', name, '.primary')),
  setAsideAll: (table) => setAside(table, [['all', 1], ...destination()]),
  askToSetAside: (name) => openDialog(`Set aside the oldest segment of ${name}?`,
    () => h('p', 'Its rows go to quarantine, and later rows go ahead of them. Nothing is deleted.'), button('Set aside', 'setAside', name, '.primary')),
  setAside: (table) => setAside(table, []),

  async showShipment(key) {
    const known = state.history.shipments.find((s) => shipmentKey(s) === key);
    const { shipments } = await api.call('GET', ['shipments'], { segment: `${known.segment}/${known.first_batch}`, parts: 1 });
    openDialog(`Shipment to ${known.table}`, () => details.shipment(shipments.find((s) => shipmentKey(s) === key) ?? known));
  },

  showQuarantine(table) {
    $('filter').value = table;
    location.hash = '';
    location.hash = 'quarantine-section';
  },
  async showEntry(id) {
    const entry = await api.call('GET', ['quarantine', id]);
    chosen = [entry];
    openDialog(`In quarantine for ${entry.table}`, () => details.entry(entry),
      button('Drop…', 'askToDrop', id, '.danger'), button('Export', 'export', id),
      replayable(entry) && button('Replay', 'replay', id, '.primary'));
  },
  replay: (id) => replay([id]),
  askToReplayAll(table) {
    const listed = table ? state.entries.filter((e) => e.table === table) : matching(state.entries);
    chosen = listed.filter(safeToReplay);
    const tables = [...new Set(chosen.map((e) => e.table))];
    openDialog(`Replay ${plural(chosen.length, 'entry', 'entries')}?`,
      () => details.replayAll(movedText(total(chosen)), tables, listed.length - chosen.length), chosen.length > 0 && button('Replay all', 'replayChosen', '', '.primary'));
  },
  replayChosen: () => replay(chosen.map((e) => e.id)),
  async export(id) {
    const reply = await api.request('GET', ['quarantine', id, 'export'], [], 600_000);
    const href = URL.createObjectURL(await reply.blob().catch(api.noAnswer));
    h('a', { href, download: `quarantine-${id}.txt` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  },
  askToDrop: (id) => openDialog(`Drop ${movedText(total(chosen))} of ${chosen[0].table} for good?`,
    () => h('p', 'This may be their only copy. Export them first if you might need them.'), button('Drop', 'drop', id, '.danger')),
  async drop(id) {
    toast(`${movedText(await api.call('DELETE', ['quarantine', id]))} dropped.`);
  },
};
