// The feed page: source status, stream clocks, subscribers, silences, partitions, members, gaps and dead letters.

import { apiClient } from "./api_client.js";
import { renderBadge, renderCardHeader, renderPageHeader, renderTile } from "./components.js";
import { createRefresher, h, patchChildren } from "./dom.js";
import { formatCount, formatNumber, formatTime, formatWallTime } from "./format.js";
import { isLagging, renderSilentNotice } from "./notices.js";
import { renderExpireButton } from "./silences.js";
import { createStoreColumn, createStoreTable } from "./stores_page.js";
import { renderPager, renderTable } from "./table.js";

const formatOptionalTime = (seconds) => (seconds ? formatWallTime(seconds) : "never");
const renderCellNote = (text) => (text ? h("span.note", {}, text) : null);

function renderListCard(title, note, columns, { total, rows }, emptyText) {
  const footnote = total > rows.length && h("p.note.footnote", {}, `The first ${formatNumber(rows.length)} of ${formatNumber(total)}.`);
  const body = total ? renderTable(title, columns, rows) : h("p.empty", {}, emptyText);
  return h("section.card", {}, renderCardHeader(title, note), body, footnote);
}

/** A closing time that has passed is no forecast, so it is shown as the condition that it is. */
function renderNextCloseTile({ bin, next_close: time }) {
  const label = `Next ${bin.noun} closes`;
  if (time === null) return renderTile(label, "With more sales", "none is waiting");
  if (typeof time === "string" && new Date(time) > new Date()) {
    return renderTile(label, formatTime(time, { ...bin, timed: true }), "by the store's own clock");
  }
  return renderTile(label, "With more sales", `once they pass ${formatTime(time, { ...bin, timed: true, year: true })}`);
}

/** `feed` is null while the service cannot be reached. */
function renderFeedTiles(feed, overview) {
  if (!feed) return h("dl.tiles", {}, renderTile("Source", "Unknown", "The service does not answer.", "warning"));
  const errorMessage = feed.members.rows.find((member) => member.running && member.trouble)?.trouble;
  const [status, variant] = errorMessage ? ["In trouble", "falling"] : feed.ready ? ["Reading", "rising"] : ["Not reading", "warning"];
  const topicText = feed.lines_topic
    ? `, joined with the lines of ${feed.lines_topic}`
    : feed.topics.total > 1 && `, ${formatCount(feed.topics.total, "topic")}`;
  return h("dl.tiles", {},
    renderTile("Source", status, errorMessage ?? [feed.source, topicText], variant),
    renderTile("Lag", formatNumber(feed.lag), "messages not read yet", isLagging(feed) ? "warning" : ""),
    renderNextCloseTile(overview),
    renderTile("Dead letters", formatNumber(feed.dead_letters), "messages that were not counted", feed.dead_letters ? "warning" : ""),
  );
}

function renderSubscriberStatus({ gone, error, rejected, delivered_at: deliveredAt }) {
  if (gone) return renderBadge("neutral", "Gone");
  if (error) return renderBadge("warning", "Failing");
  if (rejected) return renderBadge("warning", `${formatNumber(rejected)} rejected`);
  return deliveredAt ? renderBadge("success", "Fine") : renderBadge("neutral", "Not tried yet");
}

/** A URL is shown without its path, which may be secret, so this tells those of one host apart. */
const describeSubscriber = ({ position, streams, types }) => position &&
  [`No. ${position} in the settings`, streams?.join(", "), types?.join(", ")].filter(Boolean).join(" · ");

const describeFailure = ({ error, failing_since: since }) => error && (since ? `Failing since ${formatWallTime(since)}: ${error}` : error);

function renderSubscribersCard({ subscribers }) {
  return renderListCard("Subscribers", "Where events are sent", [
    {
      label: "Address",
      classes: "wide",
      renderCell: (row) => [
        h("code", {}, row.url === "-" ? "standard output" : row.url),
        renderCellNote(subscribers.total > 1 && describeSubscriber(row)),
        renderCellNote(describeFailure(row)),
      ],
    },
    { label: "State", renderCell: renderSubscriberStatus },
    { label: "Behind by", classes: "number", renderCell: (row) => formatNumber(row.waiting) },
    { label: "Last sent", classes: "number.desktop-only", renderCell: (row) => formatOptionalTime(row.delivered_at) },
  ], subscribers, "There are no subscribers.");
}

function renderSilencesCard(silences) {
  const describeMatchers = (row) =>
    [row.items, row.categories, row.streams, row.causes].filter((values) => values.length).map((values) => values.join(", ")).join(" · ");
  return silences.total > 0 && renderListCard("Silences", "Alerts of which nobody is notified", [
    {
      label: "Matches",
      classes: "wide",
      renderCell: (row) => [describeMatchers(row), renderCellNote(`Until ${formatWallTime(Date.parse(row.expires_at) / 1000)}`), renderCellNote(row.comment)],
    },
    { label: "", renderCell: (row) => renderExpireButton([row.id], row.id) },
  ], silences);
}

