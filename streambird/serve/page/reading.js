// What one view of the page needs from the API: the top keys, their other values, and the lines of the chart.

import { call } from "./api.js";
import { isNumber, keyText, text } from "./format.js";

export const MOST_LINES = 6;
export const ALL_KEYS = "all";

export const pick = (field, row) => (field.part === null ? row[field.value] : row[field.value]?.[field.part]) ?? null;

/** A key is a list of texts and nulls, and its id is that list in JSON. */
const keyOf = (table, row) => table.key.map(({ name }) => (row[name] === null ? null : String(row[name])));

export async function read({ table, field, range, by, rows, chosen }, signal) {
  const ask = (what, options) => call(`tables/${encodeURIComponent(table.name)}/${what}`, { ...options, signal });
  const { top, sort } = await readTop(ask, table, field, range, rows);
  const view = { table, field, sort, chosen, coverage: top.coverage, keys: [], lines: [], unreadable: [], timeline: null };
  if (!top.rows.length || top.coverage.every(({ layer, partial }) => !partial && layer === "none")) return view;

  const same = { from: top.from, to: top.to };
  const [from, to] = [top.from ?? top.coverage[0].from, top.to ?? top.coverage.at(-1).to];
  const keys = top.rows.map((row) => keyOf(table, row));
  const objects = keys.map((key) => Object.fromEntries(table.key.map(({ name }, n) => [name, key[n]])));
  const [timeline, others, total] = await Promise.all([
    ask("timeline", { query: { from, to, by } }),
    readValues(ask, table, { ...same, keys: objects }, view.unreadable),
    // A value that is derived from the key has no total. Any other failure shows in the reads beside this one.
    field === sort ? ask("rows", { query: { ...same, group: "none", value: field.value } }).catch(() => null) : null,
  ]);
  view.keys = keys.map((key, n) => ({
    id: JSON.stringify(key),
    key,
    row: { ...others[n], ...top.rows[n] },
  }));

  const entries = view.keys.some(({ row }) => entriesOf(pick(field, row)));
  const usual = entries || !table.key.length ? [ALL_KEYS] : view.keys.slice(0, 5).map(({ id }) => id);
  view.charted = chosen.length ? chosen.slice(entries ? -1 : 0) : usual;
  const series = await Promise.all(
    view.charted.map(async (id) => {
      const key = id === ALL_KEYS ? null : JSON.parse(id);
      const query = { ...same, ...(key ? where(table, key) : { group: "none" }), by: timeline.by, value: field.value };
      const values = new Map();
      do {
        const page = await ask("rows", { query });
        for (const row of page.rows) values.set(Date.parse(row.start), pick(field, row));
        query.cursor = page.next;
      } while (query.cursor);
      return { id, label: key ? key.map(keyText).join(" · ") : table.key.length ? "all keys" : field.name, values };
    }),
  );
  return {
    ...view,
    from,
    to,
    timeline,
    total: total && pick(field, total.rows[0]),
    ...toLines(series, field, entries),
  };
}

/** All values of some keys. If one cannot be read, the others are asked for one by one, and its error is noted. */
async function readValues(ask, table, body, errors) {
  const values = async (value) => (await ask("keys", { body: { ...body, value } })).answers.map((one) => one.values);
  const unless500 = (instead) => (error) => (error.status === 500 ? instead(error) : Promise.reject(error));
  const oneByOne = async () => {
    const names = [...new Set(table.fields.map(({ value }) => value))];
    const note = ({ message }) => {
      if (!errors.includes(message)) errors.push(message);
      return [];
    };
    const columns = await Promise.all(names.map((name) => values([name]).catch(unless500(note))));
    return body.keys.map((_, n) => Object.assign({}, ...columns.map((column) => column[n])));
  };
  return values([]).catch(unless500(oneByOne));
}

/** A value that is no number cannot rank the keys, so the table's first number does. Only a read shows an unknown. */
async function readTop(ask, table, field, range, rows) {
  const by = async (sort) => {
    const query = {
      ...range,
      value: (sort ?? field).value,
      ...(sort ? { sort: sort.name, top: rows } : { limit: rows }),
    };
    return { sort, top: await ask("rows", { query }) };
  };
  const fallback = () => by(table.fields.find(({ shape }) => shape === "number"));
  if (field.shape === "number") return by(field);
  if (field.shape === "other") return fallback();
  return by(field).catch((error) => (error.status === 400 ? fallback() : Promise.reject(error)));
}

const where = (table, key) => ({
  key: table.key.flatMap(({ name }, n) => (key[n] === null ? [] : `${name}=${key[n]}`)),
  null: table.key.flatMap(({ name }, n) => (key[n] === null ? name : [])),
});

const isAmount = (value) => isNumber(value) || (typeof value === "string" && /^-?\d+\.\d+$/.test(value));

/** The names and amounts of a dict such as CountBy's, or of pairs such as TopK's. */
function entriesOf(value) {
  if (value === null || typeof value !== "object") return null;
  const pairs = Array.isArray(value) ? value : Object.entries(value);
  const fit = pairs.length && pairs.every((pair) => Array.isArray(pair) && pair.length === 2 && isAmount(pair[1]));
  return fit ? pairs.map(([name, amount]) => [text(name, true), amount]) : null;
}

const mapped = (values, change) => new Map([...values].map(([at, value]) => [at, change(value)]));

/** Numbers are drawn as they are, entries as a line each, lists by their length, and the rest as runs of text. */
function toLines(series, field, entries) {
  if (entries) {
    const [{ label, values }] = series;
    const [tables, sums] = [mapped(values, (value) => new Map(entriesOf(value) ?? [])), new Map()];
    for (const one of tables.values()) for (const [name, n] of one) sums.set(name, (sums.get(name) ?? 0) + Number(n));
    const names = [...sums.keys()].sort((a, b) => sums.get(b) - sums.get(a)).slice(0, MOST_LINES);
    const empty = [...values.values()].some(Array.isArray) ? null : 0; // What a top list leaves out is not zero.
    const line = (name) => ({
      id: `:${name}`,
      label: name,
      empty,
      values: mapped(tables, (one) => one.get(name) ?? empty),
    });
    const note = `of ${label}${sums.size > names.length ? `, largest ${names.length} of ${sums.size}` : ""}`;
    return { kind: "entries", lines: names.map(line), note };
  }
  const all = series.flatMap(({ values }) => [...values.values()]).filter((value) => value !== null);
  if (field.shape === "number" || all.every(isAmount)) {
    return { kind: "numbers", lines: series.map((one) => ({ ...one, empty: field.empty })) };
  }
  if (all.every(Array.isArray)) {
    const lines = series.map((one) => ({ ...one, empty: 0, values: mapped(one.values, (list) => list?.length ?? 0) }));
    return { kind: "numbers", lines, note: "(number of items)" };
  }
  return { kind: "texts", lines: series.map((one) => ({ ...one, empty: null })) };
}
