// Each view turns a reply of the /v1 routes into elements.

import { button, h, pill, table } from './dom.js';
import { between, bytes, clock, count, plural, span } from './format.js';

const maxTables = 100;
const maxEntries = 50;

export const verdicts = {
  healthy: { mark: '✓', title: 'Healthy' },
  waiting: { mark: '…', title: 'Waiting' },
  attention: { mark: '!', title: 'Needs attention' },
};

// The proxy's advice puts commands in backquotes.
const advice = (text) => h('p', text.split('`').map((part, i) => (i % 2 ? h('code.command', part) : part)));

export const banner = (verdict, title, text, ...actions) =>
  h(`div.verdict.${verdict}`, h('span.mark', { 'aria-hidden': 'true' }, verdicts[verdict].mark), h('div', h('h2', title), advice(text)), actions);

export const verdict = (status) =>
  banner(status.verdict, verdicts[status.verdict].title, status.summary, button('Flush now', 'flush'));

const endpoint = (e, status) => h('p',
  e.up ? pill('healthy', 'ClickHouse up') : pill('attention', 'ClickHouse down'),
  h('code', e.url),
  h('span.muted', `for ${span(between(e.since, status.time))}`),
  e.error && h('code.muted', e.error));

const protocol = (p) => h('p', h('code', p.protocol), h('span.muted',
  `${plural(p.queued, 'insert')} queued, ${count(p.forwarded + p.replayed)} other queries, ${count(p.refused)} refused`),
...p.endpoints.filter((e) => !e.up).map((e) => h('code.muted', `${e.url} was down when last tried: ${e.error}`)));

export const endpoints = (status) => [
  ...status.endpoints.map((e) => endpoint(e, status)),
  ...(status.protocols?.length > 1 ? status.protocols.map(protocol) : []),
];

const number = (value, format = count) => (value ? h('td.number', format(value)) : h('td.number.muted', '–'));
// A request that nobody has parsed stands for one row, whatever it holds.
const rowsText = (rows, uncounted = 0) => [
  (rows > uncounted || !uncounted) && plural(rows - uncounted, 'row'), uncounted > 0 && plural(uncounted, 'uncounted request'),
].filter(Boolean).join(' and ');
const rowsCell = (rows, uncounted) => (uncounted ? h('td.number', rowsText(rows, uncounted)) : number(rows));
const note = (text) => h('p.note', text);
const section = (title, ...content) => h('div', h('h3', title), content);

function capped(headings, items, most, row, empty, rest) {
  if (!items.length) return note(empty);
  return [table(headings, items.slice(0, most).map(row)), items.length > most && note(`${count(items.length - most)} more. ${rest}`)];
}

const guarantee = (t) => pill({ 'exactly-once': 'healthy', 'at-least-once': 'waiting' }[t.guarantee], t.guarantee);

const tableRow = (t, endpoints) => [
  h('tr',
    h('td.name', t.table),
    h('td', pill(t.verdict, t.paused && t.verdict !== 'attention' ? 'paused' : t.verdict)),
    rowsCell(t.pending_rows, t.pending_uncounted), number(t.pending_bytes, bytes), number(t.oldest_pending_seconds, span),
    rowsCell(t.delivered_rows, t.delivered_uncounted), rowsCell(t.quarantined_rows, t.quarantined_uncounted),
    h('td', guarantee(t)),
    h('td.buttons', t.paused ? button('Resume', 'resume', t.table) : button('Pause', 'pause', t.table), button('Details', 'showTable', t.table))),
  // An outage is told once, above, and not again under each table.
  (t.advice || t.last_error) && !(t.verdict === 'waiting' && endpoints.some((e) => e.error && e.error === t.last_error)) && h(`tr.advice.${t.verdict}`, h('td.prose', { colspan: 9 },
    h('div', t.advice && advice(t.advice), t.last_error && h('code.muted.clamp', t.last_error)))),
];

// Healthy tables go by name, or they would swap places under the pointer with every shipment.
const steady = (list) => [
  ...list.filter((t) => t.verdict !== 'healthy'),
  ...list.filter((t) => t.verdict === 'healthy').sort((a, b) => a.table.localeCompare(b.table)),
];

