// What the page shows: the proxy's latest replies, and how much of each list has been asked for.

import { $ } from './dom.js';

export const pageSize = 100;

export const state = {
  status: null,
  entries: [],
  history: { shipments: [] },
  limits: { tables: pageSize, quarantine: pageSize, shipments: 12 },
};

export const filter = () => $('filter').value.trim().toLowerCase();
export const matching = (list) => list.filter((item) => item.table.toLowerCase().includes(filter()));
export const findTable = (name) => state.status.tables.find((t) => t.table === name);
