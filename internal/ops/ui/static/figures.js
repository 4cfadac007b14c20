// The four cards. Their history is what this tab has seen; the proxy keeps none.

import { h } from './dom.js';
import { between, bytes, count, span } from './format.js';

const windowSeconds = 180;
// Rows ship in bursts, so a rate over one poll would only flicker.
const smoothingSeconds = 4;

let samples = [];

const sum = (status, field) => status.tables.reduce((total, table) => total + table[field], 0);

export function record(status) {
  // A restart resets the totals.
  samples = samples.filter((s) => s.started === status.started && between(s.time, status.time) <= windowSeconds);
  const now = {
    time: status.time,
    started: status.started,
    accepted: sum(status, 'accepted_rows'),
    delivered: sum(status, 'delivered_rows'),
    backlog: sum(status, 'pending_rows'),
  };
  const base = samples.findLast((s) => between(s.time, now.time) >= smoothingSeconds) ?? samples[0] ?? now;
  const rate = (field) => Math.max(0, (now[field] - base[field]) / Math.max(1, between(base.time, now.time)));
  const rates = { intake: rate('accepted'), delivery: rate('delivered') };
  // The first sample has no rate of its own; a zero there would draw a rise that never was.
  if (samples.length === 1) Object.assign(samples[0], rates);
  samples.push({ ...now, ...rates });
}

function chart(field) {
  const last = samples.at(-1);
  const shown = Math.max(30, between(samples[0].time, last.time));
  const peak = Math.max(...samples.map((s) => s[field]));
  const points = samples.map((s) => [100 - (100 * between(s.time, last.time)) / shown, 40 - (38 * s[field]) / (peak || 1)]);
  const line = `M${points.map(([x, y]) => `${x.toFixed(2)} ${y.toFixed(2)}`).join('L')}`;
  return h('div.chart',
    h('small.scale', `peak ${perSecond(peak).replace(/\.0$/, '')}`),
    h('svg', { viewBox: '0 0 100 40', preserveAspectRatio: 'none', 'aria-hidden': 'true' },
      h('path.axis', { d: 'M0 2H100M0 40H100' }),
      h('path.area', { d: `${line}V40H${points[0][0].toFixed(2)}Z` }),
      h('path.line', { d: line })),
    h('small.scale', h('span', `${span(shown)} ago`), h('span', 'now')));
}

const gauge = (share) => h('svg', { 'aria-hidden': 'true' },
  h('rect.track', { y: 26, width: '100%', height: 10, rx: 5 }),
  h('rect.fill', { y: 26, width: `${Math.min(100, share * 100).toFixed(1)}%`, height: 10, rx: 5 }));

const card = (tone, title, value, unit, picture, footnote) =>
  h(`div.card.figure.${tone}`, h('h2', title), h('p', h('strong', value), h('span.muted', unit)), picture, h('small', footnote));

const perSecond = (rate) => (rate > 0 && rate < 10 ? rate.toFixed(1) : count(rate));

export function figures(status) {
  const now = samples.at(-1);
  const { disk } = status;
  const oldest = Math.max(0, ...status.tables.map((table) => table.oldest_pending_seconds));
  const share = disk.used_bytes / (disk.max_bytes || 1);
  const pressure = (disk.used_bytes - disk.retained_bytes) / (disk.max_bytes || 1);
  return [
    card('accent', 'Intake', perSecond(now.intake), 'rows/s', chart('intake'), `${count(now.accepted)} acknowledged since the start`),
    card('healthy', 'Delivery', perSecond(now.delivery), 'rows/s', chart('delivery'), `${count(now.delivered)} confirmed since the start`),
    card('waiting', 'Backlog', count(now.backlog), now.backlog === 1 ? 'row' : 'rows', chart('backlog'),
      now.backlog ? `${bytes(sum(status, 'pending_bytes'))}, the oldest for ${span(oldest)}` : 'Nothing is pending'),
    card(disk.error || pressure > 0.8 ? 'attention' : 'accent', 'Disk', bytes(disk.used_bytes), `of ${bytes(disk.max_bytes)}`, gauge(share),
      disk.error || `${bytes(disk.free_bytes)} free on the filesystem`),
  ];
}