export const tables = (list, endpoints, filtered) => capped(
  ['Table', 'State', '#Pending rows', '#On disk', '#Oldest', '#Delivered', '#Quarantined', 'Guarantee', ''],
  steady(list), maxTables, (t) => tableRow(t, endpoints),
  filtered ? 'No table matches.' : 'No table has been written to yet.', 'Use the filter to find them.');

export const tableDetail = (t) => [
  h('p', guarantee(t), ` ${plural(t.accepted_rows, 'row')} acknowledged, ${count(t.delivered_rows)} confirmed and `,
    `${plural(t.possible_duplicates, 'possible duplicate')} since the start. ${plural(t.pending_segments, 'segment')} pending.`),
  t.last_error && section('Why shipping waits', h('pre', t.last_error)),
  t.risks?.length > 0 && section('Risks, and how to mend them', t.risks.map((risk) => [h('p', risk.problem), h('pre', risk.fix)])),
  t.errors?.length > 0 && section('Errors by code', t.errors.map((e) => [
    h('p', `${e.code ? `${e.code} ${e.name}` : 'No code'}: ${plural(e.count, 'time')}, last at ${clock(e.last_time)}`),
    h('pre', e.last_message)])),
];

export const replayable = (entry) => entry.kind !== 'damaged' && entry.kind !== 'torn';

const entryRow = (e) => h('tr',
  h('td.name', e.table), h('td', clock(e.time)), h('td', pill(e.kind === 'torn' ? '' : 'attention', e.kind)), rowsCell(e.rows, e.uncounted),
  h('td.prose', h('code.clamp', e.reason)),
  // Rows that may have landed are replayed from the dialog, under its warning.
  h('td.buttons', replayable(e) && !e.may_have_landed && button('Replay', 'replay', e.id), button('Inspect', 'showEntry', e.id)));

export const quarantine = (entries) => capped(
  ['Table', 'Since', 'Kind', '#Rows', 'Reason', ''], entries, maxEntries, entryRow,
  'Nothing is in quarantine.', '“chproxy-wal quarantine list” shows them all.');

export const entryDetail = (e) => [
  h('p.muted', `${rowsText(e.rows, e.uncounted)} in ${bytes(e.bytes)}, ${e.kind} at ${clock(e.time)}. Entry `, h('code', e.id)),
  e.may_have_landed && h('p.error', 'The table may hold these rows already. Look before you replay them.'),
  section('Reason', h('pre', e.reason)),
  e.sample?.length > 0 && section('First rows', h('pre', e.sample.join('\n'))),
  replayable(e) && h('label', 'If columns were renamed: old:new, or old: to leave one out, separated by commas', h('input', { id: 'rename' })),
];

const shipmentRow = (s) => h('tr',
  h('td', clock(s.time)), h('td.name', s.table),
  h('td', pill(s.outcome === 'confirmed' ? 'healthy' : 'attention', s.outcome)),
  rowsCell(s.rows, s.uncounted), number(s.bytes, bytes), number(s.batches), number(s.gap_seconds, span), number(s.seconds, span), number(s.attempts),
  h('td', s.sealed_by),
  h('td.buttons', button('Parts', 'showShipment', s.query_id)));

export const shipments = (list, filtered) => capped(
  ['Time', 'Table', 'Outcome', '#Rows', '#Size', '#Batches', '#Gap', '#Took', '#Attempts', 'Sealed by', ''], list, list.length, shipmentRow,
  filtered ? 'No recent shipment matches. A segment that is still pending has none.' : 'Nothing has been shipped since the start.');

export const shipmentDetail = (s) => [
  h('p', `${rowsText(s.rows, s.uncounted)} to ${s.endpoint} at ${clock(s.time)}: batches ${s.first_batch} to ${s.first_batch + s.batches - 1} of segment `, h('code', s.segment)),
  section('query_id', h('pre', s.query_id)),
  section('Parts created', s.parts?.length
    ? h('div.scroll', table(['Table', 'Partition', '#Rows', '#Size', 'Parts'], s.parts.map((p) =>
      h('tr', h('td', p.table), h('td', p.partition), number(p.rows), number(p.bytes, bytes), h('td.prose', h('code', p.parts.join(' ')))))))
    : h('p.muted', s.parts_error || 'system.part_log shows none yet. The server writes it every few seconds.')),
];
