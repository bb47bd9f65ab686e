// The chart's card and the table of top keys.

import { drawChart } from "./chart.js";
import { $, html, show } from "./dom.js";
import { keyText, number, range, text } from "./format.js";
import { ALL_KEYS, MOST_LINES, pick } from "./reading.js";

let colours = new Map();

/** A line keeps its colour while it is shown, however the ranking moves. */
function colour(lines) {
  colours = new Map([...colours].filter(([id]) => lines.some((line) => line.id === id)));
  const free = [...Array(MOST_LINES).keys()].filter((n) => ![...colours.values()].includes(n));
  for (const line of lines) {
    line.colour = colours.get(line.id) ?? free.shift();
    colours.set(line.id, line.colour);
  }
}

export function showAnswers(view, allTime) {
  const { table, field, timeline, lines, coverage } = view;
  colour(lines);
  show($("title"), [field.name, view.note, timeline && `by ${timeline.by}`].filter(Boolean).join(" "));
  show($("total"), view.total == null ? null : field.shape === "number" ? number(view.total) : text(view.total));
  const whose = view.total != null && table.key.length ? "all keys, " : "";
  show($("range"), timeline ? whose + range(view.from, view.to) : "");
  show(
    $("legend"),
    lines.map(({ label, colour }) =>
      html("li", { class: `c${colour}` }, html("span", { class: "dot" }), html("bdi", { title: label }, label)),
    ),
  );
  show($("doubts"), [...coverage.filter(({ partial }) => partial).map(doubt), ...view.unreadable.map(unreadable)]);
  $("chart").hidden = !timeline;
  $("empty").hidden = Boolean(timeline);
  $("all-time").hidden = allTime;
  show($("empty-text"), `Table ${table.name} has no events ${allTime ? "yet" : "in this range"}.`);
  drawChart(view);
  $("top").hidden = !timeline;
  if (timeline) showKeys(view);
}

function doubt({ from, to, layer, partial, unmatched }) {
  const expired = layer === "expired";
  const why = expired ? "has expired" : `may be short: ${partial}${unmatched ? ` (${number(unmatched)})` : ""}`;
  return html("li", { class: expired ? "expired" : "partial" }, html("b", {}, range(from, to)), ` ${why}`);
}

const unreadable = (message) => html("li", { class: "partial" }, message);

function showKeys({ table, field, sort, keys, charted, chosen }) {
  const keyed = table.key.length > 0;
  show($("top-title"), !keyed ? "All values" : sort ? `Top keys by ${sort.name}` : "First keys");
  $("top").querySelector(".actions").hidden = !keyed;
  $("sum").setAttribute("aria-pressed", charted.includes(ALL_KEYS));
  $("reset").hidden = !chosen.length;

  const kind = (one) => `${one.shape === "number" ? "number" : "words"}${one === field ? " chosen" : ""}`;
  const largest = Math.max(...keys.map(({ row }) => (sort ? Number(pick(sort, row)) || 0 : 0)));
  const keyCell = (part, n, id) => {
    const label = html("bdi", { class: part ? null : "quiet", title: keyText(part) }, keyText(part));
    const toggle = { type: "button", "data-key": id, "aria-pressed": charted.includes(id) };
    return html("th", { scope: "row" }, n ? label : html("button", toggle, html("span", { class: "dot" }), label));
  };
  const valueCell = (one, row) => {
    const value = pick(one, row);
    const spelled = one.shape === "number" ? number(value) : text(value);
    const share = () => (largest > 0 && Math.max(0, Number(value) / largest)) || 0;
    const bar = one === sort && keyed ? html("progress", { value: share().toFixed(3), "aria-hidden": true }) : null;
    return html("td", { class: kind(one) }, html("div", {}, bar, html("bdi", {}, spelled)));
  };

  const focused = { ...document.activeElement.dataset };
  const heading = (one) =>
    html(
      "th",
      { class: kind(one), scope: "col" },
      html("button", { type: "button", "data-value": one.name }, one.name),
    );
  show(
    $("keys").tHead,
    html(
      "tr",
      {},
      table.key.map(({ name }) => html("th", { scope: "col" }, name)),
      table.fields.map(heading),
    ),
  );
  show(
    $("keys").tBodies[0],
    keys.map(({ id, key, row }) =>
      html(
        "tr",
        { class: colours.has(id) ? `c${colours.get(id)}` : null },
        key.map((part, n) => keyCell(part, n, id)),
        table.fields.map((one) => valueCell(one, row)),
      ),
    ),
  );
  for (const button of $("keys").querySelectorAll("button")) {
    if (button.dataset.key === focused.key && button.dataset.value === focused.value)
      button.focus({ preventScroll: true });
  }
}
