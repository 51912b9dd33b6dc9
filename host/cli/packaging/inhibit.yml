# For Alertmanager's configuration: one page for a switch or a host, and none for its ports.
inhibit_rules:
  - source_matchers: [alertname = IbwatchSwitchDown]
    target_matchers: ['alertname =~ "IbwatchHostDown|IbwatchPortDown"']
    equal: [switch_guid]
  - source_matchers: [alertname = IbwatchHostDown]
    target_matchers: [alertname = IbwatchPortDown]
    equal: [host]
