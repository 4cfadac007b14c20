// What the dialogs say.

import * as dom from './dom.js';
import { bytes, clock, count, plural, rowsText } from './format.js';
import { advice, guarantee, names, number, replayable } from './views.js';

const { h } = dom;

const section = (title, ...content) => h('div', h('h3', title), content);

const destination = () => [
  h('label', 'If the table was renamed: its new name', h('input', { id: 'into', autocapitalize: 'off' })),
  h('label', 'If columns were renamed: old:new, or old: to leave one out, separated by commas', h('input', { id: 'rename', autocapitalize: 'off' })),
];

const gone = () => h('p', 'The proxy holds nothing for this table any more.');

export const table = (t) => (t ? [
  h('p', guarantee(t), ` ${plural(t.accepted_rows, 'row')} acknowledged, ${count(t.delivered_rows)} confirmed and `,
    `${plural(t.possible_duplicates, 'possible duplicate')} since the start. ${plural(t.pending_segments, 'segment')} pending.`),
  t.troubles.length > 0 && section('What is wrong', advice(t)),
  t.last_error && section('Why shipping waits', h('pre', t.last_error)),
  t.risks?.length > 0 && section('Risks, and how to mend them', t.risks.map((risk) => [h('p', risk.problem), h('pre', risk.fix)])),
  t.verbatim?.length > 0 && section('Requests left for ClickHouse to parse',
    t.verbatim.map((v) => h('p', `${plural(v.requests, 'request')}: ${v.last || v.reason}`)), t.unmerged && h('p.error', t.unmerged)),
  t.errors?.length > 0 && section('Errors by code', t.errors.map((e) => [
    h('p', `${e.code ? `${e.code} ${e.name}` : 'No code'}: ${plural(e.count, 'time')}, last at ${clock(e.last_time)}`),
    h('pre', e.last_message)])),
] : gone());

export const queue = (t) => (t ? [
  h('p', `It holds ${rowsText(t.pending_rows, t.pending_uncounted)}, which go to quarantine, or to the table named below. Nothing is deleted.`),
  destination(),
] : gone());

export const entry = (e) => [
  h('p.muted', `${rowsText(e.rows, e.uncounted)} in ${bytes(e.bytes)}, ${e.kind} at ${clock(e.time)}. Entry `, h('code', e.id)),
  e.may_have_landed && h('p.error', 'The table may hold these rows already. Look before you replay them.'),
  section('Reason', h('pre', e.reason)),
  e.sample?.length > 0 && section('First rows', e.sample.some((row) => row.endsWith('an export has the whole row]'))
    && h('p.muted', 'The last one is too long, and is cut short here. An export has all of it.'), h('pre', e.sample.join('\n'))),
  replayable(e) && destination(),
];

export const replayAll = (rows, tables, left) => [
  tables.length > 0 && h('p', `That queues ${rows} again for ${names(tables)}. What is still refused comes back to quarantine.`),
  left > 0 && h('p.muted', `This leaves ${plural(left, 'entry', 'entries')}, damaged or perhaps stored already. Inspect those one by one.`),
  tables.length === 1 && destination(),
];

export const shipment = (s) => [
  h('p', `${rowsText(s.rows, s.uncounted)} ${s.endpoint ? `to ${s.endpoint}` : 'set aside'} at ${clock(s.time)}: `,
    `batches ${s.first_batch} to ${s.first_batch + s.batches - 1} of segment `, h('code', s.segment)),
  s.query_id && section('query_id', h('pre', s.query_id)),
  s.outcome === 'confirmed' && section('Parts created', s.parts?.length
    ? h('div.scroll', dom.table(['Table', 'Partition', '#Rows', '#Size', 'Parts'], s.parts.map((p) =>
      h('tr', h('td.name', p.table), h('td', p.partition), number(p.rows), number(p.bytes, bytes), h('td.prose', h('code', p.parts.join(' ')))))))
    : h('p.muted', s.parts_error || 'system.part_log shows none yet. The server writes it every few seconds.')),
];
