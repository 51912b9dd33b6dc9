# Prometheus rules for `ibwatch daemon`. They expect its scrape job to be named ibwatch.
#
# If the scrape target has a label with the name of one of ours, such as `host`, Prometheus renames
# ours to `exported_host`. Each `label_replace` from an `exported_` label below undoes that.
#
# An alert about the fabric ends when a daemon sees that the fault is over, or when its subject is
# muted or forgotten. It goes on firing while the daemons are blind or down.
groups:
  - name: ibwatch
    interval: 10s
    rules:
      # What each daemon last said is down: a port or switch by `guid`, or all of a `host`.
      - record: ibwatch:last_down
        expr: >
          group by (job, instance, guid) (
            label_replace(ibwatch_port_up == 0, "guid", "$1", "exported_guid", "(.+)")
            or label_replace(
              label_replace(ibwatch_switch_up == 0, "guid", "$1", "switch_guid", "(.+)"),
              "guid", "$1", "exported_switch_guid", "(.+)")
          )
          or group by (job, instance, host) (
            label_replace(ibwatch_host_rails_down == ibwatch_host_rails, "host", "$1", "exported_host", "(.+)")
          )
          or (ibwatch:last_down and on (job, instance) up == 0)

      # Of those, the ones that a daemon can judge now: 1 if any says that it is up, and else 0.
      - record: ibwatch:seen_up
        expr: >
          max by (guid) (
            (
              label_replace(ibwatch_port_up, "guid", "$1", "exported_guid", "(.+)")
              or label_replace(
                label_replace(ibwatch_switch_up, "guid", "$1", "switch_guid", "(.+)"),
                "guid", "$1", "exported_switch_guid", "(.+)")
            )
            and on (guid) ibwatch:last_down
            unless on (instance, guid) label_replace(ibwatch_port_unknown, "guid", "$1", "exported_guid", "(.+)")
          )
          or max by (host) (
            label_replace(ibwatch_host_rails_down < bool ibwatch_host_rails, "host", "$1", "exported_host", "(.+)")
            and on (host) ibwatch:last_down
            and on (instance) ibwatch_synced == 1
          )

      # Those that are down as far as anyone knows, and are not muted.
      - record: ibwatch:down
        expr: >
          group by (guid, host) (ibwatch:last_down)
          unless ibwatch:seen_up == 1
          unless group by (guid) (label_replace(ibwatch_port_muted, "guid", "$1", "exported_guid", "(.+)"))
          unless group by (host) (label_replace(ibwatch_host_muted, "host", "$1", "exported_host", "(.+)"))

      # The host and the switch of each of those ports. The switch comes from a daemon that knows it.
      - record: ibwatch:down_rail
        expr: >
          group by (guid, host, rail, switch_guid) (
            label_replace(label_replace(label_replace(
              label_replace(ibwatch_rail_info, "guid", "$1", "exported_guid", "(.+)") and on (guid) ibwatch:last_down,
              "host", "$1", "exported_host", "(.+)"),
              "rail", "$1", "exported_rail", "(.+)"),
              "switch_guid", "$1", "exported_switch_guid", "(.+)")
          )

      # Those ports, with all that is known of them.
      - record: ibwatch:down_port
        expr: >
          topk by (guid) (1, group by (guid, name) (
            label_replace(
              label_replace(ibwatch_port_info, "guid", "$1", "exported_guid", "(.+)") and on (guid) ibwatch:down,
              "name", "$1", "exported_name", "(.+)")
          ))
          * on (guid) group_left (host, rail, switch_guid)
            topk by (guid) (1, ibwatch:down_rail{switch_guid!=""} or on (guid) ibwatch:down_rail or on (guid) ibwatch:down)
          * on (guid) group_left (place)
            topk by (guid) (1,
              label_replace(label_replace(ibwatch_port_down_info,
                "guid", "$1", "exported_guid", "(.+)"),
                "place", "$1", "exported_place", "(.+)")
              or on (guid) ibwatch:down)

      # The problems that each daemon last listed.
      - record: ibwatch:last_problem
        expr: >
          group by (job, instance, kind, key, place) (
            label_replace(label_replace(label_replace(ibwatch_problem_start_time_seconds,
              "kind", "$1", "exported_kind", "(.+)"),
              "key", "$1", "exported_key", "(.+)"),
              "place", "$1", "exported_place", "(.+)")
          )
          or (ibwatch:last_problem and on (job, instance) up == 0)

      # Each once, unless some daemon has it muted.
      - record: ibwatch:problem
        expr: >
          group by (kind, key, place) (ibwatch:last_problem)
          unless on (key) label_replace(ibwatch_problem_muted, "key", "$1", "exported_key", "(.+)")

      # Whether each daemon last found the SA of a subnet silent.
      - record: ibwatch:last_sa_silent
        expr: >
          max by (job, instance, subnet) (label_replace(ibwatch_sa_silent, "subnet", "$1", "exported_subnet", "(.+)"))
          or (ibwatch:last_sa_silent == 1 and on (job, instance) up == 0)

      # In the next three, the first line keeps a firing alert as it is. The rest starts a new one,
      # and only on the word of a daemon that can see.
      - alert: IbwatchPortDown
        expr: >
          (group without (alertname, alertstate) (ALERTS{alertname="IbwatchPortDown",alertstate="firing"}) and on (guid) ibwatch:down)
          or on (guid) (ibwatch:down_port and on (guid) ibwatch:seen_up)
        for: 1m
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Fabric port {{ $labels.name }} ({{ $labels.guid }}) is down{{ with $labels.place }}, at {{ . }}{{ end }}"
          description: "See `ibwatch log {{ $labels.guid }}`. If it is gone for good, `ibwatch forget {{ $labels.guid }}`."

      # These two come sooner than IbwatchPortDown, so that inhibit.yml can silence it in time.
      - alert: IbwatchSwitchDown
        expr: >
          (group without (alertname, alertstate) (ALERTS{alertname="IbwatchSwitchDown",alertstate="firing"})
            and on (switch_guid) label_replace(ibwatch:down{guid!=""}, "switch_guid", "$1", "guid", "(.+)"))
          or on (switch_guid) (
            group by (switch_guid, switch) (
              label_replace(label_replace(ibwatch_switch_up == 0,
                "switch_guid", "$1", "exported_switch_guid", "(.+)"),
                "switch", "$1", "exported_switch", "(.+)")
            )
            and on (switch_guid) label_replace(ibwatch:down{guid!=""} and ibwatch:seen_up, "switch_guid", "$1", "guid", "(.+)")
          )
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
          (group without (alertname, alertstate) (ALERTS{alertname="IbwatchHostDown",alertstate="firing"}) and on (host) ibwatch:down)
          or on (host) (
            (ibwatch:down{host!=""} and ibwatch:seen_up)
            * on (host) group_left (switch_guid) topk by (host) (1,
              (ibwatch:down_rail and on (switch_guid) label_replace(ibwatch:down{guid!=""}, "switch_guid", "$1", "guid", "(.+)"))
              or on (host) ibwatch:down)
          )
        for: 45s
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Host {{ $labels.host }} has lost all of its fabric ports"

      - alert: IbwatchCableDown
        expr: ibwatch:problem{kind="cable_down"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A cable is down: {{ $labels.place }}"
          description: "`ibwatch status` says since when."

      - alert: IbwatchCableFlapping
        expr: ibwatch:problem{kind="flapping"}
        labels:
          severity: warning
        annotations:
          summary: "A cable is flapping: {{ $labels.place }}"
          description: "`ibwatch flaps --since 2h` says how often."

      - alert: IbwatchCableDegraded
        expr: ibwatch:problem{kind="degraded"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "A cable runs below its rate: {{ $labels.place }}"
          description: "`ibwatch status` gives its rate, and the one that it should have."

      - alert: IbwatchCableErrors
        expr: ibwatch:problem{kind="errors"}
        labels:
          severity: warning
        annotations:
          summary: "A cable's errors are rising: {{ $labels.place }}"
          description: "`ibwatch status` names the counters, and the end that counted."

      - alert: IbwatchMiscabled
        expr: ibwatch:problem{kind="miscabled"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A cable is not where the plan has it: {{ $labels.place }}"
          description: "`ibwatch status` says what the plan has."

      - alert: IbwatchRailMissing
        expr: ibwatch:problem{kind="rail_missing"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A host has too few fabric ports: {{ $labels.place }}"
          description: "`ibwatch status` says how many it should have."

      - alert: IbwatchSubnetManagerSilent
        # One alert for a subnet, and none while some daemon is still answered.
        expr: min by (subnet) (ibwatch:last_sa_silent) == 1
        for: 10s
        # A daemon that restarts needs some seconds to find the SA silent again.
        keep_firing_for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The subnet manager does not answer"
          description: >-
            No standby has taken over the subnet of switch {{ $labels.subnet }}. Check the SM with `sminfo`.
            Until it answers, no link comes up and nothing is rerouted, and the other fabric alerts stay as they are.

      - alert: IbwatchBlind
        expr: >
          ibwatch_synced == 0
          unless on (instance) (ibwatch:last_sa_silent and on (subnet) ALERTS{alertname="IbwatchSubnetManagerSilent"})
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
          summary: "A part of ibwatch on {{ $labels.instance }} is stuck: {{ or $labels.exported_part $labels.part }}"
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
          summary: "Hook {{ or $labels.exported_hook $labels.hook }} on {{ $labels.instance }} is stopped: too many ports died at once"

      - alert: IbwatchHookFailing
        expr: >
          increase(ibwatch_hook_runs_total{outcome=~"failed|timed_out"}[15m]) > 0
          or increase(ibwatch_hook_runs_total{exported_outcome=~"failed|timed_out"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Hook {{ or $labels.exported_hook $labels.hook }} on {{ $labels.instance }} has {{ or $labels.exported_outcome $labels.outcome }}"
