# For `promtool test rules`, as it is and as from a scrape target that has all of our labels.
rule_files: [../../../../host/cli/packaging/alerts.yml]
evaluation_interval: 15s
tests:
  - name: the alerts name the cable, and last through a dead SM and a dead daemon until the repair
    # The SM is dead from minute 7, and the daemon from 15. From 30 all is well.
    interval: 1m
    input_series:
      - {series: 'up{instance="a",job="ibwatch"}', values: '1x14 0x14 1x10'}
      - {series: 'ibwatch_synced{instance="a",job="ibwatch"}', values: '1x6 0x7 stale _x14 1x10'}
      - {series: 'ibwatch_sa_silent{instance="a",job="ibwatch",subnet="0x8"}', values: '0x6 1x7 stale _x14 0x10'}
      - {series: 'ibwatch_port_unknown{instance="a",job="ibwatch",guid="0x1"}', values: '_x7 1x7 stale'}
      - {series: 'ibwatch_port_unknown{instance="a",job="ibwatch",guid="0x9"}', values: '_x7 1x7 stale'}
      - {series: 'ibwatch_switch_up{instance="a",job="ibwatch",switch_guid="0x9",switch="leaf"}', values: '0x14 stale _x14 1x10'}
      - {series: 'ibwatch_port_up{instance="a",job="ibwatch",guid="0x1"}', values: '0x14 stale _x14 1x10'}
      - {series: 'ibwatch_port_info{instance="a",job="ibwatch",guid="0x1",name="n1 HCA-1"}', values: '1x14 stale _x14 1x10'}
      - {series: 'ibwatch_rail_info{instance="a",job="ibwatch",guid="0x1",host="n1",rail="HCA-1",switch_guid="0x9"}', values: '1x14 stale _x14 1x10'}
      - {series: 'ibwatch_port_down_info{instance="a",job="ibwatch",guid="0x1",place="leaf port 3"}', values: '1x14 stale'}
      - {series: 'ibwatch_host_rails{instance="a",job="ibwatch",host="n1"}', values: '1x14 stale _x14 1x10'}
      - {series: 'ibwatch_host_rails_down{instance="a",job="ibwatch",host="n1"}', values: '1x14 stale _x14 0x10'}
      - {series: 'ibwatch_problem_start_time_seconds{instance="a",job="ibwatch",kind="cable_down",key="k1",place="leaf port 7 to spine port 2"}', values: '1x14 stale'}
      - {series: 'ibwatch_problem_start_time_seconds{instance="a",job="ibwatch",kind="flapping",key="k2",place="leaf port 8 to spine port 3"}', values: '1x14 stale'}
    alert_rule_test:
      - &port
        eval_time: 6m
        alertname: IbwatchPortDown
        exp_alerts:
          - exp_labels: {severity: warning, guid: "0x1", name: n1 HCA-1, host: n1, rail: HCA-1, switch_guid: "0x9", place: leaf port 3}
            exp_annotations:
              summary: Fabric port n1 HCA-1 (0x1) is down, at leaf port 3
              description: See `ibwatch log 0x1`. If it is gone for good, `ibwatch forget 0x1`.
      - {<<: *port, eval_time: 14m}
      - {<<: *port, eval_time: 29m}
      - eval_time: 6m
        alertname: IbwatchCableDown
        exp_alerts:
          - exp_labels: {severity: warning, kind: cable_down, key: k1, place: leaf port 7 to spine port 2}
            exp_annotations:
              summary: "A cable is down: leaf port 7 to spine port 2"
              description: "`ibwatch status` says since when."
      - eval_time: 6m
        alertname: IbwatchCableFlapping
        exp_alerts:
          - exp_labels: {severity: warning, kind: flapping, key: k2, place: leaf port 8 to spine port 3}
            exp_annotations:
              summary: "A cable is flapping: leaf port 8 to spine port 3"
              description: "`ibwatch flaps --since 2h` says how often."
    promql_expr_test:
      - &faults
        expr: count by (alertname, host, switch, switch_guid) (ALERTS{alertstate="firing",alertname!~"IbwatchDown|IbwatchSubnet.*"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="IbwatchSwitchDown",switch="leaf",switch_guid="0x9"}', value: 1}
          - {labels: '{alertname="IbwatchHostDown",host="n1",switch_guid="0x9"}', value: 1}
          - {labels: '{alertname="IbwatchPortDown",host="n1",switch_guid="0x9"}', value: 1}
          - {labels: '{alertname="IbwatchCableDown"}', value: 1}
          - {labels: '{alertname="IbwatchCableFlapping"}', value: 1}
      - {<<: *faults, eval_time: 14m}
      - {<<: *faults, eval_time: 29m}
      - &silent
        expr: count by (subnet) (ALERTS{alertstate="firing",alertname="IbwatchSubnetManagerSilent"})
        eval_time: 7m15s
        exp_samples: [{labels: '{subnet="0x8"}', value: 1}]
      - {<<: *silent, eval_time: 29m}
      - {expr: ALERTS, eval_time: 35m, exp_samples: []}

  - name: a silent SM is one alert however many daemons say so, and none if one is answered
    interval: 1m
    input_series:
      - {series: 'ibwatch_synced{instance="a"}', values: '0x10'}
      - {series: 'ibwatch_synced{instance="b"}', values: '0x10'}
      - {series: 'ibwatch_synced{instance="c"}', values: '0x10'}
      - {series: 'ibwatch_synced{instance="d"}', values: '1x10'}
      - {series: 'ibwatch_sa_silent{instance="a",subnet="0x8"}', values: '1x10'}
      - {series: 'ibwatch_sa_silent{instance="b",subnet="0x8"}', values: '1x10'}
      - {series: 'ibwatch_sa_silent{instance="c",subnet="0x7"}', values: '1x10'}
      - {series: 'ibwatch_sa_silent{instance="d",subnet="0x7"}', values: '0x10'}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="IbwatchSubnetManagerSilent"}', value: 1}
          - {labels: '{alertname="IbwatchBlind",instance="c"}', value: 1}

  - name: what one of two daemons has muted gives no alert until the mute ends, and none once it is forgotten
    interval: 1m
    input_series:
      - {series: 'ibwatch_synced{instance="a"}', values: '1x20'}
      - {series: 'ibwatch_port_up{instance="a",guid="0x1"}', values: '0x14 stale'}
      - {series: 'ibwatch_port_info{instance="a",guid="0x1",name="n1 HCA-1"}', values: '1x14 stale'}
      - {series: 'ibwatch_switch_up{instance="a",switch_guid="0x9",switch="leaf"}', values: '0x14 stale'}
      - {series: 'ibwatch_host_rails{instance="a",host="n1"}', values: '1x14 stale'}
      - {series: 'ibwatch_host_rails_down{instance="a",host="n1"}', values: '1x14 stale'}
      - {series: 'ibwatch_problem_start_time_seconds{instance="a",kind="degraded",key="k",place="p"}', values: '1x14 stale'}
      - {series: 'ibwatch_port_muted{instance="b",guid="0x1"}', values: '1x9 stale'}
      - {series: 'ibwatch_port_muted{instance="b",guid="0x9"}', values: '1x9 stale'}
      - {series: 'ibwatch_host_muted{instance="b",host="n1"}', values: '1x9 stale'}
      - {series: 'ibwatch_problem_muted{instance="b",kind="degraded",key="k",place="p"}', values: '1x9 stale'}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="IbwatchSwitchDown"}', value: 1}
          - {labels: '{alertname="IbwatchHostDown"}', value: 1}
          - {labels: '{alertname="IbwatchPortDown"}', value: 1}
          - {labels: '{alertname="IbwatchCableDegraded"}', value: 1}
      - {expr: ALERTS, eval_time: 19m, exp_samples: []}
