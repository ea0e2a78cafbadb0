# promtool test rules deploy/prometheus/rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m
group_eval_order: [streamminer-sums, streamminer]

tests:
  - name: a healthy service that works off a backlog raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="streamminer"}', values: 1x200}
      - {series: 'streamminer_source_up{job="streamminer"}', values: 1 0 0 1x197}
      - {series: 'streamminer_state_up{job="streamminer"}', values: 1x200}
      - {series: 'streamminer_ready{job="streamminer"}', values: 1 0 0 1x197}
      - {series: 'streamminer_lag_messages{job="streamminer",partition="0"}', values: 900000-4000x200}
      - {series: 'streamminer_gaps_total{job="streamminer"}', values: 0x200}
      - {series: 'streamminer_messages_total{job="streamminer"}', values: 0+1000x200}
      - {series: 'streamminer_dead_letters_total{job="streamminer"}', values: 0+1x200}
      - {series: 'streamminer_clock_age_seconds{job="streamminer",clock="newest"}', values: 60x200}
      - {series: 'streamminer_clock_age_seconds{job="streamminer",clock="oldest"}', values: 9000000x200}
      - {series: 'streamminer_subscriber_up{job="streamminer",subscriber="mail"}', values: 1 0x5 1x190}
      - {series: 'streamminer_outbox_depth{job="streamminer",subscriber="mail"}', values: 5x200}
      - {series: 'streamminer_budget_overruns_total{job="streamminer"}', values: 0+1x200}
      - {series: 'streamminer_search_seconds_count{job="streamminer"}', values: 0+10x200}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[4h])', eval_time: 3h, exp_samples: []}

  - name: outages
    interval: 1m
    input_series:
      - {series: 'up{job="streamminer",instance="a"}', values: 0x30}
      - {series: 'streamminer_source_up{job="streamminer",instance="b"}', values: 0x30}
      - {series: 'streamminer_state_up{job="streamminer",instance="b"}', values: 0x30}
      - {series: 'streamminer_ready{job="streamminer",instance="b"}', values: 0x30}
      - {series: 'streamminer_source_up{job="streamminer",instance="c"}', values: 1x30}
      - {series: 'streamminer_state_up{job="streamminer",instance="c"}', values: 1x30}
      - {series: 'streamminer_ready{job="streamminer",instance="c"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="StreamminerDown",instance="a"}', value: 1}
          - {labels: '{alertname="StreamminerSourceAway",instance="b"}', value: 1}
          - {labels: '{alertname="StreamminerStateAway",instance="b"}', value: 1}
          - {labels: '{alertname="StreamminerNotConsuming",instance="c"}', value: 1}

  - name: a service that is not even a target
    alert_rule_test:
      - alertname: StreamminerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: streamminer, severity: critical}
            exp_annotations: {summary: streamminer cannot be scraped.}

  - name: a gap found at the start, before the first scrape
    interval: 1m
    input_series:
      - {series: 'streamminer_gaps_total{job="streamminer"}', values: 1x90}
    alert_rule_test:
      - alertname: StreamminerMessagesLost
        eval_time: 5m
        exp_alerts: &lost
          - exp_labels: {job: streamminer, severity: critical}
            exp_annotations: {summary: "Unread messages were deleted, or the topic was recreated or truncated."}
      - {alertname: StreamminerMessagesLost, eval_time: 70m, exp_alerts: []}

  - name: a gap found later
    interval: 1m
    input_series:
      - {series: 'streamminer_gaps_total{job="streamminer"}', values: 0x80 1x20}
    alert_rule_test:
      - {alertname: StreamminerMessagesLost, eval_time: 90m, exp_alerts: *lost}

  - name: two members that are overwhelmed give one alert of each kind
    interval: 1m
    input_series:
      - {series: 'streamminer_lag_messages{job="streamminer",instance="a",partition="0"}', values: 6000+100x200}
      - {series: 'streamminer_lag_messages{job="streamminer",instance="b",partition="1"}', values: 6000x200}
      - {series: 'streamminer_messages_total{job="streamminer",instance="a"}', values: 0+100x200}
      - {series: 'streamminer_messages_total{job="streamminer",instance="b"}', values: 0+100x200}
      - {series: 'streamminer_dead_letters_total{job="streamminer",instance="a"}', values: 0+50x200}
      - {series: 'streamminer_clock_age_seconds{job="streamminer",instance="a",clock="newest"}', values: 172800x200}
      - {series: 'streamminer_subscriber_up{job="streamminer",instance="a",subscriber="mail"}', values: 0x200}
      - {series: 'streamminer_subscriber_up{job="streamminer",instance="b",subscriber="mail"}', values: 1x200}
      - {series: 'streamminer_outbox_depth{job="streamminer",instance="a",subscriber="mail"}', values: 20000x200}
      - {series: 'streamminer_outbox_depth{job="streamminer",instance="b",subscriber="mail"}', values: 20000x200}
      - {series: 'streamminer_budget_overruns_total{job="streamminer",instance="a"}', values: 0+9x200}
      - {series: 'streamminer_search_seconds_count{job="streamminer",instance="a"}', values: 0+10x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",alertname!="StreamminerDown"})
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="StreamminerFallingBehind"}', value: 1}
          - {labels: '{alertname="StreamminerDeadLetters"}', value: 1}
          - {labels: '{alertname="StreamminerClocksBehind"}', value: 1}
          - {labels: '{alertname="StreamminerSubscriberFailing"}', value: 1}
          - {labels: '{alertname="StreamminerOutboxBacklog"}', value: 1}
          - {labels: '{alertname="StreamminerOverBudget"}', value: 1}
    alert_rule_test:
      - alertname: StreamminerOutboxBacklog
        eval_time: 1h
        exp_alerts:
          - exp_labels: {job: streamminer, subscriber: mail, severity: warning}
            exp_annotations: {summary: 20k events wait for mail.}

  - name: rejected events alert until they are dealt with
    interval: 1m
    input_series:
      - {series: 'streamminer_rejected_events{job="streamminer",subscriber="hook"}', values: 0x10 2x10 0x10}
    alert_rule_test:
      - alertname: StreamminerRejectedEvents
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: streamminer, subscriber: hook, severity: warning}
            exp_annotations: {summary: "hook rejected 2 events. See `streamminer rejected-events`."}
      - {alertname: StreamminerRejectedEvents, eval_time: 30m, exp_alerts: []}

  - name: a weekend without sales is no alarm, but three days are
    interval: 5m
    input_series:
      - {series: 'up{job="streamminer"}', values: 1x900}
      - {series: 'streamminer_messages_total{job="streamminer"}', values: 0+1x10 10x890}
    alert_rule_test:
      - {alertname: StreamminerNoSales, eval_time: 60h, exp_alerts: []}
      - alertname: StreamminerNoSales
        eval_time: 74h
        exp_alerts:
          - exp_labels: {job: streamminer, severity: warning}
            exp_annotations: {summary: No message has come for three days.}
