// The cards beside the chart: lag, and the latest rejects.

import { call, serverNow } from "./api.js";
import { $, html, show } from "./dom.js";
import { ago, cut, number, visible } from "./format.js";

const [PARTITIONS, REJECTS] = [8, 5];

const baseName = (path) => visible(path.startsWith("/") ? path.slice(path.lastIndexOf("/") + 1) : path);

export async function refreshStream(signal) {
  const [status, { rejects }] = await Promise.all([
    call("status", { signal }),
    call("rejects", { query: { limit: REJECTS }, signal }),
  ]);
  showLag(status);
  $("reject-count").hidden = !status.rejects;
  $("no-rejects").hidden = rejects.length > 0;
  show($("reject-count"), `${number(status.rejects)} in all`);
  show($("rejects"), rejects.reverse().map(reject));
}

function showLag({ partitions, current }) {
  const lags = partitions.filter(({ lag }) => lag !== null).map(({ lag }) => BigInt(lag));
  const updated = Math.max(...partitions.map(({ updated }) => Date.parse(updated) || 0), 0);
  show($("lag"), lags.length ? number(lags.reduce((a, b) => a + b)) : "–");
  show($("commit"), updated ? ago(serverNow() - updated) : "–");

  const notes = [
    !current && "The stored job differs from the one that is served.",
    !partitions.length && "No stream has run.",
    updated > 0 && !lags.length && "Files report no lag.",
    partitions.length > PARTITIONS && `The ${PARTITIONS} of ${partitions.length} partitions that lag most:`,
  ].filter(Boolean);
  $("stream-note").hidden = !notes.length;
  show($("stream-note"), notes.join(" "));

  const worst = partitions.toSorted((a, b) => Number(b.lag) - Number(a.lag)).slice(0, PARTITIONS);
  const several = partitions.some(({ source }) => source !== partitions[0].source);
  $("partitions").hidden = !worst.length;
  show(
    $("partitions").tBodies[0],
    partitions
      .filter((one) => worst.includes(one))
      .map(({ source, partition, offset, lag }) =>
        html(
          "tr",
          {},
          html(
            "th",
            { scope: "row" },
            html("bdi", { title: partition }, several ? `${source}: ` : "", baseName(partition)),
          ),
          [offset, lag].map((value) => html("td", { class: "number" }, number(value))),
        ),
      ),
  );
}

const reject = ({ source, place, reason, payload }) =>
  html(
    "li",
    {},
    html("p", {}, visible(cut(reason, 300))),
    html("code", {}, visible(cut(payload, 2000))),
    html("p", { class: "quiet", title: `${source}: ${place}` }, baseName(place)),
  );
