# Prometheus alert rules for `ibwatch daemon`. They expect its scrape job to be named ibwatch.
groups:
  - name: ibwatch
    rules:
      - alert: IbwatchPortDown
        # One alert however many daemons see the port, and none on the word of a blind one.
        expr: >
          max by (guid, name) (
            (ibwatch_port_up * on (instance, guid) group_left (name) ibwatch_port_info)
            and on (instance) ibwatch_synced == 1
          ) == 0
        for: 1m
        # A gap, or a restart of the daemon, must not resolve it.
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Fabric port {{ $labels.name }} ({{ $labels.guid }}) is down"
          description: "See `ibwatch log {{ $labels.guid }}`. If it is gone for good, `ibwatch forget {{ $labels.guid }}`."

      - alert: IbwatchBlind
        expr: ibwatch_synced == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "ibwatch on {{ $labels.instance }} cannot see its fabric"
          description: "Port states are not being updated. `systemctl status ibwatch` says why."

      - alert: IbwatchDown
        expr: up{job="ibwatch"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "ibwatch on {{ $labels.instance }} does not answer"

      - alert: IbwatchJournalFailing
        expr: ibwatch_journal_writable == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "ibwatch on {{ $labels.instance }} cannot store events"
          description: "It still watches and serves. Look at the disk of its state folder."

      - alert: IbwatchEventsLost
        expr: increase(ibwatch_lost_events_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "ibwatch on {{ $labels.instance }} could not keep up, and merged or dropped events"

      - alert: IbwatchHookStopped
        expr: ibwatch_hook_breaker_tripped == 1
        labels:
          severity: critical
        annotations:
          summary: "Hook {{ $labels.hook }} on {{ $labels.instance }} is stopped: too many ports died at once"

      - alert: IbwatchHookFailing
        expr: increase(ibwatch_hook_runs_total{outcome=~"failed|timed_out"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Hook {{ $labels.hook }} on {{ $labels.instance }} has {{ $labels.outcome }}"
