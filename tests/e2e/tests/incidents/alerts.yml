rule_files: [../../../../host/cli/packaging/alerts.yml]
tests:
  - input_series:
      - {series: 'ibwatch_synced{instance="a"}', values: '1x9'}
      - {series: 'ibwatch_switch_up{instance="a",switch_guid="0x9",switch="leaf"}', values: '0x9'}
      - {series: 'ibwatch_port_up{instance="a",guid="0x1"}', values: '0x9'}
      - {series: 'ibwatch_port_info{instance="a",guid="0x1",name="n1 HCA-1"}', values: '1x9'}
      - {series: 'ibwatch_rail_info{instance="0",guid="0x1",host="n1",rail="HCA-1"}', values: '1x9'}
      - {series: 'ibwatch_rail_info{instance="a",guid="0x1",host="n1",rail="HCA-1",switch_guid="0x9"}', values: '1x9'}
      - {series: 'ibwatch_host_rails{instance="a",host="n1"}', values: '1x9'}
      - {series: 'ibwatch_host_rails_down{instance="a",host="n1"}', values: '1x9'}
      - {series: 'ibwatch_host_rails{instance="a",host="n2"}', values: '2x9'}
      - {series: 'ibwatch_host_rails_down{instance="a",host="n2"}', values: '2x9'}
      - {series: 'ibwatch_host_rails{instance="a",host="n3"}', values: '2x9'}
      - {series: 'ibwatch_host_rails_down{instance="a",host="n3"}', values: '1x9'}
    promql_expr_test:
      - expr: count by (alertname, host, switch_guid) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="IbwatchSwitchDown",switch_guid="0x9"}', value: 1}
          - {labels: '{alertname="IbwatchHostDown",host="n1",switch_guid="0x9"}', value: 1}
          - {labels: '{alertname="IbwatchHostDown",host="n2"}', value: 1}
          - {labels: '{alertname="IbwatchPortDown",host="n1",switch_guid="0x9"}', value: 1}
