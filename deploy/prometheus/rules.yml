# docs/monitoring.md has each alert's runbook. tests/deploy/rules_cases.yml tests this file.

groups:
  - name: bandit-worker-records
    rules:
      # A click is read by one worker and matched by another, so only the sums compare.
      - record: bandit:clicks_read:rate5m
        expr: sum(rate(bandit_events_total{outcome="click_read"}[5m]))

      # Clamped, because a click can be matched well after it was read.
      - record: bandit:clicks_matched:ratio_rate5m
        expr: clamp_max(sum(rate(bandit_clicks_matched_total[5m])) / (bandit:clicks_read:rate5m > 0), 1)

      - record: bandit:clicks_unmatched:rate5m
        expr: clamp_min(bandit:clicks_read:rate5m - sum(rate(bandit_clicks_matched_total[5m])), 0)

      # Only a working publisher reports an age. Without one, the last known time is carried forward.
      - record: bandit:ranking_published:timestamp_seconds
        expr: |
          max(timestamp(bandit_ranking_age_seconds) - bandit_ranking_age_seconds)
          or max(bandit:ranking_published:timestamp_seconds)

      - record: bandit:ranking_age:seconds
        expr: time() - bandit:ranking_published:timestamp_seconds

  - name: bandit-worker-alerts
    interval: 1m # some of them read whole days
    rules:
      - alert: BanditWorkerDown
        expr: |
          up{job="bandit-worker"} unless on (job, instance) bandit_ready == 1
          or absent(up{job="bandit-worker"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: '{{ or $labels.instance "Every worker" }} is down, or cannot reach Kafka or the database.'
          runbook: docs/monitoring.md#banditworkerdown

      - alert: BanditNotCounting
        expr: sum(bandit_partitions) == 0 and min(bandit_ready) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The workers are ready, but none holds a partition.
          runbook: docs/monitoring.md#banditnotcounting

      - alert: BanditRankingsStale
        expr: bandit:ranking_age:seconds > 120 or absent(bandit:ranking_age:seconds)
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: No worker is publishing rankings.
          runbook: docs/monitoring.md#banditrankingsstale

      # Silence means something only where enough clicks were due. The second half keeps the alert
      # firing as the past day runs out of clicks to go by, and catches clicks that never began.
      - alert: BanditClicksStopped
        expr: |
          (
            sum by (experiment) (increase(bandit_clicks_total[15m])) == 0
            and
                sum by (experiment) (increase(bandit_trials_total[15m]))
              * sum by (experiment) (increase(bandit_clicks_total[1d]))
              / sum by (experiment) (increase(bandit_trials_total[1d])) >= 20
          ) or (
            sum by (experiment) (increase(bandit_clicks_total[12h])) == 0
            and sum by (experiment) (increase(bandit_trials_total[12h])) >= 10000
            and sum by (experiment) (increase(bandit_trials_total[15m])) > 0
          )
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Experiment {{ printf "%q" $labels.experiment }} is shown, but earns no clicks.
          runbook: docs/monitoring.md#banditclicksstopped

      # Against the past week, since conversions are few and follow the day's rhythm.
      - alert: BanditConversionsStopped
        expr: |
          sum by (experiment) (increase(bandit_conversions_total[6h])) == 0
          and
              sum by (experiment) (increase(bandit_clicks_total[6h]))
            * sum by (experiment) (increase(bandit_conversions_total[7d]))
            / sum by (experiment) (increase(bandit_clicks_total[7d])) >= 20
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Experiment {{ printf "%q" $labels.experiment }} is clicked, but earns no conversions.
          runbook: docs/monitoring.md#banditconversionsstopped

      # Against the past day, because a click topic may always hold clicks on other things.
      - alert: BanditMatchRateFell
        expr: |
          sum(increase(bandit_clicks_matched_total[30m])) < 0.75 * (
              sum(increase(bandit_events_total{outcome="click_read"}[30m]))
            * sum(increase(bandit_clicks_matched_total[1d]))
            / sum(increase(bandit_events_total{outcome="click_read"}[1d])) >= 100
          )
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Far fewer clicks find their impression than over the past day.
          runbook: docs/monitoring.md#banditmatchratefell

      # A few devices always upload days late. More than one click in a hundred biases the CTR.
      - alert: BanditClicksTooLate
        expr: |
          sum(increase(bandit_events_total{outcome="click_too_late"}[1h])) >= 10
            > 0.01 * sum(increase(bandit_events_total{outcome="click_read"}[1h]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Clicks arrive after their trials have been forgotten.
          runbook: docs/monitoring.md#banditclickstoolate

      # The least lag in five minutes ignores bursts, and `for` outlasts the step of one new backlog.
      - alert: BanditLagGrowing
        expr: |
          min_over_time(bandit_lag_records[5m]) > 10000
            > min_over_time(bandit_lag_records[5m] offset 10m) + 1000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is falling behind on {{ $labels.topic }}."
          runbook: docs/monitoring.md#banditlaggrowing

      - alert: BanditDeadLetters
        expr: |
          sum by (topic, reason) (increase(bandit_dead_letters_total[15m])) >= 10
            > 0.001 * scalar(sum(increase(bandit_events_total{outcome="trial_counted"}[15m])))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Messages in {{ $labels.topic }} are refused as {{ $labels.reason }}."
          runbook: docs/monitoring.md#banditdeadletters

      - alert: BanditOpenTrialsNearLimit
        expr: bandit_open_trials / bandit_open_trials_limit > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} holds {{ humanizePercentage $value }} of limits.open_trials."
          runbook: docs/monitoring.md#banditopentrialsnearlimit

      # Not `increase`: a loss is mostly found at start-up, before the first scrape has seen a zero.
      - alert: BanditRecordsLost
        expr: |
          bandit_lost_records_total > 0
          unless bandit_lost_records_total == last_over_time(bandit_lost_records_total[1h] offset 1h)
        labels: { severity: warning }
        annotations:
          summary: "Kafka deleted records of {{ $labels.topic }} before they were read."
          runbook: docs/monitoring.md#banditrecordslost

      - alert: BanditServeLosingEvents
        expr: sum by (topic, outcome) (increase(bandit_serve_events_total{outcome=~"refused|lost"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Events that serve had for {{ $labels.topic }} were {{ $labels.outcome }}."
          runbook: docs/monitoring.md#banditservelosingevents

      - alert: BanditModelOld
        expr: max by (kind) (bandit_serve_model_age_seconds) > 7 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.kind }} in use was fitted over a week ago."
          runbook: docs/monitoring.md#banditmodelold