function renderPartitionsCard({ partitions, topics }) {
  return partitions.total > 0 && renderListCard("Partitions", "Furthest behind first", [
    {
      label: topics.total > 1 ? "Topic, partition" : "Partition",
      classes: "wide",
      renderCell: (row) => [topics.total > 1 && `${row.topic}, `, String(row.partition), renderCellNote(row.member && `Read by ${row.member}`)],
    },
    { label: "Offset", classes: "number", renderCell: (row) => (row.offset === null ? "–" : formatNumber(row.offset)) },
    { label: "Lag", classes: "number", renderCell: (row) => formatNumber(row.lag) },
  ], partitions);
}

function renderMembersCard({ members }) {
  return members.total > 1 && renderListCard("Members", "The processes that share the feed", [
    { label: "Name", classes: "wide", renderCell: (row) => [h("code", {}, row.name), renderCellNote(row.trouble)] },
    { label: "State", renderCell: (row) => (row.running ? renderBadge("success", "Running") : renderBadge("neutral", "Stopped")) },
    { label: "Last seen", classes: "number", renderCell: (row) => formatOptionalTime(row.seen) },
  ], members);
}

function renderGapsCard({ gaps }) {
  return gaps.total > 0 && renderListCard("Gaps", "Messages that were gone before they could be read", [
    { label: "What happened", classes: "wide", renderCell: (row) => row.text },
    { label: "When", classes: "number", renderCell: (row) => formatWallTime(row.at) },
  ], gaps);
}

function createDeadLettersCard() {
  const body = h("div");
  const cursorStack = [];
  const columns = [
    {
      label: "Cause",
      classes: "wide",
      renderCell: (row) => [row.cause, row.partly && [" ", renderBadge("neutral", "One line only")], renderCellNote(`${row.topic}, partition ${row.partition}, offset ${row.offset}`)],
    },
    { label: "When", classes: "number.desktop-only", renderCell: (row) => formatWallTime(row.at) },
  ];
  const refresh = createRefresher(
    async () => ({ ...(await apiClient.fetchJson("dead-letters", { before: cursorStack.at(-1), limit: 10 })), now: null }),
    ({ rows, total, before }) => {
      const onPrevious = cursorStack.length > 0 && (() => (cursorStack.pop(), refresh()));
      const onNext = before !== null && (() => (cursorStack.push(before), refresh()));
      const emptyText = total ? "There are no older ones." : "No message has been rejected.";
      patchChildren(body,
        rows.length ? renderTable("Dead letters", columns, rows) : h("p.empty", {}, emptyText),
        (onPrevious || onNext) && renderPager(`${formatCount(total, "dead letter")}, newest first`, onPrevious, onNext));
    },
  );
  const note = ["After a fix, ", h("code", {}, "streamminer dead-letters replay"), " reads them again"];
  return { node: h("section.card", {}, renderCardHeader("Dead letters", note), body), refresh };
}

export function createFeedPage(overview) {
  const timeOptions = { ...overview.bin, timed: true };
  const clockTable = createStoreTable("clocks", [
    createStoreColumn(),
    { label: "Clock", sort: "clock", order: "asc", classes: "number", renderCell: (row) => formatTime(row.clock, { ...timeOptions, year: true }) },
    { label: "Closed up to", classes: "number.desktop-only", renderCell: (row) => formatTime(row.closed, timeOptions) },
    { label: "Closes once sales pass", classes: "number.desktop-only", renderCell: (row) => formatTime(row.next_close, timeOptions) },
    { label: "Baskets waiting", sort: "open_baskets", classes: "number.desktop-only", renderCell: (row) => formatNumber(row.open_baskets) },
  ], { only: "stores" }, { defaultSort: "clock" });
  const [tiles, listCards, deadLettersCard] = [h("div.stack"), h("div.tables.lists"), createDeadLettersCard()];
  const refreshFeed = createRefresher(
    () => Promise.all([apiClient.fetchJson("feed"), apiClient.fetchJson("silences", { limit: 200 })]),
    ([feed, silences]) => {
      patchChildren(tiles, renderFeedTiles(feed, overview), renderSilentNotice(overview));
      patchChildren(listCards,
        renderSubscribersCard(feed), renderPartitionsCard(feed), renderSilencesCard(silences), renderMembersCard(feed), renderGapsCard(feed));
    },
  );
  const clockNote = `A ${overview.bin.noun} closes once the store's own sales have passed its end`;
  return {
    title: "Feed",
    nodes: [
      renderPageHeader("Feed", h("p.note", {}, "How sales come in, and how events go out.")),
      tiles,
      h("section.card.clocks", {}, renderCardHeader("Clocks", clockNote), clockTable.node),
      listCards,
      deadLettersCard.node,
    ],
    onPoll: () => Promise.all([refreshFeed(), clockTable.refresh(), deadLettersCard.refresh()]),
    onDisconnect() {
      refreshFeed.invalidate();
      patchChildren(tiles, renderFeedTiles(null, overview));
    },
  };
}
