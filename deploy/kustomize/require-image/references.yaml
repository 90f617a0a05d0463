nameReference:
  - group: zonekeeper
    fieldSpecs:
      - {group: zonekeeper, kind: Cause, path: containers/image}
