// Each view turns a reply of the /v1 routes into a part of the page.

import { button, h, pill, table } from './dom.js';
import { between, bytes, clock, count, plural, rowsText, span } from './format.js';

const tablesNamed = 3;

export const verdicts = {
  healthy: { mark: '✓', title: 'Healthy' },
  waiting: { mark: '…', title: 'Waiting' },
  attention: { mark: '!', title: 'Needs attention' },
};

// The commands that have a button, by their words before the table.
const commandButtons = {
  resume: ['Resume', 'resume'],
  'set-aside': ['Set aside…', 'askToSetAside'],
  'set-aside --all': ['Move the queue…', 'askToSetAsideAll'],
  'quarantine list': ['Show quarantine', 'showQuarantine'],
  'quarantine replay': ['Replay all…', 'askToReplayAll'],
};

function step({ text, command, args }, name) {
  const known = commandButtons[args?.slice(0, -1).join(' ')];
  return h('p.step', `${text}: `, known ? button(...known, name) : h('code.command', command));
}

const steps = (trouble) => trouble.steps.map((s) => step(s, trouble.tables[0]));

export const names = (tables) =>
  tables.slice(0, tablesNamed).join(', ') + (tables.length > tablesNamed ? ` and ${count(tables.length - tablesNamed)} more` : '');

export const plain = (text) => h('p', text);

export const banner = (verdict, title, content, ...actions) =>
  h(`div.verdict.${verdict}`, h('span.mark', { 'aria-hidden': 'true' }, verdicts[verdict].mark), h('div', h('h2', title), content), actions);

const trouble = (t) => h('div.trouble', h('p', t.tables.length > 0 && h('strong', `${names(t.tables)}: `), t.problem), steps(t));

const catchingUp = (status) => status.activity === 'catching-up'
  && plain(status.catch_up_seconds ? `Catching up, with about ${span(status.catch_up_seconds)} to go.` : 'Catching up.');

export const verdict = (status) => banner(status.verdict, verdicts[status.verdict].title,
  status.troubles.length ? [status.troubles.map(trouble), catchingUp(status)] : plain(status.summary), button('Flush now', 'flush'));

export const links = (tables, entries) => [
  h('a', { href: '#tables-section' }, `Tables (${count(tables.length)})`),
  h(entries.length ? 'a.error' : 'a', { href: '#quarantine-section' }, `Quarantine (${count(entries.length)})`),
  h('a', { href: '#shipments-section' }, 'Shipments'),
];

const endpoint = (e, status) => h('p',
  e.up ? pill('healthy', 'ClickHouse up') : pill('attention', 'ClickHouse down'),
  h('code', e.url),
  h('span.muted', `for ${span(between(e.since, status.time))}`),
  (e.error || e.account_error) && h('code.muted', e.error || e.account_error));

const protocol = (p) => h('p', h('code', p.protocol), h('span.muted',
  `${plural(p.queued, 'insert')} queued, ${count(p.forwarded + p.replayed)} other queries, ${count(p.refused)} refused`),
...p.endpoints.filter((e) => !e.up).map((e) => h('code.muted', `${e.url} was down when last tried: ${e.error}`)));

export const endpoints = (status) => [
  ...status.endpoints.map((e) => endpoint(e, status)),
  ...(status.protocols?.length > 1 ? status.protocols.map(protocol) : []),
];

export const number = (value, format = count) => (value ? h('td.number', format(value)) : h('td.number.none', '–'));
const rowsCell = (rows, uncounted) => (uncounted ? h('td.number', rowsText(rows, uncounted)) : number(rows));
const note = (...content) => h('p.note', content);

const list = (name, headings, items, limit, row) => items.length > 0 && [
  table(headings, items.slice(0, limit).map(row)), items.length > limit && note(button('Show more', 'showMore', name)),
];

export const guarantee = (t) => pill({ 'exactly-once': 'healthy', 'at-least-once': 'waiting' }[t.guarantee], t.guarantee);

export const advice = (t) => t.troubles.map((each) => [plain(each.problem), steps(each)]);

// An outage is told once, above, and not again under each table.
const onlyOutage = (t, endpoints) => t.verdict === 'waiting' && !t.paused && endpoints.every((e) => !e.up);

const tableRow = (t, endpoints) => [
  h('tr',
    h('td.name', t.table),
    h('td', pill(t.verdict, t.paused && t.verdict !== 'attention' ? 'paused' : t.verdict)),
    rowsCell(t.pending_rows, t.pending_uncounted), number(t.pending_bytes, bytes), number(t.oldest_pending_seconds, span),
    rowsCell(t.delivered_rows, t.delivered_uncounted), rowsCell(t.quarantined_rows, t.quarantined_uncounted),
    h('td', guarantee(t)),
    h('td.buttons', t.paused ? button('Resume', 'resume', t.table) : button('Pause', 'pause', t.table), button('Details', 'showTable', t.table))),
  (t.advice || t.last_error) && !onlyOutage(t, endpoints) && h(`tr.advice.${t.verdict}`, h('td.prose', { colspan: 9 },
    h('div', advice(t), t.last_error && h('code.muted.clamp', t.last_error)))),
];

export const tables = (items, limit, endpoints, filtered) => list('tables',
  ['Table', 'State', '#Pending rows', '#On disk', '#Oldest', '#Delivered', '#Quarantined', 'Guarantee', ''], items, limit, (t) => tableRow(t, endpoints),
) || note(filtered ? 'No table matches.' : 'No table has been written to yet.');

export const replayable = (entry) => entry.kind !== 'damaged' && entry.kind !== 'torn';
// Rows that may have landed are replayed from their dialog, under its warning.
export const safeToReplay = (entry) => replayable(entry) && !entry.may_have_landed;

const entryRow = (e) => h('tr',
  h('td.name', e.table), h('td', clock(e.time)), h('td', pill(e.kind === 'torn' ? '' : 'attention', e.kind)), rowsCell(e.rows, e.uncounted),
  h('td.prose', h('code.clamp', e.reason)),
  h('td.buttons', safeToReplay(e) && button('Replay', 'replay', e.id), button('Inspect', 'showEntry', e.id)));

export const quarantine = (entries, limit, filtered) => list('quarantine', ['Table', 'Since', 'Kind', '#Rows', 'Reason', ''], entries, limit, entryRow)
  || note(filtered ? 'Nothing is in quarantine for these tables.' : 'Nothing is in quarantine.');

export const shipmentKey = (s) => `${s.segment}/${s.first_batch} ${s.time}`;

const shipmentRow = (s) => h('tr',
  h('td.name', s.table), h('td', clock(s.time)),
  h('td', pill(s.outcome === 'confirmed' ? 'healthy' : 'attention', s.outcome)),
  rowsCell(s.rows, s.uncounted), number(s.bytes, bytes), number(s.batches), number(s.gap_seconds, span), number(s.seconds, span), number(s.attempts),
  h('td', s.sealed_by),
  h('td.buttons', button('Parts', 'showShipment', shipmentKey(s))));

export const shipments = (history, limit, filtered) => [
  history.queued_for && note(`That is still queued for ${history.queued_for}, safe on disk.`),
  list('shipments', ['Table', 'Time', 'Outcome', '#Rows', '#Size', '#Batches', '#Gap', '#Took', '#Attempts', 'Sealed by', ''], history.shipments, limit, shipmentRow)
    || (!history.queued_for && note(filtered ? `No shipment since ${clock(history.since)} matches. Earlier ones are not kept.` : 'Nothing has been shipped since the start.')),
];
