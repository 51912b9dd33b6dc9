# Prometheus alert rules for `ibwatch daemon`. They expect its scrape job to be named ibwatch.
groups:
  - name: ibwatch
    rules:
      - alert: IbwatchPortDown
        # One alert however many daemons see the port, and none from a daemon that is not synced.
        # Its switch comes from a watcher, since a daemon that reads from another knows no cables.
        expr: >
          (
            max by (guid, name) (
              (ibwatch_port_up * on (instance, guid) group_left (name) ibwatch_port_info)
              unless on (instance, guid) ibwatch_port_unknown
            ) == 0
          ) * on (guid) group_left (host, rail, switch_guid)
            topk by (guid) (1, ibwatch_rail_info{switch_guid!=""} or on (guid) ibwatch_rail_info)
          or on (guid) (
            max by (guid, name) (
              (ibwatch_port_up * on (instance, guid) group_left (name) ibwatch_port_info)
              unless on (instance, guid) ibwatch_port_unknown
            ) == 0
          )
        for: 1m
        # A gap, or a restart of the daemon, must not resolve it.
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Fabric port {{ $labels.name }} ({{ $labels.guid }}) is down"
          description: "See `ibwatch log {{ $labels.guid }}`. If it is gone for good, `ibwatch forget {{ $labels.guid }}`."

      # These two come sooner than IbwatchPortDown, so that inhibit.yml can silence it in time.
      - alert: IbwatchSwitchDown
        expr: >
          max by (switch_guid, switch) (
            ibwatch_switch_up
            unless on (instance, switch_guid) label_replace(ibwatch_port_unknown, "switch_guid", "$1", "guid", "(.*)")
          ) == 0
        for: 15s
        keep_firing_for: 3m
        labels:
          severity: critical
        annotations:
          summary: "Fabric switch {{ $labels.switch }} is down"
          description: "`ibwatch incidents --open` says what it has cut off."

      - alert: IbwatchHostDown
        # It carries the GUID of a dead switch that the host is connected to, if there is one.
        expr: >
          (min by (host) ((ibwatch_host_rails_down == bool ibwatch_host_rails) and on (instance) ibwatch_synced == 1) == 1)
          * on (host) group_left (switch_guid)
            topk by (host) (1, ibwatch_rail_info and on (instance, switch_guid) ibwatch_switch_up == 0)
          or on (host)
          (min by (host) ((ibwatch_host_rails_down == bool ibwatch_host_rails) and on (instance) ibwatch_synced == 1) == 1)
        for: 45s
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Host {{ $labels.host }} has lost all of its fabric ports"

      - alert: IbwatchCableDown
        expr: ibwatch_incidents_open{kind="cable"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} cables between switches are down"
          description: "`ibwatch incidents --open` on {{ $labels.instance }} names both ends."

      - alert: IbwatchCableFlapping
        expr: increase(ibwatch_events_total{event="flapping"}[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A cable is flapping"
          description: "`ibwatch flaps --since 2h` on {{ $labels.instance }} names it."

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

      - alert: IbwatchStuck
        expr: ibwatch_stuck == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "A part of ibwatch on {{ $labels.instance }} is stuck: {{ $labels.part }}"
          description: "Look at its disks, and at what reads its log."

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
