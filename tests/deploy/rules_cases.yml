# promtool test rules tests/deploy/rules_cases.yml
# A series has one value each `interval`. `0+60x10` is 0, 60, ... 600, and `_x10` is ten missing values.

rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m

tests:
  - name: an idle deployment raises nothing
    interval: 1m
    input_series:
      - &up { series: 'up{job="bandit-worker", instance="a"}', values: 1x240 }
      - &ready { series: 'bandit_ready{job="bandit-worker", instance="a"}', values: 1x240 }
      - &partitions { series: 'bandit_partitions{instance="a"}', values: 4x240 }
      - &limit { series: 'bandit_open_trials_limit{instance="a"}', values: 1000x240 }
      - &no_lag { series: 'bandit_lag_records{instance="a", topic="clicks"}', values: 0x240 }
      - &no_loss { series: 'bandit_lost_records_total{instance="a", topic="clicks"}', values: 0x240 }
      - { series: 'bandit_ranking_age_seconds{instance="a"}', values: 0x240 }
      - { series: 'bandit_open_trials{instance="a"}', values: 0x240 }
      - { series: 'bandit_events_total{outcome="trial_counted"}', values: 0x240 }
      - { series: 'bandit_events_total{outcome="click_read"}', values: 0x240 }
      - { series: bandit_clicks_matched_total, values: 0x240 }
      - { series: 'bandit_dead_letters_total{topic="clicks", reason="invalid"}', values: 0x240 }
    promql_expr_test:
      - &never_fired { expr: 'count_over_time(ALERTS{alertstate="firing"}[4h])', eval_time: 4h, exp_samples: [] }
      - { expr: "bandit:clicks_matched:ratio_rate5m", eval_time: 1h, exp_samples: [] }

  - name: a small site with hours between clicks, some strays and some bad messages raises nothing
    interval: 1m
    input_series:
      - *up
      - *ready
      - *partitions
      - *limit
      - *no_lag
      - *no_loss
      - { series: 'bandit_ranking_age_seconds{instance="a"}', values: 29x240 }
      - { series: 'bandit_open_trials{instance="a"}', values: 300x240 }
      - { series: 'bandit_trials_total{experiment="home"}', values: 0+5x240 }
      - { series: 'bandit_clicks_total{experiment="home"}', values: 0+1x20 20x220 }
      - { series: 'bandit_trials_total{experiment="never clicked"}', values: 0+1x240 }
      - { series: 'bandit_clicks_total{experiment="never clicked"}', values: 0x240 }
      - { series: 'bandit_events_total{outcome="trial_counted"}', values: 0+6x240 }
      - { series: 'bandit_events_total{outcome="click_read"}', values: 0+1x20 20x100 21+1x9 30x110 }
      - { series: bandit_clicks_matched_total, values: 0+1x20 20x220 }
      - { series: 'bandit_dead_letters_total{topic="clicks", reason="invalid"}', values: 0x60 5x180 }
    promql_expr_test: [*never_fired]

  - name: a busy site that fails over, and whose traffic later ends, raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="bandit-worker", instance="a"}', values: 1x59 0 0 1x180 }
      - { series: 'bandit_ready{job="bandit-worker", instance="a"}', values: 1x59 stale _ 0 1x180 }
      - { series: 'up{job="bandit-worker", instance="b"}', values: 1x240 }
      - { series: 'bandit_ready{job="bandit-worker", instance="b"}', values: 1x240 }
      - { series: 'bandit_partitions{instance="a"}', values: 4x59 stale _ 0x180 }
      - { series: 'bandit_partitions{instance="b"}', values: 0x60 4x180 }
      - { series: 'bandit_ranking_age_seconds{instance="a"}', values: 1x59 stale }
      - { series: 'bandit_ranking_age_seconds{instance="b"}', values: _x61 1x180 }
      - { series: 'bandit_trials_total{instance="a", experiment="home"}', values: 0+9000x59 stale }
      - { series: 'bandit_clicks_total{instance="a", experiment="home"}', values: 0+300x59 stale }
      - { series: 'bandit_trials_total{instance="b", experiment="home"}', values: _x61 0+9000x60 540000x120 }
      - { series: 'bandit_clicks_total{instance="b", experiment="home"}', values: _x61 0+300x60 18000x120 }
    promql_expr_test: [*never_fired]

  - name: the share matched and the strays are taken over all workers
    interval: 1m
    input_series:
      - { series: 'bandit_events_total{instance="a", outcome="click_read"}', values: 0+480x10 4800x10 }
      - { series: 'bandit_events_total{instance="b", outcome="click_read"}', values: 0x20 }
      - { series: 'bandit_clicks_matched_total{instance="a"}', values: 0+240x20 }
      - { series: 'bandit_clicks_matched_total{instance="b"}', values: 0+120x20 }
    promql_expr_test:
      - { expr: "round(bandit:clicks_matched:ratio_rate5m * 100)", eval_time: 10m, exp_samples: [{ value: 75 }] }
      - { expr: "round(bandit:clicks_unmatched:rate5m * 60)", eval_time: 10m, exp_samples: [{ value: 120 }] }
      # Clicks that had waited are now matched faster than new ones are read.
      - { expr: "sum(bandit:clicks_matched:ratio_rate5m)", eval_time: 13m, exp_samples: [{ value: 1 }] }
      - { expr: "sum(bandit:clicks_unmatched:rate5m)", eval_time: 13m, exp_samples: [{ value: 0 }] }

  - name: a worker is down when it is not scraped, when it is not ready, and when none is listed
    interval: 1m
    input_series:
      - { series: 'up{job="bandit-worker", instance="a"}', values: 1x9 0x9 1x19 stale }
      - { series: 'bandit_ready{job="bandit-worker", instance="a"}', values: 1x9 stale _x9 1x9 0x9 stale }
    alert_rule_test:
      - { alertname: BanditWorkerDown, eval_time: 13m, exp_alerts: [] }
      - alertname: BanditWorkerDown
        eval_time: 16m
        exp_alerts: &down
          - exp_labels: { severity: critical, job: bandit-worker, instance: a }
            exp_annotations:
              summary: a is down, or cannot reach Kafka or the database.
              runbook: docs/monitoring.md#banditworkerdown
      - { alertname: BanditWorkerDown, eval_time: 25m, exp_alerts: [] }
      - { alertname: BanditWorkerDown, eval_time: 36m, exp_alerts: *down }
      - alertname: BanditWorkerDown
        eval_time: 46m
        exp_alerts:
          - exp_labels: { severity: critical, job: bandit-worker }
            exp_annotations:
              summary: Every worker is down, or cannot reach Kafka or the database.
              runbook: docs/monitoring.md#banditworkerdown

  - name: one worker may stand by, but not all
    interval: 1m
    input_series:
      - *ready
      - { series: 'bandit_partitions{instance="a"}', values: 4x9 0x10 }
      - { series: 'bandit_partitions{instance="b"}', values: 0x20 }
    alert_rule_test:
      - { alertname: BanditNotCounting, eval_time: 13m, exp_alerts: [] }
      - alertname: BanditNotCounting
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The workers are ready, but none holds a partition.
              runbook: docs/monitoring.md#banditnotcounting

  - name: rankings keep ageing while no worker publishes
    interval: 1m
    input_series:
      - { series: 'bandit_ranking_age_seconds{instance="a"}', values: 20x10 stale }
      - { series: 'bandit_ranking_age_seconds{instance="b"}', values: _x60 1x10 }
    promql_expr_test:
      - { expr: "sum(bandit:ranking_age:seconds)", eval_time: 50m, exp_samples: [{ value: 2420 }] }
    alert_rule_test:
      - { alertname: BanditRankingsStale, eval_time: 13m, exp_alerts: [] }
      - alertname: BanditRankingsStale
        eval_time: 16m
        exp_alerts: &stale
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No worker is publishing rankings.
              runbook: docs/monitoring.md#banditrankingsstale
      - { alertname: BanditRankingsStale, eval_time: 62m, exp_alerts: [] }

  - name: a publisher that hangs leaves rankings stale, until another takes over
    interval: 1m
    input_series:
      - { series: 'bandit_ranking_age_seconds{instance="a"}', values: 1+60x20 }
      - { series: 'bandit_ranking_age_seconds{instance="b"}', values: _x10 1x10 }
    alert_rule_test:
      - { alertname: BanditRankingsStale, eval_time: 8m, exp_alerts: *stale }
      - { alertname: BanditRankingsStale, eval_time: 12m, exp_alerts: [] }

  - name: rankings that were never published are stale
    interval: 1m
    input_series: [*up, *ready]
    alert_rule_test:
      - { alertname: BanditRankingsStale, eval_time: 5m, exp_alerts: *stale }

  - name: clicks stop in one experiment, for more than a day
    interval: 5m
    input_series:
      - { series: 'bandit_trials_total{experiment="home"}', values: 0+5000x303 }
      - { series: 'bandit_clicks_total{experiment="home"}', values: 0+150x12 1800x291 }
      - { series: 'bandit_trials_total{experiment="search"}', values: 0+5000x24 }
      - { series: 'bandit_clicks_total{experiment="search"}', values: 0+150x24 }
    alert_rule_test:
      - { alertname: BanditClicksStopped, eval_time: 75m, exp_alerts: [] }
      - alertname: BanditClicksStopped
        eval_time: 90m
        exp_alerts: &stopped
          - exp_labels: { severity: critical, experiment: home }
            exp_annotations:
              summary: Experiment "home" is shown, but earns no clicks.
              runbook: docs/monitoring.md#banditclicksstopped
      - { alertname: BanditClicksStopped, eval_time: 24h50m, exp_alerts: *stopped }
      - { alertname: BanditClicksStopped, eval_time: 25h15m, exp_alerts: *stopped }

  - name: conversions stop in one experiment, and are only rare in another
    interval: 5m
    input_series:
      - { series: 'bandit_clicks_total{experiment="home"}', values: 0+100x240 }
      - { series: 'bandit_conversions_total{experiment="home"}', values: 0+5x120 600x120 }
      - { series: 'bandit_clicks_total{experiment="search"}', values: 0+100x240 }
      - { series: 'bandit_conversions_total{experiment="search"}', values: 0+1x9 9x231 }
    alert_rule_test:
      - { alertname: BanditConversionsStopped, eval_time: 15h, exp_alerts: [] }
      - alertname: BanditConversionsStopped
        eval_time: 17h
        exp_alerts:
          - exp_labels: { severity: warning, experiment: home }
            exp_annotations:
              summary: Experiment "home" is clicked, but earns no conversions.
              runbook: docs/monitoring.md#banditconversionsstopped

  - name: clicks never begin
    interval: 1m
    input_series:
      - { series: 'bandit_trials_total{experiment="home"}', values: 0+1000x30 }
      - { series: 'bandit_clicks_total{experiment="home"}', values: 0x30 }
    alert_rule_test:
      - { alertname: BanditClicksStopped, eval_time: 25m, exp_alerts: *stopped }

  - name: a match rate that was always low is quiet until it halves
    interval: 1m
    input_series:
      - { series: 'bandit_events_total{outcome="click_read"}', values: 0+100x300 }
      - { series: bandit_clicks_matched_total, values: 0+40x240 9620+20x59 }
    alert_rule_test:
      - { alertname: BanditMatchRateFell, eval_time: 4h, exp_alerts: [] }
      - alertname: BanditMatchRateFell
        eval_time: 4h45m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Far fewer clicks find their impression than over the past day.
              runbook: docs/monitoring.md#banditmatchratefell

  - name: a late upload of clicks is told from a steady trickle of late ones
    interval: 1m
    input_series:
      - { series: 'bandit_events_total{outcome="click_read"}', values: 0+1000x180 }
      - { series: 'bandit_events_total{outcome="click_too_late"}', values: 0+2x120 5242+2x59 }
    alert_rule_test:
      - { alertname: BanditClicksTooLate, eval_time: 2h, exp_alerts: [] }
      - alertname: BanditClicksTooLate
        eval_time: 2h10m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Clicks arrive after their trials have been forgotten.
              runbook: docs/monitoring.md#banditclickstoolate

  - name: lag that grows is told from lag that is steady, shrinking or small
    interval: 1m
    input_series:
      - { series: 'bandit_lag_records{instance="growing", topic="clicks"}', values: 0+5000x60 }
      - { series: 'bandit_lag_records{instance="steady", topic="clicks"}', values: 0x10 50000x50 }
      - { series: 'bandit_lag_records{instance="shrinking", topic="clicks"}', values: 0x10 9000000-100000x50 }
      - { series: 'bandit_lag_records{instance="small", topic="clicks"}', values: 0+150x60 }
    promql_expr_test:
      - expr: group by (instance) (count_over_time(ALERTS{alertname="BanditLagGrowing", alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples: [{ labels: '{instance="growing"}', value: 1 }]
    alert_rule_test:
      - { alertname: BanditLagGrowing, eval_time: 15m, exp_alerts: [] }
      - alertname: BanditLagGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, instance: growing, topic: clicks }
            exp_annotations:
              summary: growing is falling behind on clicks.
              runbook: docs/monitoring.md#banditlaggrowing

  - name: a trickle of dead letters on a busy site is quiet, and a broken producer is not
    interval: 1m
    input_series:
      - { series: 'bandit_events_total{outcome="trial_counted"}', values: 0+100000x60 }
      - { series: 'bandit_dead_letters_total{topic="impressions", reason="too_late"}', values: 0+20x60 }
      - { series: 'bandit_dead_letters_total{topic="clicks", reason="invalid"}', values: 0x30 0+2000x30 }
    alert_rule_test:
      - { alertname: BanditDeadLetters, eval_time: 30m, exp_alerts: [] }
      - alertname: BanditDeadLetters
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, topic: clicks, reason: invalid }
            exp_annotations:
              summary: Messages in clicks are refused as invalid.
              runbook: docs/monitoring.md#banditdeadletters

  - name: each worker's open trials are held against its own limit
    interval: 1m
    input_series:
      - *limit
      - { series: 'bandit_open_trials{instance="a"}', values: 700x20 900x20 }
      - { series: 'bandit_open_trials_limit{instance="b"}', values: 9000x40 }
      - { series: 'bandit_open_trials{instance="b"}', values: 900x40 }
    alert_rule_test:
      - { alertname: BanditOpenTrialsNearLimit, eval_time: 25m, exp_alerts: [] }
      - alertname: BanditOpenTrialsNearLimit
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a holds 90% of limits.open_trials.
              runbook: docs/monitoring.md#banditopentrialsnearlimit

  - name: a loss is told for an hour, whether found while running or before the first scrape
    interval: 1m
    input_series:
      - { series: 'bandit_lost_records_total{topic="clicks"}', values: 0x9 500x79 stale _x149 300x80 }
    alert_rule_test:
      - { alertname: BanditRecordsLost, eval_time: 9m, exp_alerts: [] }
      - alertname: BanditRecordsLost
        eval_time: 11m
        exp_alerts: &lost
          - exp_labels: { severity: warning, topic: clicks }
            exp_annotations:
              summary: Kafka deleted records of clicks before they were read.
              runbook: docs/monitoring.md#banditrecordslost
      - { alertname: BanditRecordsLost, eval_time: 75m, exp_alerts: [] }
      - { alertname: BanditRecordsLost, eval_time: 4h1m, exp_alerts: *lost }
      - { alertname: BanditRecordsLost, eval_time: 5h5m, exp_alerts: [] }

  - name: only events that serve could not write are told of
    interval: 1m
    input_series:
      - { series: 'bandit_serve_events_total{topic="clicks",outcome="written"}', values: 0+50x40 }
      - { series: 'bandit_serve_events_total{topic="clicks",outcome="lost"}', values: 0x19 3x20 }
    alert_rule_test:
      - { alertname: BanditServeLosingEvents, eval_time: 19m, exp_alerts: [] }
      - alertname: BanditServeLosingEvents
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: warning, topic: clicks, outcome: lost }
            exp_annotations:
              summary: Events that serve had for clicks were lost.
              runbook: docs/monitoring.md#banditservelosingevents
      - { alertname: BanditServeLosingEvents, eval_time: 35m, exp_alerts: [] }

  - name: a model is old after a week, until it is refitted
    interval: 1m
    input_series:
      - { series: 'bandit_serve_model_age_seconds{kind="recommender"}', values: 604000+60x99 0+60x20 }
    alert_rule_test:
      - { alertname: BanditModelOld, eval_time: 10m, exp_alerts: [] }
      - alertname: BanditModelOld
        eval_time: 90m
        exp_alerts:
          - exp_labels: { severity: warning, kind: recommender }
            exp_annotations:
              summary: The recommender in use was fitted over a week ago.
              runbook: docs/monitoring.md#banditmodelold
      - { alertname: BanditModelOld, eval_time: 105m, exp_alerts: [] }
