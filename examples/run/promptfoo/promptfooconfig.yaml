providers: [echo]
tests: file://tests.cjs
defaultTest:
  assert:
    - {type: icontains, value: "{{expected}}"}
