# Alerts about the service itself. They take the scrape job to be called "streamminer".
# Figures from the state are the same on every member of a group, hence "max by (job)".
groups:
  - name: streamminer
    rules:
      - alert: StreamminerDown
        expr: up{job="streamminer"} == 0 or absent(up{job="streamminer"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: streamminer cannot be scraped.

      - alert: StreamminerSourceAway
        expr: streamminer_source_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The topic cannot be read. `streamminer status` gives the cause.

      - alert: StreamminerStateAway
        expr: streamminer_state_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The state cannot be written. Look at the disk or the database.

      - alert: StreamminerNotConsuming
        expr: streamminer_ready == 0 and streamminer_source_up == 1 and streamminer_state_up == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Nothing is being consumed, though the topic and the state are in reach.

      - alert: StreamminerFallingBehind
        expr: job:streamminer_lag_messages:sum > 10000 and deriv(job:streamminer_lag_messages:sum[10m]) >= 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} messages wait, and the backlog is not shrinking."

      - alert: StreamminerMessagesLost
        expr: sum by (job) (increase(streamminer_gaps_total[1h])) > 0 or max by (job) (streamminer_gaps_total > 0 unless streamminer_gaps_total offset 1h)
        labels: {severity: critical}
        annotations:
          summary: Unread messages were deleted, or the topic was recreated or truncated.

      - alert: StreamminerDeadLetters
        expr: sum by (job) (rate(streamminer_dead_letters_total[15m])) / sum by (job) (rate(streamminer_messages_total[15m])) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of messages cannot be read. See `streamminer dead-letters`."

      - alert: StreamminerNoSales
        expr: sum by (job) (increase(streamminer_messages_total[3d])) == 0 and max by (job) (up offset 3d)
        labels: {severity: warning}
        annotations:
          summary: No message has come for three days.

      - alert: StreamminerClocksBehind
        expr: min by (job) (streamminer_clock_age_seconds{clock="newest"}) > 36 * 3600
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: Even the newest stream's clock is {{ $value | humanizeDuration }} behind.

      - alert: StreamminerSubscriberFailing
        expr: min by (job, subscriber) (streamminer_subscriber_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Deliveries to {{ $labels.subscriber }} fail. Its events are kept.

      - alert: StreamminerOutboxBacklog
        expr: max by (job, subscriber) (streamminer_outbox_depth) > 10000
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} events wait for {{ $labels.subscriber }}."

      - alert: StreamminerRejectedEvents
        expr: max by (job, subscriber) (streamminer_rejected_events) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscriber }} rejected {{ $value | humanize }} events. See `streamminer rejected-events`."

      - alert: StreamminerOverBudget
        expr: sum by (job) (increase(streamminer_budget_overruns_total[1d])) / sum by (job) (increase(streamminer_search_seconds_count[1d])) > 0.5
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Most searches had to raise their threshold. Raise it yourself, or limits.work.

  - name: streamminer-sums
    rules:
      - record: job:streamminer_lag_messages:sum
        expr: sum by (job) (streamminer_lag_messages)
